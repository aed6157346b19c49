"""Plots of a trace."""

from matplotlib.axes import Axes

from perfkit.engine.tables import number
from perfkit.plots import style
from perfkit.results.trace_stats import Flow

PER_ROW = 4
MAX_ROWS = 24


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


def timeline(flow: Flow, ax: Axes | None) -> Axes:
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
    ax = style.axes(
        ax, title, "milliseconds (a colour follows one frame)", height=1.3 + 0.3 * len(rows)
    )
    for row, key in enumerate(rows):
        spans = [span[2:] for span in shown if span[:2] == key]
        style.spans(ax, row, [(hash(f), 1e3 * at, 1e3 * s) for f, at, s in spans], 1e3 * (t1 - t0))
    several = {name for name, lane in rows if lane}
    style.rows(ax, [f"{name} {lane + 1}" if name in several else name for name, lane in rows])
    return ax
