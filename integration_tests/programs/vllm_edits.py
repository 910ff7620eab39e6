"""Like edited_frames.py, but each call of a case's function is the first call of a vLLM model."""

import vllm_imports  # noqa: F401  # isort: skip
import edited_frames
import torch
from frame_tools import DEVICE, QUICK
from vllm.compilation.decorators import support_torch_compile
from vllm.config import CompilationConfig, CUDAGraphMode, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context

OPTIONS = {"mode": 2, "backend": "inductor", "cudagraph_mode": CUDAGraphMode.NONE}
CONFIG = VllmConfig(
    optimization_level=0,
    compilation_config=CompilationConfig(**OPTIONS, inductor_compile_config=QUICK["options"]),
)


@support_torch_compile(dynamic_arg_dims={"tokens": 0})
class Model(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        super().__init__()

    def forward(self, tokens, name):
        """The case's name is an argument, so that each case has a key of its own."""
        return tokens @ tokens.T, self.work[0](*self.work[1], **self.work[2])


def served(case):
    def first_call(*args, **kwargs):
        with set_current_vllm_config(CONFIG):
            model = Model(vllm_config=CONFIG)
        model.work = case.f, args, kwargs
        with set_forward_context(None, CONFIG):
            return model(torch.ones(3, 2, device=DEVICE), case.__name__)[1]

    return first_call


edited_frames.report(served)
