"""What a nursery of hosts that tune without a GPU imports: the libraries, and a GPU's answers.

Helion's kernels run in Triton's interpreter. The libraries' searches are their own, but a timing
gives what the program last put in `clock`, and the GPU is the one that GPU_NAME names.
"""

import contextlib
import gc
import importlib
import inspect
import os
from types import SimpleNamespace
from unittest import mock

import flashinfer.autotuner
import helion.autotuner
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import cache, driver

clock = SimpleNamespace(milliseconds=1.0)


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self, stream=None):
        pass

    def elapsed_time(self, end):
        return clock.milliseconds


def properties(device=None):
    name = os.environ.get("GPU_NAME", "Stand-in")
    sizes = {"multi_processor_count": 132, "regs_per_multiprocessor": 65536, "warp_size": 32}
    return SimpleNamespace(name=name, major=9, minor=0, **sizes)


def time_kernel(kernel, **options):
    kernel()
    return torch.cuda.Event(enable_timing=True).elapsed_time(None)


driver.set_active(mock.Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
torch.cuda.Event, torch.cuda.get_device_properties = Event, properties
torch.cuda.current_stream = torch.cuda.CUDAGraph = mock.Mock
torch.cuda.current_device = lambda: 0
torch.cuda.stream = contextlib.nullcontext
torch.cuda.is_current_stream_capturing = lambda: False
torch.accelerator.synchronize = lambda: None
inspect.getmodule(flashinfer.autotuner.AutoTuner).delay_kernel = lambda microseconds: None
helion.autotuner.base_search.do_bench = time_kernel
helion.runtime.get_num_sm = lambda device, reserved_sms=0: 2
helion.autotuner.base_search._triton_compile = lambda *arguments: True
# Helion's own key knows no CPU, and asks least of this device.
helion.autotuner.local_cache.extract_device = lambda arguments: torch.device("mps")
helion.autotuner.local_cache.get_device_name = lambda device: properties().name

for module in ("kcache_remote._cache", "kcache_inductor", "triton.runtime.interpreter"):
    importlib.import_module(module)
cache.triton_key()
helion.autotuner.base_cache.helion_key()
gc.freeze()
