"""Passing faults are retried, and kernels that do not work are replaced."""

import re

import pytest

from kcache_inductor.kinds import AUTOTUNE, FX_GRAPH
from kcache_triton.api import KERNEL

from ..harness.spoiling import not_a_binary, spoil

NO_GRAPHS = {"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0"}
NOT_STATIC = {"TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"}
PROGRAMS = {
    "hand-written": (("triton_kernel.py", 3), {}),
    "static launcher": (("workloads.py", "softmax"), NO_GRAPHS),
    "workers": (("workloads.py", "warm_workers", "softmax"), NO_GRAPHS),
    "triton's launcher": (("workloads.py", "softmax"), NOT_STATIC),
}


def other_block_size(data):
    """The binary loads, and the driver refuses to launch it."""
    return re.sub(rb'(?<="num_warps": )\d+', lambda n: b"2" if n[0] == b"1" else b"1", data)


def assert_is_replaced(fleet, store, program, **variables):
    reader = fleet.reader(store).run(*program, **variables)
    writer = fleet.writer(store).run(*program, **variables)
    after = fleet.reader(store).run(*program, **variables)
    print(reader.builds, reader.warnings, writer.builds, after.builds, sep="\n")
    for run in (reader, writer):
        assert run.builds["ptxas"] > 0
        assert set(run.stats.refusals) == {"unusable"}
        assert len(run.warnings) == 1
    assert (after.builds, after.warnings) == ({}, [])


@pytest.mark.parametrize("change", [not_a_binary, other_block_size])
@pytest.mark.parametrize("way", PROGRAMS)
def test_a_bad_kernel_is_built_again_and_replaced(fleet, empty_store, way, change):
    store, (program, variables) = empty_store(), PROGRAMS[way]
    fleet.writer(store).run(*program, **variables)
    spoil(fleet, store, KERNEL, change)
    assert_is_replaced(fleet, store, program, **variables)


def test_a_bad_cubin_inside_a_graph_s_entry_is_taken_out(fleet, empty_store):
    store, program = empty_store(), ("workloads.py", "softmax")
    fleet.writer(store).run(*program)
    spoil(fleet, store, FX_GRAPH, not_a_binary)
    assert_is_replaced(fleet, store, program)


@pytest.mark.parametrize("variables", [{}, NO_GRAPHS], ids=["graph hit", "graph miss"])
def test_a_best_config_that_does_not_build_is_tuned_again(fleet, empty_store, variables):
    store, program = empty_store(), ("workloads.py", "mlp_training")
    fleet.writer(store).run(*program, **variables)
    spoil(fleet, store, AUTOTUNE, lambda data: re.sub(rb'(?<="num_warps": )\d+', b"3", data))
    repair = fleet.writer(store).run(*program, **variables)
    assert set(repair.stats.refusals) == {"unusable"}
    after = fleet.reader(store).run(*program, **variables)
    assert (after.builds, after.report["timings"], after.warnings) == ({}, 0, [])


def test_passing_faults_are_retried(fleet, empty_store):
    faults = ("out_of_memory", "ptxas_killed_under_inductor", "worker_killed")
    run = fleet.writer(empty_store()).run("passing_faults.py", *faults)
    print(run.report, run.warnings)
    assert run.report == dict(zip(faults, (1, "done", "done"), strict=True))
    assert [error.rpartition(": ")[2] for error in run.stats.errors] == ["retried"] * 3
    assert len(run.warnings) == 3
