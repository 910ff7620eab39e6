"""A kernel's normalized key: all that can change its machine code, and nothing else."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType
from typing import Any

from kcache_remote import Cache, Call, Hook, Key, UncertainError, checked_parts, digest

from .fingerprint import TritonFingerprint
from .kinds import KERNEL
from .switches import why_kernels_are_uncached

# Later cubins hold a second image of the kernel, which `cubin.rename` does not rewrite.
_FIRST_ARCH_NOT_RENAMED = 100

kernel_keys = Hook("triton.kernel-keys", "derives normalized, complete keys for Triton kernels")
kernel_keys.needs("triton._C.libtriton:get_cache_invalidating_env_vars")
kernel_keys.needs("triton.knobs:nvidia runtime")
kernel_keys.needs("triton.runtime.autotuner:Autotuner Heuristics")
kernel_keys.needs("triton.runtime.jit:JITFunction._repr")
kernel_keys.needs("triton.runtime.cache:triton_key")
kernel_keys.needs("triton.runtime.jit:JITCallable")
kernel_keys.needs("triton.knobs:compilation.store_binary_only compilation.override")
kernel_keys.needs("triton.knobs:compilation.always_compile")


@dataclass(frozen=True)
class Request:
    """The kernel that this thread is about to look up."""

    key: Key
    name: str | None = None
    """What to call the kernel, if the key leaves its name out."""
    function: str = ""
    """For `Events.compiling`, if the user wrote the kernel."""


request: ContextVar[Request | None] = ContextVar("request", default=None)


@kernel_keys.wraps(
    "triton.runtime.cache:get_cache_key", "src", "backend", "backend_options", "env_vars"
)
def _derive(call: Call) -> str:
    """Set `request` to the kernel's key, or count a bypass. Return Triton's own key, extended.

    Left alone, Triton's key misses constants that are reached through a module or an object.
    """
    triton_key: str = call.proceed()
    request.set(None)
    function, wanted = _label_of(call["src"]), None
    events, extra_key = call.cache.events, call.cache.settings.extra_key
    with events.compiling(function), events.bypass_on_error(KERNEL, "derive a Triton kernel's key"):
        triton_key += _surroundings(call["src"]) + extra_key
        if reason := why_kernels_are_uncached():
            raise UncertainError(reason)
        wanted = replace(_request(call, triton_key), function=function)
    request.set(wanted)
    return triton_key if call.cache.settings.normalize else f"{triton_key} exact"


def _label_of(source: Any) -> str:
    """The kernel's `function_label`. Empty for Inductor's, which count under their graph."""
    function = getattr(getattr(source, "fn", None), "fn", None)
    if function is None or str(function.__module__).startswith("torch._inductor."):
        return ""
    return function_label(function.__code__)


def function_label(code: CodeType, name: str = "") -> str:
    """Name a user's function for `Events.compiling`, as "NAME (FILE:LINE)"."""
    return f"{name or code.co_qualname} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _surroundings(source: Any) -> str:
    """The digest of a kernel's options, globals and constants, which extends Triton's key."""
    if not hasattr(source, "fn"):  # built from an IR file, all of which Triton hashes
        return ""
    fingerprint = TritonFingerprint()
    return fingerprint.digest((fingerprint.surroundings(source.fn), _sorted(source.constants)))


def _request(call: Call, triton_key: str) -> Request:
    """Make the kernel's `Request`, with a normalized key if possible, or else an exact one."""
    from triton import knobs

    source, backend, options = call["src"], call["backend"], call["backend_options"]
    parts = {"files": "binary" if knobs.compilation.store_binary_only else "all"}
    if not _can_normalize(call.cache, source, options):
        return Request(call.cache.key(KERNEL, parts | {"exact": digest(triton_key)}))
    parts |= {
        "kernel": TritonFingerprint().digest(source.fn),
        # An argument that equals 1 is among the constants, and has another calling convention.
        "arguments": TritonFingerprint().digest(
            (_sorted(source.signature), _sorted(source.constants), str(_sorted(source.attrs)))
        ),
        "options": options.hash(),
        **build_parts(backend, call["env_vars"]),
    }
    target = backend.target
    if target.backend == "cuda" and target.arch < _FIRST_ARCH_NOT_RENAMED:
        return Request(call.cache.key(KERNEL, checked_parts(parts)), source.name)
    return Request(call.cache.key(KERNEL, checked_parts(parts | {"name": source.name})))


def build_parts(backend: Any, variables: dict[str, str]) -> dict[str, str]:
    """The key parts for the GPU target, the Triton and ptxas builds, and Triton's variables."""
    from triton.runtime.cache import triton_key

    return {
        "target": str(backend.target),
        "builds": digest(f"{triton_key()} {backend.hash()}"),
        "variables": digest(str(_sorted(variables))),
    }


def _can_normalize(cache: Cache, source: Any, options: Any) -> bool:
    """Whether normalization is on and applies to the kernel.

    It does not apply to IR files, Gluon, kernels that name themselves, or instrumented builds.
    """
    from triton import knobs

    return (
        cache.settings.normalize
        and type(source).__name__ == "ASTSource"
        and source.fn._repr is None
        and source.fn.repr(None).rpartition(".")[2] == source.name
        and not getattr(options, "instrumentation_mode", "")
        and getattr(knobs.runtime, "add_stages_inspection_hook", None) is None
    )


def _sorted(mapping: dict[Any, Any]) -> tuple[tuple[Any, Any], ...]:
    return tuple(sorted(mapping.items(), key=lambda item: item[0]))
