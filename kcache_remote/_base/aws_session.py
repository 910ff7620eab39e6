"""Makes boto3's sessions, for the store and for the signing key."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from .chance import CHANCE, spare_global_generator
from .forks import importing

if TYPE_CHECKING:
    from boto3 import Session


def new_session(profile: str | None = None) -> Session:
    """Make a session whose retries draw none of the program's random numbers."""
    with importing():
        import boto3
        from botocore import credentials, retryhandler, utils
        from botocore.retries.standard import ExponentialBackoff

        spare_global_generator(credentials, retryhandler, utils)
        backoff = vars(ExponentialBackoff)["__init__"]
        backoff.__defaults__ = tuple(
            CHANCE.random if each is random.random else each for each in backoff.__defaults__
        )
        return boto3.Session(profile_name=profile)
