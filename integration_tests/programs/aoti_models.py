"""Builds small models with AOTInductor, and checks each against eager.

Each argument is `WAY:WIDTH:SEED`, with any Inductor options after it as `:NAME=VALUE`. The way is
`package` or `library`. The report has a sample of each model's weights, and where its file lies.
"""

import ast
import json
import os
import sys

import torch
import torch._inductor

DEVICE = os.environ.get("DEVICE", "cpu")
QUICK = {"cpp.vec_isa_ok": True, "cpp.simdlen": 1}  # no probes, and no vector headers


class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(width))

    def forward(self, x):
        return (x * self.scale).relu()


def package(program, x, options):
    path = torch._inductor.aoti_compile_and_package(program, inductor_configs=options)
    return path, torch._inductor.aoti_load_package(path)(x)


def library(program, x, options):
    path = torch._inductor.aot_compile(program.module(), (x,), options=options)
    return path, torch._C._aoti.AOTIModelContainerRunnerCpu(path, 1).run([x])[0]


samples, paths = [], []
for argument in sys.argv[1:]:
    way, width, seed, *settings = argument.split(":")
    options = {name: ast.literal_eval(value) for name, value in (s.split("=") for s in settings)}
    options |= QUICK | {"cpp.cxx": (os.environ["CXX"],)}  # a nursery has read another CXX
    torch.manual_seed(int(seed))
    model, x = Model(int(width)).to(DEVICE), torch.randn(4, int(width), device=DEVICE)
    with torch.no_grad():
        path, result = globals()[way](torch.export.export(model, (x,)), x, options)
        torch.testing.assert_close(result, model(x), rtol=0, atol=0)
    samples.append(bytes(model.scale.detach().cpu()[4:8].view(torch.uint8).tolist()).hex())
    paths.append(path)
print(json.dumps({"samples": samples, "paths": paths}))
