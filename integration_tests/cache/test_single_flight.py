"""Leases, with light clients whose "compile" lasts until the test ends it."""

import signal
import time

import pytest

from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, free_port, wait_until


@pytest.fixture
def store(empty_store, own_redis):
    return empty_store("s3") | {"KCACHE_REDIS_URL": own_redis.url}


@pytest.fixture
def start(fleet, nursery, store):
    def start(*arguments, role=fleet.writer, **variables):
        return nursery.start(role(store | variables), "client.py", *(arguments or ["make:graph"]))

    return start


def compiling(program):
    program.reach("compile")
    return program


def await_waiting(programs):
    for program in programs:
        program.reach("wait")


def finish(program):
    program.release("compile")
    return program.finish()


def test_256_clients_take_one_lease(fleet, nursery, own_redis):
    """They race 16 at a time, and then stand still, or they would starve Redis of the CPU."""
    store, groups, holders = {"KCACHE_URL": own_redis.url, "KCACHE_WAIT": "15m"}, [], []
    for _ in range(16):
        hosts = [fleet.writer(store) for _ in range(16)]
        groups.append([nursery.start(h, "client.py", "meet:start", "make:graph") for h in hosts])
        for program in groups[-1]:
            program.reach("start")
        for program in groups[-1]:
            program.release("start")
        for program in groups[-1]:
            wait_until(lambda p=program: p.has_reached("wait") or p.has_reached("compile"))
            if program.has_reached("compile"):
                holders.append(program)
            else:
                program.signal(signal.SIGSTOP)
    (holder,), runs = holders, []
    finish(holder)
    for group in groups:
        for program in group:
            program.signal(signal.SIGCONT)
        runs += [finish(program) for program in group]
    assert sorted(run.report[-1] for run in runs) == ["compiled"] + ["loaded"] * 255


def test_waiters_load_the_entry_and_its_kernels_however_slow_the_upload(start, fleet, minio):
    with Proxy(minio.port, rate=100_000) as narrow:
        holder = compiling(start("make:graph:put::200000", **aws_environment(narrow.port)))
        waiters = [start(), start(role=fleet.reader)]
        await_waiting(waiters)
        assert finish(holder).report == ["compiled"]
    for run in map(finish, waiters):
        assert (run.report, run.stats.misses, run.warnings) == (["loaded"], {}, [])


def test_the_heartbeat_outlasts_the_lease_and_restores_an_evicted_one(start, own_redis):
    holder, redis = compiling(start()), own_redis.client
    (lease,) = redis.keys("*:lease:*")
    redis.delete(lease)
    wait_until(lambda: redis.exists(lease))
    await_waiting([waiter := start()])
    time.sleep(redis.pttl(lease) / 1000 + 1)
    assert [finish(each).report for each in (holder, waiter)] == [["compiled"], ["loaded"]]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_holder_is_replaced_by_one_writer(start, fleet, own_redis, blow):
    holder = compiling(start())
    waiters = [start(), start(), start(role=fleet.reader)]
    await_waiting(waiters)
    holder.signal(blow)
    (lease,) = own_redis.client.keys("*:lease:*")
    assert own_redis.client.pttl(lease) <= 7000
    wait_until(lambda: any(waiter.has_reached("compile") for waiter in waiters))
    for waiter in waiters:
        waiter.release("compile")
    answers = [waiter.finish().report[0] for waiter in waiters]
    assert (sorted(answers[:2]), answers[2]) == (["compiled", "loaded"], "loaded")
    if blow is signal.SIGSTOP:
        outcome = own_redis.client.get(lease)
        holder.signal(signal.SIGCONT)
        assert finish(holder).report == ["compiled"]
        assert own_redis.client.get(lease) == outcome


@pytest.mark.parametrize("outcome", ["fail", "uncacheable", "unsent"])
def test_a_compile_that_yields_no_entry_frees_all_waiters_together(
    start, minio, own_redis, outcome
):
    with Proxy(minio.port) as proxy:
        action = "make:graph" if outcome == "unsent" else f"make:graph:{outcome}"
        holder = compiling(start(action, **aws_environment(proxy.port)))
        waiters = [start() for _ in range(3)]
        await_waiting(waiters)
        proxy.refuse()
        holder.release("compile")
        assert holder.finish(check=False).status == (outcome == "fail")
    (lease,) = own_redis.client.keys("*:lease:*")
    assert b"failed" in own_redis.client.get(lease)  # they need not wait for it to expire
    assert [finish(each).report for each in list(map(compiling, waiters))] == [["compiled"]] * 3


def test_hosts_that_need_another_variant_share_a_second_compile(start):
    holder = compiling(start("make:graph:put:small"))
    waiters = [start("make:graph:put:large") for _ in range(3)]
    await_waiting(waiters)
    finish(holder)
    wait_until(lambda: any(waiter.has_reached("compile") for waiter in waiters))
    for waiter in waiters:
        waiter.release("compile")
    assert sorted(each.finish().report[0] for each in waiters) == ["compiled", "loaded", "loaded"]


def test_a_stuck_holder_costs_a_program_one_bounded_wait(start):
    holders = [compiling(start(f"make:{name}")) for name in "ab"]
    run = finish(start("make:a", "make:b", KCACHE_WAIT="0.5s"))
    assert (run.report, run.stats.errors) == (["compiled"] * 2, {"lease: wait-expired": 1})
    (warning,) = run.warnings
    assert "KCACHE_WAIT" in warning
    unwilling = finish(start("make:a:put:other", KCACHE_WAIT="off"))
    assert (unwilling.report, unwilling.warnings) == (["compiled"], [])
    for holder in holders:
        finish(holder)


def test_waiters_go_on_when_redis_dies(start, own_redis):
    holder, waiter = compiling(start()), start()
    await_waiting([waiter])
    own_redis.kill()
    assert set(finish(waiter).stats.errors) == {"redis: unreachable"}
    assert finish(holder).report == ["compiled"]


def test_no_lease_for_a_hit_a_reader_or_a_host_without_its_store(start, fleet, own_redis):
    finish(start("put:graph", "put:graph's kernel"))
    finish(start())
    assert finish(start("make:new", role=fleet.reader)).report == ["compiled"]
    assert finish(start("make:new", **aws_environment(free_port()))).report == ["compiled"]
    assert "cmdstat_eval" not in own_redis.client.info("commandstats")


def test_a_user_who_may_not_run_scripts_still_shares(fleet, nursery, own_redis):
    own_redis.client.execute_command("ACL", "SETUSER", "default", "-eval")
    run = finish(nursery.start(fleet.writer(KCACHE_URL=own_redis.url), "client.py", "make:graph"))
    assert (run.stats.writes, run.stats.errors) == (2, {"redis: forbidden": 1})


def test_processes_of_one_machine_share_a_download(fleet, nursery, empty_store, minio):
    store, size = empty_store("s3"), 2_000_000
    nursery.run(fleet.writer(store), "client.py", f"put:large:::{size}")
    with Proxy(minio.port, rate=size // 2) as proxy:
        host = fleet.reader(store | aws_environment(proxy.port))
        ranks = [
            nursery.start(host, "client.py", "get:warm", f"meet:{rank}", "get:large")
            for rank in range(4)
        ]
        for step in ("reach", "release"):
            for rank, program in enumerate(ranks):
                getattr(program, step)(rank)
        assert [program.finish().report[-1] for program in ranks] == ["large"] * 4
    assert size < proxy.bytes_down < 1.5 * size
