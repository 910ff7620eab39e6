"""What a host contributes to compiled code, beyond what PyTorch's own keys hold."""

import functools
import os
import platform
import sys


@functools.cache
def python() -> str:
    """Entries are pickles and generated Python, both tied to the minor version."""
    return f"{sys.implementation.cache_tag}{sys.abiflags}"


@functools.cache
def torch_build() -> str:
    """PyTorch's key hashes its Python files alone, which two builds can share."""
    import torch

    version = torch.version
    return f"{torch.__version__} {version.git_version} cuda={version.cuda} hip={version.hip}"


def cpu() -> str:
    """The instruction sets that C++ is generated for, found without compiling Inductor's probes."""
    import torch
    from torch._inductor import cpu_vec_isa

    return " ".join(
        [
            platform.machine(),
            torch.backends.cpu.get_cpu_capability(),
            os.environ.get("ATEN_CPU_CAPABILITY", ""),
            *cpu_vec_isa.x86_isa_checker(),
        ]
    )
