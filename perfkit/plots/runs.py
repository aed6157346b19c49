"""Plots that compare runs."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import number, shortened
from perfkit.plots import style
from perfkit.results.run import Load, Run
from perfkit.results.run_tables import description
from perfkit.results.runs import Runs
from perfkit.stats import Interval

MAX_IN_LEGEND = 8  # More runs are known by their numbers in the table.
MAX_ON_A_POINT = 28  # Characters.
MAX_LABEL = 30  # For each part of a label.

Points = Mapping[int, tuple[float, float]]  # By a run's index.


def _labels(runs: Runs) -> list[str]:
    parts = ([shortened(part, MAX_LABEL) for part in label.split(", ")] for label in runs.labels)
    return [f"#{index + 1}: {', '.join(each)}" for index, each in enumerate(parts)]


def fps(runs: Runs, ax: Axes | None) -> Axes:
    """FPS bars with their 95% intervals."""
    labels, title = _labels(runs), runs.verdict
    if len(title) > 100:
        for index, label in enumerate(runs.labels):
            title = title.replace(f"“{label}”", f"run {index + 1}")
    row_height = 0.36 if max(map(len, labels)) > 40 or len(runs) < 8 else 0.24
    ax = style.axes(
        ax, title, "frames a second, with 95% intervals", height=1.4 + row_height * len(runs)
    )
    longest = 0.0
    for row, run in enumerate(runs):
        value = run.fps or 0.0
        low, high = run.fps_interval or (value, value)
        ax.barh(row, value, 0.62, color=style.GREEN if run.video else style.BLUE)
        if run.fps_interval:
            ax.errorbar(
                value, row, xerr=[[value - low], [high - value]], color=style.INK, capsize=3
            )
        scope = " end to end" if run.video else ""
        text = number(value) + scope if value else run.status
        style.beside(ax, text, high, row)
        style.hover(ax, description(runs, row), (0, high), (row - 0.4, row + 0.4))
        longest = max(longest, high)
    style.rows(ax, labels)
    ax.set_xlim(0, longest * (1.32 if any(run.video for run in runs) else 1.15))
    return ax


def tradeoff(
    runs: Runs, ax: Axes | None, ticked: Collection[int] | None = None, title: str = ""
) -> Axes:
    """FPS against median latency. Stars are the best trade-offs, and rings the `ticked` runs."""
    points = {
        index: (run.latency_ms.p50, run.fps)
        for index, run in enumerate(runs)
        if run.fps and run.latency_ms.p50
    }
    if not points:
        raise ConfigError("No run has enough samples for a median latency. Measure for longer.")
    title = title or "Up and to the left is better; stars mark the best trade-offs"
    height = 4.0 if len(points) <= MAX_IN_LEGEND else 4.4
    ax = style.axes(ax, title, "median latency (ms)", "frames a second", height=height)
    handles = _scatter(ax, runs, points, [run.fps_interval for run in runs], runs._best_by_latency)
    for index, (x, y) in points.items():
        if index in (ticked or ()):
            ax.scatter(x, y, 300, "none", edgecolors=style.INK, zorder=4, gid=f"ticked-{index + 1}")
    latencies = [x for x, _ in points.values()]
    if max(latencies) > 12 * min(latencies):
        style.logarithmic(ax, "x")
    else:
        ax.set_xlim(0, 1.15 * max(latencies))
    return _name_points(ax, runs, points, handles, beside_a_table=ticked is not None)


def accuracy(runs: Runs, ax: Axes | None) -> Axes:
    """Accuracy or agreement against FPS. A line joins the best trade-offs."""
    rated = {index: (r.fps, r.quality) for index, r in enumerate(runs) if r.fps and r.quality}
    if not rated:
        raise ConfigError(
            "These runs have no accuracy. Sweep several models or shapes, or give data=."
        )
    points = {index: (rate, quality.value) for index, (rate, quality) in rated.items()}
    title = "Up and to the right is better; stars mark the best trade-offs"
    measure, best = next(iter(rated.values()))[1].measure, runs.best_tradeoffs
    ax = style.axes(ax, title, "frames a second", measure, height=4.0)
    front = np.array(sorted(point for index, point in points.items() if best[index]))
    ax.plot(*front.T, color=style.MUTED, linewidth=1)
    intervals = [run.quality.interval if run.quality else None for run in runs]
    handles = _scatter(ax, runs, points, intervals, best)
    ax.set_xlim(0, 1.15 * front[-1, 0])
    return _name_points(ax, runs, points, handles, beside_a_table=False)


def _scatter(
    ax: Axes, runs: Runs, points: Points, intervals: Sequence[Interval | None], best: Sequence[bool]
) -> list[Any]:
    """Each run's point, with the interval of its height. A star is one of the best trade-offs."""
    handles = []
    for (index, (x, y)), color in zip(points.items(), itertools.cycle(style.COLORS)):
        low, high = intervals[index] or (y, y)
        errors = [[max(0, y - low)], [max(0, high - y)]]
        ax.errorbar(x, y, errors, color=color, linewidth=1, alpha=0.5)
        marker, area = ("*", 190) if best[index] else ("o", 42)
        handles.append(ax.scatter(x, y, area, color, marker=marker, zorder=3))
        style.hover(ax, description(runs, index), (x, x), (y, y))
    return handles


def _name_points(
    ax: Axes, runs: Runs, points: Points, handles: list[Any], beside_a_table: bool
) -> Axes:
    """Write what sets each point apart on it. If that is too long, its number, with a legend."""
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    labels, is_few = runs.labels, len(points) <= MAX_IN_LEGEND
    names = {index: f"#{index + 1}" for index in points}
    if is_few and all(len(labels[index]) <= MAX_ON_A_POINT for index in points):
        names = {i: f"{names[i]} {labels[i]}" if beside_a_table else labels[i] for i in points}
    elif is_few:
        listed = [label for index, label in enumerate(_labels(runs)) if index in points]
        style.legend(ax, handles, listed, 3)
    style.label_points(ax, [(names[index], *point) for index, point in points.items()])
    return ax


def distribution(runs: Runs, ax: Axes | None, numbers: Sequence[int] = ()) -> Axes:
    """The share of steady inferences that finished within each latency."""
    labels = [f"Run {each}" for each in numbers] or _labels(runs)
    if len(runs) > MAX_IN_LEGEND:
        labels = [label.partition(":")[0] for label in labels]
    series = [
        (label, run, np.concatenate([s.durations_ms[s.warmup :] for s in run.rounds]))
        for label, run in zip(labels, runs, strict=True)
        if any(samples.count for samples in run.rounds)
    ]
    if not series:
        raise ConfigError("There are no steady samples to plot. Measure for longer.")
    spread = series[0][1].latency_ms
    title = "Further left is quicker; a long flat top is a slow tail"
    if len(series) == 1 and spread.p50 and spread.p90:
        tail = (
            f"99% within {number(spread.p99)}" if spread.p99 else f"90% within {number(spread.p90)}"
        )
        title = f"Half finished within {number(spread.p50)} ms, and {tail} ms"
    ax = style.axes(ax, title, "latency (ms)", "inferences finished (%)")
    styles = itertools.product(("-", "--", ":"), style.COLORS)
    handles = []
    for (_, _, values), (line, color) in zip(series, itertools.cycle(styles)):
        shares = np.linspace(0, 100, min(len(values), 1000) + 1)
        steps = np.percentile(values, shares, method="inverted_cdf")
        handles += ax.plot(steps, shares, line, color=color, drawstyle="steps-post")
    lowest, highest = min(v.min() for *_, v in series), max(v.max() for *_, v in series)
    if lowest > 0 and highest > 12 * lowest:
        style.logarithmic(ax, "x")
    else:
        ax.set_xlim(left=0)
    if len(series) > 1:
        style.legend(ax, handles, [label for label, _, _ in series], 8)
    return ax


def latency_by_load(runs: Runs, ax: Axes | None) -> Axes:
    """One colour for the runs that differ only in their rate: the median, and the tail dashed."""
    curves: dict[tuple[Any, ...], list[tuple[Load, Run]]] = {}
    for run in runs:
        if run.load and run.latency_ms.p50:
            key = run.name, run.config, run.machine, run.load.arrivals
            curves.setdefault(key, []).append((run.load, run))
    if not curves:
        raise ConfigError("None of these runs was paced. Measure with rate=, in frames a second.")
    paced = [run for curve in curves.values() for _, run in curve]
    tail = next((q for q in ("p99", "p90") if all(getattr(r.latency_ms, q) for r in paced)), None)
    lines = {"p50": "o-", tail: "^--"} if tail else {"p50": "o-"}
    title = "Latency counted from when a frame was due"
    ax = style.axes(ax, title, "frames offered a second", "latency (ms)", height=3.9)
    names = Runs(dataclasses.replace(curve[0][1], load=None) for curve in curves.values()).labels
    handles: list[Any] = []
    labels: list[str] = []
    for (key, curve), name, color in zip(curves.items(), names, itertools.cycle(style.COLORS)):
        curve.sort(key=lambda pair: pair[0].rate)
        alike = len({other[:3] for other in curves}) == 1
        label = key[3] if alike else f"{name.rpartition(' #')[0] or name}, {key[3]}"
        for figure, line in lines.items():
            values = [getattr(run.latency_ms, figure) for _, run in curve]
            handles += ax.plot([load.rate for load, _ in curve], values, line, color=color, ms=5)
            labels.append(f"{label}, {figure}")
            for (load, run), y in zip(curve, values, strict=True):
                text = description(runs, runs.index(run))
                style.hover(ax, text, (load.rate, load.rate), (y, y))
    style.logarithmic(ax, "y")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=min(run.latency_ms.p50 or 1 for run in paced) / 1.6)
    style.legend(ax, handles, labels, 2)
    return ax
