"""Compiles a training step, and lists the modules of torch's that ran and are not searched."""

import cProfile
import re
import sys

import observed
import torch
from torch._inductor.compile_fx import compile_fx

from kcache_inductor.keys.patches import changes, namespaces

# What these do shapes no generated code.
UNREAD = re.compile(
    r"torch\.(_dynamo|_logging|_utils|_utils_internal|_strobelight|_compile|_lazy|_jit_internal"
    r"|_classes|compiler|monitor|package|profiler|jit|export|_export|onnx|hub|random|accelerator"
    r"|serialization|storage|torch_version|distributed|cuda|xpu|mtia|mps|utils|ao|nn\.(modules|utils)"
    r"|_inductor\.(debug|metrics|compile_worker|runtime\.(caching|compile_tasks))|autograd\.profiler"
    r"|_custom_class_base|_opaque_base|_vendor|_environment|_appdirs|_tensor_str|multiprocessing)(\..*)?"
)

profile = cProfile.Profile()
model = torch.nn.Sequential(
    torch.nn.Conv1d(4, 4, 1), torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
)


def backend(graph, inputs):
    with profile, torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        return compile_fx(graph, inputs)


before = changes.find().of_process
torch.compile(model, backend=backend)(torch.ones(2, 4, 8))
files = {entry.code.co_filename for entry in profile.getstats() if not isinstance(entry.code, str)}
loaded = [(name, each) for name, each in sys.modules.items() if name.partition(".")[0] == "torch"]
ran = [name for name, module in loaded if vars(module).get("__file__") in files]
observed.report(
    ran=len(ran),
    unsearched=[
        name for name in ran if not (namespaces.is_searched(name) or UNREAD.fullmatch(name))
    ],
    changes=sorted({name for name, _ in changes.find().of_process.items() ^ before.items()}),
)
