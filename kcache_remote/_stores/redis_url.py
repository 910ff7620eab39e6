"""The two forms of a Redis URL, read without importing the client library."""

from dataclasses import dataclass, field
from re import fullmatch
from typing import Self
from urllib.parse import unquote, urlsplit

from .._base.errors import SettingError
from .._base.redact import redact

_SENTINEL_PORT = 26379


@dataclass(frozen=True)
class RedisUrl:
    """A Redis URL, split into what redis-py reads and the sentinels that it does not."""

    plain: str = field(repr=False)
    """As redis-py reads it. With sentinels, its host means nothing."""
    sentinels: tuple[tuple[str, int], ...] = ()
    service: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Check a URL and split it. Raises a `SettingError` that shows the right form."""
        form = "redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER]. Use rediss://"
        try:
            if "+sentinel://" not in url:
                return cls(_checked(url))
            form = (
                "redis+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/SERVICE[/NUMBER]. "
                "Use rediss+sentinel://"
            )
            match = fullmatch(r"(rediss?)\+sentinel://([^/]*@)?([^/@]+)/([^/?]+)(.*)", url)
            if match is None:
                raise ValueError
            scheme, login, hosts, service, rest = match.groups("")
            sentinels = tuple(_address(f"//{host}") for host in hosts.split(","))
            return cls(_checked(f"{scheme}://{login}master{rest}"), sentinels, unquote(service))
        except ValueError:
            raise SettingError(
                f"{redact(url)} is not {form} for TLS, and percent-encode special characters in "
                "the password."
            ) from None


def _address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:
        raise ValueError
    return parts.hostname, parts.port or _SENTINEL_PORT


def _checked(url: str) -> str:
    _address(url)
    parts = urlsplit(url)
    if (
        parts.scheme not in ("redis", "rediss")
        or "#" in url
        or not fullmatch(r"/?\d*/?", parts.path)
    ):
        raise ValueError
    return url
