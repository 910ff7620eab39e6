"""Runs cases of worlds.py or relations.py: changed_worlds.py MODULE VALUE FIRST STEP

With VALUE 3 it runs each once more with the graph caches off, for what it must give.
"""

import importlib
import sys
import traceback
from contextlib import ExitStack

import observed
import torch
from torch.utils._pytree import tree_leaves


def result_of(case, value):
    torch._dynamo.reset()
    try:
        with ExitStack() as undo:
            return [each.tolist() for each in tree_leaves(case(value, undo))]
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {str(error)[:200]}"


def run(case, expectations, value):
    lowerings, before = observed.work["lowerings"], observed.aot_counts()
    facts = {"expected": expectations, "result": result_of(case, value)}
    facts["lowerings"] = observed.work["lowerings"] - lowerings
    counts = {name: count - before[name] for name, count in observed.aot_counts().items()}
    facts["traced"] = bool(counts["miss"] or counts["bypass"] or not counts["hit"])
    if value == 3:
        with (
            torch._inductor.config.patch(fx_graph_cache=False),
            torch._functorch.config.patch(enable_autograd_cache=False),
        ):
            facts["uncached"] = result_of(case, value)
    return facts


cases = importlib.import_module(sys.argv[1]).CASES
value, first, step = map(int, sys.argv[2:])
observed.report(cases={name: run(*cases[name], value) for name in list(cases)[first::step]})
