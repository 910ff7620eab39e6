"""Programs that differ in one thing that a compile reads: `v` is 2 on one host and 3 on another.

Each takes `v` and an `ExitStack` that undoes its change, compiles, and returns tensors.
"""

import functools
import logging
import os
import threading
import time
import types
from collections import Counter
from unittest import mock

import torch
import torch.nn.functional as F
import wrapt
from torch._inductor import config, decomposition, lowering, pattern_matcher
from torch._inductor.codegen import cpp
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import joint_graph, post_grad
from torch._inductor.runtime import hints
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = {}
SETTINGS = types.SimpleNamespace(scale=0)


def case(function=None, **expectations):
    """`traces`: an unchanged rerun is traced again. `lowers`: how many graphs it lowers again.

    `alike`: both values give one result. `shares`: both values share every entry.
    None: that depends on the release of torch, or on the device.
    """
    if function is None:
        return functools.partial(case, **expectations)
    CASES[function.__name__] = function, expectations
    return function


def ramp(size=8, **options):
    return torch.arange(float(size), device=DEVICE).requires_grad_(options.get("grad", False))


def sine():
    return torch.compile(lambda x: x.sin())(ramp())


def normalize(then=lambda y: y):
    """Dynamo leaves `F.layer_norm` whole, and AOTAutograd finds `torch.layer_norm` in it."""
    return torch.compile(lambda x: then(F.layer_norm(x, (8,))))(ramp())


def gradient(y, x, **options):
    return torch.autograd.grad(y, x, torch.ones_like(y), **options)[0]


def set_row(undo, table, key, value):
    undo.enter_context(mock.patch.dict(table, {key: value}))


def patch(undo, owner, name, value):
    undo.enter_context(mock.patch.object(owner, name, value))


# How inputs relate, and what tracing bakes in


def clamp_and_scale(*calls):
    compiled = torch.compile(lambda x, low, scale: x.clamp(min=low) * scale, dynamic=True)
    x, results = ramp(grad=True), []
    for low, scale in calls:
        results += [y := compiled(x, low, scale), gradient(y, x)]
    return results


@case(shares=None)
def float_argument(v, undo):
    return clamp_and_scale((float(v), 0.5))


@case(shares=None)
def float_that_differs_in_its_last_bit(v, undo):
    compiled = torch.compile(lambda x, low: x.clamp(min=low), dynamic=True)
    x = ramp().double().requires_grad_()
    return [y := compiled(x, 0.3 if v == 2 else 0.1 + 0.2), gradient(y, x)]


@case(shares=True)
def float_that_stays_an_argument(v, undo):
    with torch._dynamo.config.patch(error_on_recompile=True):
        return clamp_and_scale((2.0, v * 0.25), (2.0, v * 4.0))


@case(shares=None)
def float_that_changes_after_a_hit(v, undo):
    return clamp_and_scale((2.0, 0.5), (v + 2.5, 0.5))


def bump_and_read(a, b):
    a.add_(10)
    return b + a


@case
def inputs_start_to_overlap(v, undo):
    base = ramp(12)
    return torch.compile(bump_and_read)(base[:8], base[4:] if v == 3 else base[4:].clone()), base


@case
def inputs_stop_overlapping(v, undo):
    base = ramp(16)
    return torch.compile(bump_and_read)(base[:8], base[4:12] if v == 2 else base[8:]), base


@case
def overlap_shifts(v, undo):
    base = ramp(12)
    return torch.compile(bump_and_read)(base[:8], base[v : v + 8]), base


@case(shares=DEVICE == "cpu")
def dynamic_inputs_start_to_overlap_after_a_hit(v, undo):
    compiled, base = torch.compile(bump_and_read, dynamic=True), ramp(40)
    return compiled(base[2:10], base[20:28]), compiled(base[2:10], base[v + 2 : v + 10]), base


@case
def tied_buffers(v, undo):
    module = torch.nn.Module()
    module.a = torch.nn.Buffer(ramp())
    module.b = torch.nn.Buffer(ramp() if v == 2 else module.a.view(8))
    return torch.compile(lambda: bump_and_read(module.a, module.b))()


@case(alike=None)
def as_strided_at_another_offset(v, undo):
    return torch.compile(lambda x: x.as_strided((4,), (1,), 5) * 2)(ramp(16)[v : v + 8])


@case(shares=DEVICE == "cpu")
def offsets_that_the_graph_cannot_tell(v, undo):
    batch = ramp(16)[v:]
    return torch.compile(lambda x, y: x * y)(batch[:8], batch[1:9])


def backward_twice(v, function):
    x = ramp(64, grad=True)
    y = torch.compile(function)((x / 64).view(8, 8))
    return [gradient(y, x, retain_graph=v == 3) for _ in range(v - 1)]


@case(shares=True)
def retain_graph(v, undo):
    return backward_twice(v, lambda x: (x @ x).sin())


@case(traces=True)
def retain_graph_where_only_the_fx_graph_hits(v, undo):
    undo.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
    return backward_twice(v, lambda x: (x @ x).sin())


@case(alike=True)
def wider_range(v, undo):
    x = ramp()
    torch._dynamo.mark_dynamic(x, 0, min=2, max=10 if v == 2 else 100)
    return torch.compile(lambda x: x * 2)(x)


@case(alike=True)
def guard_of_the_writer_s_alone(v, undo):
    def double(x):
        return x * 2 if v == 3 or x.shape[0] % 2 == 0 else x

    compiled = torch.compile(double, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        return compiled(ramp(8)), compiled(ramp(9 if v == 3 else 10))[:8]


@case
def constant_tensor_of_a_graph(v, undo):
    def backend(module, inputs):
        (sine,) = module.graph.find_nodes(op="call_method", target="sin")
        vars(module)["table"] = ramp() * v  # not a buffer, which would become an input
        with module.graph.inserting_before(sine):
            sine.target, sine.args = (
                "add",
                (*sine.args, module.graph.create_node("get_attr", "table")),
            )
        module.recompile()
        with mock.patch.object(torch._guards.detect_fake_mode(), "allow_non_fake_inputs", True):
            return compile_fx(module, inputs)

    return torch.compile(lambda x: x.sin(), backend=backend)(ramp())


# Switches


def attend(dtype=torch.float32):
    torch.manual_seed(0)
    q = torch.randn(1, 2, 32, 16, device=DEVICE, dtype=dtype)
    return torch.compile(lambda q: F.scaled_dot_product_attention(q, q, q))(q)


@case
def attention_backend(v, undo):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if v == 2 else SDPBackend.MATH):
        return attend(torch.float32 if DEVICE == "cpu" else torch.float16)


@case
def attention_in_low_precision(v, undo):
    undo.callback(torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp, False)
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(v == 3)
    with sdpa_kernel(SDPBackend.MATH):
        return attend(torch.bfloat16)


@case(alike=None)
def convolution_library(v, undo):
    library = torch.backends.mkldnn if DEVICE == "cpu" else torch.backends.cudnn
    undo.callback(setattr, library, "enabled", True)
    library.enabled = v == 2
    torch.manual_seed(0)
    x = torch.randn(2, 16, 4, 8, 8, device=DEVICE).to(memory_format=torch.channels_last_3d)
    y = torch.compile(F.conv3d)(x, torch.randn(16, 16, 3, 3, 3, device=DEVICE))
    return y, torch.tensor(y.stride())


if DEVICE == "cuda":

    @case
    def attention_priority(v, undo):
        q = torch.ones(1, 2, 32, 16, device=DEVICE)
        F.scaled_dot_product_attention(q, q, q)  # a process's first call sets an order of its own
        order = [SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]
        with sdpa_kernel(order if v == 2 else order[::-1], set_priority=True):
            return attend(torch.float16)

    @case(alike=None)
    def cudnn_batch_norm(v, undo):
        x = ramp(256, grad=True)
        with torch.backends.cudnn.flags(enabled=v == 2):
            y = torch.compile(torch.nn.BatchNorm2d(4).cuda())(x.view(4, 4, 4, 4))
            return y, gradient(y * y, x)

    @case
    def misaligned_parameter(v, undo):
        weight = torch.nn.Parameter(ramp(4096)[4 * (v - 1) + v - 2 :][:2048], requires_grad=False)
        return torch.compile(lambda x: x * weight)(ramp(2048))


# Changes to PyTorch


@case
def patched_tensor_method(v, undo):
    patch(undo, torch.Tensor, "softmax", lambda x, *rest, **options: x * v)
    return torch.compile(lambda x: F.softmax(x, 0))(ramp())


@case
def patch_under_the_original_s_name(v, undo):
    patch(undo, torch, "layer_norm", functools.wraps(torch.layer_norm)(lambda x, *rest: x * v))
    return normalize()


@case
def patch_with_another_of_pytorch_s_functions(v, undo):
    patch(undo, torch, "relu", torch.neg if v == 2 else torch.abs)
    return torch.compile(lambda x: F.relu(x))(ramp())


@case
def patch_that_reads_a_global(v, undo):
    patch(undo, torch, "layer_norm", lambda x, *rest: x * SETTINGS.scale)
    results = []
    for SETTINGS.scale in (2, v):
        torch._dynamo.reset()
        results.append(normalize())
    return results


@case
def patch_that_reads_its_own_attribute(v, undo):
    def scaled(x, *rest):
        return x * scaled.scale

    scaled.scale = v
    patch(undo, torch, "layer_norm", scaled)
    return normalize()


@case
def patch_that_asks_a_logger_for_its_level(v, undo):
    (log := logging.getLogger("worlds")).setLevel(10 * v)
    patch(undo, torch, "layer_norm", lambda x, *rest: x * (1 + log.isEnabledFor(20)))
    return normalize()


@case
def patch_made_of_pytorch_s_own_decorator(v, undo):
    mode = torch.no_grad() if v == 2 else torch.enable_grad()
    patch(undo, torch, "layer_norm", mode(torch.layer_norm))
    return gradient(torch.compile(lambda x: F.layer_norm(x, (8,)) * x)(x := ramp(grad=True)), x)


@case
def default_of_pytorch_s_function(v, undo):
    undo.callback(setattr, F.layer_norm, "__defaults__", F.layer_norm.__defaults__)
    F.layer_norm.__defaults__ = None, None, float(v)
    return normalize()


@case(shares=True, alike=True)
def patches_that_no_compile_runs(v, undo):
    model = torch.nn.Linear(v, os.getpid() % 7 + 1)
    patch(undo, torch.Tensor, "__repr__", functools.partialmethod(lambda x, pid: pid, os.getpid()))
    patch(undo, torch, "layer_norm", lambda x, *rest: model(x))
    return sine()


def overrides():
    from torch._inductor.codegen.cpp import CppVecOverrides
    from torch._inductor.codegen.triton import TritonOverrides

    return CppVecOverrides if DEVICE == "cpu" else TritonOverrides


@case
def method_of_inductor_s_under_another_name(v, undo):
    patch(undo, overrides(), "relu", vars(overrides())["relu" if v == 2 else "abs"])
    return torch.compile(lambda x: x.relu())(ramp(64) - 9)


@case(alike=True)
def constant_of_one_of_inductor_s_classes(v, undo):
    patch(undo, cpp.CppScheduling, "MAX_FUSED_KERNEL_ARGS_NUM", v)
    return sine()


@case(alike=True)
def list_of_inductor_s_types(v, undo):
    patch(undo, cpp, "VECTORIZABLE_DTYPES", cpp.VECTORIZABLE_DTYPES[:-v])
    return sine()


@case
def fallback_to_another_op(v, undo):
    other = lowering.fallback_handler(aten.neg.default if v == 2 else aten.abs.default, False)
    set_row(undo, lowering.lowerings, aten.sin.default, other)
    return sine()


def repeated(v, x):
    return " + ".join([str(x)] * v)


@case
def patched_inductor(v, undo):
    patch(undo, overrides(), "relu", staticmethod(lambda x: repeated(v, x)))
    return torch.compile(lambda x: x.relu())(ramp(64))


@case
def patch_made_with_wrapt(v, undo):
    wrapper = wrapt.FunctionWrapper(torch.layer_norm, lambda _, __, args, kwargs: args[0] * v)
    patch(undo, torch, "layer_norm", wrapper)
    return normalize()


@case
def source_that_is_run_in_pytorch_s_namespace(v, undo):
    patch(undo, F, "_verify_spatial_size", None)
    exec(f"def _verify_spatial_size(size): assert {v} == 2, 'refused'", vars(F))
    graph = torch.fx.symbolic_trace(lambda x: (F.instance_norm(x),))
    try:
        return torch._inductor.standalone_compile(
            graph, [x := ramp().view(1, 1, 8)], dynamic_shapes="from_example_inputs"
        )(x)
    except AssertionError:
        return ramp()


@case(alike=True)
def constant_of_inductor_s(v, undo):
    set_row(undo, hints.TRITON_MAX_BLOCK, "X", 4096 * (v - 1))
    return sine()


@case
def patch_that_counts_and_times(v, undo):
    calls, lock = Counter(), threading.Lock()

    def counted(x, *rest):
        with lock:
            calls["sin"] += time.monotonic()
        return x * v

    patch(undo, torch, "layer_norm", counted)
    first = normalize()
    calls["between"] += os.getpid()
    return first, normalize(lambda y: y + 1)


def set_variable(undo, v):
    set_row(undo, os.environ, "SCALE", str(v))


@case(traces=True)
def patch_without_a_digest(v, undo):
    set_variable(undo, v)
    patch(undo, torch, "layer_norm", lambda x, *rest: x * int(os.environ["SCALE"]))
    return normalize()


@case(traces=True, lowers=1)
def lowering_without_a_digest(v, undo):
    set_variable(undo, v)
    multiply = lowering.lowerings[aten.mul.Tensor]
    rule = lambda x: multiply(x, int(os.environ["SCALE"]))  # noqa: E731
    set_row(undo, lowering.lowerings, aten.sin.default, rule)
    return sine()


@case(traces=True, lowers=1)
def lowering_without_a_digest_in_the_backward_graph(v, undo):
    set_variable(undo, v)
    multiply = lowering.lowerings[aten.mul.Tensor]
    rule = lambda x: multiply(x, int(os.environ["SCALE"]))  # noqa: E731
    set_row(undo, lowering.lowerings, aten.cos.default, rule)
    return gradient(torch.compile(lambda x: x.sin())(x := ramp(grad=True)), x)


@case(shares=True, alike=True)
def patch_without_a_digest_that_the_graph_does_not_reach(v, undo):
    set_variable(undo, v)
    patch(undo, torch, "layer_norm", lambda x, *rest: x * int(os.environ["SCALE"]))
    return sine()


@case(traces=True)
def change_between_forward_and_backward(v, undo):
    y = torch.compile(lambda x: x.sin() * 7)(x := ramp(grad=True))
    if v == 2:
        set_row(undo, lowering.lowerings, aten.cos.default, lowering.lowerings[aten.neg.default])
    return gradient(y, x)


def set_decomposition(undo, op, rule):
    undo.callback(decomposition.fast_random_decomps.cache_clear)
    decomposition.fast_random_decomps.cache_clear()
    set_row(undo, decomposition.decompositions, op, rule)


@case
def decomposition_of_an_aten_op(v, undo):
    set_decomposition(undo, aten.sin.default, lambda x: x * v)
    return sine()


@case
def decomposition_of_an_op_that_only_the_backward_has(v, undo):
    set_decomposition(undo, aten.cos.default, lambda x: x * v)
    return gradient(torch.compile(lambda x: x.sin())(x := ramp(grad=True)), x)


@case(traces=None, lowers=None)
def back_end_s_own_decompositions(v, undo):
    table = {aten.sin.default: lambda x: x * v}
    backend = functools.partial(compile_fx, decompositions=table)
    return torch.compile(lambda x: x.sin(), backend=backend)(ramp())


@case
def lowering_of_an_aten_op(v, undo):
    undo.enter_context(mock.patch.dict(lowering.lowerings))
    multiply = lowering.lowerings[aten.mul.Tensor]
    lowering.register_lowering(aten.sin.default)(lambda x: multiply(x, v))
    return sine()


@case
def lowering_of_another_op(v, undo):
    other = lowering.lowerings[aten.neg.default if v == 2 else aten.abs.default]
    set_row(undo, lowering.lowerings, aten.sin.default, other)
    return sine()


@case
def fallback(v, undo):
    undo.enter_context(mock.patch.dict(lowering.lowerings))
    if v == 3:
        lowering.make_fallback(aten.sin.default, warn=False)
        undo.callback(lowering.fallbacks.discard, aten.sin.default)
    # In one kernel, the sine is not rounded to 16 bits.
    return torch.compile(lambda x: x.sin() * 1000 - 841)(ramp().bfloat16())


def library(undo, *arguments):
    made = torch.library.Library(*arguments)
    undo.callback(made._destroy)
    return made


@case
def kernel_of_an_aten_op(v, undo):
    library(undo, "aten", "IMPL").impl("absolute", lambda x: x * v, "CompositeImplicitAutograd")
    return torch.compile(lambda x: x.absolute())(ramp())


@case
def python_kernel_of_an_aten_op(v, undo):
    op, key = aten.sin.default, getattr(torch._C.DispatchKey, f"Autograd{DEVICE.upper()}")
    undo.callback(op._dispatch_cache.clear)
    undo.enter_context(mock.patch.dict(op.py_kernels))
    op.py_impl(key)(lambda x: x * v)
    return sine()


def keep_patterns(undo, matcher):
    joint_graph.lazy_init(torch.device(DEVICE))
    post_grad.lazy_init()
    rows = {key: list(row) for key, row in matcher.patterns.items()}
    undo.enter_context(mock.patch.dict(matcher.patterns, rows))
    undo.enter_context(mock.patch.dict(matcher.seen_patterns, clear=True))
    return matcher


def replace_sine(v, matcher):
    def search(x):
        return x.sin()

    def replace(x):
        return x * v

    example = [torch.empty(8, device=DEVICE)]
    pattern_matcher.register_replacement(
        search, replace, example, pattern_matcher.fwd_only, matcher
    )


@case
def replacement_pattern(v, undo):
    replace_sine(v, keep_patterns(undo, post_grad.pass_patterns[1]))
    return sine()


@case
def graph_pattern(v, undo):
    pattern = pattern_matcher.CallFunction(aten.sin.default, pattern_matcher.Arg())

    @pattern_matcher.register_graph_pattern(
        pattern, pass_dict=keep_patterns(undo, post_grad.pass_patterns[0])
    )
    def rewrite(match, x):
        match.replace_by_example(lambda x: x * v, [x])

    return sine()


def scale_sines(graph, scale):
    for node in graph.find_nodes(op="call_function", target=aten.sin.default):
        node.target, node.args = aten.mul.Tensor, (*node.args, scale)


class FixedPass(CustomGraphPass):
    def __init__(self, work):
        self.work, self.runs = work, 0

    def __call__(self, graph):
        self.runs += 1
        self.work(graph)

    def uuid(self):
        return "fixed" if __file__ else ""


def with_pass(undo, work):
    undo.enter_context(config.patch(post_grad_custom_post_pass=FixedPass(work)))
    return sine(), torch.compile(lambda x: x.sin() + 1)(ramp())


@case
def pass_with_a_fixed_uuid(v, undo):
    return with_pass(undo, lambda graph: scale_sines(graph, v))


@case
def pass_that_applies_patterns(v, undo):
    replace_sine(v, matcher := pattern_matcher.PatternMatcherPass())
    return with_pass(undo, matcher.apply)


@case
def back_end_s_own_compiler(v, undo):
    def inner_compile(graph, inputs, **options):
        scale_sines(graph.graph, v)
        graph.recompile()
        return compile_fx_inner(graph, inputs, **options)

    backend = functools.partial(compile_fx, inner_compile=inner_compile)
    return torch.compile(lambda x: x.sin(), backend=backend)(ramp())


# Custom ops


def custom_op(undo, name, schema, body, fake):
    op = torch.library.custom_op(f"worlds::{name}", body, mutates_args=(), schema=schema)
    op.register_fake(fake)
    return op


@case
def backward_branch_for_two_of_three_gradients(v, undo):
    def backward(ctx, a, b, c):
        if a is not None and b is not None and c is None:
            return (a + b) * v
        return sum(each for each in (a, b, c) if each is not None)

    def three(x):
        return x + 1, x + 2, x + 3

    op = custom_op(undo, "three", "(Tensor x) -> (Tensor, Tensor, Tensor)", three, three)
    op.register_autograd(
        backward, setup_context=lambda ctx, inputs, output: ctx.set_materialize_grads(False)
    )
    return gradient(torch.compile(lambda x: sum(op(x)[:2]))(x := ramp(grad=True)), x)


@case
def backward_branch_for_one_stride(v, undo):
    op = custom_op(undo, "same", "(Tensor x) -> Tensor", torch.clone, torch.empty_like)
    op.register_autograd(lambda ctx, g: g * v if g.stride(0) == 3 else g * 1)
    compiled = torch.compile(lambda x: torch.stack([op(x), x * 0, x * 0], dim=1))
    return gradient(compiled(x := ramp(grad=True)), x)


@case
def memoized_helper_of_a_lowering(v, undo):
    @functools.cache
    def scale():
        return SETTINGS.scale

    @functools.lru_cache(maxsize=4)
    def shift(times):
        return times

    SETTINGS.scale = v
    scale()
    SETTINGS.scale = 0
    op = custom_op(undo, "scaled", "(Tensor x) -> Tensor", torch.clone, torch.empty_like)
    multiply = lowering.lowerings[aten.mul.Tensor]
    lowering.register_lowering(op._opoverload)(lambda x: multiply(x, scale() * shift(1)))
    return torch.compile(lambda x: op(x))(ramp()), torch.compile(lambda x: op(x) + 1)(ramp())
