"""Whatever a store does, the program gets right answers, is told once, and loses no work."""

import pytest

from ..harness.fault_table import ROWS, gets, puts, rig_for

OLD = [f"old-{n}" for n in range(12)]
NEW = [f"new-{n}" for n in range(2)]
LABELS = {"index": {"redis"}, "both": {"redis", "s3"}}


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_fault(row, fleet, nursery, minio, tmp_path):
    with rig_for(row, minio, tmp_path) as rig:
        nursery.run(fleet.writer(rig.direct), "client.py", *puts(["first", "last", *OLD]))
        before = ["get:first", "meet:start"] if row.midway else []
        during = [*gets(OLD), *puts(NEW), *gets(NEW), "flush", "meet:end"]
        after = ["retry:last"] if row.midway else []
        cause = row.cause(rig)
        if not row.midway:
            next(cause)
        host = fleet.writer(rig.settings)
        program = nursery.start(host, "client.py", *before, *during, *after, "flush")
        if row.midway:
            program.reach("start")
            next(cause)
            program.release("start")
        program.reach("end")
        next(cause, None)
        program.release("end")
        run = program.finish()
        # New rights come with new credentials, which a program reads only when its own are refused.
        sender = nursery.run(host, "client.py", "flush") if row.reason == "forbidden" else run
        later = nursery.run(fleet.reader(rig.direct), "client.py", *gets(NEW))

    answers = run.report
    if row.midway:
        assert (answers.pop(0), answers.pop(-2)) == ("first", "last")
    old, new, flushes = answers[: len(OLD)], answers[len(OLD) : -2], answers[-2:]
    served = [name for name in old if name]
    assert served == OLD[: len(served)]
    if row.reads_go_on or row.store == "index":
        assert served == OLD
    else:
        assert len(served) <= (2 if row.fault == "slow" else 0)
        assert run.stats.misses["store-unavailable"] >= len(OLD) - len(served)
    assert (new, run.stats.hits["local"]) == (NEW, len(NEW))

    labels = LABELS.get(row.store, {row.store})
    assert set(run.stats.errors) == {f"{label}: {row.reason}" for label in labels}, run.stderr
    assert len(run.warnings) == len(labels)
    assert all(f"failed ({row.reason}" in warning for warning in run.warnings)

    if row.store != "folder":  # there, only the old records hang
        assert flushes[0] == (row.store == "index" or row.fault == "slow")
    assert (sender.report[-1], sender.stats.writes, later.report) == (True, len(NEW), NEW)
