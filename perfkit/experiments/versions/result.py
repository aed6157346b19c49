"""What `versions` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.experiments.comparison import Comparison
from perfkit.results import metrics
from perfkit.results.run_diff import differences
from perfkit.results.runs import Runs
from perfkit.tables import Block, Plot, Table, Tabular, interval_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Swap:
    """The good environment with one package as the bad one has it, or why that was not measured."""

    package: str
    good: str | None
    bad: str | None
    comparison: Comparison | None = None
    note: str = ""
    explains: bool = False


@dataclass(frozen=True, repr=False)
class Versions(Tabular):
    """Several environments side by side, as `versions` returns them.

    Attributes:
        runs: One run for each environment.
        comparisons: Each against the first, by name.
        swaps: With `blame`, the result of swapping each package.
        culprits: The packages that explain the difference.

    Example:
        >>> import sys
        >>> pk.versions("model.xml", [sys.executable], seconds=0.1).culprits
        []
    """

    runs: Runs
    comparisons: Mapping[str, Comparison]
    swaps: tuple[Swap, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def culprits(self) -> list[str]:
        """The packages that each explain half of the difference or more, on their own."""
        return [swap.package for swap in self.swaps if swap.explains]

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "runs": [
                run.summary() | {"versions": run.environment.get("versions")} for run in self.runs
            ],
            "comparisons": [{"name": name, **c.summary()} for name, c in self.comparisons.items()],
            "swaps": [
                {**vars(swap), "comparison": swap.comparison and swap.comparison.summary()}
                for swap in self.swaps
            ],
            "culprits": self.culprits,
            "notes": self.notes,
        }

    def _tables(self) -> list[Table]:
        measured = [run for run in self.runs if run.fps]
        rows = [
            (run.name, *metrics.values(run, metrics.SPEED), self._against_first(run.name))
            for run in self.runs
        ]
        notes = [f"{run.name}: {run.error}" for run in self.runs if run.error]
        header = ("Environment", *metrics.headings(metrics.SPEED), "Against the first")
        tables = [
            Table(
                "Environments, measured in interleaved rounds", rows, header, [*notes, *self.notes]
            )
        ]
        if self.swaps:
            lines = [(s.package, s.good, s.bad, _said(s.comparison) or s.note) for s in self.swaps]
            header = ("Package", "Good", "Bad", "The good environment, with only this swapped")
            tables.append(Table("One package at a time", lines, header))
        facts = [(what, *values) for what, values in differences(measured) if what != "model"]
        if facts:
            names = ("", *(run.name for run in measured))
            tables.append(Table("What differs", facts, names, folded=len(facts) > 20))
        return tables

    def _blocks(self) -> list[Block]:
        measured = any(run.fps for run in self.runs)
        return [*self._tables(), *([Plot(self.plot)] if measured else [])]

    def _against_first(self, name: str) -> str | None:
        return _said(self.comparisons.get(name))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each environment's FPS.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        return self.runs.plot("fps", ax)


def _said(comparison: Comparison | None) -> str | None:
    if comparison is None:
        return None
    return f"{comparison.verdict}, {comparison.ratio:.2f}×{interval_note(comparison.interval)}"
