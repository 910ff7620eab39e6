"""`kcache runs`: lists this host's recent runs."""

import json

from .._events import journal
from .._events.counts import Summary, merged, timeline_of
from .._events.summary import duration
from .._views.text import moment
from ._options import AsJson
from ._scope import runs_directory
from .stats import print_table


def runs(as_json: AsJson = False) -> None:
    """List this host's recent runs, the latest last."""
    directory = runs_directory()
    found = [
        (journal.short_name(run), min(timeline), Summary.of(merged(timeline.values())).total)
        for run in journal.runs(directory)
        if (timeline := timeline_of([run]))
    ]
    if as_json:
        listed = [{"run": name, "time": time, **total.as_json()} for name, time, total in found]
        print(json.dumps(listed, indent=2))
    elif found:
        rows = [
            [
                name,
                moment(time),
                *(str(c.total()) for c in (total.hits, total.misses, total.bypasses, total.errors)),
                duration(total.saved_seconds),
            ]
            for name, time, total in found
        ]
        print_table("run", ["began", "hits", "misses", "bypasses", "errors", "saved"], rows)
    else:
        print(f"No runs are recorded in {directory}. Try `kcache run -- COMMAND`.")
