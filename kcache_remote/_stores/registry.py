"""Finds the store for a URL, among those in the entry point group `kcache.stores`."""

import re
from importlib.metadata import EntryPoint, entry_points
from urllib.parse import unquote

from .._base.errors import SettingError
from .._base.files import absolute_path
from .._base.redact import redact, scrub
from .store import Store

_EXAMPLES = "Use s3://BUCKET/PREFIX, redis://HOST:PORT, rediss://HOST:PORT or a folder's path."
# "s3:/bucket", "s3//bucket" and "host:6379" are slips, not folders that someone meant to create.
_MISTYPED = re.compile(r"(?i)[^/]*:.*|(?:s3|rediss?|file|https?)//.*", re.DOTALL)

_entry_points: dict[str, EntryPoint] = {}


def normalize_url(text: str) -> str:
    """Give a URL or path a lower-case scheme, an absolute path and no trailing slash."""
    scheme, separator, rest = text.partition("://")
    if not separator:
        if _MISTYPED.fullmatch(text) or "PRIVATE KEY" in text:
            raise SettingError(f"{redact(text)} is neither a URL nor a path. {_EXAMPLES}")
        return "file://" + absolute_path(text)
    if scheme.lower() == "file":
        path = unquote(re.sub(r"^localhost(?=/)", "", rest))
        if not path.startswith(("/", "~", ".")):
            raise SettingError(f"{redact(text)} names no absolute path. Write file:///PATH.")
        return "file://" + absolute_path(path)
    return f"{scheme.lower()}://{rest if '?' in rest else rest.rstrip('/')}"


def store_for(url: str) -> Store:
    """Make the store for a normalized URL. Raises `SettingError` if none handles its scheme."""
    scheme = url.partition("://")[0]
    if scheme not in _entry_points:  # listing the installed packages is slow
        _entry_points.update({e.name: e for e in reversed([*entry_points(group="kcache.stores")])})
    if scheme in _entry_points:
        try:
            store: Store = _entry_points[scheme].load()(url)
        except SettingError:
            raise
        except Exception as error:
            raise SettingError(
                f"the store for {scheme}:// does not load ({scrub(repr(error))}). "
                f"Reinstall the package of {_entry_points[scheme].module}."
            ) from None
        return store
    hint = " An S3 server's address goes in AWS_ENDPOINT_URL." if scheme.startswith("http") else ""
    raise SettingError(f"no store handles {redact(scheme)}://. {_EXAMPLES}{hint}")
