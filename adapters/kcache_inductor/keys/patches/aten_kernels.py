"""Finds the kernels that a program or an extension has given PyTorch's dispatcher for ATen ops."""

import ctypes
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._inductor.runtime.runtime_utils import cache_dir

from kcache_remote import UncertainError, library_identity

from .provenance import TORCH_FOLDER, outside_code
from .registered import registered_kernels

_STDLIB = Path(sysconfig.get_path("stdlib"), "lib-dynload")
_SITE = re.compile(r"^(\w+)(?:\[alias\])?: registered at (.*?):\d+", re.MULTILINE)
# Only graphs on these devices are cached, so a kernel for another one never runs in their compile.
_OTHER_DEVICES = re.compile(r"PrivateUse|XPU|XLA|MPS|HPU|IPU|MTIA|MAIA|Lazy|Vulkan|Metal")


def outside_kernels() -> Iterator[tuple[str, Any]]:
    """Yield each outside kernel for an ATen op, with a name for its op and dispatch key.

    Those of C++ extensions come as one item. Raises `UncertainError` for a Python kernel that was
    registered before the hook was there.
    """
    for name in sorted(registered_kernels.keys() & torch.library._impls):
        if name.startswith("aten/") and not _OTHER_DEVICES.search(name) and _is_outside(name):
            yield f"the kernel for {name}", registered_kernels[name]
    if unseen := _unseen_kernels():
        raise UncertainError(f"{unseen} got a kernel before kcache_remote.enable() was called")
    if native := _native_kernels(extensions()):
        yield "the ATen kernels of C++ extensions", native


def extensions() -> tuple[str, ...]:
    """The paths of the loaded libraries that use PyTorch, other than its own and Inductor's."""
    return _extensions(_last_import(), len(torch.ops.loaded_libraries))


def _last_import() -> str:
    """The name of the newest imported module that Inductor has not generated."""
    return next(name for name in reversed(list(sys.modules)) if ".compile_tasks." not in name)


def _is_outside(name: str) -> bool:
    return bool(outside_code([registered_kernels[name]]))


@functools.cache
def _python_kernels_at_first_key() -> list[str]:
    """The names of the outside Python kernels that were registered before the hook was there."""
    own = torch._meta_registrations._meta_lib_dont_use_me_use_register_meta._op_impls
    names = torch.library._impls - own - registered_kernels.keys()
    return [
        name
        for name in sorted(names)
        if name.startswith("aten/") and not _OTHER_DEVICES.search(name) and _is_from_outside(name)
    ]


def _unseen_kernels() -> str:
    """The name of an outside kernel that is still registered and that the hook never saw, or ""."""
    live = (name for name in _python_kernels_at_first_key() if name in torch.library._impls)
    return next((name for name in live if name not in registered_kernels), "")


def _is_from_outside(name: str) -> bool:
    """Whether the dispatcher says that a file outside PyTorch registered the named kernel."""
    _, op, key = name.split("/")
    site = dict(_sites(f"aten::{op}")).get(key or "CompositeImplicitAutograd", TORCH_FOLDER)
    return not site.startswith((TORCH_FOLDER, os.devnull))


def _sites(op: str) -> list[tuple[str, str]]:
    """Each of an op's dispatch keys, with the source file that registered the kernel for it."""
    return _SITE.findall(torch._C._dispatch_dump(op))


@functools.lru_cache(maxsize=1)
def _extensions(*what_was_loaded: object) -> tuple[str, ...]:
    """Find the `extensions`. The arguments make it look again when one may have been loaded."""
    mapped = set(
        re.findall(r" r-xp .*? (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.M)
    )
    own = tuple(f"{Path(folder).resolve()}/" for folder in (TORCH_FOLDER, cache_dir(), _STDLIB))
    return tuple(path for path in sorted(mapped) if not path.startswith(own) and _links_torch(path))


@functools.cache
def _links_torch(library: str) -> bool:
    """Whether a loaded library depends on PyTorch's, and is not a kernel that Inductor built."""
    is_generated = library.endswith(".main.so")  # a kernel from a cache folder that is out of use
    try:
        loaded = ctypes.CDLL(library, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:  # mapped, but not by the dynamic linker
        return False
    return not is_generated and hasattr(loaded, "aoti_torch_dtype_float32")


@functools.lru_cache(maxsize=1)
def _native_kernels(extensions: tuple[str, ...]) -> tuple[Any, ...]:
    """The ATen kernels that C++ extensions have registered, then the extensions' builds, or ().

    It reads every op's registrations, which is slow, so a process with no extension skips that.
    """
    if not extensions:
        return ()
    source_tree = dict(_sites("aten::add.Tensor"))["Tracer"].partition("torch/csrc/")[0]
    own = (source_tree, TORCH_FOLDER, os.devnull)
    ops = [op for op in torch._C._dispatch_get_all_op_names() if op.startswith("aten::")]
    kernels = sorted(
        f"{op} {key}"
        for op in ops
        for key, site in _sites(op)
        if not site.startswith(own)
        and not _OTHER_DEVICES.search(key)
        and f"aten/{op.removeprefix('aten::')}/{key}" not in torch.library._impls
        and key != "debug"
    )
    return (
        (*kernels, *sorted(library_identity(Path(each)) for each in extensions)) if kernels else ()
    )
