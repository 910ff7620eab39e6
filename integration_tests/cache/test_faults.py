"""With a store down, slow, full or refusing, a program goes on and one warning names the cause."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from kcache_remote import Entry
from kcache_remote._events.journal import RUN_VARIABLE, new_run
from kcache_remote._format.names import record_name
from kcache_remote._write.exit_deadline import EXIT_SECONDS

from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, wait_until
from ..harness.site import Site
from ..harness.stores import RawStore
from ..programs.client import key_of

GETS = [f"get:{n}" for n in range(20)]
PUTS = [f"put:{n}" for n in range(20)]
VALUES = [str(n) for n in range(20)]


def assert_one_warning(run, *words):
    (warning,) = run.warnings
    assert all(word in warning for word in words), warning


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "bad-credentials"),
        ({"KCACHE_URL": "s3://no-such-bucket"}, "not-found"),
    ],
)
def test_without_s3_the_local_tier_serves(fleet, empty_store, change, reason):
    run = fleet.writer(empty_store("s3") | change).run("client.py", *GETS, *PUTS, *GETS)
    assert run.report == [None] * 20 + VALUES
    assert run.stats.misses == {"store-unavailable": 20}
    assert run.stats.hits == {"local": 20}
    assert set(run.stats.errors) == {f"s3: {reason}"}
    assert_one_warning(run, "s3://", reason)


def test_what_was_compiled_during_an_outage_is_sent_by_the_next_program(fleet, empty_store, minio):
    store = empty_store("s3")
    with Proxy(minio.port) as proxy:
        writer = fleet.writer(store | aws_environment(proxy.port))
        proxy.refuse()
        writer.run("client.py", *PUTS[:5])
        proxy.listen()
        writer.run("client.py", "get:other", KCACHE_URL=empty_store("s3")["KCACHE_URL"])
        assert RawStore(store).names() == []
        assert writer.run("client.py", "get:other").stats.writes == 5
    assert fleet.reader(store).run("client.py", *GETS[:5]).report == VALUES[:5]


def test_a_frozen_store_is_not_asked_again_for_each_entry(fleet, empty_store, minio):
    with Proxy(minio.port, frozen=True) as proxy:
        run = fleet.writer(empty_store("s3") | aws_environment(proxy.port)).run(
            "client.py", *GETS, *PUTS
        )
    assert run.report == [None] * 20
    assert proxy.connections <= 3
    assert_one_warning(run, "slow")


def test_a_redis_that_forbids_writes_still_serves(fleet, own_redis):
    store = {"KCACHE_URL": own_redis.url}
    fleet.writer(store).run("client.py", *PUTS)
    own_redis.client.execute_command("ACL", "SETUSER", "default", "-set")
    run = fleet.writer(store).run("client.py", "put:new", *GETS, "get:new")
    assert run.report == [*VALUES, "new"]
    assert_one_warning(run, "forbidden")


def test_s3_serves_while_the_index_refuses_the_password(fleet, empty_store, own_redis):
    own_redis.client.config_set("requirepass", "right")
    index = own_redis.url.replace("//", "//:hunter2@")
    store = empty_store("s3") | {"KCACHE_REDIS_URL": index}
    assert fleet.writer(store).run("client.py", *PUTS).stats.writes == 20
    run = fleet.reader(store).run("client.py", *GETS)
    assert (run.report, run.stats.hits) == (VALUES, {"s3": 20})
    assert_one_warning(run, "bad-credentials")
    assert "hunter2" not in run.stderr


def test_a_host_without_a_usable_local_folder_still_shares(fleet, empty_store, tmp_path):
    (tmp_path / "file").touch()
    store = empty_store() | {"KCACHE_DIR": tmp_path / "file" / "cache"}
    assert_one_warning(fleet.writer(store).run("client.py", *PUTS), "KCACHE_DIR")
    assert fleet.reader(store).run("client.py", *GETS).report == VALUES


def test_a_reader_of_a_folder_that_is_not_there_is_told(fleet, tmp_path):
    run = fleet.reader(KCACHE_URL=tmp_path / "unmounted").run("client.py", *GETS)
    assert_one_warning(run, "not-found", "unmounted")


def test_what_waited_for_upload_outlives_a_kill(fleet, nursery, empty_store, minio):
    store = empty_store("s3")
    with Proxy(minio.port) as proxy:
        writer = fleet.writer(store | aws_environment(proxy.port))
        proxy.refuse()
        program = nursery.start(writer, "client.py", *PUTS, "meet:end")
        program.reach("end")
        program.signal(signal.SIGKILL)
        wait_until(lambda: "not all could be sent" in program.finish(check=False).stderr)
        proxy.listen()
        assert nursery.run(writer, "client.py", "flush").stats.writes == 20
    assert nursery.run(fleet.reader(store), "client.py", *GETS).report == VALUES


def test_the_queue_of_uploads_is_bounded_and_says_what_it_dropped(
    fleet, nursery, empty_store, minio
):
    store = empty_store("s3")
    writer = fleet.writer(store, KCACHE_DIR_SIZE="200kB")
    puts = [f"{put}:::30000" for put in PUTS]
    with Proxy(minio.port) as proxy:
        proxy.refuse()
        actions = [*puts, "flush", "meet:end", "flush"]
        program = nursery.start(writer, "client.py", *actions, **aws_environment(proxy.port))
        program.reach("end")
        kept = [path for path in (writer.cache_dir / "tier").rglob("*") if path.is_file()]
        assert sum(path.stat().st_size for path in kept) <= 200_000
        proxy.listen()
        program.release("end")
        run = program.finish()
    assert run.report == [False, False]
    assert run.stats.writes + run.stats.errors["upload queue: full"] == 20
    assert "KCACHE_DIR_SIZE" in run.warnings[-1]
    assert nursery.run(fleet.reader(store), "client.py", GETS[-1]).report == VALUES[-1:]


def test_the_processes_of_a_program_pay_for_an_outage_once(fleet, nursery, empty_store, minio):
    with Proxy(minio.port, frozen=True) as proxy:
        host = fleet.reader(empty_store("s3") | aws_environment(proxy.port))
        program = {RUN_VARIABLE: new_run()}
        workers = [
            nursery.start(host, "client.py", f"meet:{n}", *GETS, **program) for n in range(4)
        ]
        for n, worker in enumerate(workers):
            worker.release(n)
            assert_one_warning(worker.finish(), "slow")
            if n == 0:
                asked_by_the_first = proxy.connections
    assert proxy.connections <= asked_by_the_first + 1  # one may find that a trial is due


@pytest.mark.parametrize("shape", ["s3", "redis"])
def test_a_transfer_that_moves_is_not_cut_off(fleet, nursery, empty_store, minio, redis, shape):
    """Each way takes 5 s, which is longer than any timeout."""
    with Proxy((minio if shape == "s3" else redis).port, rate=300_000) as proxy:
        through = {"KCACHE_URL": f"redis://127.0.0.1:{proxy.port}"}
        store = empty_store(shape) | (aws_environment(proxy.port) if shape == "s3" else through)
        written = nursery.run(fleet.writer(store), "client.py", "put:large:::1500000")
        read = nursery.run(fleet.reader(store), "client.py", "get:large")
    assert (written.warnings, read.warnings, read.report) == ([], [], ["large"])


def test_with_a_full_disk_entries_wait_in_memory(fleet, nursery, empty_store, minio):
    store, large = empty_store("s3"), [f"{put}:::30000" for put in PUTS]
    with Proxy(minio.port) as proxy:
        proxy.refuse()
        host = fleet.writer(store | aws_environment(proxy.port))
        program = nursery.start(host, "client.py", "fill_disk", *large, "flush", "meet:up", "flush")
        program.reach("up")
        proxy.listen()
        program.release("up")
        assert program.finish().report == [False, True]
    run = nursery.run(fleet.reader(store), "client.py", "fill_disk", *GETS)
    assert run.report == VALUES
    assert_one_warning(run, "KCACHE_DIR", "full")


def test_a_read_only_disk_still_serves_and_shares(fleet, nursery, empty_store):
    store = empty_store("s3")
    host = fleet.writer(store)
    nursery.run(host, "client.py", "put:kept", **empty_store("s3"))
    for folder in (host.cache_dir, *filter(Path.is_dir, host.cache_dir.rglob("*"))):
        folder.chmod(0o555)
    run = nursery.run(host, "client.py", "obey_permissions", "get:kept", *PUTS, "flush")
    assert run.report == ["kept", True]
    assert_one_warning(run, "KCACHE_DIR")
    assert nursery.run(fleet.reader(store), "client.py", *GETS).report == VALUES


@pytest.mark.parametrize(
    ("delay", "worth", "is_kept"),
    [(0.2, 0, True), (0.4, 2, True), (0.55, 40, True), (0.4, 0, False)],
)
def test_a_distant_store_stays_while_its_hits_repay_it(own_redis, tmp_path, delay, worth, is_kept):
    site = Site({"KCACHE_URL": own_redis.url}, tmp_path)
    writer, names = site.writer(), VALUES[:5]
    for name in names:
        writer.cache.put(key_of(name), Entry({"text": name.encode()}, compile_seconds=worth))
    assert writer.cache.flush()
    with Proxy(own_redis.port, delay=delay) as proxy:
        reader = site.reader(KCACHE_URL=f"redis://127.0.0.1:{proxy.port}")
        assert (reader.serves(*names) == names, not reader.stats.errors) == (is_kept, is_kept)


def test_a_folder_that_freezes_before_the_exit_is_given_up(fleet, nursery, tmp_path):
    host = fleet.writer(KCACHE_URL=tmp_path)
    program = nursery.start(host, "client.py", "get:a", "meet:end", "put:a")
    program.reach("end")
    (slot := tmp_path / record_name("default", key_of("a"), 0)).parent.mkdir(parents=True)
    os.mkfifo(slot)
    program.release("end")
    (warning,) = program.finish().warnings
    assert int(re.search(r"not done (\d+) s after", warning)[1]) < EXIT_SECONDS


def test_a_store_that_hangs_on_blobs_is_not_taken_back_for_a_prompt_record(
    empty_store, minio, tmp_path, monkeypatch
):
    monkeypatch.setattr("kcache_remote._stores.breaker._FIRST_PAUSE", 0.05)
    site = Site(empty_store("s3"), tmp_path)
    site.writer().put(*VALUES[:5])
    with Proxy(minio.port) as proxy:
        proxy.hangs_on = b"/blobs/"
        reader = site.reader(**aws_environment(proxy.port))
        for name in VALUES[:5]:
            assert reader.get(name) is None
            time.sleep(0.2)
        assert sum(b"/records/" in trip.request for trip in proxy.round_trips) == 1
        proxy.hangs_on = None
        wait_until(lambda: reader.get(VALUES[0]))
