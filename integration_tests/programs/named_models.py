"""Compiles models and functions in the ways that people do, and reports the name of each.

No graph is lowered: the program stops each compile where the cache has named it.
"""

import functools
import json

import torch
from torch import nn
from torch._inductor import compile_fx

from kcache_remote._events import events

named = []


def note_name(graph, *arguments, **options):
    named.append(events._function.get().partition(" (")[0])
    return graph.forward


def helper(x):
    return x


def polite(function):
    @functools.wraps(function)
    def wrapped_func(*args, **kwargs):
        return function(*map(helper, args), **kwargs)

    return wrapped_func


def careless(function):
    def go(self, *args):
        return function(self, *args)

    return go


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    @polite
    @torch.no_grad()
    def forward(self, x):
        return self.layer(x).sin()

    @careless
    def encode(self, x):
        return x.cos()


class Derived(Base):
    pass


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Breaking()

    def forward(self, x):
        return self.inner(x.sin()).cos()


class Breaking(nn.Module):
    def forward(self, x):
        x = x.exp()
        torch._dynamo.graph_break()
        return x.tanh()


class Decorated(nn.Module):
    @torch.compile
    def forward(self, x):
        return x.relu()


@polite
def step(model, x):
    return model(x).sum()


def in_place(model):
    model.compile()
    return model


def with_compiled_forward(model):
    model.forward = torch.compile(model.forward)
    return model


def of_transformers(name, **sizes):
    import transformers

    config = getattr(transformers, f"{name}Config")(vocab_size=8, use_cache=False, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return lambda x: torch.compile(model)(x.long().abs() % 8)


HEADS = {"num_attention_heads": 1, "num_key_value_heads": 1}
TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, **HEADS}
CASES = {
    "decorated": lambda: torch.compile(Base()),
    "inherited": lambda: torch.compile(Derived()),
    "in place": lambda: in_place(Derived()),
    "bound forward": lambda: torch.compile(Derived().forward),
    "replaced forward": lambda: with_compiled_forward(Broken()),
    "another method": lambda: torch.compile(Derived().encode),
    "graph breaks": lambda: torch.compile(Broken()),
    "compiled in its class": Decorated,
    "torch's own": lambda: torch.compile(nn.Sequential(nn.Linear(4, 4), nn.ReLU())),
    "a block of an eager model": lambda: nn.Sequential(nn.ReLU(), torch.compile(Derived())),
    "function of a model": lambda: functools.partial(torch.compile(step), Base()),
    "Llama": lambda: of_transformers("Llama", **TINY),
    "Qwen2": lambda: of_transformers("Qwen2", **TINY),
    "GPT-2": lambda: of_transformers("GPT2", n_layer=1, n_embd=8, n_head=1),
}

compile_fx._compile_fx_main = note_name
names = {}
for case, make in CASES.items():
    torch._dynamo.reset()
    named.clear()
    make()(torch.randn(2, 4))
    names[case] = sorted(set(named))
print(json.dumps(names))
