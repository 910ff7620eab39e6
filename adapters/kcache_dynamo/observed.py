"""The functions of Dynamo's whose calls a recording observes."""

_VARIABLES = "torch._dynamo.variables"
_CALL = ("call", "self", "args", "kwargs")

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
    f"{_VARIABLES}.functions:invoke_and_store_as_constant": ("constant_result",),
    f"{_VARIABLES}.torch:TorchInGraphFunctionVariable.call_function": _CALL,
    f"{_VARIABLES}.user_defined:UserDefinedClassVariable.__init__": ("class", "value"),
    f"{_VARIABLES}.user_defined:UserDefinedObjectVariable.__init__": ("object", "value"),
}
"""For each, what the recording notes of it, and the parameters that it reads."""
