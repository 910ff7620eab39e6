"""Drives Inductor's autotune caches as a kernel does, which needs no GPU.

With an argument, saves that block size as the winner when none is known.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch._inductor.codecache  # noqa: F401 - the bundler takes it to be imported
from torch._guards import CompileContext, compile_context
from torch._inductor.runtime.autotune_cache import AutotuneCache, AutotuneCacheBundler
from torch._inductor.runtime.runtime_utils import cache_dir

META = {"backend_hash": "backend"}
CONFIGS = [SimpleNamespace(kwargs={"XBLOCK": size}, num_warps=4, num_stages=1) for size in (32, 64)]

with compile_context(CompileContext(None)):
    AutotuneCacheBundler.begin_compile(META, code="@triton_heuristics.pointwise")
    bundled = len(list(Path(cache_dir()).rglob("*.best_config")))
    tuning = AutotuneCache.create(META, f"{cache_dir()}/ab/kernel.py", "configs")
    known = tuning.read_best(META, CONFIGS)
    for config in CONFIGS:
        if not known and sys.argv[1:] == [str(config.kwargs["XBLOCK"])]:
            tuning.save(config, 10**9)
    # A cached backward graph begins before its forward graph has run.
    AutotuneCacheBundler.begin_compile(META, code="@triton_heuristics.reduction")
    AutotuneCacheBundler.end_compile()
print(json.dumps({"known": known and known.kwargs["XBLOCK"], "bundled": bundled}))
