"""Compiles each named case from a folder, and says whether it matched eager and what it cost."""

import importlib
import os
import sys

import observed
import torch

sys.dont_write_bytecode = True  # an edit within a second would go unseen
sys.path.insert(0, sys.argv[1])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

if os.environ.get("WITHOUT_DIGESTS"):
    from kcache_inductor.keys.custom_ops import digests

    digests.digest_lowered = digests.digest_traced = lambda *arguments: None


def outcome(case, function):
    x = torch.linspace(1, 2, 32, device=DEVICE).view(4, 8).clone()
    x = getattr(case, "prepare", lambda x: x)(x.requires_grad_(hasattr(case, "GRAD")))
    y = function(x)
    if hasattr(case, "check_also"):
        return y, function(case.check_also(x))
    return (y, *torch.autograd.grad(y, x, torch.ones_like(y))) if x.requires_grad else y


def run(name):
    case = importlib.import_module(f"case_{name}")
    torch._dynamo.reset()
    lowerings, hits = observed.work["lowerings"], observed.aot_counts()["hit"]
    expected, error = outcome(case, getattr(case, "EXPECTED", case.f)), ""
    try:
        compiled = torch.compile(case.f, fullgraph=True, dynamic=hasattr(case, "DYNAMIC"))
        torch.testing.assert_close(outcome(case, compiled), expected)
    except Exception as failure:
        error = f"{type(failure).__name__}: {failure}"[:600]
    return {
        "error": error,
        "lowered": observed.work["lowerings"] > lowerings,
        "aot_hit": observed.aot_counts()["hit"] > hits,
    }


observed.report(cases={name: run(name) for name in sys.argv[2:]})
