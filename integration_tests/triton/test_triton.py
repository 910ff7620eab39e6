"""Real cubins, built for an explicit target where there is no GPU."""

import json
from pathlib import Path

import pytest

from kcache_triton.api import LAUNCHER

from ..harness.spoiling import not_a_binary, spoil
from ..harness.stores import RawStore

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def filled(fleet, empty_store):
    store = empty_store()
    writer = fleet.writer(store)
    cold = writer.run("triton_kernel.py", 3)
    assert cold.builds["ptxas"] == 1
    assert len(RawStore(store).names("records/triton-kernel/")) == 1
    return store, writer, cold.report[0]


def test_a_kernel_needs_no_ptxas_on_the_next_host_even_renamed_and_moved(fleet, filled):
    store, _, built = filled
    run = fleet.reader(store).run("triton_kernel.py", 3, "3:add", f"3:{'long' * 50}", 4)
    *reused, edited = run.report
    assert reused == [built] * 3
    assert edited != built
    assert run.builds["ptxas"] == 1
    assert [miss.function for miss in run.summary.costliest] == ["scale (scale.py:8)"]


def test_without_normalization_a_renamed_kernel_is_built(fleet, filled):
    run = fleet.reader(filled[0]).run("triton_kernel.py", "3:a", "3:b", KCACHE_NORMALIZE="off")
    assert run.builds["ptxas"] == 2


def test_inspect_finds_a_kernel_by_name_or_best_config_on_disk_or_in_the_store(fleet, filled):
    store, writer, _ = filled
    (on_disk,) = json.loads(writer.kcache("inspect", "scale", "--json").stdout)
    assert {"scale.cubin", "scale.ptx", "scale.ttir"} <= set(on_disk["files"])

    stranger = fleet.reader(store)
    config = {"XBLOCK": 128, "triton_cache_hash": on_disk["triton_cache_hash"]}
    (stranger.home / "a.best_config").write_text(json.dumps(config))
    for argument in ("scale", "a.best_config"):
        assert "the store" in stranger.kcache("inspect", argument, "--extract", "out").stdout
        cubin = stranger.home / "out" / "scale.cubin"
        assert cubin.read_bytes() == Path(on_disk["source"], "scale.cubin").read_bytes()
        cubin.unlink()
    assert json.loads((stranger.home / "out" / "best_config.json").read_text()) == config
    assert "leads to no kernel" in stranger.kcache("inspect", "nonesuch", check=False).stderr


@pytest.mark.parametrize(
    "switch",
    ["TRITON_ALWAYS_COMPILE", "TRITON_KERNEL_OVERRIDE", "TORCHINDUCTOR_FORCE_DISABLE_CACHES"],
)
def test_nothing_is_shared_under(fleet, empty_store, switch):
    store = empty_store("folder")
    run = fleet.writer(store).run("triton_kernel.py", 3, **{switch: "1"})
    assert run.summary.kinds["triton-kernel"].bypasses.total() == 1
    assert RawStore(store).names("records/triton-kernel/") == []


def test_a_warm_disk_fills_a_store_that_lacks_the_kernel(fleet, filled, empty_store):
    writer, store = filled[1], empty_store()
    assert writer.run("triton_kernel.py", 3, KCACHE_DIR="tier", **store).builds["ptxas"] == 0
    assert fleet.reader(store).run("triton_kernel.py", 3).builds["ptxas"] == 0


def test_a_kernel_without_its_irs_is_not_served_to_a_host_that_wants_them(fleet, empty_store):
    store = empty_store("folder")
    fleet.writer(store).run("triton_kernel.py", 3, TRITON_STORE_BINARY_ONLY="1")
    assert "ptx" in fleet.reader(store).run("triton_kernel.py", 3).report[0]["stages"]


def test_a_host_without_a_c_compiler_loads_launchers_once_a_bad_one_is_replaced(fleet, empty_store):
    store = empty_store()
    assert fleet.writer(store).run("triton_launcher.py").builds["gcc"] == 1
    spoil(fleet, store, LAUNCHER, not_a_binary)
    assert fleet.writer(store).run("triton_launcher.py").builds["gcc"] == 1
    assert fleet.reader(store, CC="/no/such/compiler").run("triton_launcher.py").report == 42


def test_a_killed_build_is_retried_and_a_real_error_is_not(fleet, empty_store):
    store = empty_store("folder")
    expected = {
        "ptxas_killed_once": ["done", 2],
        "ptxas_always_killed": ["PTXASError", 3],
        "ptxas_rejects": ["PTXASError", 1],
        "wrong_source": ["CompileTimeAssertionFailure", 0],
    }
    run = fleet.writer(store).run("passing_faults.py", *expected)
    assert run.report == expected
    assert run.stats.errors.total() == 3
    assert len(run.warnings) == 1
    assert len(RawStore(store).names("records/triton-kernel/")) == 1


def test_a_tuning_asks_s3_for_one_of_its_new_candidates(fleet, empty_store, own_redis):
    store = empty_store() | {"KCACHE_REDIS_URL": own_redis.url}
    kernels = fleet.writer(store).run("candidates.py", 32, 64, 128).summary.kinds["triton-kernel"]
    assert (kernels.misses, kernels.writes) == ({"absent": 1, "not-indexed": 2}, 3)

    own_redis.client.flushall()
    assert fleet.reader(store).run("candidates.py", 32, 16, 64).builds["ptxas"] == 1
    host = fleet.reader(store)
    assert host.run("candidates.py", 16, 32, 64, 128).builds["ptxas"] == 4
    explained = host.kcache("explain").stdout
    assert "the kernel's signature or constants is different" in explained
    assert "only the index was asked" in explained
