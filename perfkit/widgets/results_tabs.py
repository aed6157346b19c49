"""The explorer's table of runs, and its tabs: the plot, the code, and the answers."""

import base64
import dataclasses
import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit.engine.errors import PerfkitError
from perfkit.engine.tables import Table, cell, shortened
from perfkit.plots import runs as plots
from perfkit.plots.style import PlotFigure
from perfkit.reporting.blocks import to_html
from perfkit.results import metrics
from perfkit.results.metrics import METRICS
from perfkit.results.page import Block, Code, Plot
from perfkit.results.run_diff import differences
from perfkit.results.runs import Runs
from perfkit.results.video_record import VideoRecord
from perfkit.widgets import controls
from perfkit.widgets.actions import Entry, Reply
from perfkit.widgets.advice import reworded

FIRST_WIDTH = 68
MAX_CHARACTERS = 22

STAR = (
    "★ No run that did the same work has both more FPS and less latency. The same work is one "
    "model, measured in the same way, with the same frames inferred."
)
ANSWERS = ("Tune", "Why?")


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
        """Under names that tell their models apart. Every export is called best or model."""
        runs = [entry.run for entry in self.entries]
        named = []
        for entry, apart in zip(self.entries, metrics.told_apart(runs), strict=True):
            chosen, name = entry.chosen or {}, entry.run.name
            if apart.name != name and (folder := Path(chosen.get("model", "")).parent.name):
                name = f"{folder}/{name}"
            if chosen.get("more"):
                name += f" ({chosen['more']})"
            named.append(dataclasses.replace(entry.run, name=name, video=self._video_of(entry)))
        return Runs(metrics.told_apart(named))

    def _video_of(self, entry: Entry) -> VideoRecord | None:
        """With its folder in its name, if another row's video has that name too."""
        video, path = entry.run.video, Path(entry.chosen["video"] if entry.chosen else "")
        others = {Path(each.chosen["video"]) for each in self.entries if each.chosen} - {path}
        if not video or not path.name or path.name not in {other.name for other in others}:
            return video
        named = dataclasses.replace(video.sources[0], name=f"{path.parent.name}/{path.name}")
        return dataclasses.replace(video, sources=(named, *video.sources[1:]))

    @property
    def _keys(self) -> list[str]:
        """The figures come first, so that no setting pushes them out of view."""
        runs = self.runs
        skips = ["inferred"] if any(run.video and run.config._skips_frames for run in runs) else []
        settings = metrics.differing(runs) or ["model", "scope", "hint"]
        return list(dict.fromkeys([*metrics.EXPLORER, *skips, *settings]))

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

    def replace_all(self, entries: Sequence[Entry]) -> None:
        self.entries, self.ticked, self.ticks, self._rows = [], [], [], []
        for each in entries:
            self.add(each)

    def _tick(self, index: int, on: bool) -> None:
        if on == (index in self.ticked):
            return
        if on:
            self.ticked.append(index)
        else:
            self.ticked.remove(index)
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
            widths[key] = 14 + 7 * characters
        for index, (row, number) in enumerate(zip(cells, _numbers(runs), strict=True)):
            self.ticks[index].description = number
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

    def snapshot(self) -> Table:
        """The table, for a page that has no kernel."""
        runs, keys = self.runs, self._keys
        rows = [
            (n, *metrics.values(run, keys)) for n, run in zip(_numbers(runs), runs, strict=True)
        ]
        return Table("", rows, ("Run", *metrics.headings(keys)), [STAR] if rows else [])


def _numbers(runs: Runs) -> list[str]:
    return [f"{n} ★" if best else str(n) for n, best in enumerate(runs._best_by_latency, 1)]


class ResultsTabs:
    """Buttons stand in for a `Tab` widget, which ignores clicks once the page has been reloaded."""

    def __init__(
        self, apply: Callable[[Reply], None], export: w.Button, labels: Mapping[str, str]
    ) -> None:
        self.answers: dict[str, Reply] = {}
        self._labels = labels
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

    def _apply(self, apply: Callable[[Reply], None], name: str) -> None:
        apply(self.answers[name])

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
            reply = self.answers.get(name)
            self._show(name, *(reply.answer.blocks if reply else ()))
            controls.show(self.tabs[name], reply)
            button.disabled = not (reply and reply.config)
            button.description = "No setting to change" if button.disabled else "Apply to the form"

    def _show(self, name: str, *blocks: Block) -> None:
        shown = (to_html(reworded(block, self._labels), Path.cwd()) for block in blocks)
        self.panes[name].value = "".join(shown)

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
    every = table.runs
    runs, numbers = Runs(every[index] for index in chosen), [index + 1 for index in chosen]
    if not chosen:
        return [Table("Tick a run in the table.")]
    plot = Plot(partial(plots.distribution, runs, numbers=numbers))
    if len(runs) == 1:
        return [*runs[0]._tables(), plot]
    rows = [(name, *values) for name, values in differences(runs)]
    notes = [] if rows else ["Nothing but the time at which they were measured."]
    return [Table("What differs", rows, ("", *(f"Run {n}" for n in numbers)), notes), plot]
