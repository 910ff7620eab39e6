"""On a real GPU, against MinIO and Redis. Every program checks itself against eager."""

from importlib.util import find_spec
from pathlib import Path

from ..harness.stores import RawStore


def test_gpt2_training_on_a_fresh_host_hits_every_graph_and_runs_no_ptxas(fleet, empty_store):
    store = empty_store()
    cold = fleet.writer(store).run("workloads.py", "gpt2_training")
    warm = fleet.reader(store).run("workloads.py", "gpt2_training")
    print(cold.report, cold.builds, cold.summary, warm.report, warm.builds, warm.summary, sep="\n")
    assert cold.builds["ptxas"] > 0
    assert 0 < cold.summary.kinds["triton-kernel"].writes <= cold.builds["ptxas"]
    assert not cold.warnings

    assert warm.report["lowerings"] == 0
    assert warm.report["aot"] == {"hit": cold.report["aot"]["miss"], "miss": 0, "bypass": 0}
    assert not warm.builds
    assert not warm.warnings


def test_a_hand_written_kernel_is_reused(fleet, empty_store):
    store = empty_store()
    cold = fleet.writer(store).run("triton_kernel.py", 3)
    warm = fleet.reader(store).run("triton_kernel.py", 3)
    assert (cold.builds["ptxas"], warm.builds["ptxas"]) == (1, 0)
    assert warm.report == cold.report


def test_inductor_s_kernels_are_reused_when_the_graph_is_not(fleet, empty_store):
    store = empty_store() | {"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0"}
    cold = fleet.writer(store).run("workloads.py", "warm_workers", "mlp_training")
    warm = fleet.reader(store).run("workloads.py", "warm_workers", "mlp_training")
    assert warm.report["lowerings"] == cold.report["lowerings"] == 2
    assert cold.builds["ptxas"] > 0
    assert cold.report["timings"] > 0
    assert (warm.builds["ptxas"], warm.report["timings"]) == (0, 0)


def test_a_graph_is_not_served_to_a_host_with_another_libdevice(fleet, empty_store, tmp_path):
    store, program = empty_store(), ("workloads.py", "softmax")
    fleet.writer(store).run(*program)
    libdevice = next(Path(find_spec("triton").origin).parent.rglob("libdevice.10.bc"))
    other = tmp_path / libdevice.name
    other.write_bytes(libdevice.read_bytes() + bytes(4))
    assert fleet.reader(store, TRITON_LIBDEVICE_PATH=other).run(*program).report["lowerings"] == 1


def test_workers_share_nothing_when_the_program_disables_caches(fleet, empty_store):
    store = empty_store()
    run = fleet.writer(store).run("workloads.py", "disable_caches", "warm_workers", "mlp_training")
    assert run.builds["ptxas"] > 0
    assert [name for name in RawStore(store).names("records/") if "launcher" not in name] == []
