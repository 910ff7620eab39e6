"""Compiles each named case from a folder, and says whether it matched eager and what it cost."""

import hashlib
import importlib
import os
import sys

import observed
import torch
from torch.utils._pytree import tree_leaves

sys.dont_write_bytecode = True  # an edit within a second would go unseen
sys.path.insert(0, sys.argv[1])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

if os.environ.get("WITHOUT_DIGESTS"):
    from kcache_inductor.keys.custom_ops import digests

    digests.digest_lowered = digests.digest_traced = lambda *arguments: None


def outcome(case, function):
    x = torch.linspace(1, 2, 32, device=DEVICE).view(4, 8).clone()
    x = getattr(case, "prepare", lambda x: x)(x.requires_grad_(hasattr(case, "GRAD")))
    if hasattr(case, "use"):
        return case.use(function, x)
    y = function(x)
    if hasattr(case, "check_also"):
        return y, function(case.check_also(x))
    return (y, *torch.autograd.grad(y, x, torch.ones_like(y))) if x.requires_grad else y


def bits_of(results):
    states = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
    values = [each.tolist() for each in (*tree_leaves(results), *states)]
    return hashlib.sha256(repr(values).encode()).hexdigest()


def run(name):
    torch.manual_seed(0)
    case = importlib.import_module(f"case_{name}")
    torch._dynamo.reset()
    before, hits = observed.work.copy(), observed.aot_counts()["hit"]
    expected, error, bits = outcome(case, getattr(case, "EXPECTED", case.f)), "", ""
    options = {"fullgraph": True, "dynamic": hasattr(case, "DYNAMIC")}
    try:
        compiled = torch.compile(case.f, **options | getattr(case, "OPTIONS", {}))
        torch.manual_seed(0)
        bits = bits_of(actual := outcome(case, compiled))
        if not hasattr(case, "RANDOM"):  # Inductor draws other numbers than eager
            torch.testing.assert_close(actual, expected)
    except Exception as failure:
        error = f"{type(failure).__name__}: {failure}"[:600]
    work = observed.work - before
    return {
        "error": error,
        "bits": bits,
        "traced": "aot_traces" in work,
        "lowered": "lowerings" in work,
        "aot_hit": observed.aot_counts()["hit"] > hits,
    }


observed.report(cases={name: run(name) for name in sys.argv[2:]})
