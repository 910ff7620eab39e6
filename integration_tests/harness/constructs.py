"""Model code that PyTorch's own caches refuse, written like the cases in edits.py."""

from .edits import KERNEL, SCALE

FUNCTION = """
GRAD = True
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        # <COMMENT>
        ctx.save_for_backward(x)
        return %s
    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return %s
def f(x): return Scale.apply(x).sin()
"""
CHECKPOINT = """
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
GRAD = True
"""
SELECTIVE = (
    CHECKPOINT
    + """
def policy(ctx, op, *args, **kwargs):
    saves = op is torch.ops.aten.mm.default and %s
    return CheckpointPolicy.MUST_SAVE if saves else CheckpointPolicy.MUST_RECOMPUTE
contexts = %s
def f(x): return checkpoint(lambda x: (x @ x.T).sin(), x, use_reentrant=False, context_fn=contexts)
"""
)
PARTIAL = "functools.partial(create_selective_checkpoint_contexts, policy)"
ATTENTION = """
from torch.nn.attention import SDPBackend, sdpa_kernel
attend = lambda x: torch.nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3)
def f(x):
    with sdpa_kernel(%s): return %s
"""
HOPS = "from torch._higher_order_ops import associative_scan, map, scan, while_loop\n"
ALLOWED = "@torch.compiler.allow_in_graph\n"
# `packed` and a scale stand for a weight. Its one rule of note is that for `mm`.
QUANTIZED = """
aten = torch.ops.aten
class Packed(Tensor):
    @staticmethod
    def __new__(cls, packed, scale): return Tensor._make_wrapper_subclass(cls, packed.shape, strides=packed.stride(), device=packed.device)
    def __init__(self, packed, scale): self.packed, self.scale = packed, scale
    def __repr__(self): return "Packed"
    def __tensor_flatten__(self): return ["packed"], self.scale
    @staticmethod
    def __tensor_unflatten__(inner, scale, size, stride): return Packed(inner["packed"], scale)
    __torch_function__ = torch._C._disabled_torch_function_impl
    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        # <COMMENT>
        if op is aten.mm.default:
            x, w = args
            return x @ w.packed.float() * w.scale * %s
        if op is aten.copy_.default:
            args[0].packed.copy_(args[1].packed)
            return args[0]
        return Packed(op(args[0].packed, *args[1:], **kwargs or {}), args[0].scale)
def pack(x, scale): return Packed(torch.arange(24, device=x.device).view(8, 3).to(torch.int8), scale)
def use(function, x):
    y = function(x, pack(x, %s))
    return (y, *torch.autograd.grad(y, x, torch.ones_like(y))) if x.requires_grad else y
def f(x, w): return x @ w
"""
WEIGHT = 0.123456
FROZEN = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Parameter(torch.full((4, 8), 0.5).cumsum(1)) for _ in "12")
        self.scale, self.linear = torch.nn.Parameter(torch.tensor(2.0)), torch.nn.Linear(8, 16)
    def forward(self, x): return %s
f = Model().to("cuda" if torch.cuda.is_available() else "cpu")
def use(function, x):
    with torch.no_grad(), torch._inductor.config.patch(freezing=True): return function(x)
"""
OWN_TABLE = """
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
table = {**select_decomp_table(), torch.ops.aten.sin.default: lambda x: x * <V>}
OPTIONS = {"backend": lambda graph, inputs: compile_fx(graph, inputs, decompositions=table)}
f, EXPECTED = lambda x: x.sin(), lambda x: x * <V>
"""
NEVER_BACKWARD = """
GRAD = True
def use(function, x):
    y = function(x)
    if not os.environ.get("BACKWARD"): return y
    return y, *(torch.autograd.grad(y.sum(), x, retain_graph=keeps) for keeps in (True, False))
"""

CERTAIN = {
    "function_forward": FUNCTION % ("x * <V>", "g * x"),
    "function_backward": "K = <V>" + FUNCTION % ("x * x", "g * x * K"),
    "op_in_a_function_forward": "op = traced(lambda x: x * (1 if torch.is_grad_enabled() else <V>))"
    + FUNCTION % ("op(x)", "g"),
    "op_in_a_function_backward": "op = traced(lambda x: x * (1 if x.is_contiguous() else <V>))"
    + FUNCTION % ("x.clone()", "op(g)")
    + "def f(x): return Scale.apply(x).sum(0)",
    "checkpoint_with_dropout": CHECKPOINT
    + "RANDOM = True\n"
    + "def f(x): return checkpoint(lambda x: torch.dropout(x * <V>, 0.5, True).sin(), x, use_reentrant=False)",
    "selective_checkpoint": SELECTIVE
    % ("<V> == 2", "lambda: create_selective_checkpoint_contexts(policy)"),
    "selective_checkpoint_with_a_stale_hash": "K = <V>"
    + SELECTIVE % ("K == 2", PARTIAL + "\ncontexts.cache_hash = 'v1'"),
    "sdpa_kernel": ATTENTION
    % ("[SDPBackend.MATH] + [SDPBackend.FLASH_ATTENTION] * (<V> - 2)", "attend(x)"),
    "op_under_sdpa_kernel": "op = traced(lambda x: x * (1 if torch.backends.cuda.flash_sdp_enabled() else <V>))"
    + ATTENTION % ("SDPBackend.MATH", "op(x)"),
    "inference_mode": "def f(x):\n    with torch.inference_mode(): return x * <V>",
    "allowed": "GRAD = True\n" + ALLOWED + "def op(x): return x.sin() * <V>",
    "allowed_with_dropout": "RANDOM = True\n"
    + ALLOWED
    + "def op(x): return torch.dropout(x, 1 / <V>, True)",
    "allowed_with_a_shortcut_for_fakes": """
from torch._subclasses import FakeTensor
def only_shapes(x): return isinstance(x, FakeTensor)
K = <V>
def scale(x): return x * K
@torch.compiler.allow_in_graph
def op(x): return torch.empty_like(x) if only_shapes(x) else scale(x)
""",
    "allowed_before_an_op_in_place": "GRAD, K = True, <V>\n"
    + ALLOWED
    + "def op(x): return x * (1 if x.requires_grad else K)\n"
    + "def f(x):\n    h = x.detach().clone()\n    y = op(h)\n    h += x\n    return y + h",
    "allowed_after_a_change_of_state": "K, state = <V>, {}\n"
    + ALLOWED
    + "def put(x, first):\n    state['k'] = 1 if first else K\n    return x.clone()\n"
    + ALLOWED
    + "def op(x): return x * state['k']\ndef f(x): return op(put(op(put(x, True)), False))",
    "allowed_in_another_order": "a, b = (torch.compiler.allow_in_graph(lambda x, k=k: x * k) for k in (2, 3))\n"
    + "def f(x): return a(x) + b(x) + (a if <V> == 2 else b)(x)",
    "allowed_function": FUNCTION % ("x * x", "g * <V>") + "torch.compiler.allow_in_graph(Scale)",
    "nonstrict_trace": "@torch._dynamo.nonstrict_trace\ndef op(x): return x * <V>",
    "cond": "GRAD = True\nf = lambda x: torch.cond(x.sum() > 0, lambda x: x * <V>, lambda x: x.cos(), (x,))",
    "cond_in_a_cond": "inner = lambda x: torch.cond(x.sum() > 9, lambda x: x * <V>, lambda x: x.cos(), (x,))\n"
    + "GRAD, f = True, lambda x: torch.cond(x.sum() > 0, inner, lambda x: x.cos(), (x,))",
    "cond_under_compiled_autograd": """
GRAD, f = True, lambda x: torch.cond(x.sum() > 0, lambda x: x * x * <V>, lambda x: x.cos(), (x,))
def use(function, x):
    loss = function(x).sum()
    with torch._dynamo.compiled_autograd._enable(lambda graph: graph) if os.environ.get("BACKWARD") and function is not f else torch.enable_grad():
        loss.backward()
    return x.grad
""",
    "op_in_a_branch": "op, GRAD = opaque(lambda x: x.clone()), True\n"
    + "op.register_autograd(lambda ctx, g: g * <V>)\n"
    + "f = lambda x: torch.cond(x.sum() > 0, lambda x: op(x), lambda x: x.cos(), (x,))\nEXPECTED = op",
    "while_loop": HOPS
    + "def f(x): return while_loop(lambda x: x.sum() < 500, lambda x: (x * <V>,), (x,))[0]",
    "scan": HOPS + "def f(x): return scan(lambda c, r: (c * <V> + r, c + r), x[0].clone(), x)[1]",
    "op_in_a_map": HOPS
    + "op = traced(lambda x: x * <V>)\ndef f(x): return map(lambda row: op(row), x)",
    "solve": "def f(x): return torch.linalg.solve(x[:, :4] + torch.eye(4, device=x.device) * <V>, x)",
    "torch_function_subclass": """
class Scaled(Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.sin: return super().__torch_function__(torch.mul, types, (args[0], <V>))
        return super().__torch_function__(function, types, args, kwargs or {})
def prepare(x): return x.as_subclass(Scaled)
def f(x): return torch.sin(x)
""",
    "subclass_dispatch": "os.environ['<NS>'] = '<V>'"
    + QUANTIZED % ("int(os.environ['<NS>'])", "1"),
    "subclass_field": QUANTIZED % ("1", "<V>"),
    "subclass_in_a_backward": "GRAD = True"
    + QUANTIZED % ("(1 if x.is_contiguous() else <V>)", "1")
    + "def f(x, w): return (x @ w).sum(0)",
    "subclass_that_needs_gradients": """
from torch.testing._internal.two_tensor import TwoTensor
GRAD = True
class Pair(TwoTensor):
    @staticmethod
    def __tensor_unflatten__(inner, meta, size, stride): return Pair(inner["a"], inner["b"])
    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        a, b = (op(*(getattr(t, n, t) for t in args), **kwargs or {}) for n in "ab")
        return Pair(a, b * <V> if op is torch.ops.aten.add.Tensor else b)
def use(function, x):
    pair = Pair(x.detach(), x.detach() + 1).requires_grad_()
    y = function(pair)
    return torch.autograd.grad(y, pair, torch.ones_like(y))[0].b
def f(x): return x.sin() * x.cos()  # only the sum of its gradients adds
""",
    "backward_that_does_nothing": "GRAD = True\ndef f(x): return x + <V>",
    "forward_that_does_nothing": FUNCTION % ("x.view_as(x)", "g * <V>")
    + "def f(x): return Scale.apply(x)",
    "backward_that_never_runs": NEVER_BACKWARD
    + "def f(x): return torch.conv1d((x * <V>).sin()[None], x.view(2, 4, 4)).softmax(1)",
    "own_decompositions": OWN_TABLE,
    # Last, since importing torchao changes PyTorch, and so the keys of the cases after it.
    "torchao_nf4_in_training": """
from torchao.quantization.quantize_.workflows.nf4.nf4_tensor import linear_nf4, to_nf4
GRAD, weight = True, to_nf4(torch.randn(16, 8, device="cuda" if torch.cuda.is_available() else "cpu"), 2 ** <V>, 2)
def f(x): return linear_nf4(x, weight)
""",
    "torchao": """
from torchao.quantization import Int8WeightOnlyConfig, PerRow, PerTensor, quantize_
f = torch.nn.Sequential(torch.nn.Linear(8, 16)).to("cuda" if torch.cuda.is_available() else "cpu")
quantize_(f, Int8WeightOnlyConfig(version=2, granularity=PerRow() if <V> == 2 else PerTensor(), set_inductor_config=False))
def use(function, x):
    with torch.no_grad(): return function(x)
""",
}

FROZEN_WEIGHTS = {
    "frozen_linear": FROZEN % "self.linear(x) * <V>",
    "frozen_to_other_values": FROZEN % "self.linear(x).relu()"
    + f"f.linear.weight.data.fill_({WEIGHT} * <V> / 2)",
    "frozen_scalar": FROZEN % "x * self.scale" + "f.scale.data.fill_(<V>)",
    "frozen_and_tied": FROZEN % "(x * self.first).sin() * self.second"
    + "f.second.data = f.first.data if <V> == 2 else f.first.data + 1",
}
"""AOTAutograd traces these on every host, since freezing needs the host's own weights."""

UNCERTAIN = {
    "allowed_with_a_hook": (
        "GRAD = True\n"
        + ALLOWED
        + "def op(x):\n    x.register_hook(lambda g: g * <V>)\n    return x.clone()\nf = lambda x: op(x * 1)",
        r"in op \(case_allowed_with_a_hook.py:\d+\), an argument has a hook",
    ),
    "allowed_that_draws_in_python": (
        "import random\nRANDOM = random.seed(0)\n"
        + ALLOWED
        + "def op(x): return x * random.random() * <V>",
        r"in op \(case_allowed_that_draws_in_python.py:\d+\), outside code draws",
    ),
    "subclass_with_a_lambda": (
        QUANTIZED.replace("w.scale *", "w.scale() *") % ("1", "lambda: <V>"),
        r"in the tensor subclass Packed \(case_subclass_with_a_lambda.py:\d+\), the class or a field",
    ),
    "policy_that_reads_the_environment": (
        "os.environ['<NS>'] = '<V>'" + SELECTIVE % ("os.environ['<NS>'] == '2'", PARTIAL),
        r"in the checkpoint policy policy \(case_policy_\w+.py:\d+\), what the module os",
    ),
    "subclass_in_a_backward_that_reads_the_environment": (
        "GRAD, os.environ['<NS>'] = True, '<V>'" + QUANTIZED % ("int(os.environ['<NS>'])", "1"),
        r"in the tensor subclass Packed \(case_subclass_\w+.py:\d+\), what the module os",
    ),
}

ON_CPU = {
    "frozen_and_repacked": (
        FROZEN.replace(
            "freezing=True", "freezing=True, max_autotune=True, max_autotune_gemm_backends='CPP'"
        )
        % "self.linear(x)"
        + f"f.linear.weight.data.fill_({WEIGHT} * <V> / 2)",
        "Inductor has copied frozen weights",
    ),
}
"""More that are uncertain. Inductor's own GEMM kernels pack the weights as they compile."""

ON_GPU = {
    "kernels_in_a_function": KERNEL
    + SCALE % "2"
    + (SCALE % "<V>").replace("scale", "unscale")
    + "def run(kernel, x):\n    y = torch.empty_like(x)\n    kernel[(1,)](x, y)\n    return y"
    + FUNCTION % ("run(scale, x)", "run(unscale, g.contiguous())"),
    "associative_scan": HOPS
    + "def f(x): return associative_scan(lambda a, b: a + b, x * <V>, 1)\nEXPECTED = lambda x: (x * <V>).cumsum(1)",
}
