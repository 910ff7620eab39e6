"""`load` and `load_inline`. The kit's own tests have the table of what makes a build miss."""

import pytest

from ..harness.hosts import PROGRAMS
from ..harness.native_builds import builds_of, compiler_work, logging_compiler, moved_python

EDITED_SOURCE = 'answer.cpp=#include "base.h"\nint answer() { return BASE + 10; }'
SHADOW = "first/base.h=#define BASE 5\n#define EXTRA 0"
STEPS = ("inline", "load", EDITED_SOURCE, "load")


@pytest.fixture(scope="module")
def filled(compilers, fleet, empty_store, tmp_path_factory):
    compiler = logging_compiler(tmp_path_factory.mktemp("compiler"))
    store = empty_store() | {"CXX": compiler, "KCACHE_STRICT": "1"}
    writer = fleet.writer(store)
    assert compilers.run(writer, "extensions.py", *STEPS).report["answers"] == [7, 1, 11]
    assert {"inlined.so", "sums.so", "sums_v1.so"} < set(builds_of(writer))
    return store


@pytest.mark.adapter
def test_a_fresh_host_with_other_paths_runs_no_compiler(fleet, filled):
    host = fleet.reader(filled)
    run = host.command(moved_python(host), PROGRAMS / "extensions.py", *STEPS)
    assert run.report["answers"] == [7, 1, 11]
    assert run.report["torch"].startswith(str(host.home))
    assert compiler_work(host) == []
    assert run.summary.kinds["cpp-extension"].hit_rate == 1


@pytest.mark.parametrize(
    ("steps", "answer", "cause"),
    [
        ([SHADOW, "load"], 5, "the header base.h is different"),
        (["load:-DEXTRA=2"], 3, "the flag -DEXTRA=#"),
    ],
    ids=["header", "flag"],
)
def test_a_change_builds_again_and_is_explained(compilers, fleet, filled, steps, answer, cause):
    host = fleet.reader(filled)
    assert compilers.run(host, "extensions.py", *steps).report["answers"] == [answer]
    assert builds_of(host) == ["answer.o", "module.o", "sums.so"]
    assert cause in " ".join(host.kcache("explain").stdout.split())


def test_of_processes_that_start_together_one_builds(compilers, fleet, filled):
    shared, other = fleet.writer(filled), fleet.writer(filled)
    for host in shared, other:
        compilers.run(host, "extensions.py", "second/base.h=#define BASE 8\n#define EXTRA 0")
    started = [compilers.start(host, "extensions.py", "load") for host in (shared, shared, other)]
    assert [each.finish().report["answers"] for each in started] == [[8]] * 3
    assert builds_of(shared) + builds_of(other) == ["answer.o", "module.o", "sums.so"]
