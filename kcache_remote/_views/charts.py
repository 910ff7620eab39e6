"""A timeline as stacked bars. Positions and sizes are shares of the plot, from 0 to 1."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._events.counts import Counts, Stats, Summary, Timeline, merged
from .._events.summary import duration

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (1, 2, 5, 15, 30, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, 6 * _HOUR, _DAY)
_FEWEST_BARS, _MOST_BARS = 12, 64
_TIMES_SHOWN = 4

Units = Mapping[str, int]
_COUNT: Units = {"": 1, " k": 10**3, " M": 10**6}
_PERCENT: Units = {"%": 1}
_SECONDS: Units = {" s": 1, " min": _MINUTE, " h": _HOUR}


@dataclass(frozen=True)
class Bar:
    """One rectangle of a chart: one layer's value in one step of time."""

    layer: int
    left: float
    width: float
    bottom: float
    height: float
    tooltip: str


@dataclass(frozen=True)
class Chart:
    """One chart, ready to draw. `levels` and `times` are its axes' labels, by position."""

    title: str
    colours: dict[str, str]
    """Each layer's colour, from the bottom. A colour is a class of the page's style sheet."""
    bars: list[Bar]
    levels: dict[float, str]
    times: dict[float, str]


def charts(timeline: Timeline, period: int) -> list[Chart]:
    """Make the charts of hit rate, lookups, time saved and faults. `period` is in seconds."""
    if not timeline:
        return []
    plot = _Plot(timeline, period)
    tiers = Summary.of(merged(timeline.values())).total.hit_rate_by_tier
    per = f"per {duration(plot.step).replace('.0', '').replace('60 min', 'hour')}"
    return [
        plot.chart(
            "Hit rate by tier",
            {tier: tier for tier in tiers},
            lambda s: [100 * s.hit_rate_by_tier.get(tier, 0) for tier in tiers],
            _PERCENT,
        ),
        plot.chart(
            f"Lookups {per}",
            {"hits": "good", "misses": "warn", "bypasses": "plain"},
            lambda s: [s.hits.total(), s.misses.total(), s.bypasses.total()],
            _COUNT,
        ),
        plot.chart(
            f"Compile time saved {per}", {"saved": "good"}, lambda s: [s.saved_seconds], _SECONDS
        ),
        plot.chart(
            f"Faults {per}",
            {"errors": "bad", "refusals": "warn"},
            lambda s: [s.errors.total(), s.refusals.total()],
            _COUNT,
        ),
    ]


class _Plot:
    """A timeline, added up in equal steps of time that all its charts share."""

    def __init__(self, timeline: Timeline, period: int) -> None:
        span = max(timeline) - min(timeline)
        fitting = (step for step in _STEPS if step >= period and span / step < _MOST_BARS)
        self.step = next(fitting, _DAY * math.ceil(span / _DAY / _MOST_BARS))
        # Steps of an hour and more begin on the reader's own hours and days.
        self._start = min(timeline) - (min(timeline) + time.localtime().tm_gmtoff) % self.step
        periods: dict[int, list[Counts]] = defaultdict(list)
        for when, counts in timeline.items():
            periods[(when - self._start) // self.step].append(counts)
        self._slots = max(_FEWEST_BARS, max(periods) + 1)
        self._stats = {slot: Summary.of(merged(each)).total for slot, each in periods.items()}

    def chart(
        self,
        title: str,
        colours: dict[str, str],
        layers_of: Callable[[Stats], list[float]],
        units: Units,
    ) -> Chart:
        """Make a chart that stacks the values that `layers_of` gives for each step."""
        stacks = {slot: layers_of(stats) for slot, stats in self._stats.items()}
        highest = max(map(sum, stacks.values()))
        unit = max((u for u in units if units[u] <= max(1, highest / 2)), key=units.__getitem__)
        top = 100 if units is _PERCENT else _round_up(highest / units[unit]) * units[unit]
        bars = [
            Bar(
                layer,
                slot / self._slots,
                1 / self._slots,
                sum(stack[:layer]) / top,
                stack[layer] / top,
                f"{self._time(slot)}, {name}: {round(stack[layer] / units[unit], 2):g}{unit}",
            )
            for slot, stack in sorted(stacks.items())
            for layer, name in enumerate(colours)
            if stack[layer]
        ]
        levels = {share: f"{share * top / units[unit]:,g}{unit}" for share in (0.5, 1.0)}
        marked = range(0, self._slots - self._slots // 8, math.ceil(self._slots / _TIMES_SHOWN))
        times = {slot / self._slots: self._time(slot) for slot in marked}
        return Chart(title, colours, bars, {0.0: "0", **levels}, times)

    def _time(self, slot: int) -> str:
        """The local time at which a step begins, as precise as the steps' length needs."""
        form = "%H:%M:%S" if self.step < _MINUTE else "%b %d %H:%M" if self.step < _DAY else "%b %d"
        return time.strftime(form, time.localtime(self._start + slot * self.step))


def _round_up(value: float) -> float:
    """Round an axis's top up to a round number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(max(value, 2)))
    factors = (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if power > 1 else (2, 4, 6, 8, 10)
    return next(factor * power for factor in factors if factor * power >= value)
