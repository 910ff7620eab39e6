"""What one host compiled, a fresh one loads. Every workload checks itself against eager."""

import pytest

from kcache_inductor.kinds import CPP_KERNEL, FX_GRAPH

from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, free_port
from ..harness.spoiling import not_a_binary, spoil, unchanged
from ..harness.stores import RawStore

WORKLOADS = ("workloads.py", "mlp_training", "gpt2_inference", "cpp_wrapper")


@pytest.fixture(scope="module")
def filled(fleet, empty_store):
    """A store with MinIO and Redis, and the host that filled it."""
    store = empty_store()
    writer = fleet.writer(store)
    cold = writer.run(*WORKLOADS)
    assert cold.report["lowerings"] == 4
    assert cold.builds["g++"] > 4
    assert cold.stats.writes == cold.stats.misses.total()
    assert not cold.warnings
    return store, writer


def assert_nothing_was_compiled(run, warnings=0):
    assert run.report["lowerings"] == 0
    assert run.report["aot"]["miss"] == 0
    assert not run.builds
    assert not run.stats.misses
    assert len(run.warnings) == warnings


@pytest.mark.adapter
def test_a_read_only_fresh_host_compiles_nothing(fleet, filled, redis):
    store, _ = filled
    before = RawStore(store).names()
    with Proxy(redis.port) as proxy:
        run = fleet.reader(store, KCACHE_REDIS_URL=f"redis://127.0.0.1:{proxy.port}").run(
            *WORKLOADS
        )
    assert_nothing_was_compiled(run)
    assert run.report["aot"]["hit"] == 3
    batches = [trip for trip in proxy.round_trips if b"/records/cpp-kernel/" in trip.request]
    graphs, kernels = (run.summary.kinds[kind].hits.total() for kind in ("fx-graph", "cpp-kernel"))
    assert 0 < len(batches) <= graphs < kernels / 2
    assert run.stats.hits["redis"] > 0
    assert run.stats.saved_seconds > 0
    assert RawStore(store).names() == before


def test_every_entry_still_hits_after_redis_is_flushed(compilers, fleet, filled, redis):
    store, _ = filled
    redis.client.flushall()
    run = compilers.run(fleet.writer(store), *WORKLOADS)
    assert_nothing_was_compiled(run)
    assert set(run.stats.hits) == {"s3"}
    assert run.stats.writes == 0
    assert len(redis.client.keys("*/records/*")) == len(RawStore(store).names("records/"))


@pytest.mark.parametrize("shape", ["folder", "s3", "redis"])
def test_a_writer_with_a_warm_disk_fills_another_store(
    compilers, fleet, filled, empty_store, shape
):
    _, writer = filled
    store = empty_store(shape)
    fresh_tier = {"KCACHE_DIR": writer.home / shape, "KCACHE_REDIS_URL": None}
    warm = compilers.run(writer, *WORKLOADS, **store, **fresh_tier)
    assert warm.report["lowerings"] == 0
    assert not warm.builds

    run = compilers.run(fleet.reader(store), *WORKLOADS)
    assert_nothing_was_compiled(run)
    assert set(run.stats.hits) == {shape}


def test_the_local_tier_serves_while_the_stores_are_down(compilers, fleet, filled):
    store, _ = filled
    host = fleet.reader(store)
    compilers.run(host, "workloads.py", "mlp_training")
    down = aws_environment(free_port()) | {"KCACHE_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    run = compilers.run(
        host, "workloads.py", "mlp_training", TORCHINDUCTOR_CACHE_DIR=host.home / "new", **down
    )
    assert_nothing_was_compiled(run, warnings=2)  # each store was asked what has been purged
    assert set(run.stats.hits) == {"local"}


@pytest.mark.adapter
def test_signed_entries_that_do_not_load_are_compiled_again_and_replaced(
    compilers, fleet, filled, empty_store
):
    _, writer = filled
    store = empty_store("s3")
    compilers.run(writer, "workloads.py", "mlp_training", KCACHE_REDIS_URL=None, **store)
    spoil(fleet, store, FX_GRAPH, lambda _: b"no pickle", lambda d: d.replace(b"AsyncC", b"Wrong_"))
    spoil(fleet, store, CPP_KERNEL, not_a_binary, unchanged)

    repair = compilers.run(fleet.writer(store), "workloads.py", "mlp_training")
    assert repair.report["lowerings"] == 2
    assert repair.stats.refusals == {"unusable": 3}
    assert repair.summary.kinds["aot-autograd"].misses == {"unusable": 1}
    assert len(repair.warnings) == 1
    assert_nothing_was_compiled(compilers.run(fleet.reader(store), "workloads.py", "mlp_training"))


@pytest.mark.adapter
def test_a_program_goes_on_without_its_store_unless_it_is_strict(compilers, fleet, empty_store):
    host = fleet.writer(empty_store("s3") | aws_environment(free_port()))
    strict = compilers.run(host, "workloads.py", "uncacheable", check=False, KCACHE_STRICT="1")
    assert strict.status != 0
    assert "Raised because KCACHE_STRICT is set" in strict.stderr

    run = compilers.run(host, "workloads.py", "uncacheable")
    (warning,) = run.warnings
    assert "unreachable" in warning
    (reason,) = run.summary.kinds["aot-autograd"].bypasses
    assert reason == "Cannot cache a graph with freezing enabled"


@pytest.mark.adapter
def test_caches_that_the_user_switched_off_stay_off(compilers, fleet, empty_store):
    assert compilers.run(fleet.writer(empty_store()), "switches.py").report == {
        "none": ["aot-autograd", "fx-graph"],
        "all caches": [],
        "fx cache": [],
        "remote fx cache": [],
        "local fx cache alone": ["aot-autograd", "fx-graph"],
        "aot cache": ["fx-graph"],
        "remote aot cache": ["fx-graph"],
    }


@pytest.mark.adapter
def test_dynamo_profiles_are_shared(compilers, fleet, empty_store):
    store, other_store = empty_store(), empty_store("folder")
    writer = fleet.writer(store)
    assert compilers.run(writer, "changing_sizes.py").report == {"traces": 2}
    assert compilers.run(fleet.reader(store), "changing_sizes.py").report == {"traces": 1}
    compilers.run(writer, "changing_sizes.py", KCACHE_REDIS_URL=None, **other_store)
    assert len(RawStore(other_store).names("records/dynamo-pgo/")) == 1


@pytest.mark.adapter
def test_best_configs_are_shared_singly_and_in_bundles(compilers, fleet, empty_store):
    store, other_store = empty_store(), empty_store("folder")
    writer = fleet.writer(store)
    assert compilers.run(writer, "best_configs.py", 64).report == {"known": None, "bundled": 0}
    assert compilers.run(fleet.reader(store), "best_configs.py").report == {
        "known": 64,
        "bundled": 1,
    }
    compilers.run(
        writer, "best_configs.py", KCACHE_REDIS_URL=None, KCACHE_DIR="tier", **other_store
    )
    assert len(RawStore(other_store).names("records/autotune/")) == 1


def test_a_run_s_bundle_warms_a_host_that_has_no_store(compilers, fleet, filled, tmp_path):
    _, writer = filled
    (cold, *_) = sorted((writer.cache_dir / "runs").iterdir())
    writer.kcache("export", tmp_path / "bundle", "--run", cold.name)
    island = fleet.reader()
    island.kcache("import", tmp_path / "bundle")
    run = compilers.run(island, *WORKLOADS, KCACHE_URL=island.cache_dir / "store")
    assert_nothing_was_compiled(run)
    assert set(run.stats.hits) == {"folder"}


@pytest.mark.slow
def test_workers_start_for_a_miss_and_ahead_of_one_that_is_expected(fleet, empty_store):
    def run(host, patience):
        report = host.run("worker_start.py", patience).report
        return report["lowerings"], report["before_lookup"], report["at_all"]

    store = empty_store() | {"TORCHINDUCTOR_COMPILE_THREADS": "2", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    assert run(fleet.reader(store), patience=1) == (1, False, True)
    assert run(fleet.writer(store), patience=20) == (1, True, True)
    assert run(fleet.writer(store), patience=1) == (0, False, False)
