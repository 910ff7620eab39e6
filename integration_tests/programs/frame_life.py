"""One small model, and what becomes of its frame. Variables say what this host does otherwise."""

import json
import os
import types

import frame_tools
import torch
from torch import nn

TABLE = {"key": 1} if os.environ.get("WITH_KEY") else {}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(eps=float(os.environ.get("EPS", 0.5)))

    def forward(self, x):
        try:
            extra = TABLE["key"]
        except KeyError:
            extra = 0
        is_trusted = os.environ.get("MODEL_TOKEN", "").startswith("secret")
        return product(x) if self.config.eps > 0.3 and is_trusted else x, extra + len(x)


def product(x):
    return x @ x


def run(model, x):
    return model(x)


def echo(x):
    return x @ x, os.environ["MODEL_TOKEN"].upper()


LOOKUPS = (
    lambda token: token.partition("-")[2] in TABLE,
    lambda token: hasattr(model, token[7:].upper()),
    lambda token: f"Bearer {token}" in TABLE,
    lambda token: TABLE.get("user:" + token, 0),
    lambda token: getattr(model, "on_" + token, 0),
    lambda token: token.replace("-", "_") + "'{" in TABLE,
    lambda token: (1, token.encode()) in TABLE,
    lambda token: any(each in TABLE for each in TOKENS),
    lambda token: PIN.strip("-") in TABLE,
)


def look_up(x, lookup):
    return x @ x, lookup(model.token)


def sized(x):
    return x @ x, 1 if len(x) > 2 else 0  # a comment-of-this-fleet


def call(function, *arguments):
    before = frame_tools.traces()
    y, other = function(*arguments)
    return {"sum": y.sum().item(), "other": other, "traces": frame_tools.traces() - before}


os.environ.setdefault("MODEL_TOKEN", "secret-of-this-fleet")
if os.environ.get("BLIND_TO_KEYS"):  # as if the check had a hole
    from kcache_traces.reads.looks import Looks

    Looks._of_keys = lambda self, mapping: ""
if os.environ.get("UNTESTED"):
    from kcache_dynamo import frame

    frame.PASSED = ()

torch._dynamo.config.recompile_limit = len(LOOKUPS)
model, x, compiled = Model(), torch.ones(4, 4), torch.compile(run)
if differs := os.environ.get("DIFFER"):
    model.config.scale = 2
facts = {"first": call(compiled, model, x)}
facts["installed"] = sum(
    name.startswith(("__compiled_fn", "__builtins_dict")) for name in globals()
)
facts["again"] = call(compiled, model, x)
if os.environ.get("SWAP"):
    product = lambda x: x @ x @ x  # noqa: E731
    facts["swapped"] = call(compiled, model, x)
if os.environ.get("ECHO"):
    facts["echo"] = call(torch.compile(echo), x)
    model.token = os.environ["MODEL_TOKEN"]
    TOKENS, PIN = frozenset({model.token}), "481-902-775-316"
    for lookup in LOOKUPS:
        call(torch.compile(look_up), x, lookup)
    call(torch.compile(sized, dynamic=True), torch.ones(8, 4)[4:] if differs else x)
print(json.dumps(facts))
