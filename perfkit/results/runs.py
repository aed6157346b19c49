"""Several runs, side by side."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from perfkit import stats
from perfkit.config import FIELDS, RESULT_FIELDS
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError
from perfkit.engine.storage import PathLike
from perfkit.engine.tables import Table, cell, number, numbered, spreadsheet_text
from perfkit.results import metrics, run_tables
from perfkit.results.contention import contention_margin
from perfkit.results.page import Block, Fold, Plot, Saveable, Video
from perfkit.results.run import Run
from perfkit.results.run_tables import is_paced

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_DETAILED = 12  # In a report, later runs get no plots of their own.


class Runs(Saveable, Sequence[Run]):
    """An immutable sequence of runs that shows as one table.

    Args:
        runs: The runs, in order.

    Example:
        >>> runs = pk.Runs(pk.benchmark("model.xml", batch=n, max_frames=20) for n in (1, 2))
        >>> runs.labels
        ['batch 1', 'batch 2']
    """

    _heading = "Side by side"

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
        facts = ("machine", "model", "video", "saved")
        asked = [
            {**metrics.by_key(run, facts), **run.config.to_dict(), "load": run.load}
            for run in metrics.told_apart(self)
        ]
        keys = ("machine", "model", "video", *FIELDS, "load", "saved")
        varied = [key for key in keys if len({repr(row.get(key)) for row in asked}) > 1]
        sizes = [metrics.input_size(run) for run in self]
        if len(set(sizes) - {None}) > 1 and not {"model", "shape"} & set(varied):
            asked = [row | {"size": size} for row, size in zip(asked, sizes, strict=True)]
            varied.append("size")
        if len({row["saved"] for row in asked} - {None}) < 2 and "saved" in varied:
            varied.remove("saved")
        bare = ("machine", "model", "video", "runtime", "device", "hint", "precision", "load")
        if not varied:
            return numbered([run.name for run in self])
        labels = []
        for row in asked:
            given = [key for key in varied if row.get(key) not in (None, {})]
            words = [cell(row[key]) if key in bare else _named(key, row[key]) for key in given]
            labels.append(
                ", ".join(words) or ("the model alone" if "video" in varied else "default")
            )
        return numbered(labels)

    @property
    def verdict(self) -> str:
        """Which run has the most FPS, if it is surely ahead of the next one."""
        paced = [run for run in self if run.fps and is_paced(run)]
        if paced and sum(bool(run.fps) for run in self) - len(paced) < 2:
            kept = sum(
                not (run_tables.fell_behind(run) if run.load else run.dropped) for run in paced
            )
            return f"{kept} of {len(paced)} live or paced run(s) kept up with every frame"
        rows = zip(self.labels, self, strict=True)
        ranked = [(run.fps, label, run) for label, run in rows if run.fps and not is_paced(run)]
        ranked.sort(key=lambda row: -row[0])
        if not ranked:
            return "Nothing was measured"
        if len(ranked) == 1:
            return f"{ranked[0][1]}: {number(ranked[0][0])} FPS"
        (top, first, a), (next_best, second, b) = ranked[:2]
        lead = stats.unpaired_ratio(top, a.fps_interval, next_best, b.fps_interval)
        if not a.series or a.series != b.series:
            factor, _ = contention_margin([b], [a])
            if lead.surely_gains() and not lead.widened(down=factor).surely_gains():
                return f"Inconclusive: the machine was busier for “{second}” than for “{first}”"
        elif len(a.round_rates) == len(b.round_rates) and not lead.surely_gains():
            # Round for round, the drift that widens both intervals cancels out.
            lead = stats.paired_ratio(a.round_rates, b.round_rates)
        catch = _cost_of_speed(a, b)
        if lead.surely_gains():
            return f"“{first}” gave {number(top / next_best)}× the FPS of “{second}”{catch}"
        return f"Too close to call: “{first}” and “{second}”{catch}"

    @property
    def best_tradeoffs(self) -> list[bool]:
        """For each run, whether no other that did the same work has more FPS and less latency.

        The same work is the same model at the same size, measured alone or on the same video with
        the same frames skipped.

        Where runs have a `quality`, it is whether no other has more FPS and no less quality, by
        the same measure over the same classes.
        """
        if any(run.fps and run.quality for run in self):
            return _unbeaten([_by_quality(run) for run in self], operator.ge)
        return self._best_by_latency

    @property
    def _best_by_latency(self) -> list[bool]:
        return _unbeaten([_by_latency(run) for run in metrics.told_apart(self)], operator.lt)

    def _subjects(self) -> "Runs":
        return self

    def summary(self) -> dict[str, Any]:
        """The figures as plain data, as `--json` prints them."""
        return {"runs": [run.summary() for run in self]}

    def _tables(self) -> list[Table]:
        measured = {run.machine: run for run in reversed(self) if run.environment}
        machine = [run_tables.machine_table(r, True, False) for r in reversed(measured.values())]
        return [run_tables.runs_table(self), *machine]

    def _plots(self) -> list[Plot]:
        kinds = ["accuracy"] if any(run.quality for run in self) else []
        if any(run.fps for run in self):
            kinds.append("fps")
        timed = [run for run in self if run.latency_ms.p50]
        if len(timed) > 1:
            kinds.append("load" if all(run.load for run in timed) else "tradeoff")
        return [Plot(partial(self.plot, kind)) for kind in kinds]

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        blocks: list[Block] = [*tables, *plots]
        for index, (label, run) in enumerate(zip(self.labels, self, strict=True)):
            details = run._blocks()
            if index >= MAX_DETAILED:
                players = [block for block in details if isinstance(block, Video)]
                details = [*players, *run._tables()]
            blocks.append(Fold(f"Run {index + 1}: {label}", details))
        return blocks

    def to_frame(self) -> "pd.DataFrame":
        """One row for each run."""
        return run_tables.runs_frame(self)

    def to_csv(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write `to_frame` for a spreadsheet, in which a name such as =SUM(A1) stays text.

        Args:
            path: The file to write.
            overwrite: Replace an existing file.

        Returns:
            Its path.
        """
        table = self.to_frame().map(spreadsheet_text).to_csv(index=False, lineterminator="\n")
        return storage.write_text(path, "\ufeff" + table, overwrite)  # Excel needs the BOM.

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the runs side by side.

        Args:
            kind: `fps`, `tradeoff`, `distribution`, `accuracy` against FPS, or for paced runs,
                latency against `load`.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from perfkit import plots

        return plots.draw_runs(self, kind, ax)


def _named(key: str, value: Any) -> str:
    if key == "saved":
        return "video saved" if value else "no video saved"
    return f"{key} {cell(value)}"


# A run's FPS, the figure that it is traded against, and what a rival must have in common with it.
_Tradeoff = tuple[float, float, object]


def _by_quality(run: Run) -> _Tradeoff | None:
    if not run.fps or not run.quality:
        return None
    return run.fps, run.quality.value, (run.quality.measure, run.quality.scope)


def _by_latency(run: Run) -> _Tradeoff | None:
    """Of runs that do the same work, the faster can stand in for the slower."""
    if not run.fps or not run.latency_ms.p50 or is_paced(run):
        return None
    work = run.name, metrics.by_key(run, ("video", "saved")), _approximations(run)
    return run.fps, run.latency_ms.p50, work


def _approximations(run: Run) -> object:
    """The settings that change a run's results on purpose."""
    asked = {name: getattr(run.config, name) or None for name in RESULT_FIELDS if name != "track"}
    return asked, metrics.input_size(run), run.then and run.then.name


def _cost_of_speed(a: Run, b: Run) -> str:
    """What must go with a ranking of two runs that may not give the same results."""
    if a.quality and b.quality and a.quality.scope == b.quality.scope:
        return f", with {a.quality} against {b.quality.value:.3f}"
    if a._content and b._content and a._content != b._content:
        return ". They are different models, and their accuracy was not compared"
    if a.origin != "perfkit" and a.name != b.name:
        return ". A log does not tell a model's accuracy"
    sides = [(_approximations(r), r.config.precision == "int8", bool(r.model_hash)) for r in (a, b)]
    if a.origin == b.origin and sides[0] != sides[1]:
        return ". Their results may differ, and were not compared"
    return ""


def _unbeaten(points: list[_Tradeoff | None], beats: Callable[[float, float], bool]) -> list[bool]:
    def is_beaten(fps: float, figure: float, kind: object) -> bool:
        rivals = (other for other in points if other and other[2] == kind)
        return any(its_fps > fps and beats(its_figure, figure) for its_fps, its_figure, _ in rivals)

    return [point is not None and not is_beaten(*point) for point in points]
