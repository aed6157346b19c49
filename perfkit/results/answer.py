"""`Answer`: an experiment's part of a report as plain data, which outlives the model's files."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from perfkit.engine import storage
from perfkit.engine.errors import FileError, PerfkitError
from perfkit.engine.tables import Block, Code, Fold, Picture, Plot, Table, Tabular, Video, cell
from perfkit.paths import read_text
from perfkit.results.formats import run_json
from perfkit.results.runs import Runs

_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Table, Picture, Code, Video)}


@dataclass(frozen=True, repr=False)
class Answer(Tabular):
    """A result's verdict, tables and plots, with the plots already drawn."""

    heading: str
    verdict: str
    blocks: Sequence[Block]

    @classmethod
    def of(cls, result: Tabular) -> "Answer":
        return cls(result._heading, result._verdict, [drawn(block) for block in result._blocks()])

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "blocks": [_to_dict(block) for block in self.blocks]}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Answer":
        blocks = [_from_dict(block) for block in data["blocks"]]
        return cls(str(data["heading"]), str(data["verdict"]), blocks)

    @property
    def _heading(self) -> str:
        return self.heading

    def _tables(self) -> list[Table]:
        return [block for block in self.blocks if isinstance(block, Table)]

    def _blocks(self) -> list[Block]:
        return [*self.blocks]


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


def save(result: Tabular, runs: Runs, path: storage.PathLike, overwrite: bool) -> Path:
    """Write an experiment's runs, with its answer beside them."""
    return run_json.save(runs, path, overwrite, answer=Answer.of(result).to_dict())


def load(path: storage.PathLike) -> Answer | None:
    """The answer in a file of saved runs, if it has one."""
    try:
        data = json.loads(read_text(path, "saved run")).get("answer")
        return Answer.from_dict(data) if data else None
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise FileError(f"The answer in {path} is damaged ({error}). Save it again.") from error


def _to_dict(block: Block) -> dict[str, Any]:
    if isinstance(block, Fold):
        return {"kind": "fold", "summary": block.summary, "blocks": [*map(_to_dict, block.blocks)]}
    if isinstance(block, Table):
        block = dataclasses.replace(block, rows=[list(map(cell, row)) for row in block.rows])
    return {"kind": type(block).__name__.lower(), **dataclasses.asdict(block)}


def _from_dict(data: dict[str, Any]) -> Block:
    if data["kind"] == "fold":
        return Fold(str(data["summary"]), [_from_dict(block) for block in data["blocks"]])
    return msgspec.convert(data, _KINDS[data["kind"]])
