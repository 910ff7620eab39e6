"""Whoever can write to the store without a trusted key can cause misses, and nothing more."""

import json

import pytest
import zstandard

from kcache_remote._format.blobs import PIECE_BYTES, BlobRef
from kcache_remote._format.names import blob_name, record_name
from kcache_remote._format.record import MAX_RECORD_BYTES, seal
from kcache_remote._format.signing import SigningKey

from ..harness.spoiling import sealed_by_a_later_release
from ..harness.stores import RawStore
from ..programs.client import key_of


class Victim:
    """One stored entry, and the ways to spoil it."""

    def __init__(self, raw, key, name):
        self.raw, self.key = raw, key
        self.record = record_name(raw.namespace, key_of(name), 0)
        self.body = raw[self.record].partition(b"\n")[2]
        self.blob = blob_name(raw.namespace, BlobRef(**json.loads(self.body)["blobs"][0]))

    def sign(self, **fields):
        self.raw[self.record] = seal(json.dumps(json.loads(self.body) | fields).encode(), self.key)

    def changed_record(self):
        self.raw[self.record] = self.raw[self.record].replace(b"2.0", b"9.0")

    def changed_blob(self):
        self.raw[self.blob] = self.raw[self.blob][:-1] + b"?"

    def cut_record(self):
        self.raw[self.record] = self.raw[self.record][:-10]

    def cut_blob(self):
        self.raw[self.blob] = self.raw[self.blob][:-1]

    def missing_blob(self):
        del self.raw[self.blob]

    def unsigned(self):
        self.raw[self.record] = self.body

    def swapped(self):
        self.raw[self.record] = self.raw[record_name(self.raw.namespace, key_of("sound"), 0)]

    def other_namespace(self):
        self.sign(namespace="elsewhere")

    def unknown_signer(self):
        self.raw[self.record] = seal(self.body, SigningKey())

    def newer_format(self):
        self.raw[self.record] = sealed_by_a_later_release(b"anything at all", self.key)

    def escaping_name(self):
        self.sign(files=[{"name": "../escaped", "size": len("escaping_name")}])

    def huge_record(self):
        self.raw[self.record] = bytes(MAX_RECORD_BYTES + 1)

    def bomb(self):
        blob = zstandard.compress(bytes(PIECE_BYTES * 4))
        self.raw[blob_name(self.raw.namespace, BlobRef.of(blob))] = blob
        self.sign(blobs=[vars(BlobRef.of(blob))])


REASONS = {
    "changed_record": "changed",
    "changed_blob": "changed",
    "cut_record": "cut",
    "cut_blob": "cut",
    "missing_blob": "missing-blob",
    "unsigned": "unsigned",
    "swapped": "swapped",
    "other_namespace": "swapped",
    "unknown_signer": "unknown-signer",
    "newer_format": "newer-format",
    "escaping_name": "unsafe-name",
    "huge_record": "too-large",
    "bomb": "too-large",
}


@pytest.mark.parametrize("shape", ["s3", "redis", "folder"])
def test_each_is_a_counted_miss_that_the_next_writer_repairs(fleet, empty_store, shape):
    store = empty_store(shape)
    fleet.writer(store).run("client.py", "put:sound", *(f"put:{name}" for name in REASONS))
    raw = RawStore(store)
    for name in REASONS:
        getattr(Victim(raw, fleet.key, name), name)()
    newer = record_name(raw.namespace, key_of("newer_format"), 0)
    newer_data = raw[newer]

    reader = fleet.reader(store)
    for name, reason in REASONS.items():
        run = reader.run("client.py", f"get:{name}")
        assert run.report == [None], name
        assert run.stats.misses == run.stats.refusals == {reason: 1}, name
        assert reason in "".join(run.warnings)
    assert not list(reader.cache_dir.glob("tier/*/records")), "a refused record was kept"

    fleet.writer(store).run("client.py", "get:bomb", *(f"put:{name}" for name in REASONS))
    repaired = fleet.reader(store).run("client.py", *(f"get:{name}" for name in REASONS))
    assert repaired.report == list(REASONS)
    assert repaired.stats.refusals == {"newer-format": 1}
    assert raw[newer] == newer_data


def test_a_spoilt_index_falls_back_on_the_store_and_is_repaired(fleet, empty_store, own_redis):
    store = empty_store() | {"KCACHE_REDIS_URL": own_redis.url}
    fleet.writer(store).run("client.py", "put:a")
    for pattern in ("*/records/*", "*/blobs/*"):
        (name,) = own_redis.client.keys(pattern)
        own_redis.client.append(name, b"!")
        run = fleet.writer(store).run("client.py", "get:a")
        assert (run.report, run.stats.hits, run.stats.refusals) == (
            ["a"],
            {"s3": 1},
            {"changed": 1},
        )
        run = fleet.reader(store).run("client.py", "get:a")
        assert (run.stats.hits, run.stats.refusals) == ({"redis": 1}, {})


def test_the_local_tier_is_verified_like_the_rest(fleet, empty_store):
    store = empty_store("s3")
    fleet.writer(store).run("client.py", "put:a")
    reader = fleet.reader(store)
    reader.run("client.py", "get:a")
    for folder in ("records/*", "blobs"):
        (path,) = reader.cache_dir.glob(f"tier/default/{folder}/*/*")
        path.write_bytes(path.read_bytes()[:-1] + b"?")
        run = reader.run("client.py", "get:a")
        assert (run.report, run.stats.hits, run.stats.refusals) == (
            ["a"],
            {"s3": 1},
            {"changed": 1},
        )
        assert reader.run("client.py", "get:a").stats.hits == {"local": 1}

    run = reader.run("client.py", "get:a", KCACHE_TRUSTED_KEYS=SigningKey().public.openssh)
    assert (run.report, run.stats.misses) == ([None], {"unknown-signer": 1})
