"""The stores themselves, and sharing through each of them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kcache_remote.testing import check_store

from ..harness.stores import SHAPES, RawStore


@pytest.mark.parametrize("shape", ["s3", "redis", "folder"])
def test_the_store_contract(empty_store, shape):
    raw = RawStore(empty_store(shape))
    check_store(raw.store)
    assert not [each for each in raw.store.list("") if "contract" in each.name]


@pytest.mark.parametrize("shape", SHAPES)
def test_variants_written_at_the_same_moment_all_survive(fleet, empty_store, shape):
    store, variants = empty_store(shape), ["w", "x", "y", "z"]
    writers = {variant: fleet.writer(store) for variant in variants}
    with ThreadPoolExecutor(len(variants)) as pool:
        puts = {v: [f"put:{n}:{v}:{v}" for n in range(10)] for v in variants}
        list(pool.map(lambda v: writers[v].run("client.py", *puts[v]), variants))
    run = fleet.reader(store).run(
        "client.py", *(f"get:{n}:{v}" for n in range(10) for v in variants)
    )
    assert run.report == variants * 10


@pytest.mark.slow
def test_a_500_mb_entry_round_trips_in_under_three_times_its_size(fleet, empty_store):
    store = empty_store()
    written = fleet.writer(store).run("large_entry.py", "put").report
    read = fleet.reader(store).run("large_entry.py", "get").report
    assert read["digest"] == written["digest"]
    assert max(written["peak"], read["peak"]) < 3 * 500_000_000


@pytest.mark.parametrize("shape", ["s3", "redis"])
def test_children_read_the_right_entries_and_their_uploads_are_drained(
    fleet, nursery, empty_store, shape
):
    store = empty_store(shape)
    nursery.run(fleet.writer(store), "client.py", *(f"put:{n}" for n in range(40)))
    assert not fleet.writer(store).run("forked_clients.py").warnings
    run = nursery.run(fleet.reader(store), "client.py", *(f"get:child-{n}" for n in range(4)))
    assert run.report == [f"child-{n}" for n in range(4)]
