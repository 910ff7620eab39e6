"""gc, with a clock that the tests set."""

import itertools
import os
import threading
import time
from unittest import mock

import pytest

from kcache_remote import KcacheError
from kcache_remote._admin.gc import GRACE_SECONDS, RENEW_AFTER_DAYS, Collector, Limits
from kcache_remote._admin.inventory import open_tiers
from kcache_remote._base.errors import Fault, StoreError
from kcache_remote._config.key_files import read_signing_key
from kcache_remote._config.settings import Settings
from kcache_remote._format.names import record_name

from ...harness.proxy import Proxy
from ...harness.servers import aws_environment, free_port
from ...harness.site import Process, clock_off_by, hosts_clocks_off_by
from ...harness.spoiling import sealed_by_a_later_release
from ...harness.stores import SHAPES, RawStore, environment_of
from ...programs.client import key_of

DAY = 24 * 3600


def collector(site, days=0, unused_days=30, max_bytes=None, **options):
    """As of `days` from now."""
    with environment_of(environment := site.environment()):
        tiers = open_tiers(Settings.read(environment))
    limits, now = Limits(unused_days * DAY, max_bytes), time.time() + days * DAY
    return Collector(tiers, limits, now=now, **{"sleep": lambda seconds: None} | options)


def collect(site, *arguments, **options):
    removed = collector(site, *arguments, **options).run()
    return {Process.names[ranked.key.digest]: reason for ranked, reason in removed}


def use(process, names, on_day):
    assert process.serves(*names) == list(names)
    with hosts_clocks_off_by(on_day * DAY):
        process.report_use()


@pytest.mark.parametrize("site", SHAPES, indirect=True)
def test_what_was_used_stays_and_the_rest_goes_with_its_blobs(site):
    site.writer().put("used", "unused", text="shared").put("alone")
    has_redis = "redis" in str(site.settings.get("KCACHE_REDIS_URL", site.settings["KCACHE_URL"]))
    use(site.reader() if has_redis else site.writer(), ["used"], on_day=20)

    assert collect(site, days=29) == {}
    before = site.raw.names()
    assert collect(site, days=31, dry_run=True) == {"unused": "unused", "alone": "unused"}
    assert site.raw.names() == before
    assert collect(site, days=31) == {"unused": "unused", "alone": "unused"}
    reader = site.reader()
    assert (reader.serves("used", "unused", "alone"), reader.stats.refusals) == (["used"], {})
    assert len(site.raw.names("blobs/")) == 1

    assert collect(site, days=51) == {"used": "unused"}
    assert site.raw.names("records/") == site.raw.names("blobs/") == site.raw.names("use/") == []


def test_use_that_gc_has_seen_outlasts_redis(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    site.writer().put("a", "b")
    use(site.reader(), ["a"], on_day=20)
    (report,) = own_redis.client.keys("kcache-report:*")
    assert own_redis.client.ttl(report) > 0
    assert collect(site, days=21) == {}
    own_redis.client.flushall()
    assert collect(site, days=31) == {"b": "unused"}


def test_a_program_reports_its_use_at_exit_or_goes_on_without_a_word(site, fleet, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    site.writer().put("a")
    own_redis.client.execute_command(
        *["ACL", "SETUSER", "ro", "on", ">pw", "~*", "+@read", "+@connection"]
    )
    for user, reports in (("ro:pw@", 0), ("", 1)):
        environment = site.environment(KCACHE_REDIS_URL=own_redis.url.replace("//", f"//{user}"))
        run = fleet.host(environment).run("client.py", "get:a")
        assert (run.report, run.stderr) == (["a"], "")
        assert len(own_redis.client.keys("kcache-report:use:*")) == reports


def test_a_size_bound_removes_what_was_used_longest_ago(site):
    writer = site.writer()
    for name in "abcd":
        writer.put(name, text=os.urandom(10_000).hex())
    writer.put("a", text="another variant", variant="other")
    use(site.reader(), ["b"], on_day=1)
    run = collector(site, days=2, max_bytes=25_000)
    assert {Process.names[ranked.key.digest] for ranked, _ in run.run()} == {"c", "d"}
    reader = site.reader()
    assert (reader.serves(*"abcd"), reader.get("a", "other")) == (["a", "b"], "another variant")
    raw = site.raw
    stored = sum(len(raw[name]) for name in raw.names("records/") + raw.names("blobs/"))
    assert 20_000 < stored == run.tally.kept_bytes <= 25_000


def test_it_spares_the_blobs_of_records_that_it_cannot_read(site):
    site.writer(key="stranger").put("theirs")
    site.writer().put("newer")
    raw, name = site.raw, record_name("default", key_of("newer"), 0)
    raw[name] = sealed_by_a_later_release(
        raw[name].partition(b"\n")[2], read_signing_key(site.key())
    )
    assert collect(site, days=1) == {}
    assert len(raw.names("blobs/")) == 2
    assert site.reader(trusts=["stranger"]).get("theirs") == "theirs"
    assert collect(site, days=31) == {"theirs": "unused", "newer": "unused"}
    assert raw.names("blobs/") == []


@pytest.mark.parametrize("site", ["s3", "redis"], indirect=True)
def test_a_blob_whose_record_has_not_come_yet_is_spared_for_a_while(site):
    site.writer().put("a")
    raw = site.raw
    del raw[record_name(raw.namespace, key_of("a"), 0)]
    for seconds, left in ((0, 1), (GRACE_SECONDS / 2, 1), (GRACE_SECONDS * 2, 0)):
        collect(site, days=seconds / DAY)
        assert len(raw.names("blobs/")) == left


@pytest.mark.parametrize("site", ["s3+redis", "redis", "folder"], indirect=True)
def test_a_writer_may_claim_a_dying_blob_before_any_request_of_gc(site):
    """Each round moves the writer one request later, until gc ends without meeting it."""
    writer, raw, rescues = site.writer().put("first"), site.raw, 0
    run = collector(site)
    store, requests, moment = run.tiers.store.backend, itertools.count(), 0

    def preceded(request):
        def ask(*arguments, **options):
            if next(requests) == moment:
                writer.put(f"new-{moment}", text=f"shared-{moment}")
            return request(*arguments, **options)

        return ask

    for verb in ("get", "put", "delete", "list"):
        setattr(store, verb, preceded(getattr(store, verb)))
    for moment in itertools.count():
        for name in raw.names():
            del raw[name]
        with hosts_clocks_off_by(-40 * DAY):
            writer.put(f"old-{moment}", text=f"shared-{moment}")
        requests = itertools.count()
        run = Collector(run.tiers, run.limits, now=time.time() + DAY, sleep=lambda seconds: None)
        assert len(list(run.run())) == 1
        if next(requests) <= moment:
            break
        assert len(raw.names("records/")) == len(raw.names("blobs/")) == 1, moment
        rescues += not run.tally.removed_blobs
    assert rescues > 5


def test_beside_writers_that_keep_sending_the_same_blobs(site):
    done, written = threading.Event(), []

    def write(writer, prefix):
        for number in itertools.count():
            writer.put(name := f"{prefix}-{number}", text=f"one of few {number % 5}")
            written.append(name)
            if done.wait(0.05):
                return

    threads = [threading.Thread(target=write, args=(site.writer(), name)) for name in "ab"]
    for thread in threads:
        thread.start()
    try:
        removed = {}
        while len(removed) < 20:
            removed |= collect(site, max_bytes=1500, sleep=time.sleep)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    kept = site.kcache("ls", "--json").names
    assert set(kept) >= set(written) - set(removed) != set()
    site.kcache("verify")


def test_what_is_kept_is_written_again_before_a_bucket_would_expire_it(site):
    site.writer().put("a", "b")
    site.kcache("purge", key_of("b").digest)
    store = site.raw.store

    def dates():
        lasting = (e for e in store.list("default/") if "/use/" not in e.name)
        return {each.name: each.modified for each in lasting if not each.name.endswith("/all")}

    collect(site, days=1)
    before = dates()
    collect(site, days=RENEW_AFTER_DAYS - 1, unused_days=90)
    assert dates() == before
    time.sleep(1)  # S3's dates are whole seconds
    collect(site, days=RENEW_AFTER_DAYS + 1, unused_days=90)
    assert sum(date > before[name] for name, date in dates().items()) == len(before) == 3
    assert site.reader(KCACHE_REDIS_URL=None).get("a") == "a"


def test_it_removes_nothing_if_it_cannot_see_everything(site):
    site.writer().put("a")
    before = site.raw.names()
    dead = f"redis://127.0.0.1:{free_port()}"
    failed = site.kcache("gc", "--unused-for", "0s", status=1, KCACHE_REDIS_URL=dead)
    assert failed.stderr.startswith(f"kcache: {dead} failed (unreachable")

    run = collector(site, days=1)
    get = run.tiers.store.backend.get

    def forbidding(name, limit):
        if "/records/" in name:
            raise StoreError(Fault.FORBIDDEN, "Access Denied")
        return get(name, limit)

    run.tiers.store.backend.get = forbidding
    with pytest.raises(KcacheError, match="forbidden"):
        list(run.run())
    assert site.raw.names() == before


def test_the_command(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url  # in which no other test has reported use
    site.writer().put("a")
    site.writer(KCACHE_NAMESPACE="pr/1").put("b")
    assert "Kept 1 key" in site.kcache("gc").stdout
    planned = site.kcache("gc", "--unused-for", "0s", "--dry-run", "--json")
    assert (planned.names, planned.json["removed_blobs"]) == (["a"], 1)
    assert "no host has reported use" in planned.stderr
    blind = site.kcache("gc", "--unused-for", "0s", status=1, KCACHE_REDIS_URL=None)
    assert "Set KCACHE_REDIS_URL to that index" in blind.stderr
    done = site.kcache("gc", "--max-size", "0.001kB", "--all-namespaces", "--json")
    assert {entry["namespace"] for entry in done.json["entries"]} == {"default", "pr/1"}
    assert all(each.name.startswith(".kcache/") for each in site.raw.store.list(""))
    assert "--max-size: '5' is not a size" in site.kcache("gc", "--max-size", "5", status=1).stderr


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_it_deletes_nothing_that_kcache_did_not_write(site):
    site.writer().put("a")
    root, digest = site.raw.store.root, "ab" * 32
    names = ["use/notes.txt", f"use/{digest[:32]}", "records/README", f"blobs/ab/{digest}"]
    names.append(f"records/model/ab/{digest}.0")
    others = [root / folder / name for folder in ("default", "dataset") for name in names]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("somebody's")
        os.utime(path, (0, 0))
    site.kcache("gc", "--unused-for", "0s", "--all-namespaces")
    site.kcache("purge", "--all")
    assert site.reader().get("a") is None
    assert [path for path in others if not path.exists()] == []


def test_use_that_was_lost_with_redis_is_not_taken_for_none(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    with hosts_clocks_off_by(-40 * DAY):
        site.writer().put("a")
    use(site.reader(), ["a"], on_day=0)
    own_redis.client.flushall()
    assert "every entry counts as used" in site.kcache("gc").stderr
    assert (collect(site, days=29), collect(site, days=31)) == ({}, {"a": "unused"})


@pytest.mark.parametrize("trouble", ["FLUSHALL", "CONFIG SET maxmemory 1"])
def test_what_one_index_could_not_keep_counts_for_gc_with_another(site, own_redis, trouble):
    other = {"KCACHE_REDIS_URL": own_redis.url}
    with clock_off_by(-40 * DAY):
        site.writer().put("a")
        site.writer(**other).put("b")
    own_redis.client.execute_command(*trouble.split())
    use(site.reader(**other), ["a"], on_day=-40)
    site.kcache("gc", status=1, **other)
    assert site.kcache("gc", "--json").names == []


def test_each_of_a_store_s_indexes_must_have_been_read(site, own_redis):
    other = {"KCACHE_REDIS_URL": own_redis.url}
    site.writer().put("a", "b")
    assert "Set KCACHE_REDIS_URL" in site.kcache("gc", status=1, **other).stderr
    use(site.writer(**other), ["a"], on_day=0)
    assert own_redis.url in site.kcache("gc", status=1).stderr
    site.kcache("gc", **other)
    site.kcache("gc")
    site.kcache("reindex", "--forget-other-indexes", KCACHE_REDIS_URL=None)
    site.kcache("gc", KCACHE_REDIS_URL=None)


@pytest.mark.parametrize("is_run_again", [False, True])
def test_a_copy_that_was_killed_has_brought_the_marks_of_use(site, tmp_path, is_run_again):
    with hosts_clocks_off_by(-40 * DAY):
        site.writer().put("used", "unused")
    use(site.reader(), ["used"], on_day=-1)
    with mock.patch("kcache_remote._admin.transfer.write_report", side_effect=OSError("killed")):
        site.kcache("copy", tmp_path / "there", status=1)
    if is_run_again:
        site.kcache("copy", tmp_path / "there")
    there = {"KCACHE_URL": tmp_path / "there", "KCACHE_REDIS_URL": None}
    assert site.kcache("gc", "--json", **there).names == ([] if is_run_again else ["unused"])


@pytest.mark.parametrize("site", ["s3"], indirect=True)
def test_a_command_outlasts_passing_faults_that_a_program_would_not_wait_for(site, minio):
    site.writer().put("a")
    troubles = {b"list-type": ["busy"], b"/records/test/": ["slow"]}

    def answer(request):
        for words, left in troubles.items():
            if words in request and left:
                if left.pop() == "busy":
                    return b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n"
                time.sleep(3)
        return None

    with Proxy(minio.port, answer=answer) as proxy:
        assert "Kept 1 key" in site.kcache("gc", **aws_environment(proxy.port)).stdout
    assert not any(troubles.values())


@pytest.mark.parametrize("site", ["s3"], indirect=True)
def test_a_bucket_with_object_lock_takes_entries_and_gc_says_that_it_frees_nothing(site, minio):
    minio.client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    minio.client.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)
    site.settings["KCACHE_URL"] = "s3://locked"
    site.writer().put("a")
    assert "keeps versions" in site.kcache("gc", "--unused-for", "0s").stderr


@pytest.mark.parametrize("site", ["s3"], indirect=True)
def test_to_delete_what_is_gone_is_no_fault_where_the_server_answers_404(site, minio):
    body = b"<Error><Code>NoSuchKey</Code></Error>"
    gone = b"HTTP/1.1 404 Not Found\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with Proxy(minio.port, answer=lambda request: request.startswith(b"DELETE") and gone) as proxy:
        del RawStore(site.settings | aws_environment(proxy.port))["absent"]
        assert proxy.connections == 1
