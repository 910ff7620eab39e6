"""The frame that Dynamo is about to compile, and whether the cache can serve it at all."""

import inspect
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

import torch
from torch._dynamo import config, convert_frame, pgo
from torch._inductor import config as inductor_config

from kcache_inductor.api import Needs, label_of, surroundings_for, why_graphs_do_not_load
from kcache_remote import Call, UncertainError
from kcache_traces.state import check_no_modes

PASSED = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
"""The releases of torch on which the table of edits has passed."""

# Each of these asks for something that only a real trace does.
_NEED_A_TRACE = (
    *("caching_precompile", "debug_backend_override", "debug_dynamo_config_override"),
    *("debug_inductor_config_override", "error_on_recompile", "replay_record_enabled"),
    *("repro_after", "verify_correctness"),
)


@dataclass
class Frame:
    """The arguments of Dynamo's `_compile`."""

    call: Call

    @property
    def code(self) -> CodeType:
        code: CodeType = self.call["code"]
        return code

    @property
    def locals(self) -> dict[str, Any]:
        variables: dict[str, Any] = self.call["locals"]
        return variables

    @property
    def globals(self) -> dict[str, Any]:
        variables: dict[str, Any] = self.call["globals"]
        return variables

    @property
    def closure(self) -> tuple[Any, ...]:
        return tuple(self.call["closure"] or ())

    @property
    def builtins(self) -> dict[str, Any]:
        """The builtins as Dynamo finds them, through the frame's globals."""
        held = self.globals["__builtins__"]
        return held if isinstance(held, dict) else vars(held)

    @cached_property
    def label(self) -> str:
        """The name under which its hits and misses are counted."""
        return label_of([self.code], self.locals)

    @property
    def earlier(self) -> Any:
        """What Dynamo has compiled of this code before: a list, or on torch 2.11 a linked one."""
        entries = self.call.get("cache_entries")
        return self.call["cache_entry"] if entries is None else entries

    @cached_property
    def backend(self) -> Any:
        """The options of `torch.compile`. Raises `UncertainError` unless Inductor compiles it."""
        if type(backend := self._backends[-1]) is not torch._TorchCompileInductorWrapper:
            raise UncertainError("its back end is not Inductor")
        return backend

    @property
    def buckets(self) -> list[int]:
        """The sizes by which DDP cuts its graph, if it does."""
        cutters = filter(_is_ddp_optimizer, self._backends)
        return [size for each in cutters for size in (each.first_bucket_cap, each.bucket_bytes_cap)]

    @cached_property
    def _backends(self) -> list[Any]:
        """What its graph is handed to, what that hands it to, and so on."""
        found, backend = [], self.call["compiler_fn"]
        while backend is not None:
            if _is_ddp_optimizer(getattr(backend, "__self__", None)):
                found.append(backend.__self__)
                backend = backend.__self__.backend_compile_fn
            else:
                found.append(backend)
                is_dynamo_s = type(backend).__module__.startswith("torch._dynamo.")
                backend = vars(backend).get("_torchdynamo_orig_backend") if is_dynamo_s else None
        return found

    def options(self) -> AbstractContextManager[None]:
        """A block in which Inductor's settings are as they would be for this frame's graph."""
        patched: AbstractContextManager[None] = inductor_config.patch(self.backend.config)
        return patched

    def surroundings(self, needs: Needs) -> dict[str, str]:
        """By subject, what its graph's key would hold of this process. Raises `UncertainError`."""
        with self.options():
            found = surroundings_for(needs)
        if found.unknown:  # a compile is watched for these, but the trace before it is not
            raise UncertainError(min(found.unknown.values()))
        return found.values

    @cached_property
    def profile_id(self) -> Any:
        """The key of this code in Dynamo's profile of which sizes change."""
        takes_closure = "closure" in inspect.signature(pgo.CodeId.make).parameters
        return pgo.CodeId.make(self.code, *[self.call["closure"]] * takes_closure)

    def profile(self) -> dict[str, Any]:
        """By source, the sizes and numbers that this code has been compiled for."""
        state = pgo.get_code_state().get(self.profile_id)
        return dict(state.automatic_dynamic) if state else {}

    @property
    def is_past_limit(self) -> bool:
        """Whether Dynamo will give up on the code, which it has compiled too often."""
        sizes, name = self.call["cache_size"], self.call["compile_id"]
        return bool(convert_frame.exceeds_recompile_limit(sizes, name)[0])

    def check(self) -> None:
        """Raise `UncertainError` if something about the process or the call needs a real trace."""
        call, release = self.call, ".".join(torch.__version__.split(".")[:2])
        if release not in PASSED and not call.cache.settings.allow_untested:
            raise UncertainError(f"frames are not tested on torch {release}")
        if call["export"] or call["package"] is not None:
            raise UncertainError("it is being exported or precompiled")
        if convert_frame._bytecode_hooks or any(vars(call["hooks"]).values()):
            raise UncertainError("a hook waits for its bytecode or its guards")
        check_no_modes()
        if name := next((name for name in _NEED_A_TRACE if getattr(config, name, None)), None):
            raise UncertainError(f"the program set {name}")
        with self.options():
            if reason := why_graphs_do_not_load():
                raise UncertainError(reason)


def _is_ddp_optimizer(value: Any) -> bool:
    kind = type(value)
    return (kind.__module__, kind.__name__) == (
        "torch._dynamo.backends.distributed",
        "DDPOptimizer",
    )
