"""Digests of the files behind a model, by their modules' names and never by their paths."""

import functools
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

from kcache_remote import digest

_KEYED_WHOLE = {"torch", "vllm", *sys.stdlib_module_names} - {"__main__"}


def is_keyed_whole(module: str) -> bool:
    """Whether a module belongs to a package whose release or install is in every key."""
    return module.partition(".")[0] in _KEYED_WHOLE


def modules_of(codes: Iterable[CodeType]) -> list[str]:
    """The names of the imported modules that this code is from."""
    paths = {each.co_filename for each in codes}
    modules = [each for each in list(sys.modules.items()) if isinstance(each[1], ModuleType)]
    return [name for name, each in modules if vars(each).get("__file__") in paths]


def digest_of_module(name: str) -> str:
    """A digest of a module's file, or "none" if it has no file. The module is not run for it."""
    if name in sys.modules:
        path = vars(sys.modules[name]).get("__file__")
    else:
        path = (spec := find_spec(name)) and spec.has_location and spec.origin
    return _digest_of_file(path) if isinstance(path, str) else "none"


@functools.cache
def _digest_of_file(path: str) -> str:
    return digest(Path(path).read_bytes())
