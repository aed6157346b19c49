"""The figure behind every plot, and its forms: a PNG, and an SVG that follows the dark theme."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perfkit.tables import Hotspot, Picture

INK, GRID = "#1f2430", "#e4e6eb"
WIDTH = 7.5
CARD: dict[str, Any] = {"layout": "constrained", "facecolor": "white"}
MIN_HOTSPOT_PIXELS = 14
_IN_THE_DARK = {"#ffffff": "#15181e", INK: "#e3e6ec", GRID: "#363b46", "#0072b2": "#3d9fdc"}
# An SVG picture is told the colour scheme of the page that shows it.
_DARK_STYLE = "<style>@media (prefers-color-scheme: dark) {{ svg {{ fill: #e3e6ec }} {} }}</style>"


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
