"""The hook behind every graph key. Its wrappers and helpers are on or off together."""

from kcache_remote import Call, Hook
from kcache_triton.api import kernel_keys

from .patches import edits
from .patches.registered import registered_kernels

graph_keys = Hook(
    "inductor.graph-keys",
    "makes graph keys cover all that a compile reads",
    requires=(kernel_keys,),  # a graph's entry carries its kernels
    encloses=["inductor.debug-texts"],
    inside=["inductor.explaining"],
)
# What its helpers use, by module. They import torch, so they load only with the first key.
_NEEDS = {
    "": "Tensor._backward_hooks Tensor._base Tensor._has_symbolic_sizes_strides Tensor._is_view"
    " Tensor._is_zerotensor Tensor._version",
    "._C": "DispatchKey _autograd._get_current_graph_task_keep_graph _dispatch_dump"
    " _dispatch_get_all_op_names _dispatch_has_kernel_for_dispatch_key"
    " _dynamo.guards.compute_overlapping_tensors _functorch.is_functorch_wrapped_tensor"
    " _get_fp32_precision_getter _has_cudnn _has_storage _storage_id",
    "._dispatch.python": "enable_python_dispatcher",
    "._dynamo.config": "capture_scalar_outputs save_config_portable",
    "._dynamo.utils": "_disable_saved_tensors_hooks_during_tracing",
    "._functorch.config": "functionalize_rng_ops save_config_portable",
    "._guards": "GuardsContext.aotautograd_guards StorageOverlap TracingContext.get"
    " TracingContext.try_get",
    "._higher_order_ops.effects": "has_effects",
    "._higher_order_ops.triton_kernel_wrap": "kernel_side_table",
    "._inductor.codecache": "FxGraphCachePickler.get_hash FxGraphHashDetails",
    "._inductor.config": "cpp.dynamic_threads cpp.threads",
    "._inductor.cpu_vec_isa": "pick_vec_isa x86_isa_checker",
    "._inductor.decomposition": "decompositions select_decomp_table",
    "._inductor.exc": "InvalidCxxCompiler",
    "._inductor.freezing_utils": "has_frozen_params is_frozen_param",
    "._inductor.lowering": "FALLBACK_ALLOW_LIST lowerings maybe_layout_constraints"
    " tag_to_layout_constraint",
    "._inductor.output_code": "OutputCode._fx_graph_cache_key",
    "._inductor.pattern_matcher": "PatternEntry PatternExpr PatternMatcherPass.patterns",
    "._inductor.runtime.runtime_utils": "cache_dir",
    "._inductor.utils": "get_donated_idxs",
    "._inductor.virtualized": "V",
    "._library.autograd": "Info._backward_fn Info._setup_context_fn",
    "._library.custom_ops": "CustomOpDef._abstract_fn CustomOpDef._init_fn CustomOpDef._opoverload"
    " CustomOpDef._torch_dispatch_fns OPDEFS",
    "._library.fake_class_registry": "FakeScriptObject",
    "._library.opaque_object": "has_members should_hoist",
    "._library.simple_registry": "find_torch_dispatch_rule singleton",
    "._library.utils": "get_layout_constraint_tag",
    "._meta_registrations": "_meta_lib_dont_use_me_use_register_meta._op_impls",
    "._ops": "HigherOrderOperator OpOverload._defined_in_python OpOverload._name OpOverload._schema"
    " OpOverloadPacket._qualified_op_name _OpNamespace _higher_order_ops",
    "._prims_common": "clone_preserve_strides",
    "._subclasses.fake_tensor": "FakeTensor.item_memo",
    "._subclasses.functional_tensor": "FunctionalTensorMode",
    ".autograd": "Function._backward_cls._forward_cls Variable._execution_engine",
    ".autograd.forward_ad": "_current_level",
    ".distributed.distributed_c10d": "_world",
    ".fx.experimental._config": "use_duck_shape",
    ".fx.experimental.sym_node": "SymNode._expr",
    ".fx.node": "_side_effectful_functions",
    ".library": "_impls",
    ".overrides": "_get_current_function_mode_stack",
    ".utils._config_module": "ConfigModule._config",
    ".utils._mode_utils": "no_dispatch",
    ".utils._python_dispatch": "TorchDispatchMode _disable_current_modes"
    " _get_current_dispatch_mode_stack is_traceable_wrapper_subclass transform_subclass",
    ".utils._pytree": "TreeSpec tree_flatten tree_leaves",
    ".utils._sympy.symbol": "SymT.FLOAT symbol_is_type",
    ".utils._triton": "has_triton_package triton_hash_with_backend",
}
for _module, _names in _NEEDS.items():
    graph_keys.needs(f"torch{_module}:{_names}")
graph_keys.needs("torch._inductor.runtime.compile_tasks:_set_triton_libdevice_path", since="2.12")


@graph_keys.observes("torch.library:Library.impl", "self", "fn")
def _note_kernel(call: Call) -> None:
    """Let `Library.impl` register a kernel, and note it in `registered_kernels`.

    The dispatcher keeps the function where Python cannot read it back.
    """
    library = call["self"]
    call.proceed()
    op, key = call["op_name"], call["dispatch_key"] or library.dispatch_key
    name = op if isinstance(op, str) else op.name()
    registered_kernels[f"{library.ns}/{name.rpartition('::')[2]}/{key}"] = call["fn"]


edits.watch()
