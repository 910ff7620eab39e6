"""Keeps secrets out of messages.

A URL is shown by its parts that are known to be public. A library's message could quote anything,
so each secret is also remembered as it is read, and taken out of such texts by its value.
"""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

HIDDEN = "***"

_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?"
_HOSTS_AND_PATH = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^:\s]*)?")
_BUCKET_AND_PREFIX = re.compile(r"[a-z0-9][\w.-]*(?:/.*)?")
_PUBLIC_OPTION = re.compile(r"db|protocol|(\w+_)?username|socket_\w+|ssl_(?!password)\w+")
_URL_IN_TEXT = re.compile(r"\w+://[^\s\"']*@[^\s\"']*")
# Forty base64 characters in mixed case with digits are a key's body rather than a path.
_KEY = re.compile(
    r"(?=.*[A-Z])(?=.*[a-z])(?=.*\d)(?!/\w*/)[A-Za-z0-9+/=\s]{40,}|[0-9a-f]{64,}|.*PRIVATE KEY.*",
    re.DOTALL,
)
_SECRET_VARIABLE = re.compile(r"AWS_\w*(SECRET_ACCESS_KEY|_TOKEN)")
_URL_VARIABLE = re.compile(r"(?i)AWS_ENDPOINT_URL\w*|\w+_proxy")
_SHORTEST_SECRET = 4  # or it would be found in any text

_secrets: set[str] = set()


@dataclass(frozen=True)
class Url:
    """A URL, valid or not, whose `str` and `repr` hold no secret. A folder is shown by its path."""

    shown: str
    whole: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown

    @classmethod
    def parse(cls, text: str) -> Self:
        """Work out what may be shown of a URL, and have `scrub` hide the rest from now on."""
        if text.startswith(("/", "file://")):
            return cls(text.removeprefix("file://"), text)
        scheme = match[0] if (match := re.match(r"[\w+]+:/+", text)) else ""
        address, *query = re.split(r"\?(?=\w+=)", text.removeprefix(scheme), maxsplit=1)
        if "@" in "".join(query):  # either may hold the other, so no part is surely public
            for part in re.split(r"[:@?=&]", text.removeprefix(scheme))[2:]:
                conceal(part)
            return cls(scheme + HIDDEN, text)
        if not (scheme.lower() == "s3://" and _BUCKET_AND_PREFIX.fullmatch(address)):
            address = _shown_address(address)
        options = ["&".join(map(_shown_option, each.split("&"))) for each in query]
        return cls("?".join([scheme + address, *options]), text)


def _shown_address(address: str) -> str:
    """Hide the login in an address. A password may hold any character, or lack its host."""
    login, at, place = address.rpartition("@")
    if at and _HOSTS_AND_PATH.fullmatch(place):
        return f"{_shown_login(login)}@{place}"
    is_public = not at and (_HOSTS_AND_PATH.fullmatch(place) or ":" not in place)
    return address if is_public else _shown_login(address)


def _shown_login(login: str) -> str:
    user, colon, password = login.partition(":")
    if not colon or "@" in user:
        return conceal(login)
    return f"{user}:{conceal(password)}"


def _shown_option(option: str) -> str:
    name, equals, value = option.partition("=")
    if not equals:
        return conceal(option)
    return option if _PUBLIC_OPTION.fullmatch(name) else f"{name}={conceal(value)}"


def conceal(secret: str | None) -> str:
    """Have `scrub` take this out of texts from now on. Returns what stands in its place."""
    for line in (secret or "").split():
        spellings = {line, unquote(line), quote(line, safe=""), repr(line)[1:-1]}
        _secrets.update(each for each in spellings if len(each) >= _SHORTEST_SECRET)
    return HIDDEN


def scrub(message: str) -> str:
    """Remove the secrets of the settings and of the AWS variables from a library's message."""
    for name, value in list(os.environ.items()):
        if _SECRET_VARIABLE.fullmatch(name):
            conceal(value)
        elif _URL_VARIABLE.fullmatch(name) and "@" in value:
            Url.parse(value)
    message = _URL_IN_TEXT.sub(lambda url: str(Url.parse(url[0])), message)
    for secret in sorted(_secrets, key=len, reverse=True):
        message = message.replace(secret, HIDDEN)
    return message


def redact(value: str) -> str:
    """Make a setting's value safe to show, even if it is a key or a URL in the wrong setting."""
    if _KEY.fullmatch(value):
        return HIDDEN
    return str(Url.parse(value)) if ":" in value and not value.startswith("file://") else value
