"""Round trips do not grow with the number of kernels behind a graph."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kcache_remote import Cache, Entry, Key, Kind, Policy
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs
from kcache_remote._format.names import record_name
from kcache_remote._format.signing import PublicKey
from kcache_remote._stores.deadline import STEP_BYTES
from kcache_remote._stores.local import LocalStore
from kcache_remote._stores.s3 import S3Store

from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, free_port, wait_until
from ..harness.stores import RawStore, environment_of

GRAPH, OTHER = Kind("graph"), Kind("other")


def family(count):
    """A graph that links to tuning results, each of which links to a kernel."""
    tunings, kernels = (
        [Key.of(OTHER, {role: f"{number} of {count}"}) for number in range(count)]
        for role in ("tuning", "kernel")
    )
    graph = {Key.of(GRAPH, {"count": str(count)}): tunings}
    return (
        graph | {t: [k] for t, k in zip(tunings, kernels, strict=True)} | dict.fromkeys(kernels, ())
    )


@pytest.fixture
def open_cache(fleet):
    def open_cache(host):
        return Cache.from_environment(
            {name: str(value) for name, value in host.environment.items()}
            | {"KCACHE_DIR": str(host.cache_dir)}
        )

    return open_cache


def fill(cache, entries):
    with cache.lookups.prefetching("work", [GRAPH]):
        assert cache.get(next(iter(entries))) is None
        for key, links in entries.items():
            cache.put(key, Entry({"name": key.digest.encode()}, links=links))
    assert cache.flush()


def read(cache, entries):
    assert [cache.get(key).files["name"].decode() for key in entries] == [k.digest for k in entries]


@pytest.fixture(autouse=True)
def _purges_are_read_once(monkeypatch):
    """However slow the machine."""
    monkeypatch.setattr("kcache_remote._tiers.purges.FRESH_SECONDS", 600)


def lookups(proxy):
    return [trip for trip in proxy.round_trips if b"/use/" not in trip.request]


def test_redis_is_asked_as_often_for_a_hundred_kernels_as_for_two(
    fleet, empty_store, redis, open_cache
):
    store, counts = empty_store("redis"), []
    for entries in (family(2), family(100)):
        fill(open_cache(fleet.writer(store)), entries)
        with Proxy(redis.port, delay=0.2) as proxy:
            reader = fleet.reader(store, KCACHE_URL=f"redis://127.0.0.1:{proxy.port}")
            read(open_cache(reader), entries)
            counts.append(len(lookups(proxy)))
    # The id, the purges, the graph's record and blob, two steps of records, and their blobs.
    assert counts == [7, 7]


def test_s3_alone_is_asked_for_each_step_parallel_map(fleet, empty_store, minio, open_cache):
    store, entries = empty_store("s3"), family(12)
    with environment_of(store):
        fill(open_cache(fleet.writer(store)), entries)
    with Proxy(minio.port, delay=0.3) as proxy, environment_of(aws_environment(proxy.port)):
        read(open_cache(fleet.reader(store)), entries)
    assert len(lookups(proxy)) == 2 + 2 * len(entries)
    assert proxy.sequential_round_trips <= 13


class TestSweep:
    """Candidates are named for where they are. Those that miss are built, if they can be."""

    @pytest.fixture
    def store(self, fleet, empty_store, open_cache):
        store, indexed, variant = empty_store(), self.key("indexed"), self.key("a variant in S3")
        with environment_of(store):
            fill(writer := open_cache(fleet.writer(store)), {indexed: ()})
            writer.put(variant, Entry({}, variant="another"))
            assert writer.flush()
            in_s3 = [self.key("in S3"), self.key("also in S3"), self.key("in S3", GRAPH)]
            fill(
                writer := open_cache(fleet.writer(store, KCACHE_REDIS_URL="")),
                dict.fromkeys(in_s3, ()),
            )
            writer.put(variant, Entry({}))
            assert writer.flush()
        return store

    @pytest.fixture(autouse=True)
    def to_s3(self, minio):
        with Proxy(minio.port) as proxy, environment_of(aws_environment(proxy.port)):
            yield proxy

    def key(self, name, kind=OTHER):
        return Key.of(kind, {"candidate": name})

    def hits(self, cache, *names):
        hits = []
        with cache.lookups.sweep(OTHER):
            for name in names:
                key = self.key("in S3", GRAPH) if name == "of another kind" else self.key(name)
                if cache.get(key, accept="".__eq__):
                    hits.append(name)
                elif name != "unbuildable":
                    cache.put(key, Entry({}))
        return hits

    def test_s3_is_asked_until_a_candidate_proves_new(self, fleet, store, to_s3, open_cache):
        cache = open_cache(host := fleet.reader(store))
        assert self.hits(cache, "new", "also new", "in S3", "indexed") == ["indexed"]
        assert sum(b"/records/" in trip.request for trip in to_s3.round_trips) == 1
        assert summarize(runs(host.cache_dir)).total.misses == {"absent": 1, "not-indexed": 2}
        assert cache.get(self.key("also in S3"))

        for name, was_made in {"in S3": True, "also new": False}.items():
            explained = host.kcache("explain", "--json", self.key(name).digest).stdout
            assert ("had been made, but only the index was asked" in explained) == was_made

    def test_candidates_are_put_down_to_the_graph_being_compiled(self, fleet, store, open_cache):
        cache, graph = open_cache(host := fleet.reader(store)), self.key("new", Kind("fx-graph"))
        cache.get(graph)
        self.hits(cache, "new", "also new")
        cache.put(graph, Entry({}, compile_seconds=1))
        explained = json.loads(host.kcache("explain", "--json").stdout)["explanations"]
        assert [each["follows"] for each in explained] == [None, graph.digest, graph.digest]

    @pytest.mark.parametrize("kind", [OTHER, Kind("state", Policy.STATE)], ids=["index", "state"])
    def test_s3_is_spared_after_a_hit_that_shows_no_gap(self, fleet, store, open_cache, kind):
        fill(open_cache(fleet.writer(store)), {self.key("earlier", kind): ()})
        cache = open_cache(fleet.reader(store))
        assert cache.get(self.key("earlier", kind))
        assert self.hits(cache, "new", "in S3") == []

    def test_s3_is_asked_for_a_candidate_whose_local_copy_is_damaged(
        self, fleet, store, open_cache
    ):
        host, key = fleet.reader(store), self.key("in S3")
        assert open_cache(host).get(key)
        (record,) = host.cache_dir.rglob(record_name(RawStore(store).namespace, key, 0))
        record.write_bytes(b"junk")
        assert self.hits(open_cache(host), "new", "in S3") == ["in S3"]

    @pytest.mark.parametrize(
        ("names", "expected"),
        [
            (["unbuildable", "in S3"], ["in S3"]),
            (["in S3", "new", "also in S3"], ["in S3", "also in S3"]),
            (["new", "of another kind"], ["of another kind"]),
            (["new", "a variant in S3"], ["a variant in S3"]),
        ],
    )
    def test_s3_is_still_asked(self, fleet, store, open_cache, names, expected):
        assert self.hits(open_cache(fleet.reader(store)), *names) == expected

    @pytest.mark.parametrize("index", ["none", "down"])
    def test_s3_is_asked_when_no_index_answers(self, fleet, store, open_cache, index):
        url = f"redis://127.0.0.1:{free_port()}" if index == "down" else ""
        cache = open_cache(fleet.reader(store, KCACHE_REDIS_URL=url))
        assert self.hits(cache, "new", "in S3") == ["in S3"]

    def test_a_refused_candidate_is_not_taken_for_a_new_one(self, fleet, store, open_cache):
        raw = RawStore(store)
        raw[record_name(raw.namespace, self.key("damaged"), 0)] = b"junk"
        assert self.hits(open_cache(fleet.reader(store)), "damaged", "in S3") == ["in S3"]


@pytest.mark.parametrize(("size", "round_trips"), [(STEP_BYTES, 1), (STEP_BYTES + 1, 2)])
def test_a_small_blob_goes_to_s3_in_one_round_trip(empty_store, minio, size, round_trips):
    with Proxy(minio.port) as proxy:
        store = RawStore(empty_store("s3") | aws_environment(proxy.port))
        store["name"] = bytes(size)
        assert len(proxy.round_trips) == round_trips
        assert store["name"] == bytes(size)


def test_a_lost_race_for_a_name_does_not_spoil_the_next_request(empty_store):
    raw = RawStore(empty_store("s3"))
    raw["name"] = b"first"
    for _ in range(100):  # a closed connection is met about one time in five
        assert not raw.store.put("name", bytes(1000), replace=False)
        assert raw["name"] == b"first"


def test_a_record_that_was_fetched_ahead_is_verified_once(fleet, empty_store, open_cache):
    store, entries = empty_store("redis"), family(3)
    fill(open_cache(fleet.writer(store)), entries)
    counting = mock.patch.object(PublicKey, "signed", autospec=True, side_effect=PublicKey.signed)
    with counting as checks:
        read(open_cache(fleet.reader(store)), entries)
    assert checks.call_count == len(entries)


def test_a_blob_that_was_fetched_ahead_is_kept_at_once_and_written_once(
    fleet, empty_store, open_cache
):
    store, entries = empty_store("redis"), family(3)
    fill(open_cache(fleet.writer(store)), entries)
    (graph, *linked), host = entries, fleet.reader(store)
    with mock.patch.object(LocalStore, "put", autospec=True, side_effect=LocalStore.put) as puts:
        read(cache := open_cache(host), [graph])
        assert len(list(host.cache_dir.glob("tier/*/blobs/*/*"))) == len(entries)
        read(cache, linked)
    assert puts.call_count == 1 + 2 * len(entries)  # the id, and each record and blob
    read(cache, linked)
    hits = summarize(runs(host.cache_dir)).total.hits
    assert hits == {"redis": len(entries), "local": len(linked)}


def test_no_turn_to_download_is_held_while_small_blobs_are_written(fleet, empty_store, open_cache):
    store, (graph, small, large) = empty_store("redis"), family(1)
    fill(writer := open_cache(fleet.writer(store)), {graph: [small, large], small: ()})
    writer.put(large, Entry({"noise": os.urandom(2 * STEP_BYTES)}))
    assert writer.flush()
    host, put, held = fleet.reader(store), LocalStore.put, set()

    def watched(self, name, data, **options):
        held.add((len(data) > STEP_BYTES, any(host.cache_dir.glob("downloads/*"))))
        return put(self, name, data, **options)

    with mock.patch.object(LocalStore, "put", watched):
        read(open_cache(host), [graph])
    assert held == {(True, True), (False, False)}


def test_a_bad_record_that_was_fetched_ahead_is_refused(fleet, empty_store, open_cache):
    store, entries = empty_store("redis"), family(3)
    fill(open_cache(fleet.writer(store)), entries)
    (graph, good, swapped, changed, *_), raw = entries, RawStore(store)
    name = {key: record_name(raw.namespace, key, 0) for key in entries}
    raw[name[swapped]] = raw[name[good]]
    raw[name[changed]] = raw[name[changed]].replace(b'"variant":""', b'"variant":"x"')
    read(cache := open_cache(fleet.reader(store)), [graph])
    assert [cache.get(swapped), cache.get(changed)] == [None, None]
    read(cache, [good])


def test_what_the_same_work_needed_is_fetched_before_it_is_asked_for(
    fleet, empty_store, redis, open_cache
):
    store, entries = empty_store(), family(5)
    with environment_of(store), Proxy(redis.port) as proxy:
        fill(open_cache(fleet.writer(store)), entries)
        reader = fleet.reader(store, KCACHE_REDIS_URL=f"redis://127.0.0.1:{proxy.port}")
        with (cache := open_cache(reader)).lookups.prefetching("work", [GRAPH]):
            wait_until(lambda: b"/blobs/" in proxy.round_trips[-1].request)
            before = lookups(proxy)
            read(cache, entries)
            assert lookups(proxy) == before


@pytest.mark.parametrize("hint", [b"\xff nonsense", b"graph/" + b"0" * 64, b"../../x/" + b"1" * 64])
def test_a_wrong_hint_changes_no_answer(fleet, empty_store, own_redis, open_cache, hint):
    store, entries = empty_store() | {"KCACHE_REDIS_URL": own_redis.url}, family(2)
    with environment_of(store):
        fill(open_cache(fleet.writer(store)), entries)
        (name,) = own_redis.client.keys("*/hints/*")
        own_redis.client.set(name, hint)
        with (cache := open_cache(fleet.reader(store))).lookups.prefetching("work", [GRAPH]):
            read(cache, entries)


def test_an_entry_that_was_absent_during_the_prefetch_is_found_later(
    fleet, empty_store, open_cache
):
    store, entries = empty_store("redis"), family(2)
    *early, late = entries
    fill(writer := open_cache(fleet.writer(store)), {key: entries[key] for key in early})
    read(reader := open_cache(fleet.reader(store)), early)
    fill(writer, {late: ()})
    read(reader, [late])


def test_a_store_that_hangs_in_connecting_does_not_hang_a_hit_with_links(
    fleet, empty_store, open_cache, monkeypatch
):
    store, entries = empty_store(), family(2)
    graph, released = next(iter(entries)), threading.Event()
    with environment_of(store):
        fill(open_cache(fleet.writer(store)), {graph: entries[graph]})
        monkeypatch.setattr("kcache_remote._stores.guarded._CONNECT_SECONDS", 2)
        monkeypatch.setattr(S3Store, "connect", lambda self, writable: released.wait())
        cache = open_cache(fleet.reader(store))
        lookup = ThreadPoolExecutor().submit(cache.get, graph)
        try:
            assert lookup.result(20).files["name"].decode() == graph.digest
        finally:
            released.set()
            lookup.result()
