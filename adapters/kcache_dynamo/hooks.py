"""The adapter's one hook. Its wrappers import the rest, and so torch, only when they first run."""

from typing import Any

from kcache_inductor.api import graphs
from kcache_remote import Call, Hook

from .observed import OBSERVED

_AOT = "torch._functorch._aot_autograd"

frames = Hook(
    "frames.cache",
    "restores frames in place of tracing them",
    requires=(graphs,),
    # So that it sees the key and the guards with which an AOTAutograd entry is really saved.
    inside=[
        *("inductor.frames", "inductor.graphs", "inductor.graph-keys"),
        *("inductor.deferred-backward", "inductor.debug-texts"),
    ],
)
for _target, (_, *_parameters) in OBSERVED.items():
    frames.needs(_target, *_parameters)
# What its helpers use, by module.
_NEEDS: dict[str, str] = {}
for _module, _names in _NEEDS.items():
    frames.needs(f"torch{_module}:{_names}")


@frames.wraps(
    "torch._dynamo.convert_frame:_compile",
    *("code", "globals", "locals", "builtins", "closure", "compiler_fn", "one_graph", "export"),
    *("hooks", "cache_entry", "cache_size", "frame", "compile_id", "package", "convert_frame_box"),
)
def _compile(call: Call) -> Any:
    """Restore a frame, or else compile it and store it."""
    from .serving import serve

    return serve(call)


def _while_writing(target: str, name: str, *parameters: str) -> None:
    """Wrap a part of a compile with the function of that name in `writing.tracing`."""

    @frames.wraps(target, *parameters)
    def _wrapper(call: Call) -> Any:
        from .writing import tracing

        return getattr(tracing, name)(call)


_while_writing("torch._dynamo.convert_frame:compile_frame", "watched")
_while_writing("torch._dynamo.utils:get_fake_value", "unwatched")
_while_writing(
    "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
    *("compile_graph", "gm", "example_inputs"),
)
_while_writing("torch._dynamo.backends.distributed:SubmodCompiler.compile_submod", "compile_piece")
_while_writing(
    "torch._dynamo.guards:CheckFunctionManager.__init__", "note_guards", "self", "output_graph"
)
_while_writing("torch._dynamo.guards:GuardBuilder.SHAPE_ENV", "keep_shape_guards", "self")
_while_writing(f"{_AOT}.autograd_cache:check_cacheable", "admit_piece")
_while_writing(f"{_AOT}.autograd_cache:AOTAutogradCache._lookup", "note_lookup", "key")
_while_writing(f"{_AOT}.autograd_cache:AOTAutogradCache.save", "note_save", "key", "entry")
_while_writing(
    f"{_AOT}.aot_autograd_result:GenericAOTAutogradResult.wrap_post_compile", "note_load", "self"
)


@frames.wraps(f"{_AOT}.autograd_cache:AOTAutogradCache.evaluate_guards", "guard_expr")
def _choose_variant(call: Call) -> Any:
    """For a restored frame, take the variant that the writer had. Its guards are the frame's."""
    from .restoring.graphs import wanted_variant

    wanted = wanted_variant.get()
    return call.proceed() if wanted is None else call["guard_expr"] == wanted
