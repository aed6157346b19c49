"""The explorer's table of runs: sortable, with a column for each setting that differs."""

import html
from collections.abc import Callable
from functools import partial

import ipywidgets as w

from perfkit.results import metrics
from perfkit.results.metrics import METRICS
from perfkit.results.runs import Runs
from perfkit.tables import Table, cell, shortened
from perfkit.widgets import controls
from perfkit.widgets.actions import Entry

FIRST_WIDTH = 68
MAX_CHARACTERS = 22


class ResultsTable:
    """`ticked` holds the ticked rows, the latest last. `on_tick` is called when that changes."""

    def __init__(self, on_tick: Callable[[], None]) -> None:
        self.entries: list[Entry] = []
        self.ticked: list[int] = []
        self.ticks: list[w.Checkbox] = []
        self._on_tick = on_tick
        self._rows: list[w.HBox] = []
        self._sorted_by, self._descending = "run", False
        names = {"run": "Run"} | {key: metric.heading for key, metric in METRICS.items()}
        self._headings = {key: (n, w.Button(tooltip="Sort")) for key, n in names.items()}
        for key, (_, button) in self._headings.items():
            button.on_click(partial(self._sort, key))
        self._header = w.HBox(layout=w.Layout(flex="none")).add_class("perfkit-row")
        self.box = w.VBox(layout=w.Layout(overflow="auto", margin="6px 0", max_height="400px"))

    @property
    def runs(self) -> Runs:
        return Runs(entry.run for entry in self.entries)

    @property
    def _keys(self) -> list[str]:
        return [*(metrics.differing(self.runs) or ["model", "scope", "hint"]), *metrics.EXPLORER]

    def add(self, entry: Entry) -> None:
        """Add a row, and tick it in place of all but the latest other tick."""
        index, earlier = len(self.entries), self.ticked[:-1]
        self.ticked = [*self.ticked[-1:], index]
        for each in earlier:
            self.ticks[each].value = False
        layout = w.Layout(width=f"{FIRST_WIDTH - 4}px", flex="none")
        tick = w.Checkbox(True, indent=False, layout=layout)
        tick.observe(lambda change: self._tick(index, change.new), "value")
        line = w.HBox([tick, w.HTML(layout=w.Layout(flex="none"))], layout=w.Layout(flex="none"))
        self.entries.append(entry)
        self.ticks.append(tick)
        self._rows.append(line.add_class("perfkit-row").add_class("perfkit-run"))

    def keep_first(self, count: int) -> None:
        del self.entries[count:], self.ticks[count:], self._rows[count:]
        self.ticked = [index for index in self.ticked if index < count]

    def _tick(self, index: int, on: bool) -> None:
        if on != (index in self.ticked):
            (self.ticked.append if on else self.ticked.remove)(index)
            self._on_tick()

    def _sort(self, key: str, _: object) -> None:
        self._descending = not self._descending if key == self._sorted_by else key == "fps"
        self._sorted_by = key
        self.redraw()

    def redraw(self) -> None:
        runs, keys = self.runs, self._keys
        cells = [[cell(value) for value in metrics.values(run, keys)] for run in runs]
        widths = {"run": FIRST_WIDTH}
        for column, key in enumerate(keys):
            longest = max((len(row[column]) for row in cells), default=0)
            characters = max(min(longest, MAX_CHARACTERS), len(METRICS[key].heading) + 2)
            widths[key] = 14 + round(7 * characters)
        for index, (row, best) in enumerate(zip(cells, runs.best_tradeoffs, strict=True)):
            self.ticks[index].description = f"{index + 1} ★" if best else str(index + 1)
            spans = (
                f'<span style="width:{widths[key]}px" title="{html.escape(words)}">'
                f"{controls.text(shortened(words, MAX_CHARACTERS))}</span>"
                for key, words in zip(keys, row, strict=True)
            )
            line = f'<div class="perfkit-cells">{"".join(spans)}</div>'
            self._rows[index].children[1].value = line
        for key, width in widths.items():
            name, button = self._headings[key]
            arrow = " ▼" if self._descending else " ▲"
            button.description = name + arrow if key == self._sorted_by else name
            button.layout.width, button.layout.flex = f"{width}px", "none"
        self._header.children = [self._headings[key][1] for key in widths]
        self.box.children = [self._header, *(self._rows[index] for index in self._order())]

    def _order(self) -> list[int]:
        metric = METRICS.get(self._sorted_by)
        values = [metric.read(run) if metric else index for index, run in enumerate(self.runs)]
        known = [index for index, value in enumerate(values) if value is not None]
        order = sorted(
            known, key=lambda i: (isinstance(values[i], str), values[i]), reverse=self._descending
        )
        return order + [index for index, value in enumerate(values) if value is None]

    def still(self) -> Table:
        """The table, for a page that has no kernel."""
        keys = self._keys
        rows = [
            (tick.description, *metrics.values(run, keys))
            for tick, run in zip(self.ticks, self.runs, strict=True)
        ]
        return Table("", rows, ("Run", *metrics.headings(keys)))
