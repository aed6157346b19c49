"""Results in, matplotlib `Axes` out. Reach these through `.plot()`."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import cell, number
from perfkit.plots import style
from perfkit.plots.runs import accuracy, distribution, fps, latency_by_load, tradeoff
from perfkit.plots.single_run import flow_timeline, graph, latency, monitor, stages, timeline
from perfkit.results.page import Chart
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace_stats import Flow

MAX_HOVERS = 100

Kinds = Mapping[str, Callable[[Any, Axes | None], Axes]]

_OF_A_RUN: Kinds = {
    "latency": latency,
    "distribution": lambda run, ax: distribution(Runs([run]), ax),
    "timeline": timeline,
    "stages": stages,
    "monitor": monitor,
}
_OF_RUNS: Kinds = {
    "fps": fps,
    "tradeoff": tradeoff,
    "distribution": distribution,
    "load": latency_by_load,
    "accuracy": accuracy,
}


def draw_run(run: Run, kind: str | None, ax: Axes | None) -> Axes:
    if run.fps and not run.rounds and kind is None:  # A log has its figures, and no samples.
        return fps(Runs([run]), ax)
    if not run.rounds or not len(run.rounds[0].lane):
        raise ConfigError(f"{run.name} has no samples to plot. {run.error or ''}".strip())
    return _pick(_OF_A_RUN, kind or ("stages" if run.video else "latency"))(run, ax)


def draw_runs(runs: Runs, kind: str | None, ax: Axes | None) -> Axes:
    if not any(run.fps for run in runs):
        raise ConfigError("None of these runs has a figure to plot. Their table says why.")
    usual = "load" if all(run.load for run in runs) else "fps"
    usual = "accuracy" if any(run.quality for run in runs) else usual
    return _pick(_OF_RUNS, kind or usual)(runs, ax)


def draw_flow(flow: Flow, kind: str | None, ax: Axes | None) -> Axes:
    return _pick({"graph": graph, "timeline": flow_timeline}, kind or "graph")(flow, ax)


def draw_chart(data: Chart, ax: Axes | None) -> Axes:
    return _bars(data, ax) if data.kind in ("bars", "waterfall") else _curves(data, ax)


def _pick(kinds: Kinds, kind: str) -> Callable[[Any, Axes | None], Axes]:
    if kind not in kinds:
        raise ConfigError(f"There is no plot {kind!r} here; expected one of {', '.join(kinds)}.")
    return kinds[kind]


def _bars(data: Chart, ax: Axes | None) -> Axes:
    """In a waterfall, the first and last bars are whole, and each between is a step down."""
    ((labels, values),) = data.series.values()
    ax = style.axes(ax, data.title, data.x_label, height=1.4 + 0.32 * len(labels))
    for row, (label, value) in enumerate(zip(labels, values, strict=True)):
        step = data.kind == "waterfall" and 0 < row < len(labels) - 1
        left, right = (value, values[row - 1]) if step else (0, value)
        usual = style.MUTED if step else style.BLUE
        color = style.ORANGE if label == data.highlight else usual
        ax.barh(row, right - left, 0.66, left, color=color)
        words = f"−{number(right - left)}" if step else number(value)
        style.beside(ax, words, right, row)
        style.hover(ax, f"{label}: {words} {data.x_label}", (left, right), (row - 0.33, row + 0.33))
    style.rows(ax, labels)
    ax.set_xlim(0, 1.15 * max(values, default=1) or 1)
    return ax


def _curves(data: Chart, ax: Axes | None) -> Axes:
    ax = style.axes(ax, data.title, data.x_label, data.y_label)
    handles: list[Any] = []
    styles = zip(itertools.cycle(style.COLORS), itertools.cycle("os^Dv"))
    for (name, (x, y)), (color, marker) in zip(data.series.items(), styles, strict=False):
        line = "-" if data.kind == "lines" else ""
        handles += ax.plot(
            x, y, marker=marker, markersize=5, linestyle=line, color=color, alpha=0.85
        )
        for across, up in zip(x, y, strict=True) if len(x) <= MAX_HOVERS else ():
            text = f"{name}\n{data.x_label}: {cell(across)}\n{data.y_label}: {number(up)}"
            at = float(ax.convert_xunits(across))
            style.hover(ax, text.strip(), (at, at), (up, up))
    ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
    if len(data.series) > 1:
        style.legend(ax, handles, list(data.series), 3)
    return ax
