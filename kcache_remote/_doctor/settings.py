from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import SettingError
from .._base.redact import redact
from .._config.settings import MODE, VARIABLES, WAIT, Mode, conflicts, misspellings
from .._format.signing import SigningKey
from .finding import Finding, State


def check_settings(environment: Mapping[str, str]) -> Iterator[Finding]:
    values = {}
    for variable in VARIABLES:
        try:
            value = values[variable.field] = variable.read(environment)
            if isinstance(value, SigningKey):
                value.sign(b"")  # one in Secrets Manager is fetched only when it is used
        except SettingError as error:
            yield Finding(State.FAIL, variable.name, str(error).removeprefix(f"{variable.name}: "))
            continue
        if variable is MODE and value is None:
            value = Mode.READ_WRITE if values.get("signing_key") else Mode.READ_ONLY
        if variable.field == "extra_key" and value:
            value = "set"
        if variable is WAIT:
            value = f"{value:g} s"
        origin = "environment" if variable.text(environment) else "default"
        yield Finding(State.OK, variable.name, f"{_show(value)}  [{origin}]")
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"):
        if name in environment and (values.get("url") or "").startswith("s3:"):
            yield Finding(State.OK, name, f"{redact(environment[name])}  [environment]")
    problems = misspellings(environment)
    if len(values) == len(VARIABLES):
        problems += conflicts(values)
        if values["mode"] is Mode.OFF:
            problems.append("KCACHE_MODE is off, so programs run uncached. Unset it.")
        if values["mode"] is Mode.READ_WRITE and values["signing_key"] is None:
            problems.append("KCACHE_MODE is read-write, which needs KCACHE_SIGNING_KEY. Set that.")
    for problem in problems:
        yield Finding(State.FAIL, "settings", problem)


def _show(value: Any) -> str:
    if isinstance(value, SigningKey):
        return f"the private half of {value.public.fingerprint}"
    if isinstance(value, frozenset):
        return ", ".join(sorted(key.fingerprint for key in value)) or "none"
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int):
        return f"{value / (1 << 30):.3g} GiB"
    return "not set" if value in (None, "") else redact(str(value))
