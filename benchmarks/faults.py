"""The time that each fault adds to a program, its exit included, and how soon a lease passes on.

    python -m benchmarks.faults [stores] [leases]

The programs look up 30 and 300 entries, and write 20. The fault begins before them and is never
mended. The compiles that a miss would cause are not in the figures.
"""

import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from integration_tests.harness.fault_table import ROWS, Row, frozen, gets, puts, rig_for
from integration_tests.harness.forks import running_nursery
from integration_tests.harness.hosts import Fleet
from integration_tests.harness.servers import Minio, Redis

LOOKUPS = (30, 300)
OLD, NEW = [f"old-{n}" for n in range(max(LOOKUPS))], [f"new-{n}" for n in range(20)]
AT_EXIT = Row("both", "frozen after the last lookup", frozen, "slow")


def sound(rig):
    yield


def seconds_under(row, fleet, nursery, minio):
    """For each length of program. The two run side by side, on fresh hosts."""
    with rig_for(row, minio, fleet.folder) as rig:
        nursery.run(fleet.writer(rig.direct), "client.py", *puts(OLD), "flush")
        programs = []
        for count in LOOKUPS:
            actions = [*gets(OLD[:count]), *puts(f"{name}-{count}" for name in NEW)]
            actions.insert(count if row is AT_EXIT else 0, "meet:start")
            programs.append(nursery.start(fleet.writer(rig.settings), "client.py", *actions))
            programs[-1].reach("start")
        next(row.cause(rig))

        def timed(program):
            started = time.monotonic()
            program.release("start")
            run = program.finish()
            assert bool(run.warnings) == (row.cause is not sound), run.stderr
            return time.monotonic() - started

        with ThreadPoolExecutor() as pool:
            return list(pool.map(timed, programs))


def time_faults(fleet, nursery):
    with Minio(fleet.folder / "minio") as minio:
        print("| Store | Fault |", *(f"Seconds added to {count} lookups |" for count in LOOKUPS))
        for store in dict.fromkeys(row.store for row in ROWS):
            usual = seconds_under(Row(store, "none", sound, ""), fleet, nursery, minio)
            print(f"| {store} | none: the whole run |", *(f"{each:.1f} |" for each in usual))
            for row in (row for row in ROWS if row.store == store):
                took = seconds_under(row, fleet, nursery, minio)
                added = (f"{a - b:+.1f} |" for a, b in zip(took, usual, strict=True))
                print(f"| {store} | {row.fault} |", *added, flush=True)
        longest = max(seconds_under(AT_EXIT, fleet, nursery, minio))
        print(f"{AT_EXIT}: {longest:.1f} s until the exit")


def time_leases(fleet, nursery):
    """The holder ends just after it took the lease, which then has its whole time left."""
    with Redis(fleet.folder / "redis") as redis:
        for end in ("SIGKILL", "SIGSTOP", "fail"):
            holder, waiter = (
                nursery.start(
                    fleet.writer(KCACHE_URL=redis.url),
                    "client.py",
                    *("get:warm", "meet:start", f"make:{end}:fail"),
                )
                for _ in range(2)
            )
            waiter.reach("start")
            for program, place in ((holder, "compile"), (waiter, "wait")):
                program.release("start")
                program.reach(place)
            started = time.monotonic()
            holder.release("compile") if end == "fail" else holder.signal(signal.Signals[end])
            waiter.reach("compile")
            print(f"Holder {end}: the waiter compiles after {time.monotonic() - started:.1f} s")


def main():
    parts = {"stores": time_faults, "leases": time_leases}
    with tempfile.TemporaryDirectory() as scratch:
        fleet = Fleet(Path(scratch))
        with running_nursery(fleet) as nursery:
            for name in sys.argv[1:] or parts:
                parts[name](fleet, nursery)


if __name__ == "__main__":
    main()
