"""A secret in AWS Secrets Manager, fetched when it is first needed and once for a whole program.

The first process makes a file in memory, which those that it starts reach through /proc, as only
its own user can. Whichever needs the secret first leaves it there for the others.
"""

import fcntl
import hashlib
import os
import re
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .._base.aws_session import new_session
from .._base.clock import SYSTEM_CLOCK, Clock
from .._base.errors import SettingError
from .._base.forks import PerProcess, importing
from .._base.redact import scrub
from .._base.threads import start

_ARN = re.compile(r"arn:aws[a-z-]*:secretsmanager:([a-z0-9-]+):\d{12}:secret:[\w/+=.@-]+", re.ASCII)
_DEADLINE_SECONDS = 5.0
_SOCKET_SECONDS = 2
_PAUSE_SECONDS = 30.0
_PLACE_VARIABLE = "_KCACHE_SECRET_PLACE"
_CHECK_ACCESS = "Check this host's AWS credentials, and its way to Secrets Manager."
_REMEDIES = {
    "AccessDeniedException": "Give this host the writer's policy, or unset KCACHE_SIGNING_KEY.",
    "DecryptionFailure": "Let this host use the secret's KMS key.",
    "ResourceNotFoundException": (
        "Check the ARN, and store the key with `aws secretsmanager put-secret-value`."
    ),
}


def is_arn(value: str) -> bool:
    """Whether a setting's value is meant as an Amazon Resource Name."""
    return value.startswith("arn:")


class Secret:
    """One secret, by its ARN. Making the object asks no server and imports no library."""

    def __init__(self, arn: str, clock: Clock = SYSTEM_CLOCK) -> None:
        """Check the ARN, and find or make the program's shared file. Raises `SettingError`.

        A new file's path is put in `os.environ`, for the processes that this one starts.
        """
        match = _ARN.fullmatch(arn)
        if match is None:
            raise SettingError(
                "this is not a secret's ARN. "
                "Write arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME."
            )
        self.arn, self._region = arn, match[1]
        self._place = _place_for(arn)
        self._first = PerProcess(self._first_attempt)
        self._latest: dict[int, Future[bytes]] = {}
        self._clock, self._next_try = clock, 0.0

    def read(self) -> bytes:
        """Return the secret's value, or raise `SettingError`.

        Only a process's first call waits. After a failure, later calls retry on another thread.
        """
        first = self._first()
        latest = self._latest.get(os.getpid(), first)
        if not latest.done():
            raise self._error("it has not answered", _CHECK_ACCESS)
        if (error := latest.exception()) is None:
            return latest.result()
        if self._clock.monotonic() > self._next_try:
            self._latest[os.getpid()] = self._attempt()
        code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code", "")
        raise self._error(str(error), _REMEDIES.get(code, _CHECK_ACCESS))

    def _error(self, cause: str, remedy: str) -> SettingError:
        return SettingError(f"cannot fetch the secret {self.arn} ({scrub(cause)}). {remedy}")

    def _first_attempt(self) -> Future[bytes]:
        attempt = self._attempt()
        wait([attempt], _DEADLINE_SECONDS)
        return attempt

    def _attempt(self) -> Future[bytes]:
        with importing():
            import boto3  # noqa: F401 - here, so that a slow disk does not use up the deadline

        self._next_try = self._clock.monotonic() + _PAUSE_SECONDS
        return start(self._take_or_fetch)

    def _take_or_fetch(self) -> bytes:
        """Read the value from the program's shared file, or fetch it and leave it there."""
        shared = _open(self._place, self.arn)
        if shared is None:
            return self._fetch()
        with shared:
            fcntl.lockf(shared, fcntl.LOCK_EX)  # unlike flock's, no forked child inherits this lock
            if not (value := shared.read()):
                shared.write(value := self._fetch())
            return value

    def _fetch(self) -> bytes:
        from botocore.config import Config

        config = Config(
            connect_timeout=_SOCKET_SECONDS,
            read_timeout=_SOCKET_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 3},
        )
        session = new_session()
        with importing():
            client = session.client("secretsmanager", self._region, config=config)
        answer = client.get_secret_value(SecretId=self.arn)
        return bytes(answer.get("SecretBinary") or answer["SecretString"].encode())


def _place_for(arn: str) -> str:
    """Find or make the program's shared file for this secret. Empty where there can be none."""
    place = os.environ.get(_PLACE_VARIABLE, "")
    if _is_place(place, arn):
        return place
    try:
        descriptor = os.memfd_create(_label(arn))
    except (AttributeError, OSError):  # some builds of Python lack it, and some sandboxes
        return ""
    os.fchmod(descriptor, 0o600)
    os.environ[_PLACE_VARIABLE] = place = f"/proc/{os.getpid()}/fd/{descriptor}"
    return place


def _open(place: str, arn: str) -> BinaryIO | None:
    with suppress(OSError):
        if _is_place(place, arn):
            return Path(place).open("r+b", buffering=0)
    return None


def _is_place(place: str, arn: str) -> bool:
    """Whether the path leads to this secret's shared file, in a live process of this user's."""
    path = Path(place)
    try:
        target, owner = str(path.readlink()), path.stat().st_uid
    except OSError:
        return False
    return target.startswith(f"/memfd:{_label(arn)}") and owner == os.geteuid()


def _label(arn: str) -> str:
    return f"kcache-{hashlib.sha256(arn.encode()).hexdigest()[:32]}"
