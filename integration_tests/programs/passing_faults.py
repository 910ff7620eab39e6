"""Real faults around a build or a timing, named by the arguments. Reports how each one ended."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch._inductor.config
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# Stands in front of ptxas, and does what the file "orders" says to each build.
PTXAS = """#!/bin/sh
case " $* " in *" -o "*)
  order=$(head -n 1 orders); sed -i 1d orders; echo "$order" >> attempts
  case $order in die) kill -9 $$ ;; kill-worker) kill -9 $PPID; exit 1 ;; reject) exit 255 ;; esac
esac
exec {real} "$@"
"""


@triton.jit
def fill(target, VALUE: tl.constexpr):
    tl.static_assert(VALUE >= 0)
    tl.store(target, VALUE)


def with_orders(orders, work):
    Path("orders").write_text("".join(f"{order}\n" for order in orders))
    Path("attempts").write_text("")
    try:
        work()
        ending = "done"
    except Exception as error:
        ending = type(error).__name__
    return [ending, len(Path("attempts").read_text().splitlines())]


def build(value):
    source = ASTSource(fill, {"target": "*i32", "VALUE": "constexpr"}, {"VALUE": value})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


def check(function):
    x = torch.randn(4096, 512, device="cuda")
    torch.testing.assert_close(torch.compile(function)(x), function(x))


def ptxas_killed_once():
    return with_orders(["die"], lambda: build(1))


def ptxas_always_killed():
    return with_orders(["die"] * 9, lambda: build(2))


def ptxas_rejects():
    return with_orders(["reject"] * 9, lambda: build(3))


def wrong_source():
    return with_orders([], lambda: build(-1))


def ptxas_killed_under_inductor():
    """In the program itself, since Inductor hides what its workers print."""
    with torch._inductor.config.patch(compile_threads=1):
        return with_orders(["die"], lambda: check(lambda x: x.sum()))[0]


def worker_killed():
    from workloads import warm_workers

    warm_workers()
    return with_orders(["kill-worker"], lambda: check(lambda x: x.softmax(0).cos()))[0]


def out_of_memory():
    """The timing's buffer fits only once the limit is lifted, after the first failure."""
    from matmul import multiply

    a, b = torch.randn(2, 256, 256, device="cuda", dtype=torch.float16)
    expected = a @ b
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 32e6) / total)

    def lift_the_limit():
        while not torch.cuda.memory_stats()["num_ooms"]:
            time.sleep(0.01)
        torch.cuda.set_per_process_memory_fraction(1.0)

    threading.Thread(target=lift_the_limit, daemon=True).start()
    torch.testing.assert_close(multiply(a, b), expected, rtol=1e-2, atol=1e-1)
    return torch.cuda.memory_stats()["num_ooms"]


if __name__ == "__main__":
    ptxas = Path("ptxas").absolute()
    ptxas.write_text(PTXAS.format(real=os.environ["TRITON_PTXAS_PATH"]))
    ptxas.chmod(0o755)
    os.environ["TRITON_PTXAS_PATH"] = str(ptxas)
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
