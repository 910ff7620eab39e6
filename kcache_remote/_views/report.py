"""The statistics as one HTML page that needs no network and runs no script."""

import time

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from .._events.counts import Summary, Timeline
from .charts import charts
from .text import breakdowns, duration, moment, percent


def render(title: str, summary: Summary, timeline: Timeline, period: int) -> str:
    """Render the page, with every name escaped. `period` is the timeline's step, in seconds."""
    templates = Environment(
        loader=PackageLoader("kcache_remote._views", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": duration,
        "percent": percent,
        "size": decimal,
        "number": "{:,}".format,
    }
    return templates.get_template("page.html").render(
        title=title,
        made=f"{moment(time.time())} {time.strftime('%Z')}",
        summary=summary,
        breakdowns=breakdowns(summary.total),
        charts=charts(timeline, period),
    )
