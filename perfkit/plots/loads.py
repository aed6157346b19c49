"""Pictures of what happens as the load rises."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from perfkit.errors import ConfigError
from perfkit.plots import look
from perfkit.results.cameras import Capacity
from perfkit.results.run import Load, Run
from perfkit.results.runs import Runs


def cameras(result: Capacity, ax: Axes | None) -> Axes:
    measured = (trial for trial in result.trials if trial.age_ms is not None)
    if not (trials := sorted(measured, key=lambda trial: trial.cameras)):
        raise ConfigError("No trial had finished, so there is nothing to plot.")
    ax = look.axes(ax, result.verdict, "", "p99 age (ms)", height=4.6)
    (below,) = look.panels_under(ax, ["dropped (%)"], "cameras", share=1.4)
    counts = np.array([trial.cameras for trial in trials])
    passed = np.array([trial.passed for trial in trials])
    panels = (
        (ax, np.array([trial.age_ms for trial in trials]), result.max_age_ms),
        (below, 100 * np.array([trial.drop_rate for trial in trials]), 100 * result.max_drop_rate),
    )
    for panel, values, limit in panels:
        panel.plot(counts, values, color=look.MUTED, linewidth=1)
        points: dict[str, Any] = {"zorder": 3, "clip_on": False}
        handles: list[Any] = [
            panel.scatter(counts[passed], values[passed], 36, look.BLUE, **points),
            panel.scatter(counts[~passed], values[~passed], 50, look.RED, marker="X", **points),
            panel.axhline(limit, color=look.INK, linewidth=1, linestyle="--"),
        ]
        panel.set_ylim(0, 1.15 * max(values.max(), limit) or 1)
    below.set_xlim(0, counts.max() * 1.04 + 0.1)
    below.xaxis.set_major_locator(MaxNLocator(integer=True))
    look.legend(below, handles, ["passed", "failed", "the limit"])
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
    title = "Latency counted from when a frame was due"
    ax = look.axes(ax, title, "frames offered a second", "latency (ms)", height=3.9)
    names = Runs(dataclasses.replace(curve[0][1], load=None) for curve in curves.values()).labels
    handles: list[Any] = []
    labels: list[str] = []
    for (key, curve), name, color in zip(curves.items(), names, itertools.cycle(look.COLORS)):
        curve.sort(key=lambda pair: pair[0].rate)
        alike = len({other[:3] for other in curves}) == 1
        label = key[3] if alike else f"{name.rpartition(' #')[0] or name}, {key[3]}"
        for figure, line in (("p50", "o-"), (tail, "^--"))[: 2 if tail else 1]:
            values = [getattr(run.latency_ms, figure or "") for _, run in curve]
            handles += ax.plot([load.rate for load, _ in curve], values, line, color=color, ms=5)
            labels.append(f"{label}, {figure}")
    look.logarithmic(ax, "y")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=min(run.latency_ms.p50 or 1 for run in paced) / 1.6)
    look.legend(ax, handles, labels, 2)
    return ax
