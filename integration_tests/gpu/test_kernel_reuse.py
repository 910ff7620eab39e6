"""Kernels are built and tuned once, across graphs and models. Builds and timings are real ones."""

import json

import pytest

from ..harness.proxy import Proxy
from ..harness.servers import aws_environment
from ..harness.stores import RawStore


def show(**runs):
    for name, run in runs.items():
        facts = {k: len(v) if isinstance(v, list) else v for k, v in run.report.items()}
        print(name, facts, dict(run.builds), json.dumps(run.summary.as_json()), run.warnings)


def test_resnet26_after_resnet50_builds_few_kernels_and_runs_them_under_their_own_names(
    fleet, empty_store
):
    store = empty_store()
    cold = fleet.writer(store).run("models.py", "resnet:50")
    run = fleet.reader(store).run("models.py", "resnet:26")
    show(resnet50=cold, resnet26=run)
    assert run.report["lowerings"] == 2
    assert run.builds["ptxas"] <= 20
    assert run.report["profiled"] == run.report["called"] != []
    assert run.report["broken_links"] == []
    assert not run.warnings + cold.warnings


class TestMaxAutotuneLlama:
    @pytest.fixture(scope="class")
    @classmethod
    def filled(cls, fleet, empty_store):
        store = empty_store()
        cold = fleet.writer(store).run("models.py", "llama:4")
        show(cold=cold)
        assert cold.report["gemm_tunings"] > 0
        assert not cold.warnings
        return store, cold

    def test_the_fleet_is_not_asked_for_the_same_timing_at_every_layer(self, filled):
        timings = filled[1].summary.kinds["timings"]
        assert 0 < timings.misses.total() <= 2 * timings.writes  # before building, and timing

    def test_s3_is_not_asked_at_every_step_of_coordinate_descent(self, filled):
        assert filled[1].summary.kinds["triton-kernel"].misses["not-indexed"] > 0

    def test_a_second_writer_builds_times_and_uploads_nothing(self, fleet, filled):
        store, cold = filled
        blobs = RawStore(store).names("blobs/")
        host = fleet.writer(store)
        run = host.run("models.py", "llama:4")
        show(fresh=run)
        assert (run.builds["ptxas"], run.report["timings"], run.report["lowerings"]) == (0, 0, 0)
        assert run.report["bits"] == cold.report["bits"]
        assert run.report["broken_links"] == []
        assert (run.stats.writes, RawStore(store).names("blobs/")) == (0, blobs)

        best_config = next(host.home.glob("tmp/torchinductor_*/*/*.best_config"))
        (kernel,) = json.loads(host.kcache("inspect", best_config, "--json").stdout)
        assert kernel["config"] == json.loads(best_config.read_text())
        assert {f"{kernel['name']}.cubin", f"{kernel['name']}.ptx"} <= set(kernel["files"])

    def test_inspect_finds_a_winner_s_binary_in_the_store(self, fleet, filled):
        raw = RawStore(filled[0])
        record = raw[raw.names("records/autotune/")[0]].partition(b"\n")[2]
        name = json.loads(record)["notes"]["name"]
        kernel, *_ = json.loads(fleet.reader(filled[0]).kcache("inspect", name, "--json").stdout)
        assert kernel["config"]["triton_cache_hash"] == kernel["triton_cache_hash"]
        assert f"{name}.cubin" in kernel["files"]

    def test_with_a_layer_removed_no_gemm_is_timed_again(self, fleet, filled):
        run = fleet.reader(filled[0]).run("models.py", "llama:3")
        show(three_layers=run)
        assert run.report["lowerings"] > 0
        assert run.report["gemm_tunings"] == 0


def test_a_hand_written_matmul_is_neither_built_nor_timed_again(fleet, empty_store, minio):
    store = empty_store()
    with Proxy(minio.port) as to_s3:
        cold = fleet.writer(store | aws_environment(to_s3.port)).run("tuned_matmul.py")
    reads = [trip.request for trip in to_s3.round_trips if trip.request.startswith(b"GET")]
    # One lookup for all 16 candidates, and a look before each upload.
    assert sum(b"/records/triton-kernel/" in read for read in reads) == 1 + 16
    run = fleet.reader(store, CC="/no/such/compiler").run("tuned_matmul.py")
    show(cold=cold, fresh=run)
    assert (cold.builds["ptxas"], run.builds["ptxas"], run.report["timings"]) == (16, 0, 0)
    assert run.report["hashed_ahead"]
    assert run.report["winner"] == cold.report["winner"]
    assert run.summary.kinds["triton-kernel"].hits.total() == 1


def test_the_profiler_shows_a_reused_kernel_under_its_own_name(fleet, empty_store):
    store = empty_store()
    fleet.writer(store).run("triton_kernel.py", "3:first_name")
    run = fleet.reader(store).run("triton_kernel.py", "3:k", "3:a_much_longer_name_than_the_first")
    assert run.builds["ptxas"] == 0


@pytest.mark.parametrize(
    "mode", ["option:triton.store_cubin", "option:cpp_wrapper", "aot_inductor"]
)
def test_other_ways_to_compile_reuse_kernels(fleet, empty_store, mode):
    store = empty_store()
    writer = fleet.writer(store)
    cold = writer.run("models.py", mode)
    (writer.home / "tmp").rename(writer.home / "gone")  # as on another machine
    run = fleet.reader(store).run("models.py", mode)
    show(cold=cold, fresh=run)
    assert cold.builds["ptxas"] > 0
    assert (run.builds["ptxas"], run.report["timings"]) == (0, 0)
    assert not run.warnings + cold.warnings
