"""Runs a Helion kernel once for each argument, and reports its config and the timings it took.

An argument is a word that says how the kernel differs from the plain one. Without a GPU, the
timings fall or rise in turn, as SLOPE says, so that hosts that tune would disagree.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import helion  # before torch, which is what turns the cache on
import torch

SOURCE = """
import helion.language as hl, torch
OFFSET = {offset}
def shift(values):
    return values {sign} 1
def scale(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = shift(x[tile]) * 2 + OFFSET
    return out
"""
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
timings = []


def count_timings():
    elapsed_time = torch.cuda.Event.elapsed_time

    def counted(*arguments):
        if stand_in := sys.modules.get("gpu_stand_in"):
            stand_in.clock.milliseconds = 100.0 + len(timings) * int(os.environ.get("SLOPE", 1))
        timings.append(elapsed_time(*arguments))
        return timings[-1]

    torch.cuda.Event.elapsed_time = counted


def settings_for(word):
    listed = [helion.Config(block_sizes=[size]) for size in (16, 32, 64)]
    return {
        "listed": {"configs": listed},
        "relisted": {"configs": listed[:2]},
        "pinned": {"config": listed[1]},
        "forced": {"force_autotune": True},
        "setting": {"index_dtype": torch.int64},
        "logged": {"autotune_log_level": 40},
    }.get(word, {})


def run(number, word):
    offset, sign = 5 if word == "global" else 3, "-" if word == "helper" else "+"
    Path(f"kernel_{number}.py").write_text(SOURCE.format(offset=offset, sign=sign))
    importlib.invalidate_caches()
    kernel = helion.kernel(importlib.import_module(f"kernel_{number}").scale, **settings_for(word))
    size = 64 if DEVICE == "cpu" else 1 << 20
    x = torch.arange(size * (2 if word == "shape" else 1), dtype=torch.float32, device=DEVICE)
    # Helion's own cache would take an edited helper or global for the plain kernel.
    os.environ["HELION_CACHE_DIR"] = str(Path(f"helion-{word}").resolve())
    timings.clear()
    torch.testing.assert_close(kernel(x), (x + int(f"{sign}1")) * 2 + offset)
    return {"config": kernel.bind((x,))._config.config, "timings": len(timings)}


sys.path.insert(0, "")
count_timings()
if rank := os.environ.get("RANK"):
    meeting = os.environ["MEETING"]
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
print(json.dumps([run(*each) for each in enumerate(sys.argv[1:])]))
