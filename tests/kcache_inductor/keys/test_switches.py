"""Every switch of the installed torch is in a key, or is known to change no compiled code."""

import functools
import pkgutil
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch._inductor.compile_fx
from torch.utils._config_module import ConfigModule

from kcache_inductor.keys import switches

pytestmark = pytest.mark.adapter

TABLES = switches.ATTENTION | switches.MODES | switches.ANY_DEVICE | switches.CPU | switches.GPU
KEYED_OTHERWISE = {
    "by PyTorch": "_set_deterministic_.*|_set_grad_enabled",
    "as precisions": "_set_(cublas|cudnn)_allow_tf32|_set_f(loat|p)32_.*",
    "as numerics": "_set_default_(dtype|tensor_type)|set_autocast_(.*_)?(dtype|enabled)",
    "with the CPU": "set_num_threads|set_flush_denormal",
    "as modes": "_set_dispatch_mode|_set_fwd_grad_enabled",
    "with the inputs": "_(accelerator|cuda)_(hooks_set_current_device|setDevice(Index)?)",
}
HARMLESS = {
    "read only as kernels run": "_cuda_(tunableop|record_untuned)_.*|_cuda_setCublas.*"
    "|_cuda_set_cudnn_benchmark_limit|_cudnn_set_conv_benchmark_empty_cache|set_num_interop_threads"
    "|_set_(multithreading|grad_layout_enforcement)_enabled|_set_graph_exec_group"
    "|_set_override_stale_capture_stream|_cuda_set_sync_debug_mode",
    "memory and streams": "_accelerator_set(AllocatorSettings|Stream)|_cuda_cudaCachingAllocator_.*"
    "|_cuda_set(CheckpointPoolState|Memory.*|Stream)|_set_default_mobile_cpu_allocator"
    "|_set_cached_tensors_enabled",
    "of one tensor": "_set_(conj|neg|real_tensor|tensor_metadata)|_set_fake_.*|_set_storage_.*"
    "|_set_.*_on_mutable_data_ptr",
    "set by a compile for itself": "_dispatch_tls_.*|_set_meta_in_tls_dispatch_include"
    "|_set_(skip_next_torch_function|torch_function_state|generator_metaclass)"
    "|_enable_fake_tensor_custom_op_profiles",
    "TorchScript's": "_(jit|tracer|debug)_.*|_set_(graph_executor_optimize|tracing_state)"
    "|_set_value_trace|_enable_mobile_.*|_set_should_use_format_with_string_table",
    "warnings and logs": "_set_(backcompat_.*|warn.*|print_stack_traces_.*|thread_name)|set_vital"
    "|_logging_set_logger|_dispatch_set_report_error_callback",
    "the process": "_set_worker_.*|_setenv",
    "devices whose graphs are bypassed": "_(mps|mtia|xpu)_.*",
}
HARMLESS_VARIABLES = {
    "in the C++ command line or the traits": "ATEN_CPU_CAPABILITY|CPLUS_INCLUDE_PATH|CXX|CONDA_.*"
    "|CUDA(CXX|_HOME|_PATH)|LD_LIBRARY_PATH|OMP_PREFIX|TORCHINDUCTOR_DEBUG_(COMPILE|SYMBOL)"
    "|TORCH_INDUCTOR_INSTALL_GXX|TRITON_(INTERPRET|LIBDEVICE_PATH|PTXAS_PATH)|HALIDE_.*",
    "logs and checks": "CI|FX_GRAPH_SHOW_.*|INDUCTOR_.*|PYTORCH_(GEN_PATTERNS|MATCHER_LOGLEVEL|JIT)"
    "|TORCHDYNAMO_EXTENDED_ADVICE|TORCH_(COMPILE|FAKE_TENSOR)_DEBUG|TORCHINDUCTOR_.*_LOGGING_FILE"
    "|TORCHINDUCTOR_(PATTERN_MATCH_DEBUG|WRITE_MISSING_OPS)",
    "caches and workers": ".*_CACHE_DIR|TORCHINDUCTOR_(REDIS_.*|FX_GRAPH_CACHE.*|COMPILE_THREADS)"
    "|TORCHINDUCTOR_(AUTOTUNE_POOL_.*|NVGEMM_PREFETCH)|TORCH_(CUSTOM_PYTHONPATH|TNT_IN_USE|WARM_POOL)"
    "|(FLYDSL_)?COMPILE_ONLY|TORCH_COMPILE_BACKEND",
    "read only as kernels load or run": "CUBLAS_WORKSPACE_CONFIG|KMP_DUPLICATE_LIB_OK"
    "|TORCHINDUCTOR_(DUMP_LAUNCH_.*|KERNELS_TO_DUMP)|_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR",
    "AOTInductor's and other platforms'": "TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH|ProgramFiles"
    "|LEVEL_ZERO_.*|ONEAPI_ROOT|TORCHINDUCTOR_XPU_.*|WINDOWS_.*|XLA_.*",
}
HARMLESS_DYNAMO_SETTINGS = {
    "logs and checks": "debug_dir_root|fake_tensor_cache_.*|suppress_errors|strict_precompile",
    "the same graph either way": "use_lazy_graph_module|caching_precompile|_custom_ops_profile"
    "|enable_compiler_collectives|automatic_dynamic_exclusion_guard",
}
HARMLESS_SHAPE_SETTINGS = {
    "logs and checks": "check_shape_env_.*|extended_debug_.*|inject_.*|print_specializations"
    "|translation_validation.*|validate_shape_env_.*"
}
BACKENDS = {
    "set through torch._C": "cpu|cuda|cudnn|miopen|mkldnn|nnpack|quantized",
    "keyed": "mha|opt_einsum",
    "with nothing to set": "cusparselt|kleidiai|mkl|mps|openmp|xeon|xnnpack|_coreml|_nnapi",
    "read only as kernels run": "python_native",
}
CONFIG_MODULES = {
    "in PyTorch's key": r"torch\._inductor\.config(_comms)?|torch\._functorch\.config",
    "walked here": r"torch\._dynamo\.config|torch\.fx\.experimental\._config",
    "aliases, and the tag that is in PyTorch's key": r"torch\.compiler\.config",
    "not read by torch.compile's back end": r"torch\.(_export|utils\.serialization)\.config",
    "in PyTorch's key, where it counts": r"torch\.distributed\.config",
}
COMPILING = "_inductor _functorch _decomp _refs _prims _prims_common _subclasses _higher_order_ops"
COMPILING += " fx _library _dispatch _meta_registrations.py functional.py nn/functional.py"


def unlisted(names, keyed, *lists):
    pattern = "|".join(each for reasons in lists for each in reasons.values())
    names = set(names)
    assert len(names) > 3
    return sorted(name for name in names - set(keyed) if not re.fullmatch(pattern, name))


@functools.cache
def compiling_source():
    roots = [Path(torch.__file__).parent / name for name in COMPILING.split()]
    files = [path for root in roots for path in (root.rglob("*.py") if root.is_dir() else [root])]
    return "".join(each.read_text() for each in files if not re.match("_?config", each.name))


def everything():
    return switches.of_process(on_cpu=True, on_gpu=True) | switches.of_region()


def test_every_setter_is_listed():
    setters = [n for n in dir(torch._C) if re.search("(^|_)(set_?[A-Za-z]|(en|dis)able($|_))", n)]
    assert unlisted(setters, TABLES, KEYED_OTHERWISE, HARMLESS) == []


def test_every_variable_that_the_compiler_reads_is_listed():
    reads = r'(?:environ\.get\(|getenv\(|environ\[)\s*"(\w+)"|"(\w+)" (?:not )?in os\.environ'
    names = map("".join, re.findall(reads, compiling_source()))
    keyed = switches.VARIABLES + switches.CPU_VARIABLES + switches.GPU_VARIABLES
    assert unlisted(names, keyed, HARMLESS_VARIABLES) == []


def test_every_setting_outside_pytorch_s_key_is_listed():
    read = set(re.findall(r"(?:_dynamo\.config|dynamo_config)\.(\w+)", compiling_source()))
    of_dynamo = read & set(torch._dynamo.config._config)
    assert unlisted(of_dynamo, switches.DYNAMO_SETTINGS, HARMLESS_DYNAMO_SETTINGS) == []
    of_shapes = torch.fx.experimental._config._config
    assert unlisted(of_shapes, switches.SHAPE_SETTINGS, HARMLESS_SHAPE_SETTINGS) == []


def test_every_back_end_and_module_of_settings_is_listed():
    backends = [each.name for each in pkgutil.iter_modules(torch.backends.__path__)]
    assert unlisted(backends, (), BACKENDS) == []
    loaded = list(sys.modules.items())
    modules = [name for name, each in loaded if issubclass(type(each), ConfigModule)]
    assert unlisted(modules, (), CONFIG_MODULES) == []


def test_each_switch_that_is_on_or_off_changes_the_key():
    flipped = 0
    for setter, getter in TABLES.items():
        if hasattr(torch._C, setter) and type(now := getattr(torch._C, getter)()) is bool:
            before = everything()
            try:
                with suppress(RuntimeError):  # on a CPU or in a build that cannot do it
                    getattr(torch._C, setter)(not now)
                is_set = getattr(torch._C, getter)() != now
                assert (everything() != before) == is_set, setter
                flipped += is_set
            finally:
                getattr(torch._C, setter)(now)
    assert flipped >= 20
