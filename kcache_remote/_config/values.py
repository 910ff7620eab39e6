"""Parsers for the values of settings, as people type them. Each raises `SettingError`."""

import re
from pathlib import Path

from .._base.errors import SettingError
from .._base.files import absolute_path
from .._base.redact import redact

ON, OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")


def clean(text: str) -> str:
    """Remove the spaces, BOM and quotes that env files and YAML leave around a value."""
    text = text.strip().removeprefix("\ufeff").strip()
    while len(text) >= 2 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip()
    return text


def parse_list(text: str) -> list[str]:
    """Split a text at its commas."""
    return [item for item in map(clean, text.split(",")) if item]


def parse_switch(text: str) -> bool:
    """Read 1, true, yes or on, and their opposites."""
    if text.lower() not in ON + OFF:
        raise SettingError(f"{redact(text)!r} is neither on nor off. Use 1 or 0.")
    return text.lower() in ON


def parse_namespace(text: str) -> str:
    """Read a namespace's name, without the slashes around it."""
    name = text.strip("/")
    if not re.fullmatch(r"\w[\w./@+=-]{0,79}", name, re.ASCII):
        raise SettingError(
            f"{redact(text)!r} is not a namespace. Use up to 80 letters, digits and ./@+=_- "
            "that begin with a letter or digit."
        )
    return name


def parse_directory(text: str) -> Path:
    """Read a folder's path, and make it absolute."""
    if "://" in text or "PRIVATE KEY" in text:
        raise SettingError(f"{redact(text)} is not a path. A store's URL goes in KCACHE_URL.")
    return Path(absolute_path(text))


def parse_size(text: str) -> int:
    """Read a size such as 500MB or 20GiB, as bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", text.lower())
    if match is None or float(match[1]) == 0:
        raise SettingError(f"{redact(text)!r} is not a size. Write it like 500MB or 20GiB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1))


def parse_age(text: str) -> float:
    """Read a length of time such as 90s or 30d, as seconds."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
    words = "s|sec|second|m|min|minute|h|hour|d|day|w|week"
    if match := re.fullmatch(rf"(\d+(?:\.\d+)?) *(?!ms)({words})s?", text.strip().lower()):
        return float(match[1]) * units[match[2][0]]
    raise SettingError(f"{redact(text)!r} is not a length of time. Write it like 90s, 10m or 30d.")


def parse_wait(text: str) -> float:
    """Read a length of time, a bare number of seconds, or "off" for none."""
    if text.lower() in OFF:
        return 0.0
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else parse_age(text)


def parse_share(text: str) -> float:
    """Read a share such as 0.05 or 5%, or "off" for none."""
    if text.lower() in OFF:
        return 0.0
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e-\d+)?) *(%?)", text)
    if match is None or (share := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise SettingError(f"{redact(text)!r} is not a share. Write it like 0.05 or 5%.")
    return share
