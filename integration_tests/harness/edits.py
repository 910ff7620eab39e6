"""Edits behind custom ops. In each case `<V>` goes from 2 to 3, and `f` is what gets compiled.

A case is one module, or a dict of files in which "" is that module and `<OTHER>` names the second.
"""

PRELUDE = """
import functools, os, sys, types
import torch
from torch import Tensor
from torch.library import Library, custom_op, register_autograd, register_fake, triton_op, wrap_triton

lib = Library("<NS>", "FRAGMENT")

def composite(function, schema="op(Tensor x) -> Tensor"):
    name = lib.define(schema)
    lib.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.<NS>, name)

def opaque(function, name="op"):
    op = custom_op(f"<NS>::{name}", function, mutates_args=(), schema="(Tensor x) -> Tensor")
    op.register_fake(torch.empty_like)
    return op

def traced(function, name="op"):
    function.__annotations__ = {"x": Tensor, "return": Tensor}
    return triton_op(f"<NS>::{name}", function, mutates_args=())

def f(x):
    # <COMMENT>
    return op(x) + 1
"""

LOWERING = """
from torch._inductor.lowering import lowerings, register_lowering
op = opaque(lambda x: x * <V>)
lower = register_lowering(torch.ops.<NS>.op.default)
"""

CPU = {
    "body": """
def body(x):
    # <COMMENT>
    return x * <V>
op = traced(body)
""",
    "global": "K = <V>\nop = traced(lambda x: x * K)",
    "helper_of_a_helper": """
def inner(x): return x * <V>
def outer(x): return inner(x)
op = traced(lambda x: outer(x))
""",
    "other_module": {
        "": "import <OTHER>\nop = traced(lambda x: x * <OTHER>.K)",
        "other": "K = <V>",
    },
    "import_in_the_body": {
        "": "def body(x):\n    from <OTHER> import scale\n    return scale(x)\nop = traced(body)",
        "other": "def scale(x): return x * <V>",
    },
    "closure": "op = traced((lambda k: lambda x: x * k)(<V>))",
    "default_argument": "def scale(x, k=<V>): return x * k\nop = traced(lambda x: scale(x))",
    "container": "T = {'a': [1, (lambda x: x * <V>,)]}\nop = traced(lambda x: T['a'][1][0](x))",
    "attribute_by_string": """
config = types.SimpleNamespace(factor=<V>)
op = traced(lambda x: x * getattr(config, "fac" + "tor"))
""",
    "method": """
class Base:
    def scale(self, x): return x * <V>
class Child(Base): pass
op = traced(lambda x: Child().scale(x))
""",
    "partial": "scale = functools.partial(torch.mul, other=<V>)\nop = traced(lambda x: scale(x))",
    "environment": "os.environ['<NS>'] = '<V>'\nop = traced(lambda x: x * int(os.environ['<NS>']))",
    "file": {
        "": "op = traced(lambda x: x * int(open(__file__[:-3] + '_other.py').read()))",
        "other": "<V>",
    },
    "tensor_constant": "op = traced(lambda x: x * torch.tensor([1.0] * 7 + [<V>], device=x.device))",
    "operand_order": "op = traced(lambda x: torch.sub(*[x, x.sin()][::5 - 2 * <V>]))",
    "op_in_an_op_in_an_op": """
inner = traced(lambda x: x * <V>, "inner")
middle = composite(lambda x: inner(x), "middle(Tensor x) -> Tensor")
op = traced(lambda x: middle(x))
""",
    "composite": "op = composite(lambda x: x * <V>)",
    "schema_default": """
op = composite(lambda x, k=<V>: x * k, "op(Tensor x, int k=<V>) -> Tensor")
""",
    "schema_mutation": """
def body(x, out):
    if <V> == 3: out.add_(1)
    return x.clone()
op = custom_op("<NS>::op", body, mutates_args=["out"][3 - <V>:],
               schema=f"(Tensor x, Tensor{'(a!)' * (<V> - 2)} out) -> Tensor")
op.register_fake(lambda x, out: torch.empty_like(x))
def f(x):
    out = torch.zeros_like(x)
    return op(x, out) + out
""",
    "fake_shape": """
op = custom_op("<NS>::op", lambda x: x.repeat(<V>, 1), mutates_args=(), schema="(Tensor x) -> Tensor")
op.register_fake(lambda x: x.new_empty(x.shape[0] * <V>, x.shape[1]))
""",
    "fake_strides": """
def body(x): return x.clone() if <V> == 2 else x.t().contiguous().t()
op = opaque(body)
op.register_fake(body)
""",
    "decomposition": """
from torch._inductor.decomposition import fast_random_decomps, register_decomposition
op = opaque(lambda x: x * <V>)
register_decomposition(torch.ops.<NS>.op.default)(lambda x: x * <V>)
fast_random_decomps.cache_clear()
""",
    "lowering": LOWERING + "lower(lambda x: lowerings[torch.ops.aten.mul](x, <V>))",
    "lowering_s_helper": {
        "": LOWERING
        + "import <OTHER>\nlower(lambda x: lowerings[torch.ops.aten.mul](x, <OTHER>.k()))",
        "other": "K = {'k': <V>}\ndef k(): return K['k']",
    },
    "backward": """
op, GRAD = opaque(lambda x: x.clone()), True
def backward(ctx, g):
    # <COMMENT>
    return g * <V>
op.register_autograd(backward)
""",
    "setup_context": """
op, GRAD = opaque(lambda x: x.clone()), True
op.register_autograd(lambda ctx, g: g * ctx.k, setup_context=lambda ctx, inputs, output: setattr(ctx, "k", <V>))
""",
    "op_in_the_backward": """
op, GRAD = opaque(lambda x: x.clone()), True
inner = traced(lambda x: x * <V>, "inner")
op.register_autograd(lambda ctx, g: inner(g))
""",
    "branch_of_the_backward": """
op, GRAD = opaque(lambda x: x.clone()), True
op.register_autograd(lambda ctx, g: g * 1 if g.is_contiguous() else g * <V>)
def f(x): return op(x).sum()
""",
    "op_in_a_branch_of_the_backward": """
op, GRAD = opaque(lambda x: x.clone()), True
inner = traced(lambda x: x * <V>, "inner")
op.register_autograd(lambda ctx, g: g if g.is_contiguous() else inner(g))
def f(x): return op(x).sum()
""",
    "absent_gradient": """
class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x.clone(), x.clone()
    @staticmethod
    def backward(ctx, a, b): return b if a is None else a * <V> if b is None else a + b
op, GRAD = composite(lambda x: Both.apply(x), "op(Tensor x) -> (Tensor, Tensor)"), True
def f(x): return op(x)[0]
""",
    "backward_outside_autocast": """
op, GRAD = opaque(lambda x: x.clone()), True
op.register_autograd(lambda ctx, g: g * (1 if torch.is_autocast_enabled(g.device.type) else <V>))
def f(x):
    with torch.autocast(x.device.type):
        return op(x)
""",
    "mutation_in_training": """
op, GRAD = composite(lambda x: x.mul_(<V>), "op(Tensor(a!) x) -> Tensor(a!)"), True
def f(x): return op(x + 1)
""",
    "in_a_namespace_of_pytorch_s": """
theirs = Library("quantized", "FRAGMENT")
theirs.impl(theirs.define("scale_<NS>(Tensor x) -> Tensor"), lambda x: x * <V>, "CompositeImplicitAutograd")
op = torch.ops.quantized.scale_<NS>
""",
    "allowed_under_a_decorator": """
from torch.utils.checkpoint import checkpoint
@torch.compiler.allow_in_graph
@torch.autocast("cpu", enabled=False)
def op(x): return x * <V>
GRAD = True
def f(x): return checkpoint(lambda x: op(x), x, use_reentrant=False)
""",
    "threshold_on_a_dynamic_size": """
op, DYNAMIC = traced(lambda x: x * (2 if x.shape[0] < 12 - 2 * <V> else 3)), True
def check_also(x): return torch.cat([x, x[:3]])
""",
    "backward_with_a_size_from_data": """
op, GRAD = opaque(lambda x: x.clone()), True
op.register_autograd(lambda ctx, g: g * g[g > 0].sum() * <V>)
""",
    "autograd_function_in_a_composite": """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.clone()
    @staticmethod
    def backward(ctx, g): return g * <V>
op, GRAD = composite(lambda x: Scale.apply(x)), True
""",
    "in_a_checkpointed_region": """
from torch.utils.checkpoint import checkpoint
op, GRAD = composite(lambda x: x * <V>), True
def f(x): return checkpoint(op, x, use_reentrant=False)
""",
    "allowed_in_a_checkpointed_region": """
from torch.utils.checkpoint import checkpoint
@torch.compiler.allow_in_graph
def op(x): return x * <V>
GRAD = True
def f(x): return checkpoint(lambda x: op(x), x, use_reentrant=False)
""",
    "only_under_autocast": """
op = composite(lambda x: x * (<V> if torch.is_autocast_enabled(x.device.type) else 1))
def f(x):
    with torch.autocast(x.device.type):
        return op(x)
""",
    "only_without_gradients": """
op = composite(lambda x: x * (1 if torch.is_grad_enabled() else <V>))
def f(x):
    with torch.no_grad():
        return op(x)
""",
    "dynamic_shapes": "op, DYNAMIC = traced(lambda x: x * (x.shape[0] + <V>)), True",
    "unused_backward_that_fixes_a_size": """
op, GRAD = traced(lambda x: x * <V>), True
op.register_autograd(lambda ctx, g: g * int(g.shape[0]))
def prepare(x):
    torch._dynamo.mark_dynamic(x, 0)
    return x
def f(x): return op(x).detach() + x
""",
    "in_an_autograd_function": """
op, GRAD = traced(lambda x: x * <V>), True
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.clone()
    @staticmethod
    def backward(ctx, g): return op(g)
def f(x): return Scale.apply(x)
""",
    "tensor_subclass": """
from torch.testing._internal.two_tensor import TwoTensor
class Pair(TwoTensor):
    @staticmethod
    def __tensor_unflatten__(inner, meta, size, stride): return Pair(inner["a"], inner["b"])
    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        if op is torch.ops.aten.sin.default: return args[0].a * <V>
        return Pair(*(op(getattr(args[0], n), *args[1:], **kwargs or {}) for n in "ab"))
def prepare(x): return Pair(x, x.clone())
def f(x): return x.sin()
""",
}

# These give up a level. Each comes with the reason that is counted.
UNCERTAIN = {
    "under_vmap": (
        "op = traced(lambda x: x * <V>)\nop.register_vmap(lambda info, dims, x: (x * <V>, 0))\nf = lambda x: torch.vmap(op)(x)",
        "vmap may change how outside code is traced",
    ),
    "lowering_that_reads_the_environment": (
        LOWERING
        + "os.environ['<NS>'] = '<V>'\n"
        + "lower(lambda x: lowerings[torch.ops.aten.mul](x, int(os.environ['<NS>'])))",
        "what the module os gives is not known",
    ),
}

KERNEL = """
import triton, triton.language as tl
def launch(kernel, x, **constants):
    y = torch.empty_like(x)
    torch.library.wrap_triton(kernel)[(1,)](x, y, **constants)
    return y
"""
SCALE = """
@triton.jit
def scale(x, y):
    i = tl.arange(0, 32)
    tl.store(y + i, tl.load(x + i) * %s)
"""
WITH_FACTOR = SCALE.replace("(x, y)", "(x, y, K: tl.constexpr)") % "K"
LAUNCH = "op = traced(lambda x: launch(%s, x))"
EAGER_LAUNCH = """
def body(x):
    y = torch.empty_like(x)
    scale[(1,)](x, y)
    return y
op = opaque(body)
"""
JIT_MODULE = "import triton, triton.language as tl\n"

GPU = {
    "kernel_behind_a_helper": KERNEL + SCALE % "<V>" + LAUNCH % "scale",
    "kernel_called_directly": KERNEL
    + SCALE % "<V>"
    + "def f(x):\n    y = torch.empty_like(x)\n    scale[(1,)](x, y)\n    return y + 1",
    "kernel_in_another_module": {
        "": KERNEL + "import <OTHER>\n" + LAUNCH % "<OTHER>.scale",
        "other": JIT_MODULE + SCALE % "<V>",
    },
    "kernel_in_an_attribute": KERNEL + SCALE % "<V>" + "class K: k = scale\n" + LAUNCH % "K.k",
    "kernel_in_a_container": KERNEL + SCALE % "<V>" + "K = {1: [scale]}\n" + LAUNCH % "K[1][0]",
    "kernel_in_a_closure": KERNEL
    + SCALE % "<V>"
    + "op = traced((lambda k: lambda x: launch(k, x))(scale))",
    "kernel_of_an_inner_op": KERNEL
    + SCALE % "<V>"
    + "inner = traced(lambda x: launch(scale, x), 'inner')\nop = traced(lambda x: inner(x))",
    "jit_helper_of_a_helper": KERNEL
    + "@triton.jit\ndef two(): return <V>\n@triton.jit\ndef one(): return two()\n"
    + SCALE % "one()"
    + LAUNCH % "scale",
    "constexpr_global": KERNEL + "K = tl.constexpr(<V>)" + SCALE % "K" + LAUNCH % "scale",
    "constexpr_argument": KERNEL + WITH_FACTOR + "op = traced(lambda x: launch(scale, x, K=<V>))",
    "autotune_config": KERNEL
    + WITH_FACTOR
    + "tuned = triton.autotune([triton.Config({'K': <V>}, w) for w in (1, 2)], key=[])(scale)\n"
    + LAUNCH % "tuned",
    "heuristic": KERNEL
    + WITH_FACTOR
    + "guessed = triton.heuristics({'K': lambda _: <V>})(scale)\n"
    + "tuned = triton.autotune([triton.Config({})], key=[])(guessed)\n"
    + LAUNCH % "tuned",
    "kernel_in_the_backward": KERNEL
    + SCALE % "<V>"
    + "op, GRAD = opaque(lambda x: x.clone()), True\n"
    + "inner = traced(lambda x: launch(scale, x), 'inner')\n"
    + "op.register_autograd(lambda ctx, g: inner(g.contiguous()))",
    "constexpr_of_another_module_in_an_opaque_op": {
        "": KERNEL
        + "import <OTHER>\n"
        + SCALE % "<OTHER>.K"
        + EAGER_LAUNCH
        + "EXPECTED = lambda x: x * <V> + 1",
        "other": JIT_MODULE + "K = tl.constexpr(<V>)",
    },
}


def write(cases, folder, value, comment=""):
    """Writes each case's modules, and returns the arguments for programs/edited_ops.py."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in cases.items():
        files = {"": case} if isinstance(case, str) else case
        for suffix, source in files.items():
            marks = {"<V>": value, "<NS>": f"ns_{name}", "<OTHER>": f"case_{name}_other"}
            text = source if suffix else PRELUDE + source
            for mark, replacement in (marks | {"<COMMENT>": comment}).items():
                text = text.replace(mark, str(replacement))
            (folder / f"case_{name}{suffix and '_' + suffix}.py").write_text(text + "\n")
    return "edited_ops.py", folder, *cases
