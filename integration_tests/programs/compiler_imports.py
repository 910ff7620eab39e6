"""What a nursery of compiling hosts imports. It compiles nothing, and probes nothing."""

import gc
import importlib

import observed  # noqa: F401
import torch
from torch._inductor import codecache
from torch._inductor.fx_passes import joint_graph, post_grad, pre_grad
from torch._inductor.runtime import triton_compat

for module in (
    *("boto3", "kcache_remote._cache", "kcache_remote._stores.redis_client", "client"),
    *("torch._inductor.compile_fx", "torch._inductor.codegen.cpp_wrapper_cpu"),
    *("torch._inductor.codegen.cpp", "torch.distributed.tensor.experimental", "kcache_inductor"),
    "transformers.models.gpt2.modeling_gpt2",
):
    importlib.import_module(module)
codecache.torch_key()
if triton_compat.HAS_TRITON:
    triton_compat.triton_key()
pre_grad.lazy_init()
joint_graph.lazy_init(torch.device("cpu"))
post_grad.lazy_init()
gc.freeze()  # or each host would spend half a second collecting these
