"""What the cache takes of a host, and what it leaves alone."""

import json
import os
import zipfile

import pytest

from kcache_remote import Entry, Key, Kind
from kcache_remote._events.journal import RUNS_KEPT, Event, Journal, Outcome, new_run, runs

from ..harness.hosts import KCACHE
from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, wait_until
from ..harness.site import Site
from ..programs.client import key_of


def test_old_runs_go_but_not_a_living_one_nor_another_program_s_folders(tmp_path):
    others = [tmp_path / "runs" / f"Dec{n:03}_tensorboard" / "events" for n in range(300)]
    long_job, ended, annotated = (Journal(tmp_path, new_run()) for _ in range(3))
    for journal in (long_job, ended, annotated):
        journal.record(Event(Outcome.HIT))
    others.append(annotated.folder / "my-notes.txt")
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    gone = ended.folder
    del journal, ended, annotated
    for _ in range(RUNS_KEPT + 5):
        Journal(tmp_path, new_run()).record(Event(Outcome.HIT))
    assert all(path.exists() for path in others)
    assert list(long_job.folder.iterdir())
    assert (gone.exists(), len(runs(tmp_path))) == (False, RUNS_KEPT + 2)


def test_prefetching_leaves_the_program_its_descriptors(fleet, empty_store, tmp_path):
    site = Site(empty_store("redis"), tmp_path)
    writer, kernels = site.writer(), [key_of(str(n)) for n in range(150)]
    for key in kernels:
        writer.cache.put(key, Entry({"code": os.urandom(66_000)}))
    writer.cache.put(key_of("graph"), Entry({}, links=kernels))
    assert writer.cache.flush()
    code = """
import resource
from kcache_remote import Cache, Key, Kind
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
assert Cache.from_environment().get(Key.of(Kind('test'), {'name': 'graph'}))
"""
    host = fleet.host(site.environment("reader"))
    assert host.python(code).stderr == ""
    assert len(list(tmp_path.glob("reader/tier/*/blobs/*/*"))) == len(kernels)


def test_what_was_fetched_ahead_and_never_asked_for_is_freed(empty_store, tmp_path, monkeypatch):
    monkeypatch.setattr("kcache_remote._read.prefetch._KEPT_SECONDS", 1)
    site = Site(empty_store("redis"), tmp_path)
    writer = site.writer().put("kernel")
    writer.cache.put(graph := Key.of(Kind("graph"), {}), Entry({}, links=[key_of("kernel")]))
    assert writer.cache.flush()
    cache = site.reader().cache
    held = cache.lookups._prefetcher.buffer()
    assert (cache.get(graph) is not None, len(held.first_slots), len(held.blobs)) == (True, 1, 1)
    wait_until(lambda: not (held.first_slots or held.blobs))


@pytest.mark.parametrize("shape", ["s3+redis", "redis"])
def test_a_writer_s_local_hit_downloads_no_blob(fleet, nursery, empty_store, minio, redis, shape):
    with Proxy(minio.port) as s3, Proxy(redis.port) as index:
        variable = "KCACHE_URL" if shape == "redis" else "KCACHE_REDIS_URL"
        through = aws_environment(s3.port) | {variable: f"redis://127.0.0.1:{index.port}"}
        host = fleet.writer(empty_store(shape) | through)
        nursery.run(host, "client.py", "put:a:::500000")
        s3.clear(), index.clear()
        assert nursery.run(host, "client.py", "get:a").stats.hits == {"local": 1}
        assert s3.bytes_down + index.bytes_down < 20_000


@pytest.mark.parametrize("flaw", ["compressed", "too many files", "more files than it says"])
def test_a_bundle_past_a_limit_is_refused_in_little_memory(fleet, tmp_path, flaw):
    with zipfile.ZipFile(path := tmp_path / "bundle", "w", zipfile.ZIP_BZIP2) as archive:
        with archive.open(f"default/records/test/00/{0:064}.0", "w") as member:
            for _ in range(300 if flaw == "compressed" else 0):
                member.write(bytes(1 << 20))
        for number in range(100 if flaw == "more files than it says" else 0):
            archive.writestr(str(number), b"")
        archive.comment = b"kcache-bundle 1 %d" % (2_000_000 if flaw == "too many files" else 1)
    code = f"""
import resource, subprocess
status = subprocess.call({[KCACHE, "import", str(path)]!r})
print([status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss])
"""
    run = fleet.reader().python(code)
    status, kilobytes = json.loads(run.stdout)
    assert (status, kilobytes < 200_000) == (1, True)
    words = {"compressed": "is compressed", "too many files": "1,000,000 files"}
    assert words.get(flaw, "is not a bundle") in run.stderr


def test_a_repaired_entry_names_the_host_that_repaired_it(empty_store, tmp_path, monkeypatch):
    site = Site(empty_store("folder"), tmp_path)
    site.writer().put("a")
    monkeypatch.setattr("platform.node", lambda: "mender")
    cache = site.writer().cache
    cache.put(key_of("a"), cache.get(key_of("a")))
    assert cache.flush()
    assert site.kcache("ls", "--json").json["entries"][0]["host"] == "mender"
