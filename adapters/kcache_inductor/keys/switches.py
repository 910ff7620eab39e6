"""The global switches that a compile reads and PyTorch's key leaves out.

A test holds these tables against every switch of the installed torch.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import config as dynamo_config
from torch._functorch import config as functorch_config
from torch.fx.experimental import _config as shapes_config

# By its setter in `torch._C`, each switch's getter.
ATTENTION = {
    "_set_sdp_use_flash": "_get_flash_sdp_enabled",
    "_set_sdp_use_mem_efficient": "_get_mem_efficient_sdp_enabled",
    "_set_sdp_use_math": "_get_math_sdp_enabled",
    "_set_sdp_use_cudnn": "_get_cudnn_sdp_enabled",
    "_set_sdp_use_overrideable": "_get_overrideable_sdp_enabled",
    "_set_sdp_use_fa3": "_get_fa3_sdp_enabled",
    "_set_sdp_use_fa4": "_get_fa4_sdp_enabled",
    "_set_sdp_priority_order": "_get_sdp_priority_order",
    "_set_math_sdp_allow_fp16_bf16_reduction": "_get_math_sdp_allow_fp16_bf16_reduction",
}
MODES = {
    "set_anomaly_enabled": "is_anomaly_enabled",
    "set_autocast_cache_enabled": "is_autocast_cache_enabled",
    "_set_view_replay_enabled": "_is_view_replay_enabled",
    "_set_only_lift_cpu_tensors": "_only_lift_cpu_tensors",
    "_set_dtensor_allow_implicit_replication": "_get_dtensor_allow_implicit_replication",
}
ANY_DEVICE = {
    "_set_autograd_fallback_mode": "_get_autograd_fallback_mode",
    "_set_check_sparse_tensor_invariants": "_check_sparse_tensor_invariants",
    "_set_native_aot_enabled": "_get_native_aot_enabled",
    "_set_native_aot_unconditional_masked": "_get_native_aot_unconditional_masked",
}
CPU = {
    "_set_mkldnn_enabled": "_get_mkldnn_enabled",
    "_set_mkldnn_deterministic": "_get_mkldnn_deterministic",
    "_set_onednn_allow_tf32": "_get_onednn_allow_tf32",
    "_set_nnpack_enabled": "_get_nnpack_enabled",
    "_set_qengine": "_get_qengine",
    "_set_cpu_allow_fp16_reduced_precision_reduction": (
        "_get_cpu_allow_fp16_reduced_precision_reduction"
    ),
}
GPU = {
    "_set_cudnn_enabled": "_get_cudnn_enabled",
    "_set_cudnn_benchmark": "_get_cudnn_benchmark",
    "_set_cudnn_deterministic": "_get_cudnn_deterministic",
    "_set_cudnn_depthwise_kernel": "_get_cudnn_depthwise_kernel",
    "_set_cublas_allow_fp16_accumulation": "_get_cublas_allow_fp16_accumulation",
    "_set_cublas_allow_fp16_reduced_precision_reduction": (
        "_get_cublas_allow_fp16_reduced_precision_reduction"
    ),
    "_set_cublas_allow_bf16_reduced_precision_reduction": (
        "_get_cublas_allow_bf16_reduced_precision_reduction"
    ),
    "_set_cublaslt_prefer_grouped_gemm": "_get_cublaslt_prefer_grouped_gemm",
    "_set_blas_preferred_backend": "_get_blas_preferred_backend",
    "_set_linalg_preferred_backend": "_get_linalg_preferred_backend",
    "_set_rocm_fa_preferred_backend": "_get_rocm_fa_preferred_backend",
    "_set_miopen_immediate": "_get_miopen_immediate",
    "_set_sm_carveout_experimental": "_get_sm_carveout_experimental",
}
# The precision of float32, by back end and op. Each inherits from a setting for all.
_CPU_PRECISIONS = [("mkldnn", op) for op in ("matmul", "conv", "rnn")]
_GPU_PRECISIONS = [("cuda", op) for op in ("matmul", "conv", "rnn")]

DYNAMO_SETTINGS = (
    *("allow_empty_graphs", "capture_scalar_outputs", "capture_dynamic_output_shape_ops"),
    *("fake_tensor_disable_inference_mode", "force_compile_during_fx_trace", "use_cpp_fake_tensor"),
    *("inline_inbuilt_nn_modules", "skip_fsdp_hooks", "record_runtime_overhead"),
    *("leaf_function_check_escaped_gradients", "leaf_function_validate_outputs"),
)
# PyTorch has them in its AOTAutograd key, but Inductor reads these too.
FUNCTORCH_SETTINGS = ("functionalize_rng_ops",)
SHAPE_SETTINGS = (
    *("aggressive_guard_free_semantics", "backed_size_oblivious", "enrich_profiler_metadata"),
    *("meta_nonzero_assume_all_nonzero", "no_data_dependent_graph_break", "use_duck_shape"),
    *("skip_dtype_check_in_meta_registrations", "soft_pending_unbacked_not_found_error"),
    *("symbol_guard_limit_before_specialize", "unify_view_symbols_bso_meta"),
)

VARIABLES = (
    *("AOTI_RUNTIME_CHECK_INPUTS", "FX_PATCH_GETITEM", "PYTORCH_DDP_USE_SIDE_STREAM"),
    *("TENSORIFY_PYTHON_SCALARS", "TORCHINDUCTOR_PATTERN_MATCH_BACKEND", "TORCH_LINEAR_FLATTEN_3D"),
    *("TORCH_DISABLE_FUNCTIONALIZATION_META_REFERENCE", "_SPLITTER_MERGE_OVERLAPPING_FUSIONS"),
)
CPU_VARIABLES = ("DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA")
GPU_VARIABLES = (
    *("FLYDSL_GPU_ARCH", "HSA_OVERRIDE_GFX_VERSION", "PYTORCH_MIOPEN_SUGGEST_NHWC"),
    *("PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM", "TORCHINDUCTOR_DISABLE_MULTI_KERNEL_CACHE"),
    *("TORCH_CUDNN_SDPA_DEPRIORITIZED", "TORCH_CUDNN_SDPA_NESTED_TENSOR_ENABLED"),
    *("TORCH_CUDNN_SDPA_PREFERRED", "TORCH_CUDNN_V8_API_DISABLED"),
    *("TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "TRITON_USE_META_WS"),
)

Switches = Iterator[tuple[str, Any]]


def of_process(*, on_cpu: bool, on_gpu: bool) -> dict[str, str]:
    """Read by name the switches that a program sets once, and that also shape a backward graph."""
    read = [*_getters(ANY_DEVICE), *_variables(VARIABLES), *_settings()]
    read.append(("flush_denormal", sys.float_info.min / 2 == 0))
    if on_cpu:
        read += [*_getters(CPU), *_variables(CPU_VARIABLES), *_precisions(_CPU_PRECISIONS)]
    if on_gpu:
        read += [*_getters(GPU), *_variables(GPU_VARIABLES), *_precisions(_GPU_PRECISIONS)]
        read.append(("cudnn_version", _cudnn_version()))
    return {name: str(value) for name, value in read}


def of_region() -> dict[str, str]:
    """Read by name the switches that a program mostly sets around its forward pass alone."""
    einsum = torch.backends.opt_einsum
    read = [
        *_getters(ATTENTION),
        *_getters(MODES),
        ("anomaly_check_nan", torch.is_anomaly_check_nan_enabled()),
        ("default_device", torch.get_default_device().type),
        ("forward_ad_level", torch.autograd.forward_ad._current_level),
        ("inference_mode", torch.is_inference_mode_enabled()),
        ("mha_fastpath", torch.backends.mha.get_fastpath_enabled()),
        ("opt_einsum", einsum.is_available() and einsum.enabled and einsum.strategy),
    ]
    return {name: str(value) for name, value in read}


def of_attention() -> list[str]:
    """Read the switches of attention's back ends, and inference mode, which a graph can switch."""
    return [*map(str, _getters(ATTENTION)), str(torch.is_inference_mode_enabled())]


@contextmanager
def attention_restored() -> Iterator[None]:
    """Set the switches of attention's back ends back to what they were, after the block."""
    before = {setter: read() for setter, g in ATTENTION.items() if (read := _getter(setter, g))}
    try:
        yield
    finally:
        for setter, value in before.items():
            getattr(torch._C, setter)(value)


def _getters(table: dict[str, str]) -> Switches:
    """Yield the name and value of each switch in the table that this release of torch has."""
    for setter, getter in table.items():
        if read := _getter(setter, getter):
            yield setter.removeprefix("_").removeprefix("set_"), read()


@functools.cache
def _getter(setter: str, getter: str) -> Callable[[], Any] | None:
    """A switch's getter in `torch._C`, or None on a release without the switch.

    A switch that can be set but not read is an error.
    """
    is_there = hasattr(torch._C, setter) or hasattr(torch._C, getter)
    return getattr(torch._C, getter) if is_there else None


def _precisions(pairs: list[tuple[str, str]]) -> Switches:
    for backend, op in pairs:
        yield f"{backend}.{op}.fp32_precision", torch._C._get_fp32_precision_getter(backend, op)


def _variables(names: tuple[str, ...]) -> Switches:
    return ((name, os.environ.get(name, "unset")) for name in names)


def _settings() -> Switches:
    """Yield the name and value of each listed setting that this release has, unless deprecated."""
    tables = {
        "dynamo": (dynamo_config, DYNAMO_SETTINGS),
        "functorch": (functorch_config, FUNCTORCH_SETTINGS),
        "shapes": (shapes_config, SHAPE_SETTINGS),
    }
    for owner, (config, names) in tables.items():
        for name in names:
            entry = config._config.get(name)
            if entry is not None and not getattr(entry, "deprecated", False):
                yield f"{owner}.{name}", getattr(config, name)


@functools.cache
def _cudnn_version() -> int | None:
    """cuDNN's version, or None. It decides which attention kernel runs, and has its own wheel."""
    return torch._C._cudnn.getVersionInt() if torch._C._has_cudnn else None
