"""Real models on a GPU, each checked against eager. An argument is NAME[:PARAMETER]."""

import copy
import hashlib
import json
import re
import statistics
import sys
import time
from pathlib import Path

import observed
import torch
from torch._inductor.runtime.runtime_utils import cache_dir
from torch._inductor.select_algorithm import AlgorithmSelectorCache

observed.count(AlgorithmSelectorCache, "autotune", "gemm_tunings")


def timed(step):
    torch.cuda.synchronize()
    started = time.perf_counter()
    result = step()
    torch.cuda.synchronize()
    return result, time.perf_counter() - started


def steady_state(step):
    """The names of the Triton kernels that the GPU ran, and the median step."""
    with torch.profiler.profile() as profile:
        timed(step)
    ran = {e.name for e in profile.events() if e.device_type.name == "CUDA"}
    code = "".join(path.read_text() for path in Path(cache_dir()).glob("*/*.py"))
    called = set(re.findall(r"^\s+(triton_\w+)\.run\(", code, re.MULTILINE))
    return {
        "profiled": sorted(name for name in ran if name.startswith("triton_")),
        "called": sorted(called),
        "step_ms": statistics.median(timed(step)[1] for _ in range(60)) * 1000,
    }


def broken_links():
    """Best configs whose `triton_cache_hash` names no binary on this host."""
    links = [
        json.loads(path.read_text())["triton_cache_hash"]
        for path in Path(cache_dir()).glob("*/*.best_config")
    ]
    return [link for link in links if not list(Path(cache_dir()).glob(f"triton/*/{link}/*.cubin"))]


def resnet(depth):
    import timm

    torch.backends.cudnn.allow_tf32 = False
    model = timm.create_model(f"resnet{depth}").cuda()
    x = torch.randn(32, 3, 224, 224, device="cuda")

    def step(forward):
        loss = forward(x).square().mean()
        return loss, *torch.autograd.grad(loss, list(forward.parameters()))

    expected, compiled = step(copy.deepcopy(model)), torch.compile(model)
    actual, seconds = timed(lambda: step(compiled))
    actual, expected = (torch.cat([t.flatten() for t in each]) for each in (actual, expected))
    assert (actual - expected).norm() < 0.01 * expected.norm()
    return {
        "seconds": seconds,
        "broken_links": broken_links(),
        **steady_state(lambda: step(compiled)),
    }


@torch.no_grad()
def llama(layers):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8}
    config = LlamaConfig(num_hidden_layers=int(layers), vocab_size=4096, use_cache=False, **sizes)
    model = LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
    tokens = torch.randint(4096, (4, 128), device="cuda")
    compiled = torch.compile(model, mode="max-autotune-no-cudagraphs")
    logits, seconds = timed(lambda: compiled(tokens).logits)
    torch.testing.assert_close(logits, model(tokens).logits, rtol=0.05, atol=0.05)
    bits = hashlib.sha256(logits.float().cpu().numpy().tobytes()).hexdigest()
    return {"seconds": seconds, "bits": bits, "broken_links": broken_links()}


class Small(torch.nn.Module):
    def forward(self, x):
        return (x.sin() + 1).softmax(0).cos()


def option(name):
    x = torch.randn(512, 384, device="cuda")
    torch.testing.assert_close(torch.compile(Small(), options={name: True})(x), Small()(x))
    return {}


def aot_inductor():
    x = torch.randn(512, 256, device="cuda")
    package = torch._inductor.aoti_compile_and_package(torch.export.export(Small(), (x,)))
    torch.testing.assert_close(torch._inductor.aoti_load_package(package)(x), Small()(x))
    return {}


facts = {}
for argument in sys.argv[1:]:
    torch.manual_seed(0)
    name, *parameters = argument.split(":")
    facts |= globals()[name](*parameters)
observed.report(**facts)
