"""Serves the model in the folder that is its argument, and fails unless that matches eager.

The variable BEFORE holds Python to run before the config is made, and PATCH before the first call.
"""

import hashlib
import os
import sys

from vllm_imports import DEVICE  # isort: skip
import observed
import torch
from vllm.config import CompilationConfig, CUDAGraphMode, VllmConfig, set_current_vllm_config
from vllm.forward_context import BatchDescriptor, set_forward_context

sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import toy_model


@torch.inference_mode()
def replayed(batch):
    """The result of CUDA graphs that were captured with other values."""
    from vllm.compilation import counter, cuda_graph

    cuda_graph.weak_ref_tensors = lambda tensors: tensors  # a native op
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
    size, static = BatchDescriptor(len(batch)), torch.zeros_like(batch)
    mode = {"cudagraph_runtime_mode": CUDAGraphMode.PIECEWISE, "batch_descriptor": size}
    with set_forward_context(None, config, **mode):
        model(static)
        assert counter.compilation_counter.num_cudagraph_captured == 7
        return model(static.copy_(batch))


options = {"mode": 3, "backend": "inductor", "splitting_ops": ["vllm::toy_attend"]}
options |= {"cudagraph_mode": CUDAGraphMode.NONE, "compile_sizes": []}
exec(os.environ.get("BEFORE", ""))
config = VllmConfig(optimization_level=0, compilation_config=CompilationConfig(**options))
torch.manual_seed(int(os.environ.get("SEED", 0)))
with set_current_vllm_config(config), torch.device(DEVICE):
    model, batches = toy_model.Toy(vllm_config=config), [torch.randn(n, 512) for n in (64, 5)]
exec(os.environ.get("PATCH", ""))
with set_forward_context(None, config), torch.inference_mode():
    results = [model(each, token=os.getenv("TOKEN")) for each in batches]
    expected = [model.forward(each) for each in batches]
if config.compilation_config.cudagraph_mode == CUDAGraphMode.PIECEWISE:
    results[1] = replayed(batches[1])
torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-3)
observed.report(bits=hashlib.sha256(repr([e.tolist() for e in results]).encode()).hexdigest())
sys.stdout.flush()
exec(os.environ.get("AFTER", ""))
