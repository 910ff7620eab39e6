"""Digests of Triton kernels, with their helpers and constants however they are reached."""

import ast
import functools
import sys
from types import ModuleType
from typing import Any

from kcache_remote import Fingerprint, digest

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
_TUNER_OPTIONS = ["configs", "keys", "reset_to_zero", "restore_value", "early_config_prune"]
_TUNER_OPTIONS += ["perf_model", "configs_top_k"]


class TritonFingerprint(Fingerprint):
    """A `Fingerprint` that also covers Triton's kernels, autotuners, constants and dtypes."""

    libraries = Fingerprint.libraries | {"triton", "torch"}

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        """Reduce a value to text or simpler values. A kernel's name and comments are left out."""
        if "triton.language" not in sys.modules:
            return super().describe(value)
        from triton.language import constexpr, dtype
        from triton.runtime.autotuner import Autotuner, Heuristics
        from triton.runtime.jit import JITCallable

        if isinstance(value, JITCallable):
            if self.is_known(value.__module__) and not is_generated(value):
                return str(value.cache_key)
            return type(value).__name__, _digest_without_name(value.src), *self.surroundings(value)
        if isinstance(value, Autotuner):
            return "autotune", value.fn, *(getattr(value, name, None) for name in _TUNER_OPTIONS)
        if isinstance(value, Heuristics):
            return "heuristics", value.fn, value.values
        if isinstance(value, constexpr):
            return "constexpr", value.value
        if isinstance(value, dtype):
            return repr(value)
        return super().describe(value)

    def surroundings(self, kernel: Any) -> tuple[Any, ...]:
        """All that shapes a kernel's code besides its source: options, parameters and globals."""
        from triton.language import constexpr, dtype
        from triton.runtime.jit import JITCallable

        function = kernel.fn
        # Triton compiles the source, which may have been edited since Python did, and takes a
        # global for a local that is not bound yet. It can only use globals of these types.
        usable = constexpr, dtype, JITCallable, ModuleType
        paths, assigned = _names_in(kernel.src)
        scope = function.__globals__
        read = [p for p in paths if p[0] not in assigned or isinstance(scope.get(p[0]), usable)]
        options = tuple(getattr(kernel, name, None) for name in _JIT_OPTIONS)
        return (
            options,
            function.__defaults__,
            function.__annotations__,
            self.resolve(function, read),
        )


@functools.lru_cache(maxsize=1024)
def _names_in(source: str) -> tuple[list[tuple[str, ...]], set[str]]:
    """The dotted names that a function loads, other than its parameters, and those it assigns."""
    nodes = list(ast.walk(ast.parse(source)))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    attributes = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
    paths = set()
    for name in names:
        path, node = [name.id], attributes.get(name)
        while node:
            path.append(node.attr)
            node = attributes.get(node)
        if isinstance(name.ctx, ast.Load) and name.id not in parameters:
            paths.add(tuple(path))
    return sorted(paths), {name.id for name in names if isinstance(name.ctx, ast.Store)}


def is_generated(kernel: Any) -> bool:
    """Whether Inductor wrote the kernel. It loads such kernels as modules of its own."""
    return bool(kernel.__module__.startswith("torch._inductor.runtime.compile_tasks"))


@functools.lru_cache(maxsize=1024)
def _digest_without_name(source: str) -> str:
    """The digest of a function's syntax tree, without its name, docstring, comments and lines.

    Source that is not one function is returned as it is.
    """
    match ast.parse(source).body:
        case [ast.FunctionDef() as function]:
            function.name = ""
            if ast.get_docstring(function) is not None:
                del function.body[0]
            return digest(ast.dump(function))
    return source
