"""The statistics as one HTML page that needs no network and runs no script."""

import time
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from .._events.counts import Summary, Timeline
from .._events.summary import duration
from .causes_text import CAUSES_SHOWN, NO_FUNCTION
from .charts import charts
from .fleet_causes import FleetCause
from .text import breakdowns, moment, percent, printable

_ROWS_OF_CAUSES = 20


def render(
    title: str,
    summary: Summary,
    timeline: Timeline,
    period: int,
    causes: Sequence[FleetCause] | None = None,
) -> str:
    """Render the page, with every name escaped. `period` is the timeline's step, in seconds.

    A fleet's page also has the `causes` of its misses.
    """
    templates = Environment(
        loader=PackageLoader("kcache_remote._views", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": duration,
        "moment": moment,
        "percent": percent,
        "printable": printable,
        "size": decimal,
        "number": "{:,}".format,
    }
    return templates.get_template("page.html").render(
        title=title,
        made=f"{moment(time.time())} {time.strftime('%Z')}",
        summary=summary,
        breakdowns=breakdowns(summary.total),
        charts=charts(timeline, period),
        causes=causes,
        most_rows=_ROWS_OF_CAUSES,
        most_causes=CAUSES_SHOWN,
        no_function=NO_FUNCTION,
    )
