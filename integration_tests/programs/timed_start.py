"""One start of one workload. It imports none of the compiler itself; a model's library may."""

import copy
import functools
import hashlib
import json
import os
import resource
import statistics
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

Step = Callable[[], torch.Tensor]
"""Gives what is compared with eager."""


def training(model: nn.Module, loss_of: Callable[[Any], torch.Tensor]) -> tuple[Step, Step]:
    def step(forward: Any) -> torch.Tensor:
        gradients = torch.autograd.grad(loss_of(forward), list(forward.parameters()))
        return torch.cat([each.flatten() for each in gradients])

    compiled = functools.cache(lambda: torch.compile(model))
    return lambda: step(compiled()), lambda: step(copy.deepcopy(model))


def inference(model: nn.Module, tokens: torch.Tensor, **options: Any) -> tuple[Step, Step]:
    torch.set_grad_enabled(False)
    model.eval()
    compiled = functools.cache(lambda: torch.compile(model, **options))
    return lambda: compiled()(tokens).logits, lambda: model(tokens).logits


def gpt2(**sizes: int) -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return GPT2LMHeadModel(GPT2Config(use_cache=False, **no_dropout, **sizes))


def mlp_training(device: str = "cpu") -> tuple[Step, Step]:
    layers = (nn.Linear(256, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 10))
    model, x = nn.Sequential(*layers).to(device), torch.randn(64, 256, device=device)
    return training(model, lambda forward: forward(x).square().mean())


def mlp_training_on_gpu() -> tuple[Step, Step]:
    return mlp_training("cuda")


def gpt2_inference() -> tuple[Step, Step]:
    return inference(gpt2(n_layer=6, n_embd=256, n_head=4), torch.randint(50257, (2, 64)))


def gpt2_training() -> tuple[Step, Step]:
    with torch.device("cuda"):
        tokens = torch.randint(50257, (4, 128))
        loss = nn.functional.cross_entropy
        return training(gpt2(), lambda forward: loss(forward(tokens).logits.mT, tokens))


def resnet50_training() -> tuple[Step, Step]:
    import timm

    torch.backends.cudnn.allow_tf32 = False
    model, x = timm.create_model("resnet50").cuda(), torch.randn(32, 3, 224, 224, device="cuda")
    return training(model, lambda forward: forward(x).square().mean())


def llama(layers: int, device: str) -> tuple[nn.Module, torch.Tensor]:
    """A model and its tokens, both larger on a GPU."""
    from transformers import LlamaConfig, LlamaForCausalLM

    width, batch = (512, (4, 128)) if device == "cuda" else (128, (2, 32))
    sizes = {"hidden_size": width, "intermediate_size": width * 11 // 4, "num_attention_heads": 8}
    config = LlamaConfig(num_hidden_layers=layers, vocab_size=4096, use_cache=False, **sizes)
    return LlamaForCausalLM(config).to(device), torch.randint(4096, batch, device=device)


def llama_max_autotune() -> tuple[Step, Step]:
    model, tokens = llama(4, "cuda")
    return inference(model.bfloat16(), tokens, mode="max-autotune-no-cudagraphs")


def llama32_inference(device: str = "cpu") -> tuple[Step, Step]:
    return inference(*llama(32, device))


def llama32_training(device: str = "cpu") -> tuple[Step, Step]:
    model, tokens = llama(32, device)
    return training(model, lambda forward: forward(tokens, labels=tokens).loss)


def llama32_inference_on_gpu() -> tuple[Step, Step]:
    return llama32_inference("cuda")


def llama32_training_on_gpu() -> tuple[Step, Step]:
    return llama32_training("cuda")


def triton_matmul() -> tuple[Step, Step]:
    from matmul import multiply

    a, b = torch.randn(2, 1024, 1024, device="cuda", dtype=torch.float16)
    return lambda: multiply(a, b), lambda: a @ b


def count_timings() -> list[None]:
    timings, elapsed_time = [], torch.cuda.Event.elapsed_time

    def counted(*arguments: Any) -> float:
        timings.append(None)
        return elapsed_time(*arguments)

    torch.cuda.Event.elapsed_time = counted
    return timings


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def graph_misses() -> int:
    if "torch._dynamo" not in sys.modules:
        return 0
    counts = torch._dynamo.utils.counters["aot_autograd"]
    return counts["autograd_cache_miss"] + counts["autograd_cache_bypass"]


def dynamo_traces() -> int:
    return __import__("frame_tools").traces() if "torch._dynamo" in sys.modules else 0


def steady_milliseconds(step: Step) -> float:
    """The median of as many further steps as STEADY_STEPS asks for."""
    times = []
    for _ in range(int(os.environ.get("STEADY_STEPS", "0"))):
        started = time.perf_counter()
        step()
        wait_for_gpu()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times or [0])


def save_mega_cache() -> float:
    started = time.time()
    if path := os.environ.get("MEGA_CACHE_FILE"):
        has_compiled = "torch._dynamo" in sys.modules  # importing it would slow the exit
        artifacts = has_compiled and torch.compiler.save_cache_artifacts()
        Path(path).write_bytes(artifacts[0] if artifacts else b"")
    return time.time() - started


def main() -> None:
    torch.manual_seed(0)
    compiled, eager = globals()[sys.argv[1]]()
    timings = count_timings()
    wait_for_gpu()

    started = time.time()
    if url := os.environ.get("MEGA_CACHE_URL"):
        torch.compiler.load_cache_artifacts(urllib.request.urlopen(url).read())
    actual = compiled()
    wait_for_gpu()
    finished = time.time()

    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    expected = eager().float()
    assert (actual.float() - expected).norm() < 0.02 * expected.norm()
    facts = {"started": started, "finished": finished, "timings": len(timings)}
    facts |= {"peak_bytes": peak_bytes, "graph_misses": graph_misses()}
    facts |= {"dynamo_traces": dynamo_traces(), "steady_ms": steady_milliseconds(compiled)}
    if facts["steady_ms"]:
        facts["bits"] = hashlib.sha256(actual.float().cpu().numpy()).hexdigest()[:16]
    print(json.dumps(facts | {"saving_seconds": save_mega_cache()}))


if __name__ == "__main__":
    main()
