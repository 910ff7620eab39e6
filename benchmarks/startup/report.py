"""The results as Markdown tables and as a chart."""

from pathlib import Path
from statistics import median
from typing import Any

from .contest import COLD, FILLING, FILLING_FRAMES, FOLDER, FRAMES, MEGA, OURS, REDIS, WARM, Sample

TITLES = {
    "mlp_training": "CPU: MLP training",
    "gpt2_inference": "CPU: GPT-2 inference",
    "gpt2_training": "GPU: GPT-2 training",
    "resnet50_training": "GPU: ResNet-50 training",
    "llama_max_autotune": "GPU: Llama, max-autotune",
    "triton_matmul": "GPU: hand-written Triton matmul",
    "llama32_inference": "CPU: 32-layer Llama inference",
    "llama32_training": "CPU: 32-layer Llama training",
    "llama32_inference_on_gpu": "GPU: 32-layer Llama inference",
    "llama32_training_on_gpu": "GPU: 32-layer Llama training",
}
_ORDER = (COLD, FILLING, FILLING_FRAMES, REDIS, MEGA, FOLDER, WARM, OURS, FRAMES)
_COLD_ONES = (COLD, FILLING, FILLING_FRAMES)
_COUNTS = ("graph_misses", "builds", "timings", "round_trips")
_COLUMNS = (
    "first call, s",
    "from start, s",
    *(c.replace("_", " ") for c in _COUNTS),
    "MB",
    "peak MB",
)
_RATIOS = {
    "first call / warm host's": ("first_call", OURS, WARM),
    "from start / warm host's": ("from_start", OURS, WARM),
    "first call / stock Redis's": ("first_call", OURS, REDIS),
    "filling / cold, to exit": ("to_exit", FILLING, COLD),
}
_RATIOS_OF_FRAMES = {
    "first call / warm host's": ("first_call", FRAMES, WARM),
    "from start / warm host's": ("from_start", FRAMES, WARM),
    "steady step / warm host's": ("steady_ms", FRAMES, WARM),
    "filling / filling without frames, to exit": ("to_exit", FILLING_FRAMES, FILLING),
}

Result = dict[str, Any]
Results = dict[str, Result]


def tables(results: Results) -> str:
    parts = []
    if ratios := [[TITLES[n], *_ratios(r)] for n, r in results.items() if REDIS in r["samples"]]:
        headings = ["kcache", *_RATIOS, "peak MB - warm host's", "graph bytes / stock Redis's"]
        parts.append(table(headings, ratios))
    if rows := [[TITLES[n], *_of_frames(r)] for n, r in results.items() if FRAMES in r["samples"]]:
        parts.append(table(["kcache with frames", *_RATIOS_OF_FRAMES, "same bits"], rows))
    for name, result in results.items():
        samples = result["samples"]
        rows = [
            [each + _mark(result, each), *_cells(samples[each])]
            for each in _ORDER
            if each in samples
        ]
        parts.append(table([TITLES[name], "runs", *_COLUMNS], rows))
        if result.get("resnet26"):
            parts.append(_resnet26(result["resnet26"]))
    return "\n\n".join(parts)


def _mark(result: Result, contender: str) -> str:
    """For a time that was taken while other compiles ran."""
    return "" if result["cold_alone"] or contender not in _COLD_ONES else " †"


def _resnet26(samples: dict[str, Sample]) -> str:
    cells = "{seconds:.1f} {builds} {timings:,} {step_ms:.2f}"
    rows = [[name, *cells.format(**sample).split()] for name, sample in samples.items()]
    headings = ["first call, s", "builds", "timings", "steady step, ms"]
    return table(["GPU: ResNet-26 after ResNet-50", *headings], rows)


def _median(samples: list[Sample], measure: str) -> float:
    return median(sample[measure] for sample in samples)


def _ratio(ours: list[Sample], theirs: list[Sample], measure: str) -> str:
    """The median and range of the ratios within each turn, which a drifting machine cancels in."""
    ratios = [one[measure] / other[measure] for one, other in zip(ours, theirs, strict=False)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{median(ratios):.2f}{spread}"


def _ratios(result: Result) -> list[str]:
    samples, stored = result["samples"], result["graph_bytes"]
    cells = [
        _ratio(samples[ours], samples[theirs], measure) + _mark(result, ours)
        for measure, ours, theirs in _RATIOS.values()
    ]
    more = _median(samples[OURS], "peak_bytes") - _median(samples[WARM], "peak_bytes")
    share = f"{stored[OURS] / stored[REDIS]:.3f}" if stored[REDIS] else "no graph"
    return [*cells, f"{more / 1e6:+.0f}", share]


def _of_frames(result: Result) -> list[str]:
    samples = result["samples"]
    cells = [
        _ratio(samples[ours], samples[theirs], measure) + _mark(result, ours)
        for measure, ours, theirs in _RATIOS_OF_FRAMES.values()
    ]
    bits = {each["bits"] for contender in (WARM, FRAMES) for each in samples[contender]}
    return [*cells, "yes" if len(bits) == 1 else "no"]


def _cells(samples: list[Sample]) -> list[str]:
    def with_range(measure: str) -> str:
        values = [sample[measure] for sample in samples]
        spread = f" ({min(values):.1f} to {max(values):.1f})" if len(values) > 1 else ""
        return f"{median(values):.2f}{spread}"

    counts = (f"{_median(samples, each):,.0f}" for each in _COUNTS)
    moved, peak = (_median(samples, each) / 1e6 for each in ("bytes", "peak_bytes"))
    times = map(with_range, ("first_call", "from_start"))
    return [str(len(samples)), *times, *counts, f"{moved:.2f}", f"{peak:,.0f}"]


def table(headings: list[str], rows: list[list[str]]) -> str:
    first, *others = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([first, "|---" * len(headings) + "|", *others])


def draw(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "kcache", "font.size": 9}
    rows = (len(results) + 1) // 2
    figure, panels = pyplot.subplots(rows, 2, figsize=(9.5, 1.9 * rows + 0.3), layout="constrained")
    for panel in panels.flat:
        panel.set_visible(False)
    for panel, (name, result) in zip(panels.flat, results.items(), strict=False):
        timed = [each for each in _ORDER if each in result["samples"] and not _mark(result, each)]
        shown = [each for each in timed if each not in (FILLING, FILLING_FRAMES)]
        seconds = [_median(result["samples"][each], "first_call") for each in shown]
        colours = ["#0969da" if each in (OURS, FRAMES) else "#afb8c1" for each in shown]
        names = ["the same, with frames" if each == FRAMES else each for each in shown]
        panel.bar_label(panel.barh(names, seconds, color=colours), fmt="%.1f", padding=3)
        panel.set_title(TITLES[name], loc="left", fontweight="bold")
        panel.set(visible=True, xticks=[], xlim=(0, max(seconds) * 1.12))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
        panel.invert_yaxis()
    figure.suptitle("Seconds from torch.compile to the first result")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
