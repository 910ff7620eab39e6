"""After a purge, no tier serves the entry and no writer brings it back."""

from unittest import mock

import pytest

from kcache_remote import Entry
from kcache_remote._admin import purge
from kcache_remote._base.errors import Fault, StoreError
from kcache_remote._format.names import record_name
from kcache_remote._tiers.purges import FRESH_SECONDS

from ...harness.servers import free_port
from ...harness.site import clock_off_by, hosts_clocks_off_by
from ...harness.stores import SHAPES
from ...programs.client import key_of

A = key_of("a").digest


@pytest.mark.parametrize("site", SHAPES, indirect=True)
def test_no_tier_serves_it_and_a_fresh_compile_takes_its_place(site):
    site.writer("first").put("a", "b")
    site.writer("second").put("a", text="a rival that only this host has")
    assert site.reader("reader").serves("a", "b") == ["a", "b"]

    before = site.raw.names()
    assert site.kcache("purge", A[:12], "--dry-run", "--json").names == ["a"]
    assert site.raw.names() == before
    assert site.kcache("purge", A[:12], "--json").names == ["a"]

    for process in (site.reader("reader"), site.writer("second")):
        assert process.serves("a", "b") == ["b"]
        assert (process.stats.misses, process.stats.refusals) == ({"purged": 1}, {})
    first = site.writer("first")
    for _ in ("with its copy in the local tier", "and without"):
        first.cache.share(key_of("a"), lambda: Entry({"text": b"from Inductor's disk"}))
        assert first.get("a") is None
        first = site.writer("first")
    assert site.kcache("ls", "--json").names == ["b"]
    assert site.reader().get("a") is None

    first.put("a", text="fresh")
    assert site.reader("reader").get("a") == "fresh"


def test_a_host_remembers_a_purge_while_the_stores_are_down(site):
    site.writer().put("a", "b")
    site.reader("host").serves("a", "b")
    site.kcache("purge", A)
    assert site.reader("host").get("b") == "b"
    port = free_port()
    offline = site.reader(
        "host",
        KCACHE_REDIS_URL=f"redis://127.0.0.1:{port}",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
    )
    assert offline.serves("a", "b") == ["b"]


def test_a_purge_outlasts_redis_and_a_record_that_is_put_back(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    site.writer().put("a")
    site.reader("host").get("a")
    raw, name = site.raw, record_name("default", key_of("a"), 0)
    record = raw[name]
    site.kcache("purge", A)
    own_redis.client.flushall()
    raw[name] = record
    assert [site.reader("host").get("a"), site.reader().get("a")] == [None, None]
    assert site.kcache("ls", "--json").json["entries"][0]["status"] == "purged"
    site.writer().put("a", text="fresh")
    assert site.reader().get("a") == "fresh"


def test_reindex_carries_it_to_an_index_that_it_missed(site):
    site.writer().put("a")
    site.reader("host").get("a")
    blind = site.kcache("purge", A, status=1, KCACHE_REDIS_URL=None).stderr
    assert f"{site.settings['KCACHE_REDIS_URL']}, and the hosts that use it, still serve" in blind
    site.kcache("reindex")
    assert [site.reader("host").get("a"), site.reader().get("a")] == [None, None]


@pytest.mark.parametrize("site", ["redis"], indirect=True)
def test_a_running_program_learns_of_it(site):
    site.writer().put("a")
    reader = site.reader()
    assert reader.get("a") == "a"
    site.kcache("purge", A)
    with mock.patch.object(reader.cache.clock, "skipped", FRESH_SECONDS):
        assert reader.get("a") is None


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_what_waits_for_upload_is_dropped_with_a_warning(site, caplog):
    root = site.raw.store.root
    root.rmdir()
    root.touch()
    writer = site.writer("host")
    writer.cache.put(key_of("a"), Entry({"text": b"a"}))
    assert not writer.cache.flush()
    root.unlink()
    root.mkdir()
    assert "nothing in the store matched" in site.kcache("purge", "--kind", "test").stderr
    site.writer("host").put("b")
    assert "a purge covers" in caplog.text
    assert site.kcache("ls", "--json").names == ["b"]


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_writer_that_cannot_ask_for_purges_does_not_sign_what_its_compiler_kept(site):
    site.kcache("purge", A)
    writer, down = site.writer("host"), StoreError(Fault.FAILED, "on purpose")
    with mock.patch.object(writer.cache._tiers.store.backend, "get", side_effect=down):
        writer.cache.share(key_of("a"), lambda: Entry({"text": b"from Inductor's disk"}))
    assert site.reader("host").get("a") is None


def test_a_filter_takes_one_variant_and_the_others_stay_within_reach(site):
    both = {"trusts": ["fleet", "leaked"]}
    site.writer(key="leaked", **both).put("a", variant="first")
    site.writer(**both).put("a", variant="second")
    assert site.reader("host", **both).get("a", "first") == "a"
    assert site.kcache("purge", "--signer", site.public("leaked"), "--json").json["count"] == 1
    for reader in (site.reader("host", **both), site.reader(KCACHE_REDIS_URL=None, **both)):
        assert [reader.get("a", "first"), reader.get("a", "second")] == [None, "a"]


def test_a_writer_that_may_not_read_the_list_does_not_empty_the_index_s(site):
    site.writer().put("a")
    site.reader("host").get("a")
    site.kcache("purge", A)
    writer, denied = site.writer(), StoreError(Fault.FORBIDDEN, "Access Denied")
    with mock.patch.object(writer.cache._tiers.store.backend, "get", side_effect=denied):
        writer.cache.put(key_of("b"), Entry({}))
        writer.cache.flush()
    assert site.reader("host").get("a") is None


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_writer_that_has_not_heard_of_it_yet_does_not_date_its_compiler_s_copy_anew(site):
    writer = site.writer().put("b")
    site.kcache("purge", A)
    writer.cache.share(key_of("a"), lambda: Entry({"text": b"from Inductor's disk"}))
    assert writer.cache.flush()
    assert site.reader().get("a") is None


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_it_moves_with_the_store(site, tmp_path):
    site.writer("host").put("a", "b")
    site.kcache("purge", A)
    command = ("copy", there := tmp_path / "there", "--with-purges")
    site.kcache(*command, "--dry-run")
    assert not there.exists()
    site.kcache(*command)
    assert site.writer("host", KCACHE_URL=there).serves("a", "b") == ["b"]


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_new_signature_does_not_get_an_entry_past_the_purge_of_its_signer(site):
    site.writer(key="leaked", KCACHE_NAMESPACE="branch").put("a")
    site.kcache("purge", "--signer", site.public("leaked"))
    command = ("copy", site.settings["KCACHE_URL"], "--to-namespace", "default", "--json")
    promoted = site.kcache(*command, key="fleet", trusts=["leaked"], KCACHE_NAMESPACE="branch")
    assert promoted.json["outcomes"] == {"purged": 1}


@pytest.mark.parametrize("site", ["folder"], indirect=True)
@pytest.mark.parametrize("operator_trusts", ["fleet", "another"])
def test_a_writer_s_fast_clock_does_not_save_its_entry(site, operator_trusts):
    with hosts_clocks_off_by(3600):
        site.writer("host").put("a")
    site.kcache("purge", "--all", trusts=[operator_trusts])
    assert site.reader("host").get("a") is None
    site.writer().put("a", text="fresh")
    assert site.reader("host").get("a") == "fresh"


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_damaged_list_is_a_warning_and_reindex_mends_it(site, caplog):
    site.writer("host").put("a", "b", "c")
    site.kcache("purge", A)
    site.kcache("purge", key_of("b").digest)
    assert site.reader("host").get("c") == "c"
    site.raw["default/purges/all"] = b"{"
    assert site.writer("host").put("d").serves("a", "c") == ["c"]
    assert "run `kcache reindex`" in caplog.text
    site.kcache("reindex")
    assert site.reader("host").serves("a", "b", "c") == ["c"]


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_full_list_refuses_more_until_everything_is_purged(site, monkeypatch):
    monkeypatch.setattr(purge, "MAX_LIST_BYTES", 200)
    site.writer().put("a", "b")
    site.kcache("purge", A)
    assert "is full" in site.kcache("purge", key_of("b").digest, status=1).stderr
    assert site.reader().get("b") == "b"
    site.kcache("purge", "--all")
    site.kcache("purge", A)


def test_a_reader_that_redis_serves_asks_once_and_never_loads_boto3(site, fleet, own_redis):
    """With other namespaces to read, and with its local tier empty and then full."""
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    site.writer().put("a", "b", "c")
    host = fleet.host(site.environment(KCACHE_NAMESPACE="new", KCACHE_READ_NAMESPACES="default"))
    code = (
        "import sys; from kcache_remote import Cache, Key, Kind; cache = Cache.from_environment()\n"
        "assert all(cache.get(Key.of(Kind('test'), {'name': name})) for name in 'abc')\n"
        "assert 'boto3' not in sys.modules"
    )
    host.python(code)
    own_redis.client.config_resetstat()
    host.python(code)
    assert own_redis.client.info("commandstats")["cmdstat_getrange"]["calls"] == 3  # id, lists


@pytest.mark.parametrize("site", ["s3", "redis"], indirect=True)
def test_it_holds_or_says_so_when_redis_is_full(site, own_redis):
    is_index = site.settings["KCACHE_URL"].startswith("s3")
    site.settings["KCACHE_REDIS_URL" if is_index else "KCACHE_URL"] = own_redis.url
    site.writer().put("a", "b").put("a", variant="second")
    site.reader("host").get("a")
    own_redis.client.config_set("maxmemory", 1)
    result = site.kcache("purge", A, status=0 if is_index else 1)
    if is_index:
        assert [site.reader(host).serves("a", "b") for host in ("host", None)] == [["b"], ["b"]]
    else:
        assert "local tier still serves them" in result.stderr


def test_it_holds_beside_a_running_writer_and_when_the_index_loses_its_list(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    running = site.writer().put("a")
    in_index = {name: own_redis.client.get(name) for name in own_redis.client.keys("*/records/*")}
    site.kcache("purge", A)
    assert running.get("a") is None
    assert site.kcache("ls", "--json").names == []
    own_redis.client.mset(in_index)  # as an upload that was on its way would leave it
    own_redis.client.delete(*own_redis.client.keys("*/purges/all"))
    assert site.reader().get("a") is None


@pytest.mark.parametrize("site", ["folder"], indirect=True)
@pytest.mark.parametrize(("writer", "operator"), [(600, 0), (0, -600), (-600, 0), (0, 600)])
def test_no_clock_decides_whether_work_came_before_it(site, writer, operator):
    site.writer().put("a", text="first")
    with clock_off_by(writer):
        site.writer("host").put("a", text="only in its local tier")
    with clock_off_by(operator):
        site.kcache("purge", A)
    assert site.reader("host").get("a") is None
    with clock_off_by(writer):
        site.writer("host").put("a", text="fresh")
    assert site.reader().get("a") == "fresh"
