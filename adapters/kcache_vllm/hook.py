"""The hook behind this adapter. Its wrappers and helpers are on or off together."""

from kcache_inductor.api import debug_texts, graph_keys, lockstep
from kcache_remote import Hook

models = Hook(
    "vllm.models",
    "shares each model's whole compiled artifact",
    requires=(graph_keys, debug_texts, lockstep),
)
models.needs("vllm.envs:compile_factors")
models.needs("vllm.compilation.backends:VllmBackend.configure_post_pass")
models.needs("vllm.compilation.counter:compilation_counter")
models.needs("vllm.ir.op:IrOp.registry")
models.needs("torch._dynamo.aot_compile:AOTCompiledFunction._artifacts")
models.needs("torch._dynamo.config:patch skip_guards_on_constant_func_defaults")
models.needs("torch._dynamo.guards:_get_closure_vars")
models.needs("torch._dynamo.source:GlobalSource LocalSource NNModuleSource")
models.needs("torch._dynamo.source:is_from_skip_guard_source")
models.needs("torch._dynamo.variables.dicts:ConstDictVariable.install_dict_contains_guard")
models.needs("torch._guards:ChainedSource Source._name_template")
models.needs("torch._inductor.config:freezing")
models.needs("torch._ops:OpOverload OpOverloadPacket")
models.needs("torch.nn.modules.module:_has_any_global_hook")
