"""The explorer's tabs: the plot, the ticked runs, their code, and the answers of Tune and Why?."""

import base64
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit.config import Config
from perfkit.errors import PerfkitError
from perfkit.plots import runs as plots
from perfkit.plots.figure import PlotFigure
from perfkit.reporting.blocks import to_html
from perfkit.results.answer import Answer
from perfkit.results.run_diff import differences
from perfkit.results.runs import Runs
from perfkit.tables import Block, Code, Plot, Table
from perfkit.widgets import controls
from perfkit.widgets.results_table import ResultsTable

ANSWERS = ("Tune", "Why?")


class ResultsTabs:
    """Buttons stand in for a `Tab` widget, which ignores clicks once the page has been reloaded."""

    def __init__(self, apply: Callable[[Config], None], export: w.Button) -> None:
        self.answers: dict[str, tuple[Answer, Config | None]] = {}
        self.plot: dict[str, Any] = {"text/plain": ""}  # As a MIME bundle.
        self.panes = {name: w.HTML() for name in ("Trade-offs", "Selected", "Code", *ANSWERS)}
        self.apply = {
            name: controls.button("Apply to the form", partial(self._apply, apply, name))
            for name in ANSWERS
        }
        extras = {name: controls.row(button) for name, button in self.apply.items()}
        extras["Code"] = self._export = controls.row(export)
        self._pages = {
            name: w.VBox([extras[name], pane] if name in extras else [pane])
            for name, pane in self.panes.items()
        }
        self.tabs = {
            name: controls.button(
                f"{name} answer" if name in ANSWERS else name, partial(self.select, name)
            ).add_class("perfkit-tab")
            for name in self.panes
        }
        self.box = w.VBox([controls.row(*self.tabs.values()), *self._pages.values()])
        self.select("Trade-offs")

    def select(self, chosen: str) -> None:
        for name, page in self._pages.items():
            controls.show(page, name == chosen)
            self.tabs[name].button_style = "primary" if name == chosen else ""

    def _apply(self, apply: Callable[[Config], None], name: str) -> None:
        if config := self.answers[name][1]:
            apply(config)

    def redraw(self, table: ResultsTable) -> None:
        self._show("Trade-offs", self._tradeoffs(table))
        self._show("Selected", *_about(table))
        controls.show(self._export, table.ticked)
        if table.ticked:
            last = table.ticked[-1]
            code = Code(table.entries[last].code)
            self._show("Code", Table(f"Run {last + 1}, without perfkit"), code)
        else:
            self._show("Code", *_about(table))
        for name, button in self.apply.items():
            answer, config = self.answers.get(name, (None, None))
            self._show(name, *(answer.blocks if answer else ()))
            controls.show(self.tabs[name], answer)
            button.disabled = config is None
            button.description = "Apply to the form" if config else "No setting to change"

    def _show(self, name: str, *blocks: Block) -> None:
        self.panes[name].value = "".join(to_html(block, Path.cwd()) for block in blocks)

    def _tradeoffs(self, table: ResultsTable) -> Block:
        try:
            figure = PlotFigure.of(partial(plots.tradeoff, table.runs, ticked=table.ticked))
        except PerfkitError as error:
            self.plot = {"text/plain": ""}
            return Table("", notes=[str(error)])
        picture, png = figure.to_picture(), base64.b64encode(figure.to_png()).decode()
        self.plot = {"image/svg+xml": picture.svg, "image/png": png, "text/plain": picture.title}
        return picture


def _about(table: ResultsTable) -> list[Block]:
    chosen = sorted(table.ticked)
    runs, numbers = Runs(table.runs[index] for index in chosen), [index + 1 for index in chosen]
    if not chosen:
        return [Table("Tick a run in the table.")]
    plot = Plot(partial(plots.distribution, runs, numbers=numbers))
    if len(runs) == 1:
        return [*runs[0]._tables(), plot]
    rows = [(name, *values) for name, values in differences(runs)]
    notes = [] if rows else ["Nothing but the time at which they were measured."]
    return [Table("What differs", rows, ("", *(f"Run {n}" for n in numbers)), notes), plot]
