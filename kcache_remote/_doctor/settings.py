"""Checks the core's settings, and shows each with its origin and without any secret."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import SettingError
from .._base.redact import redact
from .._config import variables as v
from .._config.settings import conflicts
from .._config.variables import Mode, Variable
from .._format.signing import SigningKey
from .._kit.finding import Finding


def check_settings(environment: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a finding for each variable, and then one for each problem among them."""
    values: dict[Variable[Any], Any] = {}
    for variable in v.VARIABLES:
        try:
            value = values[variable] = variable.read(environment)
            if isinstance(value, SigningKey):
                value.sign(b"")  # one in Secrets Manager is fetched only when it is used
        except SettingError as error:
            yield Finding.fail(variable.name, str(error).removeprefix(f"{variable.name}: "))
            continue
        origin = "environment" if variable.text(environment) else "default"
        yield Finding.ok(variable.name, f"{_show(variable, values, environment)}  [{origin}]")
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"):
        if name in environment and values.get(v.URL, "").startswith("s3:"):
            yield Finding.ok(name, f"{redact(environment[name])}  [environment]")
    problems = v.misspellings(environment)
    if len(values) == len(v.VARIABLES):
        has_key = bool(values[v.SIGNING_KEY] or values[v.TRUSTED_KEYS])
        problems += conflicts(values[v.URL], values[v.REDIS_URL], has_key=has_key)
        if values[v.MODE] is Mode.OFF:
            problems.append("KCACHE_MODE is off, so programs run uncached. Unset it.")
        if values[v.MODE] is Mode.READ_WRITE and values[v.SIGNING_KEY] is None:
            problems.append("KCACHE_MODE is read-write, which needs KCACHE_SIGNING_KEY. Set that.")
    for problem in problems:
        yield Finding.fail("settings", problem)


def _show(
    variable: Variable[Any], values: Mapping[Variable[Any], Any], environment: Mapping[str, str]
) -> str:
    """Write the value that a variable has in effect, for people to read."""
    value = values[variable]
    if variable is v.MODE:
        return str(value or (Mode.READ_WRITE if values.get(v.SIGNING_KEY) else Mode.READ_ONLY))
    if variable is v.DIR:
        return redact(str(v.cache_directory(environment)))
    if variable is v.DIR_SIZE:
        return f"{value / (1 << 30):.3g} GiB"
    if variable is v.WAIT:
        return f"{value:g} s"
    if variable is v.EXTRA_KEY and value:
        return "set"
    if isinstance(value, SigningKey):
        return f"the private half of {value.public.fingerprint}"
    if isinstance(value, frozenset):
        return ", ".join(sorted(key.fingerprint for key in value)) or "none"
    if isinstance(value, tuple):
        return redact(", ".join(value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value in (None, "") else redact(str(value))
