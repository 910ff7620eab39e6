"""Single flight with real compiles, on hosts that share nothing but the store."""

import signal
import uuid

import pytest

from kcache_remote import Kind

from ..harness.servers import Redis
from ..harness.spoiling import spoil, unchanged
from ..harness.stores import RawStore


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("index")) as server:
        yield server


@pytest.fixture(scope="module")
def store(empty_store, index):
    """The tests compile different graphs, so they share only the instruction-set probes."""
    return empty_store("s3") | {"KCACHE_REDIS_URL": index.url, "KCACHE_WAIT": "15m"}


def started(compilers, hosts, graph):
    programs = [compilers.start(host, "cold_graph.py", graph) for host in hosts]
    for program in programs:
        program.reach("start")
    for program in programs:
        program.release("start")
    return programs


def test_eight_cold_hosts_compile_once_between_them(compilers, fleet, store):
    runs = [p.finish(900) for p in started(compilers, [fleet.writer(store) for _ in range(8)], 2)]
    assert sorted(run.report["lowerings"] for run in runs) == [0] * 7 + [1]
    for kind in ("fx-graph", "cpp-kernel", "cpu-probe"):
        stats = [run.summary.kinds[kind] for run in runs]
        assert sum(each.misses.total() for each in stats) == sum(each.writes for each in stats) > 0
    for run in runs:  # whoever missed nothing ran no compiler
        missed = [run.summary.kinds[kind].misses for kind in ("cpp-kernel", "cpu-probe")]
        assert (bool(run.builds), run.warnings) == (any(missed), [])


def test_every_host_is_right_when_one_holder_freezes_and_the_next_is_killed(
    compilers, fleet, store
):
    def start(place, *hosts):
        programs = started(compilers, hosts, 3)
        for program in programs:
            program.reach(place, 600)
        return programs

    stalling = [fleet.writer(store) for _ in range(2)]
    for host in stalling:
        (host.home / "stall").touch()
    (frozen,) = start("compile", stalling[0])
    (killed,) = start("wait", stalling[1])
    frozen.signal(signal.SIGSTOP)
    killed.reach("compile", 600)
    waiters = start("wait", fleet.writer(store), fleet.reader(store))
    killed.signal(signal.SIGKILL)
    writer, reader = (waiter.finish(900) for waiter in waiters)
    assert (writer.report["lowerings"], reader.report["lowerings"], reader.builds) == (1, 0, {})
    frozen.signal(signal.SIGCONT)
    frozen.release("compile")
    assert frozen.finish(900).report["lowerings"] == 1


@pytest.fixture
def train(compilers, fleet, store, tmp_path):
    def train(*switches):
        meeting = tmp_path / uuid.uuid4().hex
        ranks = [
            compilers.start(fleet.writer(store), "training_rank.py", rank, meeting, *switches)
            for rank in (0, 1)
        ]
        return [rank.finish(900) for rank in ranks]

    return train


def lowerings(runs):
    return [run.report["lowerings"] for run in runs]


def has_graph_leases(index):
    return bool(index.client.keys("*:lease:*:fx-graph:*"))


def remove_entries(keys, store, index):
    raw = RawStore(store)
    for name in raw.names("records/"):
        if any(key in name for key in keys):
            del raw[name]
    index.client.flushall()


def test_training_finishes_with_one_ranks_entries_removed(train, store, index):
    first, second = train()
    assert sum(lowerings([first, second])) == 3  # a forward each, and one backward between them
    for switches, takes_leases in (((), True), (("synced-partitions",), False)):
        remove_entries(second.keys - first.keys, store, index)
        assert lowerings(train(*switches)) == [0, 1]
        assert has_graph_leases(index) == takes_leases


def test_with_compiler_collectives_it_finishes_too_and_nobody_waits(train, store, index):
    first, second = train("compiler-collectives")
    remove_entries(second.keys - first.keys, store, index)
    assert lowerings(train("compiler-collectives")) == [0, 1]
    assert not has_graph_leases(index)


@pytest.mark.adapter
def test_ranks_that_vote_on_hits_finish_when_one_rank_s_entry_does_not_load(
    compilers, fleet, empty_store, tmp_path
):
    """A rank that looked again would vote once more than the other, and wait for ever."""

    def train(meeting):
        arguments = tmp_path / meeting, "voted-hits"
        hosts = [fleet.writer(store) for _ in range(2)]
        ranks = [compilers.start(h, "training_rank.py", n, *arguments) for n, h in enumerate(hosts)]
        return [rank.finish(300) for rank in ranks]

    store = empty_store()
    train("first")
    spoil(fleet, store, Kind("aot-autograd"), lambda data: b"no pickle", unchanged)
    assert sorted(run.stats.refusals.total() for run in train("second")) == [0, 1]
