"""A hand-written kernel: launched if there is a GPU, else built for one.

Each argument is FACTOR or FACTOR:NAME. The kernel is written under that name, at a line of its own.
"""

import hashlib
import json
import runpy
import subprocess
import sys
from pathlib import Path

import triton  # before torch, which is what turns the cache on
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# isort: split
import torch

SOURCE = """
import triton, triton.language as tl
@triton.jit
def {name}(source, target, size, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)  # {name}
    values = tl.load(source + index, index < size, 0)
    tl.store(target + index, values * FACTOR + tl.sum(values) * 0, index < size)
"""


def launch(function, factor):
    x = torch.randn(1000, device="cuda")
    y = torch.empty_like(x)
    with torch.profiler.profile() as profile:
        kernel = function[(8,)](x, y, x.numel(), FACTOR=factor, BLOCK=128)
        torch.cuda.synchronize()
    torch.testing.assert_close(y, x * factor)
    assert function.__name__ in {e.name for e in profile.events() if e.device_type.name == "CUDA"}
    return kernel


def build(function, factor):
    types = {"source": "*fp32", "target": "*fp32", "size": "i32"}
    constants = {"FACTOR": factor, "BLOCK": 128}
    source = ASTSource(function, types | dict.fromkeys(constants, "constexpr"), constants)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))


def describe(factor, name="scale"):
    Path(f"{name}.py").write_text("\n" * len(name) + SOURCE.format(name=name))
    function = runpy.run_path(f"{name}.py")[name]
    kernel = (launch if torch.cuda.is_available() else build)(function, int(factor))
    cubin = next(path for file, path in kernel.metadata_group.items() if file.endswith(".cubin"))
    listing = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-sass", cubin], text=True
    )
    assert f"Function : {name}\n" in listing
    assert kernel.metadata.name == name
    assert kernel.metadata.hash == kernel.hash
    assert "ptx" not in kernel.asm or f".entry {name}(" in kernel.asm["ptx"]
    code = hashlib.sha256(listing.partition(f"Function : {name}\n")[2].encode()).hexdigest()
    return {"code": code, "stages": sorted(kernel.asm)}


print(json.dumps([describe(*argument.split(":")) for argument in sys.argv[1:]]))
