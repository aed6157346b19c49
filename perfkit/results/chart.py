"""A picture as plain data, for results that are worked out above the layer that draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Chart:
    """A plot as data. `series` maps a name to its x and y values; bars have labels for x."""

    kind: Literal["bars", "waterfall", "lines", "points"]
    title: str
    x_label: str
    y_label: str
    series: Mapping[str, tuple[Sequence[Any], Sequence[float]]]
    highlight: str | None = None  # The label of one bar.

    @classmethod
    def bars(
        cls, title: str, unit: str, values: Mapping[str, float], highlight: str | None = None
    ) -> "Chart":
        return cls("bars", title, unit, "", {"": (list(values), list(values.values()))}, highlight)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from perfkit.plots.chart import chart

        return chart(self, ax)
