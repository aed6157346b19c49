"""The base of every result, and the blocks that a result puts on a page."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from perfkit.engine.errors import PerfkitError
from perfkit.engine.storage import PathLike
from perfkit.engine.tables import Table, Tabular, cell
from perfkit.results import in_words
from perfkit.results.in_words import Facts
from perfkit.results.run_tables import STOPPED, machine_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from perfkit.results.run import Run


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
        from perfkit import plots

        return plots.draw_chart(self, ax)


@dataclass(frozen=True)
class Plot:
    """A plot on a page. `draw` takes matplotlib axes as `ax`, and returns them."""

    draw: Callable[..., Any]


@dataclass(frozen=True)
class Hotspot:
    """A part of a picture, in percent of its size, and what hovering over it shows."""

    text: str
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Picture:
    """A plot that has been drawn."""

    title: str
    svg: str
    hotspots: Sequence[Hotspot] = ()


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Video:
    """A player, which starts at the frame `first`. `subject` names the model and the source."""

    path: str
    first: int = 0
    subject: str = ""


@dataclass(frozen=True)
class Fold:
    """Blocks that open on a click."""

    summary: str
    blocks: Sequence["Block"]


Block = Table | Plot | Picture | Code | Video | Fold


class Reportable(Tabular):
    """A result. Its section of a report has its tables, its plots, and where it was measured.

    A subclass gives `_tables`, and overrides whichever of the rest it needs.
    """

    _if_stopped = STOPPED

    @property
    def _heading(self) -> str:
        """The heading of its section."""
        return type(self).__name__

    @property
    def _verdict(self) -> str:
        """Its answer in one sentence, for the top of a report."""
        return getattr(self, "verdict", "")

    @property
    def _stop_notes(self) -> list[str]:
        """The note `_if_stopped`, if Ctrl-C ended the work."""
        return [self._if_stopped] if getattr(self, "status", None) == "interrupted" else []

    def _plots(self) -> list[Plot]:
        """By default what `plot()` draws, if it has that."""
        return [Plot(self.plot)] if hasattr(self, "plot") else []

    def _measured_by(self) -> Sequence["Run | None"]:
        """The runs whose machine and settings close its section."""
        return ()

    def _subjects(self) -> Sequence["Run | None"]:
        """The runs that its verdict is about."""
        return self._measured_by()

    def _facts(self) -> Facts:
        """The model, the machine and the settings that its verdict holds for."""
        return in_words.facts([run for run in self._subjects() if run])

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        return [*tables, *plots]

    def _blocks(self) -> list[Block]:
        runs = [run for run in self._measured_by() if run and run.environment]
        machines = [machine_table(run, folded=True) for run in runs]
        return [*self._layout(self._tables(), self._plots()), *machines]


class Saveable(Reportable):
    """A run, some runs, or an experiment that has them as `runs`."""

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write versioned JSON, whose runs `load_run` reads back equal.

        An experiment's answer is written beside its runs, for `report`.

        Args:
            path: The file to write.
            overwrite: Replace an existing file.

        Returns:
            Its path.
        """
        from perfkit.results.formats import run_json

        return run_json.save(self, path, overwrite)


class UntilCtrlC:
    """A `with` block that Ctrl-C ends quietly. Its `status` is then that of the result."""

    status = "ok"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, KeyboardInterrupt):
            self.status = "interrupted"
        return isinstance(error, KeyboardInterrupt)


@dataclass(frozen=True, repr=False)
class Answer(Reportable):
    """A result's section as plain data, with its plots drawn. It outlives the model's files."""

    heading: str
    verdict: str
    blocks: Sequence[Block]
    facts: Facts = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, result: Reportable) -> "Answer":
        blocks = [drawn(block) for block in result._blocks()]
        return cls(result._heading, result._verdict, blocks, result._facts())

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "blocks": [_to_dict(block) for block in self.blocks]}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Answer":
        blocks = [_from_dict(block) for block in data["blocks"]]
        facts = msgspec.convert(data.get("facts", {}), dict[str, str])
        return cls(str(data["heading"]), str(data["verdict"]), blocks, facts)

    def _facts(self) -> Facts:
        return self.facts

    @property
    def _heading(self) -> str:
        return self.heading

    def _tables(self) -> list[Table]:
        return [block for block in self.blocks if isinstance(block, Table)]

    def _blocks(self) -> list[Block]:
        return list(self.blocks)


def drawn(block: Block) -> Block:
    """The block with each plot as a picture, or as the reason why it cannot be drawn."""
    from perfkit.plots.style import PlotFigure

    if isinstance(block, Fold):
        return Fold(block.summary, [drawn(each) for each in block.blocks])
    if not isinstance(block, Plot):
        return block
    try:
        return PlotFigure.of(lambda ax: block.draw(ax=ax)).to_picture()
    except PerfkitError as error:
        return Table("", notes=[str(error)])


def _to_dict(block: Block) -> dict[str, Any]:
    if isinstance(block, Fold):
        return {"kind": "fold", "summary": block.summary, "blocks": [*map(_to_dict, block.blocks)]}
    if isinstance(block, Table):
        block = dataclasses.replace(block, rows=[list(map(cell, row)) for row in block.rows])
    return {"kind": type(block).__name__.lower(), **dataclasses.asdict(block)}


def _from_dict(data: dict[str, Any]) -> Block:
    if data["kind"] == "fold":
        return Fold(str(data["summary"]), [_from_dict(block) for block in data["blocks"]])
    kinds: dict[str, Any] = {"table": Table, "picture": Picture, "code": Code, "video": Video}
    return msgspec.convert(data, kinds[data["kind"]])
