"""Pictures that compare runs."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from perfkit.errors import ConfigError
from perfkit.plots import look
from perfkit.results.launches import Launches
from perfkit.results.runs import Runs
from perfkit.tables import number


def fps(runs: Runs, ax: Axes | None) -> Axes:
    """FPS bars with their 95% intervals."""
    labels = runs.labels
    ax = look.axes(
        ax, runs.verdict, "frames a second, with 95% intervals", height=1.4 + 0.42 * len(runs)
    )
    reach = 0.0
    for row, run in enumerate(runs):
        value = run.fps or 0.0
        low, high = run.fps_interval or (value, value)
        ax.barh(row, value, 0.62, color=look.GREEN if run.video else look.BLUE)
        if run.fps_interval:
            ax.errorbar(value, row, xerr=[[value - low], [high - value]], color=look.INK, capsize=3)
        text = number(value) + " end to end" * bool(run.video) if value else run.status
        look.beside(ax, text, high, row)
        reach = max(reach, high)
    look.rows(ax, labels)
    ax.set_xlim(0, reach * (1.32 if any(run.video for run in runs) else 1.15))
    return ax


def tradeoff(runs: Runs, ax: Axes | None) -> Axes:
    """FPS against median latency. A run is marked if no other beats it on both."""
    points = [
        (run.latency_ms.p50, run.fps, f"{index + 1}: {label}", run, best)
        for index, (label, run, best) in enumerate(
            zip(runs.labels, runs, runs.best_tradeoffs, strict=True)
        )
        if run.fps and run.latency_ms.p50
    ]
    if not points:
        raise ConfigError("No run has enough samples for a median latency. Measure for longer.")
    title = "Up and to the left is better; stars mark the best trade-offs"
    ax = look.axes(
        ax,
        title,
        "median latency (ms)",
        "frames a second",
        height=3.6 + 0.14 * min(24, len(points)),
    )
    front = sorted((x, y) for x, y, _, _, best in points if best)
    ax.plot(*zip(*front, strict=True), color=look.MUTED, linewidth=1, linestyle=":")
    handles: list[Any] = []
    for (x, y, label, run, best), color in zip(points, itertools.cycle(look.COLORS)):
        low, high = run.fps_interval or (y, y)
        ax.errorbar(x, y, [[y - low], [high - y]], color=color, linewidth=1, capsize=2)
        marker, area = ("*", 190) if best else ("o", 42)
        handles.append(ax.scatter(x, y, area, color, marker=marker, zorder=3))
        ax.annotate(
            label.partition(":")[0], (x, y), (8, 3), textcoords="offset points", color=look.INK
        )
    latencies = [x for x, *_ in points]
    if max(latencies) > 12 * min(latencies):
        look.logarithmic(ax, "x")
    else:
        ax.set_xlim(0, 1.15 * max(latencies))
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    names = [label for _, _, label, _, _ in points]
    look.legend(ax, handles[:24], names[:24], 2 if max(map(len, names)) > 20 else 3)
    return ax


def distribution(runs: Runs, ax: Axes | None) -> Axes:
    """The share of steady inferences that finished within each latency."""
    series = [
        (label, run, np.concatenate([s.durations_ms[s.warmup :] for s in run.rounds]))
        for label, run in zip(runs.labels, runs, strict=True)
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
    ax = look.axes(ax, title, "latency (ms)", "inferences finished (%)")
    styles = itertools.product(("-", "--", ":"), look.COLORS)
    handles = []
    for (_, _, values), (line, color) in zip(series, itertools.cycle(styles)):
        shares = np.linspace(0, 100, min(len(values), 1000) + 1)
        steps = np.percentile(values, shares, method="inverted_cdf")
        handles += ax.plot(steps, shares, line, color=color, drawstyle="steps-post")
    lowest, highest = min(v.min() for *_, v in series), max(v.max() for *_, v in series)
    if lowest > 0 and highest > 12 * lowest:
        look.logarithmic(ax, "x")
    else:
        ax.set_xlim(left=0)
    if len(series) > 1:
        look.legend(ax, handles, [label for label, _, _ in series], 2)
    return ax


def launches(result: Launches, ax: Axes | None) -> Axes:
    """The time to a first result, with an empty and a filled cache."""
    figures = result.summary()
    steps = np.array(
        [[f["read_s"], f["compile_s"], f["first_inference_ms"] / 1e3] for f in figures.values()]
    )
    cold, cached = totals = steps.sum(axis=1)
    title = f"The first result came after {number(cold, 's')} cold, {number(cached, 's')} cached"
    ax = look.axes(ax, title, "seconds", height=2.3)
    starts = steps.cumsum(axis=1) - steps
    bars: list[Any] = [
        ax.barh([0, 1], steps[:, i], 0.62, starts[:, i], color=color, edgecolor="white")
        for i, color in enumerate((look.SKY, look.ORANGE, look.BLUE))
    ]
    look.rows(ax, list(figures))
    ax.set_xlim(0, 1.05 * totals.max())
    look.legend(ax, bars, ["read", "compile", "first inference"])
    return ax
