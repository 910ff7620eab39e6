"""One HTML page that needs no network and runs no script."""

import time

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from .._stats import Summary, Timeline
from .._wording import breakdowns, duration, moment, percent
from .charts import charts


def render(title: str, summary: Summary, timeline: Timeline, period: int) -> str:
    """`period` is the timeline's, in seconds. Every name is escaped."""
    templates = Environment(
        loader=PackageLoader(__name__, "."),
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
