"""A kernel's normalized key: all that can change its machine code, and nothing else."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kcache_remote import Cache, Call, Hook, Key, Kind, Releases, UncertainError

from .digests import digest, whole

KERNEL = Kind("triton-kernel")
# Later cubins hold a second image of the kernel, which `cubin.rename` does not rewrite.
_FIRST_ARCH_NOT_RENAMED = 100

TRITON = Releases("triton", "3.6", "3.9")

kernel_keys = Hook(
    "triton.kernel-keys", "derives normalized, complete keys for Triton kernels", tested=(TRITON,)
)
kernel_keys.needs("triton._C.libtriton:get_cache_invalidating_env_vars")
kernel_keys.needs("triton.knobs:nvidia runtime")
kernel_keys.needs("triton.runtime.autotuner:Autotuner Heuristics")
kernel_keys.needs("triton.runtime.jit:JITFunction._repr")
kernel_keys.needs("triton.runtime.cache:triton_key")
kernel_keys.needs("triton.runtime.jit:JITCallable")
kernel_keys.needs("triton.knobs:compilation.store_binary_only")


@dataclass(frozen=True)
class Request:
    """The kernel that this thread is about to look up."""

    key: Key | None = None
    name: str | None = None
    """What to call the kernel, if the key leaves its name out."""
    doubt: str = "its key could not be completed"
    function: str = ""
    """For `Cache.compiling`, if the user wrote the kernel."""


request: ContextVar[Request | None] = ContextVar("request", default=None)


@kernel_keys.wraps(
    "triton.runtime.cache:get_cache_key", "src", "backend", "backend_options", "env_vars"
)
def _derive(call: Call) -> str:
    """Triton's own key grows too: it misses constants reached through a module or an object."""
    triton_key: str = call.proceed()
    request.set(Request())
    with call.cache.contained("derive a Triton kernel's key"):
        try:
            triton_key += _surroundings(call["src"]) + call.cache.settings.extra_key
            wanted = _request(call, triton_key)
        except UncertainError as doubt:
            wanted = Request(doubt=str(doubt))
        request.set(replace(wanted, function=_function(call["src"])))
    return triton_key if call.cache.settings.normalize else f"{triton_key} exact"


def _function(source: Any) -> str:
    """Empty for Inductor's kernels, which are put down to their graph."""
    function = getattr(getattr(source, "fn", None), "fn", None)
    if function is None or str(function.__module__).startswith("torch._inductor."):
        return ""
    code = function.__code__
    return f"{code.co_qualname} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _surroundings(source: Any) -> str:
    from .fingerprint import TritonFingerprint

    if not hasattr(source, "fn"):  # built from an IR file, all of which Triton hashes
        return ""
    fingerprint = TritonFingerprint()
    return fingerprint.digest((fingerprint.surroundings(source.fn), _sorted(source.constants)))


def _request(call: Call, triton_key: str) -> Request:
    from triton import knobs

    from .fingerprint import TritonFingerprint

    source, backend, options = call["src"], call["backend"], call["backend_options"]
    parts = {"files": "binary" if knobs.compilation.store_binary_only else "all"}
    if not _is_understood(call.cache, source, options):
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
        return Request(call.cache.key(KERNEL, whole(parts)), source.name)
    return Request(call.cache.key(KERNEL, whole(parts | {"name": source.name})))


def build_parts(backend: Any, variables: dict[str, str]) -> dict[str, str]:
    from triton.runtime.cache import triton_key

    return {
        "target": str(backend.target),
        "builds": digest(f"{triton_key()} {backend.hash()}"),
        "variables": digest(str(_sorted(variables))),
    }


def _is_understood(cache: Cache, source: Any, options: Any) -> bool:
    """Not IR files, Gluon, kernels that name themselves, or instrumented builds."""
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
