"""Several runs, side by side."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from perfkit.config import FIELDS
from perfkit.errors import ConfigError
from perfkit.results import views
from perfkit.results.run import Run
from perfkit.storage import PathLike
from perfkit.tables import Table, Tabular, cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Runs(Tabular, Sequence[Run]):
    """An immutable sequence of runs that shows as one table."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = tuple(runs)
        for run in self._runs:
            if not isinstance(run, Run):
                raise ConfigError(f"Expected runs, but one item is a {type(run).__name__}.")

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> "Runs": ...
    def __getitem__(self, index: int | slice) -> "Run | Runs":
        return Runs(self._runs[index]) if isinstance(index, slice) else self._runs[index]

    def __len__(self) -> int:
        return len(self._runs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Runs) and self._runs == other._runs

    @property
    def labels(self) -> list[str]:
        """A short, unique name for each run, made of what sets it apart from the others."""
        asked: list[dict[str, Any]] = [
            {"name": run.name, "video": run.video and run.video.source, **run.config.to_dict()}
            for run in self
        ]
        varied = [k for k in ("name", "video", *FIELDS) if len({repr(a[k]) for a in asked}) > 1]
        bare = ("name", "video", "runtime", "device", "hint", "precision")
        labels = [
            ", ".join(
                cell(row[key]) if key in bare else f"{key} {cell(row[key])}"
                for key in varied
                if row[key] not in (None, {})
            )
            or ("default" if varied else row["name"])
            for row in asked
        ]
        return [
            f"{label} #{labels[: i + 1].count(label)}" if labels.count(label) > 1 else label
            for i, label in enumerate(labels)
        ]

    def tables(self) -> list[Table]:
        return [views.runs_table(self)]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each run."""
        return views.runs_frame(self)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw `fps` (the default), `tradeoff` or `distribution`."""
        from perfkit import plots

        return plots.draw_runs(self, kind, ax)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write versioned JSON that `load_run` reads back equal."""
        from perfkit.results import saved

        return saved.save(self, path, overwrite)
