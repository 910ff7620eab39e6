"""Compiles the named cases of a folder: edited_frames.py FOLDER IS_EDITED NAME...

For each it says what that gave, what eager gives, and how often Dynamo traced.
"""

import atexit
import gc
import importlib
import json
import sys
import traceback

gc.disable()
atexit.register(gc.freeze)

import frame_tools
import torch
from torch.utils._pytree import tree_map_only

sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])


def outcome(case, function):
    """Every bit of the results, as text. Small integers multiply exactly on any device."""
    x = torch.arange(16.0, device=frame_tools.DEVICE).view(4, 4).clone()
    results = getattr(case, "use", lambda function, x: function(x))(function, x)
    return repr(tree_map_only(torch.Tensor, lambda t: (t.dtype, t.tolist()), results))


def run(name, compiled):
    torch._dynamo.reset()
    torch.manual_seed(0)
    with frame_tools.undo:
        case = importlib.import_module(f"case_{name}")
        if sys.argv[2] == "1" and hasattr(case, "edit"):
            case.edit()
        before, facts = frame_tools.traces(), {}
        try:
            facts["compiled"] = outcome(case, compiled(case))
        except Exception as error:
            facts |= {"compiled": type(error).__name__, "error": traceback.format_exc()[-1500:]}
        facts["traces"] = frame_tools.traces() - before
        return facts | ({"eager": outcome(case, case.f)} if case.IS_AN_EDIT else {})


def report(compiled):
    """Run the cases, each through the function that `compiled` makes of its module."""
    print(json.dumps({name: run(name, compiled) for name in sys.argv[3:]}))


if __name__ == "__main__":
    report(lambda case: torch.compile(case.f, **getattr(case, "OPTIONS", {})))
