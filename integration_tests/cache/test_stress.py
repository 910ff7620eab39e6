"""Writers, readers, deletions and kill -9, all at once. Seeds fix the choices, not the timing."""

import itertools
import random
import signal
from collections import Counter

import pytest

from ..harness.servers import wait_until

SEED, KILLS = 6, 8


@pytest.mark.parametrize(("shape", "reads"), [("s3+redis", 1000), ("folder", 9000)])
@pytest.mark.slow
def test_each_read_is_a_whole_entry_or_a_miss(fleet, nursery, empty_store, tmp_path, shape, reads):
    store, chance, seeds = empty_store(shape), random.Random(SEED), itertools.count(SEED * 1000)
    # Two machines, whose processes share a local tier that is too small for the entries.
    machines = [fleet.writer(store, KCACHE_DIR_SIZE="500kB") for _ in range(2)]

    def start(role, number, **variables):
        arguments = (role, next(seeds), tmp_path / "stop", reads // 2)
        return nursery.start(machines[number], "stress.py", *arguments, **variables)

    (ticks := tmp_path / "ticks").touch()
    steady, victim, deleter = start("write", 0), start("write", 1), start("delete", 0)
    readers = [start("read", number, KCACHE_MODE="read-only") for number in (0, 1)]
    for moment in sorted(chance.sample(range(reads), KILLS)):
        wait_until(lambda m=moment: ticks.stat().st_size > m or not readers[0].is_running, 300)
        victim.signal(signal.SIGKILL)
        victim = start("write", 1)
    runs = [reader.finish() for reader in readers]
    (tmp_path / "stop").touch()

    counts = sum((Counter(run.report) for run in runs), Counter())
    assert (counts["wrong"], counts["whole"] + counts["miss"]) == (0, reads)
    assert min(counts["whole"], counts["miss"]) > reads // 100
    assert deleter.finish().report["deleted"] > 0
    # Not even a torn write that the signature caught, nor an exception that was contained.
    for run in (*runs, steady.finish(), victim.finish()):
        assert set(run.stats.refusals) <= {"missing-blob"}
        assert not [error for error in run.stats.errors if error.endswith("failed")], run.stderr
    print(dict(counts))
