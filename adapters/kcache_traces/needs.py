"""The private names of PyTorch's that this package uses, for the hooks of its users to declare."""

from kcache_remote import Hook

_VARIABLES = "torch._dynamo.variables"
_CALL = ("call", "self", "args", "kwargs")
_SET_ITERATOR = f"{_VARIABLES}:SetVariable.tp_iter_impl"
_EXTEND = f"{_VARIABLES}:ListVariable.list_extend"

OBSERVED = {
    "torch._dynamo.exc:raise_observed_exception": ("exception", "exc_type"),
    "torch._dynamo.output_graph:OutputGraph.__init__": ("attempt", "self"),
    "torch._dynamo.output_graph:OutputGraph.install_global_unsafe": ("global", "name", "value"),
    "torch._dynamo.resume_execution:ContinueExecutionCache.lookup": (
        *("resume", "code", "lineno", "init_offset", "key"),
    ),
    "torch._dynamo.symbolic_convert:InliningInstructionTranslator.__init__": (
        *("inlining", "code", "funcvar"),
    ),
    "torch._dynamo.symbolic_convert:InstructionTranslatorBase.IMPORT_NAME": (
        *("import", "self", "inst"),
    ),
    "torch._guards:Guard.__init__": ("guard", "originating_source", "create_fn"),
    f"{_VARIABLES}.builder:VariableBuilder.__call__": ("value", "self", "value"),
    f"{_VARIABLES}.builder:VariableBuilder.mark_static_input": ("mark", "value"),
    f"{_VARIABLES}.builder:SourcelessBuilder.create": ("sourceless", "value"),
    f"{_VARIABLES}.constant:ConstantVariable.__init__": ("constant", "value"),
    f"{_VARIABLES}.functions:PolyfilledFunctionVariable.call_function": (
        "polyfill",
        "tx",
        *_CALL[1:],
    ),
    f"{_VARIABLES}.functions:SkipFunctionVariable.call_function": _CALL,
    f"{_VARIABLES}.misc:PythonModuleVariable.call_obj_hasattr": ("probe", "self", "name"),
    f"{_VARIABLES}:SetVariable.unpack_var_sequence": ("listing", "self"),
    _SET_ITERATOR: ("listing", "self"),
    f"{_VARIABLES}:ListVariable.call_method": ("extension", "args"),
    _EXTEND: ("extension", "args"),
    f"{_VARIABLES}.torch:TorchInGraphFunctionVariable.call_function": _CALL,
    f"{_VARIABLES}.user_defined:UserDefinedClassVariable.__init__": ("class", "value"),
    f"{_VARIABLES}.user_defined:UserDefinedObjectVariable.__init__": ("object", "value"),
}
"""The functions that a recording observes: what it notes of each, and the parameters it reads."""
SINCE = {_SET_ITERATOR: "2.13", _EXTEND: "2.15"}
"""For those that older releases lack, the first that has them."""

_BY_MODULE = {
    "._C": "DisableTorchFunction _autograd._top_saved_tensors_default_hooks _dispatch_keys"
    " _autograd._get_creation_meta _dispatch_get_all_op_names _storage_id"
    " _dispatch_tls_local_exclude_set _dispatch_tls_local_include_set"
    " _functorch.peek_interpreter_stack _len_torch_function_stack _dynamo.guards.GlobalStateGuard",
    "._dynamo.codegen": "PyCodegen.pop_null",
    "._dynamo.compiled_autograd": "compiled_autograd_enabled in_compiled_autograd_region",
    "._dynamo.config": "compiled_autograd",
    "._dynamo.convert_frame": "preserve_global_state",
    "._dynamo.guards": "_get_closure_vars",
    "._dynamo.source": "ConstantSource SyntheticLocalSource",
    "._dynamo.trace_rules": "check_file is_callable_allowed manual_torch_name_rule_map"
    " _disallowed_callable_ids _polyfilled_function_ids _nonstrict_trace_callable_ids"
    " _leaf_function_ids _maybe_init_lazy_module",
    "._dynamo.variables": "FrozensetVariable PythonModuleVariable SetVariable",
    "._dynamo.variables.torch": "constant_fold_functions",
    "._functorch.config": "_config",
    "._guards": "ChainedSource Source._name_template",
    "._library.fake_class_registry": "FakeScriptObject",
    "._library.opaque_object": "_OPAQUE_TYPES",
    "._ops": "HigherOrderOperator OpOverload OpOverloadPacket",
    ".autograd.forward_ad": "_current_level",
    ".fx.experimental._config": "_config",
    ".utils._pytree": "CONSTANT_NODES SUPPORTED_NODES",
}


def declare_needs(hook: Hook) -> None:
    """Have a hook turn off if a name is gone that a recording or a check uses."""
    for target, (_, *parameters) in OBSERVED.items():
        hook.needs(target, *parameters, since=SINCE.get(target, ""))
    for module, names in _BY_MODULE.items():
        hook.needs(f"torch{module}:{names}")
