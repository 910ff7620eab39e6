"""Real cubins, built for an explicit target where there is no GPU."""

import pytest

from .harness.stores import RawStore

pytestmark = pytest.mark.triton


def test_a_kernel_built_on_one_host_needs_no_ptxas_on_the_next(fleet, empty_store):
    store = empty_store()
    cold = fleet.writer(store).run("triton_kernel.py", 3)
    assert cold.builds["ptxas"] == 1
    assert len(RawStore(store).names("records/triton-kernel/")) == 1

    reader = fleet.reader(store)
    warm = reader.run("triton_kernel.py", 3)
    assert warm.builds["ptxas"] == 0
    assert warm.report == cold.report

    other = reader.run("triton_kernel.py", 4)
    assert other.builds["ptxas"] == 1
    assert other.report["cubin"] != cold.report["cubin"]


@pytest.mark.parametrize(
    "switch",
    ["TRITON_ALWAYS_COMPILE", "TRITON_KERNEL_OVERRIDE", "TORCHINDUCTOR_FORCE_DISABLE_CACHES"],
)
def test_nothing_is_shared_under(fleet, empty_store, switch):
    store = empty_store("folder")
    run = fleet.writer(store).run("triton_kernel.py", 3, **{switch: "1"})
    assert run.summary.kinds["triton-kernel"].bypasses.total() == 1
    assert RawStore(store).names("records/triton-kernel/") == []


def test_a_warm_disk_fills_a_store_that_lacks_the_kernel(fleet, empty_store):
    writer, store = fleet.writer(empty_store("folder")), empty_store("s3")
    writer.run("triton_kernel.py", 3)
    assert writer.run("triton_kernel.py", 3, KCACHE_DIR="tier", **store).builds["ptxas"] == 0
    assert fleet.reader(store).run("triton_kernel.py", 3).builds["ptxas"] == 0


def test_a_kernel_without_its_irs_is_not_served_to_a_host_that_wants_them(fleet, empty_store):
    store = empty_store("folder")
    fleet.writer(store).run("triton_kernel.py", 3, TRITON_STORE_BINARY_ONLY="1")
    assert "ptx" in fleet.reader(store).run("triton_kernel.py", 3).report["stages"]
