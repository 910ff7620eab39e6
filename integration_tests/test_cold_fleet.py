"""Single flight with real compiles, on hosts that share nothing but the store."""

import signal
import uuid

import pytest

from .harness.forks import running_nursery
from .harness.servers import Redis
from .harness.stores import RawStore


@pytest.fixture(scope="module")
def compilers(fleet):
    with running_nursery(fleet, ["compiler_imports"]) as nursery:
        yield nursery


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


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_every_host_is_right_when_the_holder_is_lost(compilers, fleet, store, blow):
    first = fleet.writer(store)
    (first.home / "stall").touch()
    (holder,) = started(compilers, [first], int(blow))
    holder.reach("compile", 600)
    waiters = started(compilers, [fleet.writer(store), fleet.reader(store)], int(blow))
    for waiter in waiters:
        waiter.reach("wait", 600)
    holder.signal(blow)
    writer, reader = (waiter.finish(900) for waiter in waiters)
    assert (writer.report["lowerings"], reader.report["lowerings"], reader.builds) == (1, 0, {})
    if blow is signal.SIGSTOP:
        holder.signal(signal.SIGCONT)
        holder.release("compile")
        assert holder.finish(900).report["lowerings"] == 1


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


def remove_entries(keys, store, index):
    raw = RawStore(store)
    for name in raw.names("records/"):
        if any(key in name for key in keys):
            del raw[name]
    index.client.flushall()


def test_ranks_that_share_a_forward_and_a_backward_graph_compile_each_once(train):
    assert sum(lowerings(train())) == 2


@pytest.mark.parametrize(
    ("switches", "takes_leases"),
    [((), True), (("compiler-collectives",), False), (("synced-partitions",), False)],
    ids=["plain", "compiler collectives", "synced partitions"],
)
def test_training_finishes_with_one_ranks_entries_removed(
    train, store, index, switches, takes_leases
):
    first, second = train("own-graphs", *switches)
    remove_entries(second.keys - first.keys, store, index)
    assert lowerings(train("own-graphs", *switches)) == [0, 1]  # they share the backward
    assert bool(index.client.keys("*:lease:*:fx-graph:*")) == takes_leases
