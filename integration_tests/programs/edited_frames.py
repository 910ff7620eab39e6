"""Compiles each named case of a folder, and says what it gave, what eager gives, and its traces."""

import gc
import importlib
import json
import sys
import traceback

gc.disable()

import frame_tools
import torch
from torch.utils._pytree import tree_map_only

sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def outcome(case, function):
    """Every bit of the results, as text. Small integers multiply exactly on any device."""
    x = torch.arange(16.0, device=DEVICE).view(4, 4).clone()
    results = getattr(case, "use", lambda function, x: function(x))(function, x)
    return repr(tree_map_only(torch.Tensor, lambda t: (t.dtype, t.tolist()), results))


def run(name):
    torch._dynamo.reset()
    with frame_tools.undo:
        case = importlib.import_module(f"case_{name}")
        if sys.argv[2] == "1" and hasattr(case, "edit"):
            case.edit()
        before = frame_tools.traces()
        try:
            compiled = outcome(case, torch.compile(case.f, **getattr(case, "OPTIONS", {})))
        except Exception:
            compiled = traceback.format_exc()[-1500:]
        traces = frame_tools.traces() - before
        return {"compiled": compiled, "eager": outcome(case, case.f), "traces": traces}


print(json.dumps({name: run(name) for name in sys.argv[3:]}))
