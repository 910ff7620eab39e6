"""The hook behind this adapter. Its wrappers and helpers are on or off together."""

from kcache_inductor.api import debug_texts, graph_keys, lockstep
from kcache_remote import Hook
from kcache_traces.needs import declare_needs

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
models.needs("torch._dynamo.convert_frame:_get_frame")
models.needs("torch._inductor.config:freezing")
declare_needs(models)
