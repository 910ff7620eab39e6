"""With a second signing key as argument, fills a store. Without, changes one thing at a time.

Matrix products need no C++ kernel, which keeps each compile short.
"""

import os
import sys
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import observed
import torch
import torch.distributed as dist
from torch._functorch import config as functorch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import config as inductor
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.distributed._functional_collectives import all_reduce, wait_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

import kcache_remote
from kcache_inductor.host import traits

SECRET, TENSOR_VALUE = "opensesame", 8675309.0
code = SimpleNamespace(rows=3, extra=None, rows_in_op=3, weight=TENSOR_VALUE)
library = torch.library.Library("mylib", "DEF")
library.define("scale(Tensor x) -> Tensor")
library.impl("scale", lambda x: x[: code.rows_in_op] @ x.t(), "CompositeImplicitAutograd")


def gram(x):
    y = x[: code.rows] @ x.t()
    return code.extra(y) if code.extra else y


def scaled(x):
    return torch.ops.mylib.scale(x)


def guarded(x):
    return x.t() @ x if x.shape[0] > 16 else x.t() @ x  # noqa: RUF034 - one graph, two guards


def strided(x):
    return x.as_strided((2, 8), (8, 1)) @ x.t()


def reduced(x):
    return wait_tensor(all_reduce(x @ x.t(), "sum", dist.group.WORLD))


def weighted(x):
    return x @ torch.tensor([[code.weight] * 2] * 8, dtype=x.dtype)


def signed_by_another(x):
    return x @ x.t() @ x


def half_stored(x):
    return x.t() @ x @ x.t()


def never_seen(x):
    return torch.bmm(x[None], x.t()[None])


class Model(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.head = torch.nn.Linear(8, outputs, bias=False, dtype=torch.double)
        self.requires_grad_(False)

    def forward(self, x):
        return self.head(x)


class Pass(CustomGraphPass):
    def __call__(self, graph):
        pass

    def uuid(self):
        return "1"


@contextmanager
def set_by(setter, value, usual):
    setter(value)
    yield
    setter(usual)


@contextmanager
def rank(number):
    dist.init_process_group("fake", store=FakeStore(), rank=number, world_size=2)
    yield
    dist.destroy_process_group()


@contextmanager
def signing_with(key):
    kcache_remote.enable(signing_key=key)
    AOTAutogradCache.get_remote_cache.cache_clear()
    yield


def set_build(commit):
    torch.version.git_version = commit
    traits.torch_build.cache_clear()


def ramp(*shape, dtype=torch.double):
    return torch.arange(shape[0] * shape[1], dtype=dtype).view(shape).clone()


def case(change=None, function=gram, x=None, **options):
    return change or nullcontext(), function, ramp(4, 8) if x is None else x, options


def stored():
    return {
        "gram": case(),
        "scaled": case(function=scaled),
        "guarded": case(function=guarded, dynamic=True),
        "strided": case(function=strided),
        "reduced": case(rank(0), reduced),
        "weighted": case(function=weighted),
        "half stored": case(function=half_stored),
        "model": case(function=Model(5)),
        "tagged": case(torch.compiler.config.patch(cache_key_tag=SECRET), Model(5), ramp(2, 8)),
        "bypass": case(inductor.patch(post_grad_custom_post_pass=lambda graph: None)),
        "other": case(signing_with(sys.argv[1]), signed_by_another),
    }


def changed():
    unkeyable = {"post_grad_custom_post_pass": lambda graph: None}
    return {
        "nothing": case(),
        "Inductor setting": case(inductor.patch(size_asserts=False)),
        "nested setting": case(inductor.patch({"cpp.min_chunk_size": 77})),
        "functorch setting": case(functorch.patch(activation_memory_budget=0.5)),
        "custom pass": case(inductor.patch(post_grad_custom_post_pass=Pass())),
        "shape": case(x=ramp(5, 8)),
        "dynamic shape": case(dynamic=True),
        "dtype": case(x=ramp(4, 8, dtype=torch.float)),
        "layout": case(x=ramp(8, 4).t()),
        "requires_grad": case(x=ramp(4, 8).requires_grad_()),
        "parameter": case(function=Model(6)),
        "grad mode": case(torch.no_grad()),
        "autocast": case(torch.autocast("cpu")),
        "default dtype": case(set_by(torch.set_default_dtype, torch.double, torch.float)),
        "determinism": case(set_by(torch.use_deterministic_algorithms, True, False)),
        "threads": case(set_by(torch.set_num_threads, 1, torch.get_num_threads())),
        "instruction set": case(mock.patch.dict(os.environ, ATEN_CPU_CAPABILITY="default")),
        "torch build": case(set_by(set_build, "0123abc", torch.version.git_version)),
        "rank": case(rank(1), reduced),
        "tag": case(torch.compiler.config.patch(cache_key_tag=SECRET)),
        "extra key": case(set_by(lambda text: kcache_remote.enable(extra_key=text), "v2", "")),
        "constant": case(mock.patch.object(code, "rows", 2)),
        "operation": case(mock.patch.object(code, "extra", torch.relu)),
        "custom op": case(mock.patch.object(code, "rows_in_op", 2), scaled),
        "custom op's input": case(function=scaled, x=ramp(5, 8)),
        "tensor's values": case(mock.patch.object(code, "weight", 2.0), weighted),
        "range": case(function=guarded, x=ramp(32, 8), dynamic=True),
        "guards": case(function=strided, x=ramp(5, 8)[1:]),
        "switch": case(set_by(torch.backends.cuda.enable_flash_sdp, False, True)),
        "patch": case(mock.patch.object(torch, "layer_norm", lambda x: x)),
        "signer": case(function=signed_by_another),
        "graph gone": case(function=half_stored),
        "new function": case(function=never_seen),
        "bypass": case(inductor.patch(unkeyable)),
        "same bypass": case(inductor.patch(unkeyable)),
        "switched off": case(torch.compiler.config.patch(force_disable_caches=True)),
    }


def run(change, function, x, options):
    torch._dynamo.reset()
    began, lowerings = time.time(), observed.work["lowerings"]
    with change:
        result = torch.compile(function, fullgraph=True, **options)(x)
        torch.testing.assert_close(result, function(x))
    return {"began": began, "ended": time.time(), "lowered": observed.work["lowerings"] > lowerings}


cases = stored() if sys.argv[1:] else changed()
observed.report(cases={name: run(*each) for name, each in cases.items()})
