"""vLLM's official wheel in a folder of its own, and a small model that is written as its own are."""

from importlib.metadata import version
from importlib.util import find_spec

from .packages import with_packages

# By torch's release: vLLM's, and what its compile layer imports besides the tests' own packages.
_COMMON = "cachetools cbor2 cloudpickle msgspec pillow psutil py-cpuinfo pybase64 pyzmq uvloop"
RELEASES = {
    "2.11": f"vllm==0.26.0 {_COMMON} distro jiter openai openai-harmony sniffio",
    "2.14": f"vllm==0.36.0 {_COMMON} apache-tvm-ffi llguidance xgrammar",
}
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}

FILES = {
    "toy_constants": "GAIN, SHIFT = 2.0, 1.0",
    "toy_helpers": "def squash(x): return x.tanh()",
    "toy_ops": """
import torch
from torch import Tensor
from vllm.utils.torch_utils import LayerNameType, _resolve_layer_name, direct_register_custom_op
import toy_constants

def number(layer): return int(_resolve_layer_name(layer)[-1])
def attend(x: Tensor, out: Tensor, layer: LayerNameType) -> None: out.copy_(x.cumsum(0) / (9 + number(layer)))
def experts(x: Tensor, layer: LayerNameType) -> Tensor: return x.roll(1 + number(layer), 1)

ANY = {"dispatch_key": "CompositeExplicitAutograd"}
direct_register_custom_op("toy_attend", attend, ["out"], lambda x, out, layer: None, **ANY)
direct_register_custom_op("toy_experts", experts, [], lambda x, layer: torch.empty_like(x), **ANY)

@torch.library.triton_op("toy::scale", mutates_args=())
def scale(x: Tensor) -> Tensor: return x * toy_constants.GAIN
""",
    "toy_model": """
import torch
from torch import nn
from vllm import ir
from vllm.compilation.decorators import support_torch_compile
from vllm.utils.torch_utils import _encode_layer_name
import toy_constants, toy_helpers, toy_ops

TABLE = torch.full((512,), 0.123456, device="cuda" if torch.cuda.is_available() else "cpu")

class Layer(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, self.eps = name, 1e-3
        self.linear, self.weight = nn.Linear(512, 512), nn.Parameter(torch.rand(512))
    def mix(self, x): return toy_helpers.squash(x) + toy_constants.SHIFT
    def forward(self, x):
        h = self.linear(ir.ops.rms_norm(x, self.weight, self.eps))
        out = torch.empty_like(h)
        torch.ops.vllm.toy_attend(h, out, _encode_layer_name(self.name))
        out = torch.ops.vllm.toy_experts(out, _encode_layer_name(self.name))
        return x + self.mix(toy_ops.scale(out))

@support_torch_compile
class Toy(nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        super().__init__()
        self.layers = nn.ModuleList(Layer(f"layers.{n}") for n in range(6))
    def forward(self, x: torch.Tensor, token=None):
        for layer in self.layers: x = layer(x)
        return (x * self.extra if hasattr(self, "extra") else x) + TABLE
""",
}

# The result of `forward`, the value of `v`, the edit, and what the verdict says.
UNGUARDED = [
    ("v(x)", "nn.Sequential(*[nn.Linear(4, 4)] * 2)", "v[1] = nn.Linear(4, 4)", "`self.v.1`"),
    ("v[0].add_(x) + v[1].add_(x)", "[X * 2, X * 2]", "v[1] = v[0][:]", "`self.v[1]`"),
    ("x * (v is FAST)", "FAST", "v = SLOW", "`self.v`"),
    ("x * list(v)[0]", "{1: 0, 2: 0}", "v = {2: 0, 1: 0}", "`self.v`"),
    ("x * v[0](2.0)", "[numpy.sin]", "v = [numpy.cos]", "`self.v[0]`"),
    ("x * bool(v['re'].match('a'))", "{'re': re.compile('a')}", "v['re'] = re.compile('b')", "`self.v['re']`"),
    ("v[2](x[None], 1)", "{2: nn.functional.max_pool1d}", "v[2] = nn.functional.adaptive_max_pool1d", "`self.v[2]`"),
    ("x * int(os.getenv('OMP_NUM_THREADS'))", "0", "os.environ['OMP_NUM_THREADS'] = '3'", "`OMP_NUM_THREADS` in `os.environ`"),
    ("x * int(os.environ.get('GAIN', 1))", "0", "os.environ['GAIN'] = '3'", "has `GAIN` only here"),
    ("x * attempt(lambda v: v['a'], v)", "{}", "v['a'] = 2", "`self.v`"),
    ("x * attempt(lambda v: v.a, v)", "nn.Module()", "v.a = 2", "`self.v` has `a` only here"),
    ("x * getattr(v, 'a', 1)", "types.ModuleType('settings')", "v.a = 2", "`self.v` has `a` only here"),
    ("x * len(v.__dict__)", "nn.Module()", "v.a = 2", "`self.v` has `a` only here"),
    ("shift(x)", "0", "shift.__defaults__ = (2,)", "`shift`"),
    ("x * (len(v) > 3)", "dynamic(4)", "v = dynamic(3)", "`self.v` is torch.float32 [3]"),
    ("x * vllm.envs.VLLM_USE_DEEP_GEMM", "0", "os.environ['VLLM_USE_DEEP_GEMM'] = '0'", "VLLM_USE_DEEP_GEMM` is False here"),
    ("x * v", "Weight(X * 2)", "del Weight.__torch_function__", "`self.v`"),
    ("x * v.shape[0]", "Weight(X * 2)", "LOOKS = False", "__torch_function__"),
    ("x * times_gain(3)", "0", "GAIN = 3", "the result of `times_gain`"),
    ("x * v(1)", "constant(lambda n: n * GAIN)", "GAIN = 3", "the result of `self.v`"),
    ("x.to(v())", "constant(lambda: torch.half if GAIN > 2 else torch.float)", "GAIN = 3", "the result of `self.v`"),
    ("x * v()[0]", "constant(lambda: os.terminal_size((2, 2)))", "", "only a trace can tell the result"),
    ("x * v[0]('Bearer ' + v[1])", "constant(lambda text: 2), 'a-secret'", "", "a text that is not in its code"),
    ("x + 1, os.environ['TOKEN'] + ''", "0", "", "would hold the value of TOKEN"),
    ("x * v.gain", "Config()", "v.gain = 3", "`self.v.gain`"),
    ("x * len(v[0](LayerName(v[1])))", "[constant(lambda name: _resolve_layer_name(name)), 'layers.0']", "v[1] = 'layers.10'", "`self.v[1]`"),
    ("x * v(LayerName('a'))", "constant(lambda name: GAIN)", "GAIN = 3", "`self.v`"),
    ("x * times_gain(v)", "X * 2", "", "only a trace can tell the result of `times_gain`"),
    ("x + 1", "0", "Model.forward.__defaults__ = (X,)", "has a Tensor as a default"),
    ("v(x)", "nn.Linear(4, 4)", "register_module_forward_hook(print)", "_global_forward_hooks"),
]  # fmt: skip


def environment():
    """The variables that give a host vLLM."""
    if find_spec("vllm"):
        return QUIET
    return QUIET | with_packages(*RELEASES[version("torch").rpartition(".")[0]].split())


def write_model(host, old="", new=""):
    """Write the model under the host's home with one edit, and return the pod's command line."""
    (folder := host.home / "code").mkdir(exist_ok=True)
    assert not old or sum(source.count(old) for source in FILES.values()) == 1
    for name, source in FILES.items():
        # vLLM takes a file without a last newline for one that has changed.
        (folder / f"{name}.py").write_text(f"{source.replace(old, new)}\n")
    return "vllm_pod.py", folder


def work(run):
    """Dynamo's traces, AOTAutograd's, Inductor's compiles, and builds."""
    return *map(run.report.get, ("traces", "aot_traces", "lowerings")), run.builds.total()
