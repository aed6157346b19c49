"""Plots of a single run."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import number
from perfkit.machine.readings import SENSORS
from perfkit.plots import style
from perfkit.results.run import Run

MAX_POINTS = 20_000


def latency(run: Run, ax: Axes | None) -> Axes:
    """Every inference in time order, with the first and the rest of the warm-up marked."""
    p50, first = run.latency_ms.p50, run.first_inference_ms
    warmed = bool(run.video and run.video.warm_up)  # Then the first is not among the samples.
    title = f"The first inference{', beforehand,' if warmed else ''} took {number(first, 'ms')}"
    title += f"; the steady median is {number(p50, 'ms')}" if p50 else ""
    span = "seconds measured, rounds end to end" if len(run.rounds) > 1 else "seconds"
    ax = style.axes(ax, title, span, "latency (ms)")
    offsets = np.cumsum([0, *(samples.end_ns.max(initial=0) for samples in run.rounds)])
    parts = list(zip(run.rounds, offsets, strict=False))
    x = np.concatenate([(samples.start_ns + offset) / 1e9 for samples, offset in parts])
    y = np.concatenate([samples.durations_ms for samples in run.rounds])
    warm = np.concatenate([np.arange(len(s.lane)) < s.warmup for s in run.rounds])
    # Thinning keeps the slowest of each stretch as well, so that no spike is lost.
    step = -(-len(y) // MAX_POINTS)
    whole = y[: len(y) // step * step].reshape(-1, step)
    shown = np.zeros(len(y), bool)
    shown[::step] = shown[whole.argmax(axis=1) + np.arange(len(whole)) * step] = True
    dots: dict[str, Any] = {"linewidths": 0, "rasterized": shown.sum() > 300}
    handles: list[Any] = [
        ax.scatter(x[0], y[0], 60, style.RED, marker="D", zorder=3, clip_on=False),
        ax.scatter(x[warm & shown], y[warm & shown], 16, style.ORANGE, marker="^", **dots),
        ax.scatter(x[~warm & shown], y[~warm & shown], 9, style.BLUE, alpha=0.6, **dots),
    ]
    if p50:
        handles.append(ax.axhline(p50, color=style.INK, linewidth=1, linestyle="--"))
    if y.min() > 0 and y.max() > 10 * np.median(y):
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.08 * y.max() or 1)
    for handle in handles[: 2 * warmed]:
        handle.remove()
    labels = ["first inference", "warm-up", "steady", "median"][: len(handles)]
    style.legend(ax, handles[2 * warmed :], labels[2 * warmed :])
    return ax


def timeline(run: Run, ax: Axes | None) -> Axes:
    """A short stretch of steady state: one row for each request, and for each stage of a video."""
    infer = run.rounds[0]
    start = min(infer.warmup + (len(infer.lane) - infer.warmup) // 3, len(infer.lane) - 1)
    count = min(64, max(8, 4 * run.obtained.requests * (run.obtained.batch if run.video else 1)))
    chosen = slice(start, start + count)
    t0, t1 = infer.start_ns[start], infer.end_ns[chosen].max()
    lanes = []
    for name, samples in (run.video.stages_by_frame() if run.video else {"infer": infer}).items():
        inside = (samples.end_ns > t0) & (samples.start_ns < t1)
        for lane in np.unique(samples.lane)[:16]:
            label = f"{name} {lane}" if samples.lane.any() else name
            label = f"request {lane}" if name == "infer" else label
            lanes.append((label, samples, np.flatnonzero(inside & (samples.lane == lane))))
    overlap = np.minimum(infer.end_ns, t1) - np.maximum(infer.start_ns, t0)
    busy = overlap.clip(0).sum() / max(t1 - t0, 1) / (run.obtained.batch if run.video else 1)
    title = f"On average, {busy:.1f} of {run.obtained.requests} request(s) were in flight"
    across = "milliseconds (a colour follows one frame)" if run.video else "milliseconds"
    ax = style.axes(ax, title, across, height=1.3 + 0.3 * len(lanes))
    for row, (_, samples, indices) in enumerate(lanes):
        starts, lengths = (samples.start_ns - t0) / 1e6, samples.durations_ms
        style.spans(ax, row, [(i, starts[i], lengths[i]) for i in indices], max(t1 - t0, 1) / 1e6)
    style.rows(ax, [label for label, _, _ in lanes])
    return ax


def stages(run: Run, ax: Axes | None) -> Axes:
    """What each stage costs a frame, against the time between finished frames."""
    if not run.video or not run.fps:
        raise ConfigError("Only a video run has stages. Make one with run_video.")
    # Requests run side by side, and so do the threads of several sources.
    lanes = {name: len(np.unique(each.lane)) or 1 for name, each in run.video.stages.items()}
    lanes["infer"] = run.obtained.requests
    costs = {name: (row["mean_ms"] or 0.0) / lanes[name] for name, row in run.stages.items()}
    slowest = max(costs, key=lambda name: costs[name])
    title = f"The slowest stage is {slowest}, at {number(costs[slowest], 'ms')} a frame"
    ax = style.axes(ax, title, "milliseconds a frame", height=1.6 + 0.3 * len(costs))
    colors = [style.ORANGE if name == slowest else style.BLUE for name in costs]
    ax.barh(range(len(costs)), list(costs.values()), 0.66, color=colors)
    for row, (name, cost) in enumerate(costs.items()):
        style.beside(ax, number(cost), cost, row)
        figures = (f"{key.replace('_', ' ')}: {number(v)}" for key, v in run.stages[name].items())
        style.hover(ax, "\n".join([name, *figures]), (0, cost), (row - 0.33, row + 0.33))
    shares = {
        name: f" ÷ {n} {'requests' if name == 'infer' else 'sources'}" for name, n in lanes.items()
    }
    style.rows(ax, [name + shares[name] if lanes[name] > 1 else name for name in costs])
    pace = ax.axvline(1e3 / run.fps, color=style.MUTED, linewidth=1.2, linestyle="--", zorder=0.9)
    ax.set_xlim(0, 1.12 * max(*costs.values(), 1e3 / run.fps))
    style.legend(ax, [pace], [f"time between frames at {number(run.fps)} FPS"])
    return ax


def monitor(run: Run, ax: Axes | None) -> Axes:
    """The latency, and under it each sensor that could be read, on the same time axis."""
    if run.readings is None:
        raise ConfigError("This run has no sensor readings. Measure it with monitor=True.")
    readings = run.readings
    panels: dict[str, list[str]] = {}
    for sensor, (_, unit) in SENSORS.items():
        if any(readings.known(sensor)):
            panels.setdefault(unit, []).append(sensor)
    ax = latency(run, ax)
    if legend := ax.get_legend():
        legend.remove()
    if not panels:
        return ax
    if isinstance(ax.figure, Figure) and len(ax.figure.axes) == 1:
        ax.figure.set_figheight(3 + 1.2 * len(panels))
    made = style.panels_under(ax, list(panels), ax.get_xlabel())
    for panel, sensors in zip(made, panels.values(), strict=True):
        for sensor, color, line in zip(sensors, style.COLORS, itertools.cycle(("-", "--", ":"))):
            values = np.array(readings.values[sensor], float)
            panel.plot(readings.time_s, values, line, color=color, label=SENSORS[sensor][0])
        panel.set_ylim(0, 1.7 * max(max(readings.known(sensor)) for sensor in sensors))
        panel.legend(loc="upper left", ncols=3, frameon=False, fontsize=8, labelcolor=style.INK)
    return ax
