"""The figure behind every plot: its style, set on its own axes alone, and its PNG and SVG."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import readable
from perfkit.results.page import Hotspot, Picture

INK, MUTED, GRID = "#1f2430", "#8a909c", "#e4e6eb"
WIDTH = 7.5
CARD: dict[str, Any] = {"layout": "constrained", "facecolor": "white"}
MIN_HOTSPOT_PIXELS = 14
CHARACTER_PT = 5.4  # The mean width of a label's characters.
_IN_THE_DARK = {
    "#ffffff": "#15181e",
    INK: "#e3e6ec",
    GRID: "#363b46",
    "#0072b2": "#3d9fdc",
    "#56b4e9": "#f0e442",  # Sky blue would merge with that lighter blue, so it turns yellow.
}
# An SVG picture is told the colour scheme of the page that shows it.
_DARK_STYLE = "<style>@media (prefers-color-scheme: dark) {{ svg {{ fill: #e3e6ec }} {} }}</style>"

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
BLUE, ORANGE, GREEN, RED, PINK, SKY = COLORS
# On a patch of its own, so that no line strikes through it.
LABEL: dict[str, Any] = {"color": INK, "size": 9, "bbox": {"fc": "white", "ec": "none", "pad": 1}}


class PlotFigure(Figure):
    """A figure that a notebook also gets as SVG. `hovers` lists what `style.hover` was told."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.hovers: list[tuple[Axes, str, tuple[float, float], tuple[float, float]]] = []

    @classmethod
    def of(cls, draw: Callable[[Axes], object]) -> "PlotFigure":
        """Draw without pyplot, whose state belongs to the user and to the main thread."""
        figure = cls(figsize=(WIDTH, 3.3), **CARD)
        draw(figure.add_subplot())
        return figure

    def to_png(self) -> bytes:
        return self._saved("png")

    def to_picture(self) -> Picture:
        svg = self._repr_svg_()  # This also settles the layout, which places the hotspots.
        hotspots = []
        for ax, text, x, y in self.hovers:
            corners = ax.transData.transform(list(zip(x, y, strict=True)))
            if not self.bbox.contains(*corners.mean(axis=0)):
                continue
            size = np.maximum(np.ptp(corners, axis=0), MIN_HOTSPOT_PIXELS)
            left, bottom = 100 * (corners.mean(axis=0) - size / 2) / self.bbox.size
            width, height = 100 * size / self.bbox.size
            place = (left, 100 - bottom - height, width, height)
            hotspots.append(Hotspot(text, *(round(float(value), 2) for value in place)))
        return Picture(self.axes[0].get_title("left").replace(r"\$", "$"), svg, hotspots)

    def _repr_svg_(self) -> str:
        rules = " ".join(
            f'[style*="{paint}: {light}"] {{ {paint}: {dark} !important }}'
            for light, dark in _IN_THE_DARK.items()
            for paint in ("fill", "stroke")
        )
        svg = self._saved("svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        text = svg.decode()
        return text[text.index("<svg") :].replace("<defs>", f"<defs>{_DARK_STYLE.format(rules)}", 1)

    def _saved(self, kind: str, **options: Any) -> bytes:
        with warnings.catch_warnings(), io.BytesIO() as buffer:
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=kind, dpi=110, facecolor="white", **options)
            return buffer.getvalue()


def plain(text: str, width: int = 80, lines: int = 3) -> str:
    """Users' text as it is: matplotlib would typeset what stands between dollar signs."""
    wrapped = textwrap.fill(readable(text), width, max_lines=lines, placeholder="…")
    return wrapped.replace("$", r"\$")


def axes(ax: Axes | None, title: str, x: str, y: str = "", height: float = 3.3) -> Axes:
    """Styled axes, in a new figure unless some are given."""
    ours = ax is None or isinstance(ax.figure, PlotFigure)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(FigureClass=PlotFigure, figsize=(WIDTH, height), **CARD).add_subplot()
    elif ours and isinstance(ax.figure, Figure):
        ax.figure.set_figheight(height)
    engine = ax.figure.get_layout_engine()
    if ours and engine:
        engine.set(w_pad=0.14, h_pad=0.12)  # type: ignore[call-arg]
    return style(ax, title, x, y)


def style(ax: Axes, title: str, x: str, y: str) -> Axes:
    ax.set_facecolor("white")
    ax.set_title(plain(title, 72), loc="left", color=INK, fontsize=11, fontweight="bold")
    ax.set_xlabel(x, color=INK)
    ax.set_ylabel(y, color=INK)
    ax.tick_params(which="both", colors=MUTED, labelcolor=INK, labelsize=9)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.grid(color=GRID, axis="both" if y else "x")
    ax.set_axisbelow(True)
    return ax


def panels_under(ax: Axes, units: Sequence[str], across: str, share: float = 2) -> list[Axes]:
    """Panels on the same x, in the axes' place. It keeps `share` times the height of each."""
    place = ax.get_subplotspec()
    if place is None:
        raise ConfigError("This plot has several panels. Give it axes from plt.subplots, or none.")
    grid = place.subgridspec(1 + len(units), 1, height_ratios=[share] + [1] * len(units))
    ax.set_subplotspec(grid[0])
    panels = [ax]
    for row, unit in enumerate(units, start=1):
        panels[-1].set_xlabel("")
        panels[-1].tick_params(labelbottom=False)
        panels.append(style(ax.figure.add_subplot(grid[row], sharex=ax), "", across, unit))
    return panels[1:]


def rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows of a horizontal chart, the first on top."""
    ax.set_yticks(range(len(labels)), [plain(label, 40, 2) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def beside(ax: Axes, words: str, x: float, y: float) -> None:
    """Write just to the right of a point."""
    ax.annotate(words, (x, y), (5, 0), textcoords="offset points", va="center", **LABEL)


def label_points(ax: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    """Write words at each x and y, in the nearest free place. Call it once the limits are set."""
    scale = 72 / ax.figure.dpi
    spots = [ax.transData.transform((x, y)) * scale for _, x, y in points]
    low, high = ax.bbox.get_points() * scale
    centres, halves = list(spots), [np.array([6.0, 6.0])] * len(spots)
    around = np.array([(1, 0.4), (-1, 0.4), (1, -0.6), (-1, -0.6), (0, 1), (0, -1)])
    for (words, x, y), spot in zip(points, spots, strict=True):
        half = np.array([CHARACTER_PT * len(words) / 2 + 1, 6])
        offsets = np.concatenate([around * (half + gap) for gap in (11, 24, 38, 52)])
        inside = [
            o for o in offsets if (spot + o - half > low).all() and (spot + o + half < high).all()
        ]
        free = (o for o in inside if (abs(spot + o - centres) > half + halves).any(axis=1).all())
        offset = next(free, (*inside, *offsets)[0])
        centres.append(spot + offset)
        halves.append(half)
        line = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.5}
        arrow = line if (abs(offset) - half).max() > 12 else None
        centred: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        text = plain(words)
        ax.annotate(text, (x, y), tuple(offset), arrowprops=arrow, zorder=5, **centred, **LABEL)


def logarithmic(ax: Axes, axis: str) -> None:
    """A log scale, labelled with ordinary numbers."""
    getattr(ax, f"set_{axis}scale")("log")
    line = getattr(ax, f"{axis}axis")
    line.set_major_locator(LogLocator(subs=(1, 2, 5)))
    line.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    line.set_minor_formatter(NullFormatter())


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], columns: int = 4) -> None:
    """Under the plot, where it covers no data, in as many of these columns as fit."""
    below = ax.transAxes + ScaledTranslation(0, -32 / 72, ax.figure.dpi_scale_trans)
    texts = [plain(label, 44, 2) for label in labels]
    for count in range(columns, 0, -1):
        made = ax.legend(
            handles,
            texts,
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=below,
            ncols=count,
            frameon=False,
            fontsize=9,
            labelcolor=INK,
        )
        if made.get_window_extent().width <= 1.08 * ax.bbox.width:
            break
    if isinstance(ax.figure, PlotFigure):  # Its further rows must not squeeze the plot.
        more = made.get_window_extent().height / ax.figure.dpi - 0.5
        ax.figure.set_figheight(ax.figure.get_figheight() + max(0, more))


def hover(ax: Axes, text: str, x: tuple[float, float], y: tuple[float, float]) -> None:
    """Show `text` over this span of the data, in the explorer and in a report."""
    if isinstance(ax.figure, PlotFigure):
        ax.figure.hovers.append((ax, text, x, y))
