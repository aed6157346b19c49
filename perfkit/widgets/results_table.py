"""The explorer's results: a sortable table, and tabs about the runs in it."""

import html
from functools import partial
from typing import Any

import ipywidgets as w

from perfkit.errors import PerfkitError
from perfkit.reporting.html_report import figure
from perfkit.results import metrics
from perfkit.results.metrics import METRICS
from perfkit.results.run_diff import differences
from perfkit.results.runs import Runs
from perfkit.tables import Table, cell
from perfkit.widgets.actions import Entry
from perfkit.widgets.controls import text

_WIDTHS = {
    "model": 128,
    "scope": 92,
    "hint": 92,
    "device": 72,
    "batch": 62,
    "fps": 58,
    "p50": 70,
    "p99": 70,
}
# The heading, its width in pixels, and how to read it from a run.
_COLUMNS = [
    (METRICS[key].heading, _WIDTHS.get(key, 84), METRICS[key].read) for key in metrics.EXPLORER
]
_FIRST = 76
STYLE = """<style>
.perfkit-row { font-size: 12px; font-variant-numeric: tabular-nums; }
.perfkit-row .widget-html { margin: 0; }
.perfkit-cells { display: flex; }
.perfkit-cells > span { flex: none; box-sizing: border-box; padding: 0 4px; overflow: hidden;
  text-overflow: ellipsis; white-space: nowrap; }
.perfkit-row button { margin: 0; padding: 0 4px; text-align: left; font-weight: 600; }
.perfkit-error { color: var(--jp-error-color1, #d32f2f); }
.perfkit-explorer .widget-html-content { line-height: 1.5; align-self: center; min-width: 0; }
.perfkit-explorer img { max-width: 100%; }
.perfkit-explorer td, .perfkit-explorer th { padding: 2px 14px 2px 0; vertical-align: top; }
.perfkit-explorer pre { line-height: 1.35; overflow-x: auto; user-select: all; }
.perfkit-explorer .progress-bar { transition: none; }
</style>"""


class ResultsTable:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.ticks: list[w.Checkbox] = []
        self._rows: list[w.HBox] = []
        self._sorted_by, self._descending = "Run", False
        self._stale = self._paused = False
        self.headings = {
            name: w.Button(description=name, tooltip="Sort", layout=w.Layout(width=f"{width}px"))
            for name, width, *_ in (("Run", _FIRST, id), *_COLUMNS)
        }
        for name, button in self.headings.items():
            button.layout.flex = "none"
            button.on_click(partial(self._sort, name))
        self._header = w.HBox(list(self.headings.values())).add_class("perfkit-row")
        self.table = w.VBox(layout=w.Layout(overflow="auto", margin="6px 0"))
        self.panes = {name: w.HTML() for name in ("Trade-offs", "Selected", "Code", "Answer")}
        self.panes["Answer"].value = "The answers to Tune and Why? appear here."
        self.tabs = w.Tab(list(self.panes.values()), titles=list(self.panes))
        self.box = w.VBox([self.table, self.tabs], layout=w.Layout(display="none"))

    @property
    def runs(self) -> Runs:
        return Runs(entry.run for entry in self.entries)

    @property
    def selected(self) -> list[int]:
        return [index for index, tick in enumerate(self.ticks) if tick.value]

    def add(self, entry: Entry) -> None:
        """Add a row, and select it in place of all but the latest other selection."""
        paused, self._paused = self._paused, True
        for index in self.selected[:-1]:
            self.ticks[index].value = False
        layout = w.Layout(width=f"{_FIRST - 4}px", flex="none")
        tick = w.Checkbox(True, description=str(len(self.ticks) + 1), indent=False, layout=layout)
        tick.observe(lambda _: self.redraw(), "value")
        cells = "".join(
            f'<span style="width:{width}px" title="{html.escape(cell(read(entry.run)))}">'
            f"{text(cell(read(entry.run)))}</span>"
            for _, width, read in _COLUMNS
        )
        line = w.HTML(f'<div class="perfkit-cells">{cells}</div>', layout=w.Layout(flex="none"))
        self.entries.append(entry)
        self.ticks.append(tick)
        self._rows.append(w.HBox([tick, line]).add_class("perfkit-row").add_class("perfkit-run"))
        for each, best in zip(range(len(self.ticks)), self.runs.best_tradeoffs, strict=True):
            self.ticks[each].description = f"{each + 1}{' ★' if best else ''}"
        self._arrange()
        self._stale, self._paused = True, paused
        self.box.layout.display = None

    def _sort(self, name: str, _: Any) -> None:
        self._descending = not self._descending if name == self._sorted_by else name == "FPS"
        self._sorted_by = name
        self._arrange()

    def _arrange(self) -> None:
        read = next((read for name, _, read in _COLUMNS if name == self._sorted_by), None)
        values = [read(entry.run) if read else i for i, entry in enumerate(self.entries)]
        known = [index for index, value in enumerate(values) if value is not None]
        order = sorted(known, key=values.__getitem__, reverse=self._descending)
        order += [index for index, value in enumerate(values) if value is None]
        self.table.children = [self._header, *(self._rows[index] for index in order)]
        for name, button in self.headings.items():
            arrow = (" ▲", " ▼")[self._descending] if name == self._sorted_by else ""
            button.description = name + arrow

    def pause(self, paused: bool) -> None:
        """Drawing a plot takes a core for a moment, so it waits while something is measured."""
        self._paused = paused
        if self._stale:
            self.redraw()

    def redraw(self) -> None:
        self._stale = self._paused
        if self._paused or not self.entries:
            return
        self.panes["Trade-offs"].value = self.picture()
        chosen = self.selected
        runs = Runs(self.entries[index].run for index in chosen)
        if not chosen:
            self.panes["Selected"].value = self.panes["Code"].value = "Tick a run in the table."
            return
        about = runs[0]._repr_html_()
        if len(runs) > 1:
            rows = [(name, *values) for name, values in differences(runs)]
            header = ("", *(f"Run {index + 1}" for index in chosen))
            notes = [] if rows else ["Nothing but the time at which they were measured."]
            about = Table("What differs", rows, header, notes).to_html()
        self.panes["Selected"].value = _drawn(runs, "distribution") + about
        code = text(self.entries[chosen[-1]].code)
        self.panes["Code"].value = f"<p>Run {chosen[-1] + 1}, without perfkit:</p><pre>{code}</pre>"

    def picture(self) -> str:
        return _drawn(self.runs, "tradeoff")

    def still(self) -> Table:
        """The table, for a page that has no kernel."""
        rows = [
            (tick.description, *(read(entry.run) for *_, read in _COLUMNS))
            for tick, entry in zip(self.ticks, self.entries, strict=True)
        ]
        return Table("", rows, ("Run", *(name for name, *_ in _COLUMNS)))


def _drawn(runs: Runs, kind: str) -> str:
    try:
        return str(figure(lambda ax: runs.plot(kind, ax)))
    except PerfkitError as error:
        return f"<p>{text(error)}</p>"
