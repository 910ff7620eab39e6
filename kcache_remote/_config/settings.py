"""The KCACHE_ variables, read as people type them."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from .._base.errors import SettingError
from .._base.redact import redact
from .._format.signing import PublicKey, SigningKey, is_key_path, read_public_keys, read_signing_key
from .._stores.redis import RedisStore
from .._stores.store import absolute_path, normalize_url, store_for


class Mode(StrEnum):
    READ_WRITE = "read-write"
    READ_ONLY = "read-only"
    OFF = "off"


def clean(text: str) -> str:
    """A value without the spaces, BOM and quotes that env files and YAML leave around it."""
    text = text.strip().removeprefix("\ufeff").strip()
    while len(text) >= 2 and text[0] + text[-1] in ('""', "''", "\u201c\u201d", "\u2018\u2019"):
        text = text[1:-1].strip()
    return text


def _url(text: str) -> str:
    return store_for(normalize_url(text)).url


def _redis_url(text: str) -> str:
    return RedisStore(normalize_url(text) if "://" in text else text).url


def _items(text: str) -> list[str]:
    return [item for item in map(clean, text.split(",")) if item]


def _trusted_keys(text: str) -> frozenset[PublicKey]:
    return frozenset(key for item in _items(text) for key in read_public_keys(item))


def _mode(text: str) -> Mode:
    for mode in Mode:
        if re.sub(r"[-_ ]", "", text.lower()) == mode.replace("-", ""):
            return mode
    raise SettingError(f"{redact(text)!r} is not a mode. Use read-write, read-only or off.")


def parse_namespace(text: str) -> str:
    name = text.strip("/")
    if not re.fullmatch(r"\w[\w./@+=-]{0,79}", name, re.ASCII):
        raise SettingError(
            f"{redact(text)!r} is not a namespace. Use up to 80 letters, digits and ./@+=_- "
            "that begin with a letter or digit."
        )
    return name


def _namespaces(text: str) -> tuple[str, ...]:
    return tuple(map(parse_namespace, _items(text)))


def _directory(text: str) -> Path:
    if "://" in text or "PRIVATE KEY" in text:
        raise SettingError(f"{redact(text)} is not a path. A store's URL goes in KCACHE_URL.")
    return Path(absolute_path(text))


def _default_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("kcache")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", text.lower())
    if match is None or float(match[1]) == 0:
        raise SettingError(f"{redact(text)!r} is not a size. Write it like 500MB or 20GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1))


def parse_age(text: str) -> float:
    """In seconds."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
    words = "s|sec|second|m|min|minute|h|hour|d|day|w|week"
    if match := re.fullmatch(rf"(\d+(?:\.\d+)?) *(?!ms)({words})s?", text.strip().lower()):
        return float(match[1]) * units[match[2][0]]
    raise SettingError(f"{redact(text)!r} is not a length of time. Write it like 90s, 10m or 30d.")


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise SettingError(f"{redact(text)!r} is neither on nor off. Use 1 or 0.")
    return text.lower() in ("1", "true", "yes", "on")


def _share(text: str) -> float:
    if text.lower() in ("off", "no", "false"):
        return 0.0
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e-\d+)?) *(%?)", text)
    if match is None or (share := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise SettingError(f"{redact(text)!r} is not a share. Write it like 0.05 or 5%.")
    return share


def _wait(text: str) -> float:
    if text.lower() in ("off", "no", "false"):
        return 0.0
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else parse_age(text)


@dataclass(frozen=True)
class Variable:
    field: str
    parse: Callable[[str], Any]
    default: Callable[[], Any] = lambda: None

    @property
    def name(self) -> str:
        return f"KCACHE_{self.field.upper()}"

    def text(self, environment: Mapping[str, str]) -> str:
        return clean(environment.get(self.name, ""))

    def read(self, environment: Mapping[str, str]) -> Any:
        text = self.text(environment)
        try:
            return self.parse(text) if text else self.default()
        except SettingError as error:
            raise SettingError(f"{self.name}: {error}") from None


URL = Variable("url", _url)
REDIS_URL = Variable("redis_url", _redis_url)
SIGNING_KEY = Variable("signing_key", read_signing_key)
TRUSTED_KEYS = Variable("trusted_keys", _trusted_keys, frozenset)
MODE = Variable("mode", _mode)
DIR = Variable("dir", _directory, _default_directory)
STRICT = Variable("strict", _switch, lambda: False)
WAIT = Variable("wait", _wait, lambda: 300.0)
ALLOW_UNTESTED = Variable("allow_untested", _switch, lambda: False)
VARIABLES = (
    URL,
    REDIS_URL,
    SIGNING_KEY,
    TRUSTED_KEYS,
    MODE,
    Variable("namespace", parse_namespace, lambda: "default"),
    Variable("read_namespaces", _namespaces, tuple),
    DIR,
    Variable("dir_size", parse_size, lambda: 5 << 30),
    STRICT,
    Variable("extra_key", str, str),
    Variable("normalize", _switch, lambda: True),
    Variable("verify", _share, float),
    WAIT,
    ALLOW_UNTESTED,
)


@dataclass(frozen=True)
class Settings:
    url: str = field(repr=False)
    redis_url: str | None = field(repr=False)
    signing_key: SigningKey | None
    trusted_keys: Set[PublicKey]
    mode: Mode
    namespace: str
    read_namespaces: tuple[str, ...]
    dir: Path
    dir_size: int
    strict: bool
    extra_key: str = field(repr=False)
    normalize: bool
    verify: float
    wait: float = 300.0
    allow_untested: bool = False
    variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Those that it was read from, for a process that is to have the same settings."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """The settings of a cache that is on. The error names every wrong variable at once."""
        values, problems = {}, misspellings(environment)
        for variable in VARIABLES:
            try:
                values[variable.field] = variable.read(environment)
            except SettingError as error:
                problems.append(str(error))
        if problems := problems or conflicts(values):
            raise SettingError(" ".join(problems))
        if key := values["signing_key"]:
            values["trusted_keys"] = key.trusted_beside(values["trusted_keys"])
        values["mode"] = values["mode"] or (Mode.READ_WRITE if key else Mode.READ_ONLY)
        given = {each.name: each.text(environment) for each in VARIABLES}
        given |= with_absolute_paths(environment) | {DIR.name: str(values["dir"])}
        return cls(**values, variables=given)

    @property
    def writes(self) -> bool:
        return self.mode is Mode.READ_WRITE and self.signing_key is not None


def is_on(environment: Mapping[str, str]) -> bool:
    return bool(URL.text(environment)) and MODE.text(environment).lower() != Mode.OFF


def misspellings(environment: Mapping[str, str]) -> list[str]:
    names = [variable.name for variable in VARIABLES]
    unknown = [n for n in environment if n.upper().startswith("KCACHE_") and n not in names]
    return [_misspelling(name, names) for name in sorted(unknown) if not _is_service_link(name)]


def _is_service_link(name: str) -> bool:
    """Kubernetes sets these in every pod beside a Service called, say, kcache-redis."""
    return re.search(r"_(SERVICE_(HOST|PORT\w*)|PORT(_\d+_(TCP|UDP|SCTP)\w*)?)$", name) is not None


def _misspelling(name: str, names: Iterable[str]) -> str:
    from difflib import get_close_matches

    suffixes = [known.removeprefix("KCACHE_") for known in names]
    for suffix in get_close_matches(name.upper().removeprefix("KCACHE_"), suffixes, 1, 0.5):
        return f"{name} is not a setting. Did you mean KCACHE_{suffix}?"
    return f"{name} is not a setting. Unset it; `kcache doctor` lists the settings."


def conflicts(values: Mapping[str, Any]) -> list[str]:
    """What is wrong with settings that are each right on their own."""
    if values["url"] is None:
        return [
            "KCACHE_URL is not set. Set it to s3://BUCKET/PREFIX, a Redis URL or a folder, "
            "or put `kcache run --` before the command."
        ]
    problems = []
    if values["signing_key"] is None and not values["trusted_keys"]:
        problems.append(
            "Neither KCACHE_SIGNING_KEY nor KCACHE_TRUSTED_KEYS is set, so no entry could be "
            "checked. Run `kcache keygen PATH`, then set the first to PATH on hosts that write "
            "and the second to PATH.pub on hosts that only read."
        )
    if values["url"].startswith("redis") and values["redis_url"] not in (None, values["url"]):
        problems.append(
            "KCACHE_REDIS_URL names an index, which a Redis store does not use. Unset it, or set "
            "KCACHE_URL to an S3 or folder store."
        )
    return problems


def with_absolute_paths(environment: Mapping[str, str]) -> dict[str, str]:
    """The valid variables that hold paths, spelt so that they hold in any working directory."""

    def key(text: str) -> str:
        return absolute_path(text) if is_key_path(text) else text

    spellings: dict[Variable, Callable[[str], str]] = {
        URL: lambda text: text if "://" in text else absolute_path(text),
        DIR: absolute_path,
        SIGNING_KEY: key,
        TRUSTED_KEYS: lambda text: ",".join(map(key, _items(text))),
    }
    texts = {variable: variable.text(environment) for variable in spellings}
    return {variable.name: spellings[variable](text) for variable, text in texts.items() if text}
