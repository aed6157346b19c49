"""Drawing a `Chart`."""

import itertools
from typing import Any

from matplotlib.axes import Axes

from perfkit.engine.tables import cell, number
from perfkit.plots import style
from perfkit.results.page import Chart

MAX_HOVERS = 100


def chart(data: Chart, ax: Axes | None) -> Axes:
    return _bars(data, ax) if data.kind in ("bars", "waterfall") else _curves(data, ax)


def _bars(data: Chart, ax: Axes | None) -> Axes:
    """In a waterfall, the first and last bars are whole, and each between is a step down."""
    ((labels, values),) = data.series.values()
    ax = style.axes(ax, data.title, data.x_label, height=1.4 + 0.32 * len(labels))
    for row, (label, value) in enumerate(zip(labels, values, strict=True)):
        step = data.kind == "waterfall" and 0 < row < len(labels) - 1
        left, right = (value, values[row - 1]) if step else (0, value)
        color = style.ORANGE if label == data.highlight else style.MUTED if step else style.BLUE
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
