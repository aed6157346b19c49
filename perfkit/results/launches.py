"""Launches of one model with an empty and a filled compile cache."""

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.results.run import Run
from perfkit.tables import Table, Tabular, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Launches(Tabular):
    """Each run is one fresh process that read, compiled and inferred once."""

    cold: tuple[Run, ...]
    cached: tuple[Run, ...]
    status: str = "ok"

    @property
    def speedup(self) -> float:
        """How many times faster the cached compile is, by the medians."""
        figures = self.summary()
        return figures["cold"]["compile_s"] / figures["cached"]["compile_s"]

    def summary(self) -> dict[str, Any]:
        """For `cold` and `cached`: the median of each step, and whether all were cache hits."""
        steps = ("read_s", "compile_s", "first_inference_ms")
        return {
            name: {step: statistics.median(getattr(run, step) for run in runs) for step in steps}
            | {"from_cache": all(run.from_cache for run in runs)}
            for name, runs in (("cold", self.cold), ("cached", self.cached))
        }

    def _tables(self) -> list[Table]:
        figures, first, count = self.summary(), self.cold[0], len(self.cold)
        rows = [(name, *steps.values()) for name, steps in figures.items()]
        header = ("Launch", "Read s", "Compile s", "First inference ms", "Runtime reports a hit")
        basis = (
            f"medians of {count} fresh processes each" if count > 1 else "one fresh process each"
        )
        verdict = (
            f"Compiling cold took {number(self.speedup)}× as long as from the cache ({basis})."
        )
        if not figures["cached"]["from_cache"]:
            verdict = "The runtime did not report a cache hit, so both rows are cold compiles."
        title = f"{first.name} on {', '.join(first.execution_devices)}: cold against cached"
        return [Table(title, rows, header, [verdict, *first.notes])]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the time to the first result, step by step."""
        from perfkit import plots

        return plots.launches(self, ax)
