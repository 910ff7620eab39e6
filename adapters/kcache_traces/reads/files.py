"""Digests of the files whose code a trace inlined: the second net, behind the read set."""

import functools
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kcache_inductor.api import is_own_module
from kcache_remote import digest

from .objects import is_imported


@functools.cache
def digest_of_file(path: str) -> str:
    """A digest of a file as this process first saw it, or "none" for code that has no file."""
    try:
        return digest(Path(path).read_bytes())[:24]
    except (OSError, ValueError):
        return "none"


def digest_of_scope(scope: Mapping[str, Any]) -> str:
    """A digest of the file whose globals these are."""
    path = scope.get("__file__")
    return digest_of_file(path) if type(path) is str else "none"


def digests_of(scopes: Iterable[dict[str, Any]]) -> dict[str, str]:
    """By module, a digest of each file outside PyTorch that has one of these as its globals."""
    named = {scope.get("__name__"): scope for scope in scopes}
    return {
        name: digest_of_scope(scope)
        for name, scope in named.items()
        if name and not is_own_module(name) and is_imported(scope)
    }


def changed(digests: Mapping[str, str], *, must_be_imported: bool) -> str:
    """Name the first of these modules whose file has another digest here, or give an empty text."""
    for name, expected in digests.items():
        if (module := sys.modules.get(name)) is None:
            if must_be_imported:
                return f"the module `{name}` is not imported"
        elif digest_of_scope(vars(module)) != expected:
            return f"the source of the module `{name}` is different"
    return ""
