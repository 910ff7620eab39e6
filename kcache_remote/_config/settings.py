"""A cache's settings, read from the environment and checked against one another."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from .._base.errors import SettingError
from .._format.signing import SigningKey
from . import variables as v
from .folders import default_directory, writable_beside
from .trust import TrustedKeys
from .variables import Mode, Variable

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """The value of each KCACHE_ variable, under its name in lower case."""

    url: str = field(repr=False)
    redis_url: str | None = field(repr=False)
    signing_key: SigningKey | None
    trusted_keys: TrustedKeys
    mode: Mode
    namespace: str
    read_namespaces: tuple[str, ...]
    dir: Path
    dir_size: int
    strict: bool
    extra_key: str = field(repr=False)
    normalize: bool
    verify: float
    wait: float
    allow_untested: bool
    disable: tuple[str, ...]
    label: str
    summary: bool
    variables: Mapping[str, str] = field(repr=False, compare=False)
    """The texts that they were read from, for a process that is to have the same settings."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Read the settings of a cache. The `SettingError` names every wrong variable at once."""
        problems = v.misspellings(environment)

        def read(variable: Variable[T]) -> T:
            try:
                return variable.read(environment)
            except SettingError as error:
                problems.append(str(error))
                return variable.default

        url, redis_url, key = read(v.URL), read(v.REDIS_URL), read(v.SIGNING_KEY)
        listed, directory = read(v.TRUSTED_KEYS), read(v.DIR) or default_directory(environment)
        texts = {name: text for name, text in environment.items() if name.startswith("KCACHE_")}
        settings = cls(
            url=url,
            redis_url=redis_url,
            signing_key=key,
            trusted_keys=TrustedKeys(listed, key),
            mode=read(v.MODE) or (Mode.READ_WRITE if key else Mode.READ_ONLY),
            namespace=read(v.NAMESPACE),
            read_namespaces=read(v.READ_NAMESPACES),
            dir=directory,
            dir_size=read(v.DIR_SIZE),
            strict=read(v.STRICT),
            extra_key=read(v.EXTRA_KEY),
            normalize=read(v.NORMALIZE),
            verify=read(v.VERIFY),
            wait=read(v.WAIT),
            allow_untested=read(v.ALLOW_UNTESTED),
            disable=read(v.DISABLE),
            label=read(v.LABEL),
            summary=read(v.SUMMARY),
            variables=texts | v.with_absolute_paths(environment) | {v.DIR.name: str(directory)},
        )
        if problems := problems or conflicts(url, redis_url, has_key=bool(key or listed)):
            raise SettingError(" ".join(problems))
        return settings

    def value(self, variable: Variable[T]) -> T:
        """The value that an adapter's own variable had when these settings were read."""
        return variable.read(self.variables)

    @cached_property
    def events_dir(self) -> Path:
        """The folder that holds this host's runs: `dir`, unless that is read-only."""
        return writable_beside(self.dir, os.environ)

    @property
    def writes(self) -> bool:
        """Whether this host signs and uploads what it compiles."""
        return self.mode is Mode.READ_WRITE and self.signing_key is not None

    @property
    def redis_server(self) -> str | None:
        """The URL of the host's Redis, whether that is its store or its index. None without one."""
        return self.url if _is_redis(self.url) else self.redis_url

    @property
    def has_index(self) -> bool:
        """Whether the host has a Redis beside its store."""
        return self.redis_server not in (None, self.url)

    @property
    def fleet(self) -> str:
        """A name that is the same on all hosts that share a store and a namespace."""
        # Readers and writers log in to a Redis store under different names.
        shared = f"{'' if _is_redis(self.url) else self.url} {self.namespace}"
        return hashlib.sha256(shared.encode()).hexdigest()[:16]


def conflicts(url: str, redis_url: str | None, *, has_key: bool) -> list[str]:
    """Say what is wrong with settings that are each right on their own."""
    if not url:
        return [
            "KCACHE_URL is not set. Set it to s3://BUCKET/PREFIX, a Redis URL or a folder, "
            "or put `kcache run --` before the command."
        ]
    problems = []
    if not has_key:
        problems.append(
            "Neither KCACHE_SIGNING_KEY nor KCACHE_TRUSTED_KEYS is set, so no entry could be "
            "checked. Run `kcache keygen PATH`, then set the first to PATH on hosts that write "
            "and the second to PATH.pub on hosts that only read."
        )
    if _is_redis(url) and redis_url not in (None, url):
        problems.append(
            "KCACHE_REDIS_URL names an index, which a Redis store does not use. Unset it, or set "
            "KCACHE_URL to an S3 or folder store."
        )
    return problems


def _is_redis(url: str) -> bool:
    return url.partition("://")[0] in ("redis", "rediss", "redis+sentinel", "rediss+sentinel")
