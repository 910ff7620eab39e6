"""Which cases of a long table a run takes.

Runs with different values of TURN take different cases. ALL_EDITS=1 takes them all.
"""

import os

ALL_EDITS = bool(os.environ.get("ALL_EDITS"))
TURN = int(os.environ.get("TURN") or 0)


def places(every=3, start=0):
    """The slice of a table that this run takes."""
    return slice(0, None, 1) if ALL_EDITS else slice((start + TURN) % every, None, every)


def share_of(cases, every=3, *, always=()):
    """One case in `every`, and those that are `always` taken, in the table's order."""
    chosen = {*list(cases)[places(every)], *always}
    return {name: case for name, case in cases.items() if name in chosen}
