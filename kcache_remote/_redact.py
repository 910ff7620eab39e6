"""The one place that hides secrets from messages."""

import re

HIDDEN = "***"

# A password may hold any character, so everything up to the last "@" goes.
_URL_PASSWORD = re.compile(r"(?:(?<=//)|^(?!.*//))([^:/@\s]*:)?.*@")
_PASSWORD_WITHOUT_HOST = re.compile(r"((?<!sentinel)://[^:/@\[]*:)(?!\d+(?:[/?]|$))[^@]*$")
_SENTINEL_PASSWORD_WITHOUT_HOST = re.compile(r"(sentinel://[^:/@\[]*:)(?!\d+[,/])[^@]*$")
_URL_IN_TEXT = re.compile(r"\w+://[^\s\"']*@[^\s\"']*")
_QUERY_SECRET = re.compile(r"(?i)((?:password|secret|token)\w*=)[^&\s]*")
_PRIVATE_KEY = re.compile(r"-*BEGIN[A-Z ]*PRIVATE KEY.*", re.DOTALL)
# Forty base64 characters in mixed case with digits are a key's body rather than a path.
_BARE_KEY = re.compile(
    r"(?=.*[A-Z])(?=.*[a-z])(?=.*\d)(?!/\w*/)[A-Za-z0-9+/=\s]{40,}|[0-9a-f]{64,}"
)


def redact(value: str) -> str:
    """A setting's value without its passwords and private keys."""
    if _BARE_KEY.fullmatch(value):
        return HIDDEN
    value = _PRIVATE_KEY.sub(HIDDEN, value)
    if ":" in value and not value.startswith(("/", "file://")):
        value = _URL_PASSWORD.sub(rf"\1{HIDDEN}@", value)
        value = _PASSWORD_WITHOUT_HOST.sub(rf"\1{HIDDEN}", value)
        value = _SENTINEL_PASSWORD_WITHOUT_HOST.sub(rf"\1{HIDDEN}", value)
    return _QUERY_SECRET.sub(rf"\1{HIDDEN}", value)


def redact_urls(message: str) -> str:
    """A library's message without the passwords of the URLs in it."""
    return _URL_IN_TEXT.sub(lambda url: redact(url[0]), message)


def shown_url(url: str) -> str:
    """A store as messages name it: without its secrets, and a folder by its path."""
    return redact(url).removeprefix("file://")
