"""The adapter's one hook. Its wrappers import the rest, and so torch, only when they first run."""

from typing import Any

from kcache_inductor.api import by_key
from kcache_remote import Call, Hook
from kcache_traces.needs import declare_needs

_AOT = "torch._functorch._aot_autograd"

frames = Hook(
    "frames.cache",
    "restores frames in place of tracing them",
    requires=(by_key,),
    # So that it sees the key and the guards with which an AOTAutograd entry is really saved.
    inside=[
        *("inductor.frames", "inductor.graphs", "inductor.graph-keys"),
        *("inductor.deferred-backward", "inductor.debug-texts"),
    ],
)
declare_needs(frames)
# What its helpers use, by module.
_NEEDS = {
    "": "_TorchCompileInductorWrapper _fused_sdp_choice",
    "._C": "_get_sdp_priority_order _dynamo.eval_frame._FrameAction"
    " _dynamo.eval_frame._FrameExecStrategy",
    "._dynamo": "callback_handler.install_callbacks",
    "._dynamo.cache_size": "is_recompilation",
    "._dynamo.callback": "CallbackTrigger.DYNAMO",
    "._dynamo.convert_frame": "_bytecode_hooks exceeds_recompile_limit initial_global_state"
    " orig_code_map output_codes",
    "._dynamo.eval_frame": "innermost_backend skip_code",
    "._dynamo.exc": "Unsupported",
    "._dynamo.guards": "convert_to_concrete_values get_and_maybe_log_recompilation_reasons",
    "._dynamo.output_graph": "OutputGraphCommon OutputGraphGuardsState",
    "._dynamo.pgo": "CodeId.make get_code_state put_code_state",
    "._dynamo.types": "ConvertFrameReturn GuardedCode wrap_guarded_code",
    "._dynamo.utils": "CleanupHook.create CleanupManager.instance _get_error_on_graph_break"
    " chromium_event_timed dynamo_timed get_metrics_context",
    "._guards": "Guard.sort_key TracingContext.patch TracingContext.fakify_first_call",
    "._inductor.codecache": "torch_key",
    "._inductor.config": "patch",
    ".utils._device": "CURRENT_DEVICE",
}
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
_while_writing("torch._dynamo.utils:get_fake_value", "unwatched", "node")
_while_writing("torch._dynamo.variables.functions:invoke_and_store_as_constant", "refuse_constant")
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
