"""Imports vLLM's compile layer, on a platform that needs none of its native libraries."""

import gc

gc.disable()

import inspect
import re
import sys
from unittest.mock import Mock

# Or vLLM would choose its CUDA platform, which imports them.
sys.modules["vllm.third_party.pynvml"] = Mock(
    nvmlDeviceGetCount=lambda: 0, NVML_GPU_FABRIC_UUID_LEN=16
)

import vllm.platforms  # isort: skip  (before Inductor, as in a server)
import vllm.third_party  # isort: skip  (which an import of the mock does not bring)
import observed
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from vllm.platforms.interface import Platform, PlatformEnum

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CUDA_GRAPHS = "vllm.compilation.cuda_graph.CUDAGraphWrapper"


class Bare(Platform):
    _enum, device_name, device_type, dispatch_key = PlatformEnum.OOT, DEVICE, DEVICE, DEVICE.upper()
    import_kernels = import_ir_kernels = classmethod(lambda cls: None)
    support_static_graph_mode = classmethod(lambda cls: DEVICE == "cuda")
    get_static_graph_wrapper_cls = classmethod(lambda cls: CUDA_GRAPHS)


vllm.platforms._current_platform = Bare()

from vllm.compilation import backends, caching, decorators, piecewise_backend  # noqa: F401
from vllm.compilation.passes.utility import fix_functionalization

# That pass looks for the native ops by name. No graph here calls one.
native = torch.library.Library("_C", "FRAGMENT")
for name in set(re.findall(r"torch\.ops\._C\.(\w+)", inspect.getsource(fix_functionalization))):
    native.define(f"{name}() -> ()")
observed.count(InstructionTranslator, "run", "traces")
