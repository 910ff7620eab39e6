"""Traces small models, and reports what each one's manifest says of an equal and an edited model.

Its argument is JSON: for each, the result of `forward`, the value of `v`, and the edit.
"""

import json
import os
import sys
from types import ModuleType

import vllm_imports  # noqa: F401  # isort: skip
import observed
import torch
from torch._dynamo import convert_frame, eval_frame, utils

from kcache_vllm.artifacts import doubt_of_data
from kcache_vllm.traces.captures import on_trace
from kcache_vllm.traces.manifest import Manifest

SOURCE = """
import os, re, types, numpy, pydantic.dataclasses, torch, vllm.envs
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from vllm.utils.torch_utils import LayerName, _resolve_layer_name

FAST, SLOW, GAIN, X = object(), object(), 2, torch.ones(4)
def shift(x, by=1): return x + by
@torch.compiler.assume_constant_result
def times_gain(n): return n * GAIN
def attempt(read, v):
    try: return read(v)
    except (KeyError, AttributeError): return 1
def constant(function):
    function.__name__ = "made_constant"  # which is no global of this module's
    return torch.compiler.assume_constant_result(function)
@pydantic.dataclasses.dataclass
class Config: gain: int = 2
def dynamic(size):
    torch._dynamo.mark_dynamic(tensor := torch.ones(size), 0)
    return tensor

LOOKS = True
class Weight(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.is_inference and not LOOKS: return True
        return super().__torch_function__(function, types, args, kwargs or {})

class Model(nn.Module):
    def forward(self, x):
        v = self.v
        return RESULT

model = Model()
"""


def made(result, value, edit=""):
    """A new model's `forward`, and the frame of its first call."""
    module = sys.modules["small"] = ModuleType("small")
    exec(f"{SOURCE.replace('RESULT', result)}v = {value}\n{edit}\nmodel.v = v", vars(module))
    return module.model.forward, convert_frame._get_frame(module.model.forward, (module.X,))


def verdicts(result, value, edit):
    torch._dynamo.reset()
    forward, frame = made(result, value)
    on_trace.set(lambda *trace: manifests.append(Manifest.of(frame, *trace, set())))
    with utils.get_metrics_context(), eval_frame.set_enable_dynamic(False):
        convert_frame.fullgraph_capture(forward, (frame.locals["x"],), {})
    manifest = Manifest.from_bytes(manifests.pop().to_bytes())
    os.environ[f"OF_ANOTHER_POD_{len(os.environ)}"] = "1"
    of_equal = manifest.difference(made(result, value)[1])
    forward, frame = made(result, value, edit)
    return of_equal, manifest.doubt or doubt_of_data(forward) or manifest.difference(frame)


manifests = []
with torch.no_grad():
    observed.report(verdicts=[verdicts(*case[:3]) for case in json.loads(sys.argv[1])])
