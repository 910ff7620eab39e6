"""Ordinary model code that PyTorch's own caches refuse is shared, and an edit behind it misses."""

import pytest

from ..harness import constructs
from ..harness.construct_table import WITH_ANOTHER_BACKWARD, ConstructTable
from ..harness.shares import share_of

RANDOM = [name for name, case in constructs.CERTAIN.items() if "RANDOM" in case][:2]


class TestConstructsOnCpu(ConstructTable):
    certain = share_of(constructs.CERTAIN, always=(*WITH_ANOTHER_BACKWARD, *RANDOM))
    uncertain = constructs.UNCERTAIN | constructs.ON_CPU


@pytest.mark.adapter
def test_digesting_does_not_grow_with_the_layers(compilers, fleet, empty_store):
    run = compilers.run(fleet.reader(empty_store("folder")), "deep_models.py", 1, 4)
    (shallow, _), (deep, _) = run.report
    assert shallow == deep
    assert set(deep) == {"op", "allowed", "subclass"}


@pytest.mark.adapter
@pytest.mark.triton
def test_keys_and_entries_of_gpu_graphs_hold_nothing_of_the_process(compilers, fleet, empty_store):
    pytest.importorskip("triton")
    assert compilers.run(fleet.reader(empty_store("folder")), "stand_ins.py").report == {
        "keys of one launch under two numbers": 1,
        "keys of launches with two grids": 2,
        "keys of generators with two seeds": 1,
        "kernel and constants of a loaded launch": ["second", {"K": 3}],
    }
