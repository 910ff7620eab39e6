"""Has FlashInfer tune an operation once for each argument, and reports its choices and timings.

An argument is a word that says how the tuning differs from the plain one. Without a GPU, the
tactic FASTEST is the quickest, so that hosts that tune would disagree.
"""

import json
import os
import sys

import flashinfer
import torch
from flashinfer.autotuner import AutoTuner, DynamicTensorSpec, TunableRunner, TuningConfig

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BUCKETS = (8, 16)
CONFIG = TuningConfig(dynamic_tensor_specs=(DynamicTensorSpec((0,), (0,), BUCKETS, int),))
timings, launches = [], []


class Scale(TunableRunner):
    def __init__(self, tactics, broken):
        self.tactics, self.notes_cache = tactics, {"broken": broken}

    def get_valid_tactics(self, inputs, profile):
        return list(range(self.tactics))

    def forward(self, inputs, tactic=-1, **kwargs):
        if tactic == self.notes_cache["broken"]:
            raise RuntimeError("this tactic does not launch")
        launches.append(tactic)
        return inputs[0] * 2


class Edited(Scale):
    def forward(self, inputs, tactic=-1, **kwargs):
        launches.append(tactic)
        return inputs[0] + inputs[0]


Edited.__name__ = Scale.__name__


def count_timings():
    elapsed_time = torch.cuda.Event.elapsed_time

    def counted(*arguments):
        if stand_in := sys.modules.get("gpu_stand_in"):
            stand_in.clock.milliseconds = 1.0 + abs(launches[-1] - int(os.environ["FASTEST"]))
        timings.append(elapsed_time(*arguments))
        return timings[-1]

    torch.cuda.Event.elapsed_time = counted


def tune_own_operation(word):
    kind = Edited if word == "code" else Scale
    runner = kind(3 if word == "tactics" else 4, int(os.environ.get("BROKEN", -2)))
    dtype = torch.float16 if word == "dtype" else torch.float32
    inputs = [[torch.ones(rows, 4, dtype=dtype, device=DEVICE)] for rows in BUCKETS]
    with flashinfer.autotune(cache="own.json" if word == "file" else None):
        tuner.choose_one("scale", [runner], CONFIG, inputs[-1])
    return [tuner.choose_one("scale", [runner], CONFIG, each)[1] for each in inputs]


def tune_gemm():
    torch.manual_seed(0)
    a, b = (torch.randn(rows, 256, dtype=torch.bfloat16, device=DEVICE) for rows in (8, 128))
    with flashinfer.autotune():
        product = flashinfer.mm_bf16(a, b.T, backend="tinygemm")
    torch.testing.assert_close(product, a @ b.T, atol=0.25, rtol=0.02)
    return sorted(str(key[3][0]) for key in tuner.profiling_cache)


def run(word):
    timings.clear()
    if word == "cleared":
        tuner.clear_cache()
    else:
        tuner.profiling_cache.clear()
    choices = tune_gemm() if word == "gemm" else tune_own_operation(word)
    return {"choices": choices, "timings": len(timings)}


count_timings()
tuner = AutoTuner.get()
if rank := os.environ.get("RANK"):
    meeting = os.environ["MEETING"]
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
print(json.dumps([run(word) for word in sys.argv[1:]]))
