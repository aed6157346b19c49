"""Where one inference's time goes, layer by layer."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perfkit.engine.tables import Table, number
from perfkit.results.page import Chart, Plot, Reportable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

SHOWN = 12


@dataclass(frozen=True)
class Layer:
    """A layer as it ran, after the runtime had fused and reordered the model's.

    `shape` is that of its output, and `operations` are its multiplications and additions. Its
    `block` is the module that its name tells, or else the size of the pictures that it works on.
    """

    name: str
    kind: str
    ms: float
    device: str | None = None
    precision: str | None = None
    kernel: str | None = None
    shape: tuple[int, ...] | None = None
    operations: int | None = None
    block: str | None = None


@dataclass(frozen=True, repr=False)
class Profile(Reportable):
    """The layers of a model in the order that they ran, as `profile` returns them.

    Attributes:
        layers: Each has a `name`, `kind`, `device`, `precision`, `kernel` and median `ms`, and
            its output's `shape`, its `operations` and its `block`.
        total_ms: The sum of their times.
        notes: A warning, if other programs used the processor meanwhile.

    Example:
        >>> slowest = max(pk.profile("model.xml").layers, key=lambda layer: layer.ms)
    """

    layers: tuple[Layer, ...]
    notes: tuple[str, ...] = ()

    @property
    def total_ms(self) -> float:
        return sum(layer.ms for layer in self.layers)

    def by(self, field: str) -> dict[str, float]:
        """Add up the layers' times in groups.

        Args:
            field: What to group by: `kind`, `block`, `device`, `precision` or `kernel`.

        Returns:
            The milliseconds of each group, the largest first.
        """
        sums: Counter[str] = Counter()
        for layer in self.layers:
            sums[getattr(layer, field) or "not told"] += layer.ms  # type: ignore[assignment]
        return dict(sums.most_common())

    def _tables(self) -> list[Table]:
        total = self.total_ms or 1.0

        def rows(layers: list[Layer]) -> list[tuple[object, ...]]:
            return [
                (
                    x.name,
                    x.kind,
                    x.ms,
                    f"{x.ms / total:.0%}",
                    shape_in_words(x.shape),
                    _mflop(x.operations),
                    x.device,
                    x.precision,
                    x.kernel,
                )
                for x in layers
            ]

        header = (
            "Layer",
            "Kind",
            "ms",
            "Share",
            "Output",
            "MFLOP",
            "Device",
            "Precision",
            "Kernel",
        )
        slowest = sorted(self.layers, key=lambda layer: -layer.ms)[:SHOWN]
        note = (
            f"The {len(self.layers)} layers add up to {number(self.total_ms, 'ms')}. Timing them "
            "costs time and some overlap, so this pass is separate and its sum is not the latency."
        )
        if not self.total_ms:
            note = "The runtime cannot time layers on this device. It tells only where each ran."
            places = [(x.name, x.kind, x.device, x.precision) for x in self.layers]
            return [Table("Layers", places, ("Layer", "Kind", "Device", "Precision"), [note])]
        return [
            Table("The slowest layers", rows(slowest), header, [*self.notes, note]),
            *self._block_totals(),
            Table("Every layer, in order", rows(list(self.layers)), header, folded=True),
        ]

    def _block_totals(self) -> list[Table]:
        rows = []
        for block in dict.fromkeys(layer.block for layer in self.layers if layer.block):
            own = [layer for layer in self.layers if layer.block == block]
            ms, work = sum(x.ms for x in own), sum(x.operations or 0 for x in own)
            rate = work / ms / 1e6 if ms and work else None
            rows.append((block, len(own), ms, f"{ms / self.total_ms:.0%}", _mflop(work), rate))
        header = ("Block", "Layers", "ms", "Share", "MFLOP", "GFLOP/s")
        advice = (
            "A block with many operations gains from fewer channels or a lower precision. One with "
            "a large share and few GFLOP/s mostly moves memory, and gains from a smaller input."
        )
        total = sum(layer.operations or 0 for layer in self.layers)
        title = "By block, in order" + (f": {number(total / 1e9)} GFLOP in all" if total else "")
        return [Table(title, rows, header, [advice])] if rows else []

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot)] if self.total_ms else []

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each layer."""
        import pandas as pd

        return pd.DataFrame(map(vars, self.layers))

    def chart(self, field: str = "kind") -> Chart:
        field = field if field != "kind" or any(layer.kind for layer in self.layers) else "name"
        sums = dict(list(self.by(field).items())[:SHOWN])
        top = next(iter(sums), "")
        title = f"{top} takes {sums.get(top, 0) / (self.total_ms or 1):.0%} of the time"
        return Chart.bars(title, f"milliseconds an inference, by {field}", sums, top)

    def plot(self, by: str = "kind", ax: "Axes | None" = None) -> "Axes":
        """Draw the layers' times as bars.

        Args:
            by: What to group by: `kind`, `block`, `name`, `device`, `precision` or `kernel`.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        return self.chart(by).plot(ax)


def shape_in_words(shape: tuple[int, ...] | None) -> str | None:
    return "×".join(map(str, shape)) if shape else None


def _mflop(operations: int | None) -> float | None:
    return operations / 1e6 if operations else None
