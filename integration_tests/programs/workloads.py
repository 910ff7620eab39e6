"""Plain PyTorch programs, named by the arguments. Each fails unless it matches eager."""

import platform
import socket
import sys

import observed
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check_training(model, loss_of, **tolerance):
    def step(forward):
        loss = loss_of(forward)
        return [loss, *torch.autograd.grad(loss, list(model.parameters()))]

    torch.testing.assert_close(step(torch.compile(model)), step(model), **tolerance)


def gpt2(**sizes):
    from transformers import GPT2Config, GPT2LMHeadModel

    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return GPT2LMHeadModel(GPT2Config(use_cache=False, **no_dropout, **sizes)).to(DEVICE)


def warm_workers():
    """Inductor compiles in the main process until its workers are up."""
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.use_process_pool()
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()


def disable_caches():
    torch.compiler.config.force_disable_caches = True


def rename_host():
    socket.gethostname = platform.node = lambda: "another-host"


def check(function, x, **options):
    torch._dynamo.reset()
    torch.testing.assert_close(torch.compile(function, **options)(x), function(x))


def softmax():
    check(lambda x: x.t().softmax(-1).sum(0), torch.randn(67, 131, device=DEVICE))


def short_sum():
    check(lambda x: x.sum(0) + 1, torch.ones(100, device=DEVICE), dynamic=True)


def long_sum():
    check(lambda x: x.sum(0) + 1, torch.ones(1_000_000, device=DEVICE), dynamic=True)


def mlp_training():
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)).to(DEVICE)
    x = torch.randn(16, 32, device=DEVICE)
    check_training(model, lambda forward: forward(x).square().mean())


def gpt2_inference():
    model = gpt2(n_layer=1, n_embd=32, n_head=2, vocab_size=128, bos_token_id=0, eos_token_id=0)
    tokens = torch.randint(128, (2, 16), device=DEVICE)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model.eval())(tokens).logits, model(tokens).logits)


def gpt2_training():
    model = gpt2()
    tokens = torch.randint(50257, (4, 128), device=DEVICE)
    check_training(model, lambda forward: forward(tokens, labels=tokens).loss, rtol=1e-3, atol=1e-4)


def cpp_wrapper():
    check(lambda x: x.cos() + 1, torch.randn(64, device=DEVICE), options={"cpp_wrapper": True})


def uncacheable():
    with torch.no_grad():
        check(lambda x: x @ x, torch.randn(8, 8, device=DEVICE), options={"freezing": True})


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        globals()[name]()
    observed.report()
