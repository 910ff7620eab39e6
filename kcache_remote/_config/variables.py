"""The KCACHE_ variables: each one's name, parser and default."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._base.errors import SettingError
from .._base.files import absolute_path
from .._base.redact import redact
from .._format.signing import PublicKey, SigningKey
from .._stores.redis import RedisStore
from .._stores.registry import normalize_url, store_for
from . import values
from .folders import default_directory, writable_beside
from .key_files import is_key_path, read_public_keys, read_signing_key
from .values import parse_list

T = TypeVar("T")

ADAPTER_GROUP = "kcache.adapters"
# Kubernetes sets these in every pod beside a Service called, say, kcache-redis.
_SERVICE_VARIABLE = re.compile(r"_(SERVICE_(HOST|PORT\w*)|PORT(_\d+_(TCP|UDP|SCTP)\w*)?)$")


class Mode(StrEnum):
    """Whether a host reads and writes, only reads, or leaves the cache off."""

    READ_WRITE = "read-write"
    READ_ONLY = "read-only"
    OFF = "off"


@dataclass(frozen=True)
class Variable(Generic[T]):
    """One environment variable, with how to read its text and its value when unset.

    An adapter's own begin with the adapter's name, and are read with `Settings.value`:

        JOBS = Variable("KCACHE_CC_JOBS", int, default=1)
    """

    name: str
    parse: Callable[[str], T]
    """Gets the text without spaces and quotes. If it raises, the setting is wrong."""
    default: T

    def text(self, environment: Mapping[str, str]) -> str:
        """Its text without the spaces and quotes around it. Empty if it is unset."""
        return values.clean(environment.get(self.name, ""))

    def read(self, environment: Mapping[str, str]) -> T:
        """Its parsed value, or its default. Raises a `SettingError` that names the variable."""
        text = self.text(environment)
        try:
            return self.parse(text) if text else self.default
        except SettingError as error:
            raise SettingError(f"{self.name}: {error}") from None
        except Exception:  # whose message could quote a secret
            raise SettingError(
                f"{self.name}: {redact(text)!r} is not a valid value. Correct it, or unset it."
            ) from None


def _parse_url(text: str) -> str:
    return store_for(normalize_url(text)).url


def _parse_redis_url(text: str) -> str:
    return RedisStore(normalize_url(text) if "://" in text else text).url


def _parse_trusted_keys(text: str) -> frozenset[PublicKey]:
    return frozenset(key for item in parse_list(text) for key in read_public_keys(item))


def _parse_mode(text: str) -> Mode:
    for mode in Mode:
        if re.sub(r"[-_ ]", "", text.lower()) == mode.replace("-", ""):
            return mode
    raise SettingError(f"{redact(text)!r} is not a mode. Use read-write, read-only or off.")


def _parse_namespaces(text: str) -> tuple[str, ...]:
    return tuple(map(values.parse_namespace, parse_list(text)))


def _parse_names(text: str) -> tuple[str, ...]:
    names = (name for item in parse_list(text.lower()) for name in item.split())
    return tuple(name for name in names if name not in ("none", *values.OFF))


URL = Variable("KCACHE_URL", _parse_url, "")
REDIS_URL = Variable[str | None]("KCACHE_REDIS_URL", _parse_redis_url, None)
SIGNING_KEY = Variable[SigningKey | None]("KCACHE_SIGNING_KEY", read_signing_key, None)
TRUSTED_KEYS = Variable("KCACHE_TRUSTED_KEYS", _parse_trusted_keys, frozenset[PublicKey]())
MODE = Variable[Mode | None]("KCACHE_MODE", _parse_mode, None)
NAMESPACE = Variable("KCACHE_NAMESPACE", values.parse_namespace, "default")
READ_NAMESPACES = Variable[tuple[str, ...]]("KCACHE_READ_NAMESPACES", _parse_namespaces, ())
DIR = Variable[Path | None]("KCACHE_DIR", values.parse_directory, None)
DIR_SIZE = Variable("KCACHE_DIR_SIZE", values.parse_size, 5 << 30)
STRICT = Variable("KCACHE_STRICT", values.parse_switch, False)
EXTRA_KEY = Variable("KCACHE_EXTRA_KEY", str, "")
NORMALIZE = Variable("KCACHE_NORMALIZE", values.parse_switch, True)
VERIFY = Variable("KCACHE_VERIFY", values.parse_share, 0.0)
WAIT = Variable("KCACHE_WAIT", values.parse_wait, 300.0)
ALLOW_UNTESTED = Variable("KCACHE_ALLOW_UNTESTED", values.parse_switch, False)
DISABLE = Variable[tuple[str, ...]]("KCACHE_DISABLE", _parse_names, ())
LABEL = Variable("KCACHE_LABEL", str, "")
SUMMARY = Variable("KCACHE_SUMMARY", values.parse_switch, False)
VARIABLES: tuple[Variable[Any], ...] = (
    *(URL, REDIS_URL, SIGNING_KEY, TRUSTED_KEYS, MODE, NAMESPACE, READ_NAMESPACES, DIR, DIR_SIZE),
    *(STRICT, EXTRA_KEY, NORMALIZE, VERIFY, WAIT, ALLOW_UNTESTED, DISABLE, LABEL, SUMMARY),
)


def cache_directory(environment: Mapping[str, str]) -> Path:
    """The folder that KCACHE_DIR names, or else the user's cache folder for kcache."""
    return DIR.read(environment) or default_directory(environment)


def events_directory(environment: Mapping[str, str]) -> Path:
    """The folder that holds this host's runs: the `cache_directory`, unless that is read-only."""
    return writable_beside(cache_directory(environment), environment)


def default_store(environment: Mapping[str, str]) -> dict[str, Path]:
    """By variable, what commands use without KCACHE_URL: a store, and a key if none is set."""
    if URL.text(environment):
        return {}
    directory = cache_directory(environment)
    if SIGNING_KEY.text(environment) or TRUSTED_KEYS.text(environment):
        return {URL.name: directory / "store"}
    return {URL.name: directory / "store", SIGNING_KEY.name: directory / "signing.key"}


def is_on(environment: Mapping[str, str]) -> bool:
    """Whether the environment asks for a cache: it names a store, and the mode is not off."""
    return bool(URL.text(environment)) and not is_off(environment)


def is_off(environment: Mapping[str, str]) -> bool:
    """Whether KCACHE_MODE turns the cache off, which holds whatever else is wrong."""
    return MODE.text(environment).lower() == Mode.OFF


def other_names(environment: Mapping[str, str]) -> list[str]:
    """The KCACHE_ variables that are neither the core's nor Kubernetes': adapters', or typos."""
    known = {variable.name for variable in VARIABLES}
    others = (name for name in environment if name.upper().startswith("KCACHE_"))
    return sorted(n for n in others if n not in known and not _SERVICE_VARIABLE.search(n))


def belongs_to(adapter: str, name: str) -> bool:
    """Whether a variable's name is KCACHE_ADAPTER, or begins with KCACHE_ADAPTER_."""
    return f"{name}_".startswith(re.sub(r"\W", "_", f"KCACHE_{adapter.upper()}_"))


def misspellings(environment: Mapping[str, str]) -> list[str]:
    """A message for each KCACHE_ variable that neither the core nor any adapter could own.

    It goes by the adapters' names and imports none. `InstalledAdapters.problems` checks the rest.
    """
    if not (names := other_names(environment)):
        return []
    adapters = entry_points(group=ADAPTER_GROUP).names
    unknown = (name for name in names if not any(belongs_to(each, name) for each in adapters))
    return [not_a_setting(name, [variable.name for variable in VARIABLES]) for name in unknown]


def not_a_setting(name: str, known: Collection[str]) -> str:
    """The message for an unknown variable, with the nearest of the `known` names."""
    suffixes = [each.removeprefix("KCACHE_") for each in known]
    if nearest := nearest_name(name.upper().removeprefix("KCACHE_"), suffixes):
        return f"{name} is not a setting. Did you mean KCACHE_{nearest}?"
    return f"{name} is not a setting. Unset it; `kcache doctor` lists the settings."


def nearest_name(name: str, known: Iterable[str]) -> str:
    """The known name that `name` most likely misspells, or an empty text."""
    from difflib import get_close_matches

    return "".join(get_close_matches(name, list(known), 1, 0.5))


def with_absolute_paths(environment: Mapping[str, str]) -> dict[str, str]:
    """The set variables that hold paths, spelt so that they hold in any working directory."""

    def key(text: str) -> str:
        return absolute_path(text) if is_key_path(text) else text

    spellings: dict[Variable[Any], Callable[[str], str]] = {
        URL: lambda text: text if "://" in text else absolute_path(text),
        DIR: absolute_path,
        SIGNING_KEY: key,
        TRUSTED_KEYS: lambda text: ",".join(map(key, parse_list(text))),
    }
    texts = {variable: variable.text(environment) for variable in spellings}
    return {variable.name: spellings[variable](text) for variable, text in texts.items() if text}
