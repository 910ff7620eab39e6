"""With a store down, slow, full or refusing, a program goes on and one warning names the cause."""

import pytest

from .harness.proxy import Proxy
from .harness.servers import aws_environment, free_port
from .harness.stores import RawStore

GETS = [f"get:{n}" for n in range(20)]
PUTS = [f"put:{n}" for n in range(20)]
VALUES = [str(n) for n in range(20)]


def assert_one_warning(run, *words):
    (warning,) = run.warnings
    assert all(word in warning for word in words), warning


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (aws_environment(free_port()), "unreachable"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "bad-credentials"),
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


def test_what_was_compiled_during_an_outage_is_sent_by_the_next_program(fleet, empty_store):
    store = empty_store("s3")
    writer = fleet.writer(store)
    writer.run("client.py", *PUTS, **aws_environment(free_port()))
    writer.run("client.py", "get:other", **empty_store("s3"))
    assert RawStore(store).names() == []
    assert writer.run("client.py", "get:other").stats.writes == 20
    assert fleet.reader(store).run("client.py", *GETS).report == VALUES


def test_a_frozen_store_is_not_asked_again_for_each_entry(fleet, empty_store, minio):
    with Proxy(minio.port, frozen=True) as proxy:
        run = fleet.writer(empty_store("s3") | aws_environment(proxy.port)).run(
            "client.py", *GETS, *PUTS
        )
    assert run.report == [None] * 20
    assert proxy.connections <= 3
    assert_one_warning(run, "slow")


def test_a_store_that_answers_late_is_set_aside(fleet, empty_store, minio):
    with Proxy(minio.port, delay=1.6) as proxy:
        run = fleet.reader(empty_store("s3") | aws_environment(proxy.port)).run("client.py", *GETS)
    assert run.stats.misses["store-unavailable"] >= 16
    assert_one_warning(run, "slow")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("CONFIG SET maxmemory 1", "full"),
        (f"REPLICAOF 127.0.0.1 {free_port()}", "read-only"),
        ("ACL SETUSER default -set", "forbidden"),
    ],
    ids=["full", "read-only", "forbidden"],
)
def test_a_redis_that_takes_no_writes_still_serves(fleet, own_redis, command, reason):
    store = {"KCACHE_URL": own_redis.url}
    fleet.writer(store).run("client.py", *PUTS)
    own_redis.client.execute_command(*command.split())
    run = fleet.writer(store).run("client.py", "put:new", *GETS, "get:new")
    assert run.report == [*VALUES, "new"]
    assert_one_warning(run, reason)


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
