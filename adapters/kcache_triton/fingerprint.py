"""Digests of Triton kernels, with their helpers and constants however they are reached."""

import ast
import sys
from typing import Any

from kcache_remote import Fingerprint

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
_TUNER_OPTIONS = ["configs", "keys", "reset_to_zero", "restore_value", "early_config_prune"]
_TUNER_OPTIONS += ["perf_model", "configs_top_k"]


class TritonFingerprint(Fingerprint):
    libraries = Fingerprint.libraries | {"triton", "torch"}

    def describe(self, value: Any) -> str | tuple[Any, ...]:
        if "triton.language" not in sys.modules:
            return super().describe(value)
        from triton.language import constexpr, dtype
        from triton.runtime.autotuner import Autotuner, Heuristics
        from triton.runtime.jit import JITCallable

        if isinstance(value, JITCallable):
            if self.is_known(value.__module__) and not is_generated(value):
                return f"{value.__module__}.{value.__qualname__}"
            return type(value).__name__, ast.dump(ast.parse(value.src)), *self.surroundings(value)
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
        """All that shapes a kernel's code besides its source."""
        function = kernel.fn
        options = tuple(getattr(kernel, name, None) for name in _JIT_OPTIONS)
        return options, function.__defaults__, function.__annotations__, self.reads(function)


def is_generated(kernel: Any) -> bool:
    """Inductor loads the kernels that it writes as modules of its own."""
    return bool(kernel.__module__.startswith("torch._inductor.runtime.compile_tasks"))
