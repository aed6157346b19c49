"""Plots of a single run, or of a trace."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perfkit.engine.calls import THEN
from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import number, shortened
from perfkit.machine.readings import SENSORS
from perfkit.plots import style
from perfkit.results.run import Run
from perfkit.results.run_tables import stage_samples
from perfkit.results.trace_stats import Flow

MAX_POINTS = 20_000
PER_ROW, MAX_ROWS = 4, 24  # Of a trace's stages.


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
    # Thinning keeps the slowest of each group as well, so that no spike is lost.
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
    labels = ["first inference", "warm-up", "steady", "median"][: len(handles)]
    if warmed:
        for handle in handles[:2]:
            handle.remove()
        handles, labels = handles[2:], labels[2:]
    style.legend(ax, handles, labels)
    return ax


def timeline(run: Run, ax: Axes | None) -> Axes:
    """A short part of steady state: one row for each request, and for each stage of a video."""
    infer = run.rounds[0]
    start = min(infer.warmup + (len(infer.lane) - infer.warmup) // 3, len(infer.lane) - 1)
    count = min(64, max(8, 4 * run.obtained.requests * (run.obtained.batch if run.video else 1)))
    chosen = slice(start, start + count)
    t0, t1 = infer.start_ns[start], infer.end_ns[chosen].max()
    rows = []
    for name, samples in stage_samples(run).items():
        inside = (samples.end_ns > t0) & (samples.start_ns < t1)
        starts, lengths = (samples.start_ns - t0) / 1e6, samples.durations_ms
        frames = run.video.frames_of(name) if run.video else range(len(starts))
        for lane in np.unique(samples.lane)[:16]:
            label = f"{name} {lane}" if samples.lane.any() else name
            if name.endswith("infer"):
                model = run.then if name.startswith(THEN) else run
                label = f"{shortened(model.name, 24)}: " if run.then and model else ""
                label += f"request {lane}"
            indices = np.flatnonzero(inside & (samples.lane == lane))
            rows.append((label, [(frames[i], starts[i], lengths[i]) for i in indices.tolist()]))
    overlap = np.minimum(infer.end_ns, t1) - np.maximum(infer.start_ns, t0)
    busy = overlap.clip(0).sum() / max(t1 - t0, 1) / (run.obtained.batch if run.video else 1)
    title = f"On average, {busy:.1f} of {run.obtained.requests} request(s) were in flight"
    return _timeline(ax, title, rows, max(t1 - t0, 1) / 1e6, by_frame=bool(run.video))


def _timeline(
    ax: Axes | None,
    title: str,
    rows: Sequence[tuple[str, Sequence[tuple[Any, float, float]]]],
    length_ms: float,
    by_frame: bool = True,
) -> Axes:
    """Each row has a label, and the number, the start and the length of some spans."""
    across = "milliseconds (a colour follows one frame)" if by_frame else "milliseconds"
    ax = style.axes(ax, title, across, height=1.3 + 0.3 * len(rows))
    for row, (_, spans) in enumerate(rows):
        for index, start, length in spans:
            # At least a hairline, so that the shortest stages can be seen at all.
            width, color = max(length, length_ms / 250), style.COLORS[index % len(style.COLORS)]
            ax.barh(row, width, 0.72, start, color=color, edgecolor="white", linewidth=0.4)
    ax.set_xlim(0, length_ms)
    style.rows(ax, [label for label, _ in rows])
    return ax


def stages(run: Run, ax: Axes | None) -> Axes:
    """What each stage costs a frame, against the time between finished frames."""
    if not run.video or not run.fps:
        raise ConfigError("Only a video run has stages. Make one with run_video.")
    # Requests run side by side, and so do the threads of several sources.
    lanes = {name: len(np.unique(each.lane)) or 1 for name, each in run.video.stages.items()}
    lanes["infer"] = run.obtained.requests
    if run.then:
        lanes[THEN + "infer"] = run.then.obtained.requests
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
        name: f" ÷ {n} {'requests' if name.endswith('infer') else 'sources'}"
        for name, n in lanes.items()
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


def graph(flow: Flow, ax: Axes | None) -> Axes:
    """The stages in order, each with the rate that it could do, and the queue before it."""
    stages = flow.stages[:MAX_ROWS]
    busiest = max(stages, key=lambda stage: stage.busy)
    title = f"{number(flow.fps)} FPS; {busiest.name} is the busiest stage, at {busiest.busy:.0%}"
    rows = -(-len(stages) // PER_ROW)
    ax = style.axes(ax, title, "", height=0.6 + 1.25 * rows)
    ax.set(xlim=(-0.55, PER_ROW - 0.6), ylim=(rows - 0.5, -0.5))
    ax.set_axis_off()
    for index, stage in enumerate(stages):
        y, x = divmod(index, PER_ROW)
        color = style.ORANGE if stage is busiest else style.BLUE
        words = (
            f"{style.plain(stage.name, 14)}\nalone: {number(stage.rate)} FPS\nbusy {stage.busy:.0%}"
        )
        box = {"boxstyle": "round,pad=0.5", "facecolor": f"{color}22", "edgecolor": color}
        ax.text(x, y, words, ha="center", va="center", fontsize=8.5, color=style.INK, bbox=box)
        if index:
            arrow = {"arrowstyle": "->", "color": style.INK}
            ax.annotate("", (x - 0.38, y), (x - 0.62 if x else x - 0.54, y), arrowprops=arrow)
            waiting = f"queue\n{stage.queue:.1f}"
            ax.text(
                x - 0.5, y - 0.06, waiting, ha="center", va="bottom", fontsize=7.5, color=style.INK
            )
    return ax


def flow_timeline(flow: Flow, ax: Axes | None) -> Axes:
    """A few frames from the middle, with a row for each thing that can run at the same time."""
    lanes = flow.lanes()
    pace = flow.times[next(iter(flow.models or flow.times))]
    count = min(64, max(8, 4 * (max(lanes) + 1)))
    first = max(0, min(len(pace) // 3, len(pace) - count))
    t0 = pace[first, 0] if first else 0.0
    t1 = max(pace[first : first + count, 1].max(), t0 + 1e-9)
    shown = [
        (str(name), lane, frame, start - flow.origin - t0, end - start)
        for (frame, name, start, end), lane in zip(flow.spans, lanes, strict=True)
        if end - flow.origin > t0 and start - flow.origin < t1
    ][:2000]
    order = list(flow.times)
    rows = sorted({span[:2] for span in shown}, key=lambda row: (order.index(row[0]), row[1]))
    rows = rows[:MAX_ROWS]
    title = f"{number(flow.fps)} FPS"
    if flow.models:
        title += f"; an inference was in flight {flow.inference.busy:.0%} of the time"
    several = {name for name, lane in rows if lane}
    labelled = []
    for name, lane in rows:
        spans = [span[2:] for span in shown if span[:2] == (name, lane)]
        label = f"{name} {lane + 1}" if name in several else name
        labelled.append((label, [(hash(frame), 1e3 * at, 1e3 * s) for frame, at, s in spans]))
    return _timeline(ax, title, labelled, 1e3 * (t1 - t0))
