"""What a host contributes to compiled code, beyond what PyTorch's own keys hold."""

import functools
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kcache_remote import digest, gpu_model, library_identity

_TORCH_LIBRARIES = ("c10", "torch_cpu", "torch_python", "torch_cuda", "torch_hip")
_TEMPLATES = (".jinja", ".h", ".cpp", ".cu", ".cuh", ".json")
# Triton reads these outside `get_cache_invalidating_env_vars`.
_TRITON_VARIABLES = {
    "PTXAS_OPTIONS",
    "TRITON_DEBUG",
    "TRITON_DEFAULT_FP_FUSION",
    "TRITON_INTERPRET",
}
_TRITON_VARIABLES |= {"TRITON_F32_DEFAULT", "TRITON_OVERRIDE_ARCH", "TRITON_STORE_BINARY_ONLY"}


@functools.cache
def python() -> str:
    """Python's implementation, minor version and ABI flags.

    Entries are pickles and generated Python, both tied to the minor version.
    """
    return f"{sys.implementation.cache_tag}{sys.abiflags}"


@functools.cache
def torch_build() -> str:
    """The version of torch, with its commit and its CUDA or ROCm version.

    PyTorch's key hashes its Python files alone, which two builds can share.
    """
    import torch

    version = torch.version
    return f"{torch.__version__} {version.git_version} cuda={version.cuda} hip={version.hip}"


@functools.cache
def torch_install() -> str:
    """A digest of torch's native libraries, Inductor's templates and headers, and sympy's version.

    These can differ under one version, and are not among the Python files that PyTorch hashes.
    """
    import sympy
    import torch

    root = Path(torch.__file__).parent
    libraries = (root / "lib" / f"lib{name}.so" for name in _TORCH_LIBRARIES)
    builds = [library_identity(path) for path in libraries if path.exists()]
    if not builds:  # installed apart from the package, as distributions do
        builds = [library_identity(Path(torch._C.__file__))]
    templates = sorted(
        (os.path.relpath(folder, root), name, digest(Path(folder, name).read_bytes()))
        for folder, _, names in os.walk(root / "_inductor", followlinks=True)
        for name in names
        if name.endswith(_TEMPLATES)
    )
    return digest(str((builds, templates, sympy.__version__)))


def numerics() -> str:
    """The default dtype, and the dtype of each autocast that is on.

    Tracing reads them, and some releases leave them out of their keys.
    """
    import torch

    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    autocast = [f"autocast-{device}={torch.get_autocast_dtype(device)}" for device in devices]
    return " ".join([str(torch.get_default_dtype()), *autocast])


def cpu() -> str:
    """The CPU's architecture and instruction sets, and the thread count if generated code holds it.

    The sets are the one that C++ is generated for, and those that steer oneDNN and ATen.
    """
    import torch
    from torch._inductor import config, cpu_vec_isa, exc

    try:
        generated = str(cpu_vec_isa.pick_vec_isa())
    except exc.InvalidCxxCompiler:
        generated = "no compiler"
    present = ",".join([torch.backends.cpu.get_cpu_capability(), *cpu_vec_isa.x86_isa_checker()])
    is_baked_in = config.cpp.threads < 1 and not config.cpp.dynamic_threads
    threads = torch.get_num_threads() if is_baked_in else "any"
    return f"{platform.machine()} {generated} of {present} threads={threads}"


def gpus(devices: Iterable[Any]) -> str:
    """The distinct models of these CUDA devices, as one text."""
    import torch

    return "; ".join(sorted({gpu_model(torch.cuda.get_device_properties(d)) for d in devices}))


def gpu_in_any_process(index: int | None) -> str:
    """The model of the GPU with this index, read in a way that also works in a compile worker.

    A worker may not start CUDA, but knows what was asked before it was forked.
    """
    from torch._dynamo.device_interface import CudaInterface

    return gpu_model(CudaInterface.Worker.get_device_properties(index or 0))


def cache_key_tag() -> str:
    """The tag that the program has set in `torch.compiler.config.cache_key_tag`."""
    import torch

    return str(torch.compiler.config.cache_key_tag)


def triton_build() -> str:
    """Triton's build and the variables and libdevice that shape its kernels, or "none".

    A graph's entry carries its kernels, so it depends on all that they do.
    """
    from torch.utils._triton import has_triton_package, triton_hash_with_backend

    if not has_triton_package():
        return "none"
    from triton._C.libtriton import get_cache_invalidating_env_vars

    variables = {name: os.environ[name] for name in _TRITON_VARIABLES if name in os.environ}
    variables |= get_cache_invalidating_env_vars()
    variables.pop("TRITON_LIBDEVICE_PATH", None)
    if libdevice := _other_libdevice():
        variables["libdevice"] = digest(Path(libdevice).read_bytes())
    return f"{triton_hash_with_backend()[:16]} {sorted(variables.items())}"


def _other_libdevice() -> str | None:
    """The path of the math library that kernels use instead of Triton's own, or None.

    From torch 2.12 Inductor may choose one as it compiles, so it is made to choose first.
    """
    from torch._inductor.runtime import compile_tasks
    from triton import knobs

    getattr(compile_tasks, "_set_triton_libdevice_path", lambda: None)()
    return knobs.nvidia.libdevice_path  # type: ignore[no-any-return]


def rank() -> str:
    """This process's rank, the world size and a digest of every group's members, or "none".

    The members count, since compiled code may hold the rank within a group.
    """
    import torch.distributed as dist

    if not (dist.is_available() and dist.is_initialized()):
        return "none"
    world = dist.distributed_c10d._world
    groups = sorted((world.pg_names[pg], list(ranks)) for pg, ranks in world.pg_group_ranks.items())
    members = digest(repr(groups))[:16]
    return f"{dist.get_rank()} of {dist.get_world_size()} in {members}"
