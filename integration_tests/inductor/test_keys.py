"""Keys tell apart what would compile differently, and nothing else."""

import sys
from pathlib import Path

import pytest

from ..harness.hosts import PROGRAMS


@pytest.fixture(scope="module")
def filled(fleet, empty_store):
    store = empty_store()
    return store, fleet.writer(store, PYTHONHASHSEED="1").run(
        "workloads.py", "softmax", "short_sum"
    )


@pytest.mark.adapter
def test_hosts_that_differ_in_path_user_name_and_hash_seed_make_identical_keys(fleet, filled):
    store, cold = filled
    host = fleet.reader(store, PYTHONHASHSEED="2", USER="other", LOGNAME="other", HOSTNAME="other")
    (host.home / "python").symlink_to(sys.prefix)
    (host.home / "programs").symlink_to(PROGRAMS)
    python = host.home / "python" / Path(sys.executable).relative_to(sys.prefix)
    run = host.command(python, "programs/workloads.py", "rename_host", "softmax", "short_sum")
    assert run.keys == cold.keys
    assert (run.report["lowerings"], run.builds) == (0, {})


@pytest.mark.adapter
def test_nothing_hits_across_vector_instruction_sets(fleet, filled):
    store, _ = filled
    run = fleet.reader(store).run("workloads.py", "softmax", ATEN_CPU_CAPABILITY="default")
    assert run.report["lowerings"] == 1
    assert {kind for kind, stats in run.summary.kinds.items() if stats.hits} <= {"cpu-probe"}


def test_extra_key_text_changes_every_key(compilers, fleet, filled):
    store, cold = filled
    run = compilers.run(fleet.reader(store), "workloads.py", "short_sum", KCACHE_EXTRA_KEY="v2")
    assert run.keys
    assert not run.keys & cold.keys


@pytest.mark.adapter
def test_both_shape_variants_of_one_key_hit(compilers, fleet, filled):
    store, _ = filled
    other = compilers.run(fleet.writer(store), "workloads.py", "long_sum")
    assert other.summary.kinds["aot-autograd"].misses == {"other-variants": 1}
    run = compilers.run(fleet.reader(store), "workloads.py", "long_sum", "short_sum")
    assert (run.report["lowerings"], run.report["aot"]["hit"]) == (0, 2)


@pytest.mark.adapter
@pytest.mark.slow
def test_ranks_share_ddp_graphs_and_keep_the_rest_apart(fleet, empty_store):
    store = empty_store()
    cold = fleet.writer(store).run("ranks.py").report
    first, second = (rank["keys"] for rank in cold)
    assert first["ddp"] == second["ddp"] != []
    for work in ("dtensor", "collective"):
        assert first[work]
        assert not set(first[work]) & set(second[work])

    warm = fleet.reader(store).run("ranks.py").report
    assert [rank["lowerings"] for rank in warm] == [0, 0]
    assert [rank["keys"] for rank in warm] == [first, second]
