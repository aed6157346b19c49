"""`explore`: settings, buttons, a live preview and the runs so far."""

import dataclasses
import html
import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit import runtimes
from perfkit.config import Config
from perfkit.engine import storage
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import PerfkitError, short_message
from perfkit.engine.tables import Table, number, plural
from perfkit.models import torch_module
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, load_model
from perfkit.models.model import Model
from perfkit.paths import relative_url
from perfkit.progress import Progress
from perfkit.reporting import html_report
from perfkit.results.formats import run_json
from perfkit.results.page import Answer
from perfkit.results.run import Run
from perfkit.results.run_tables import nothing_found
from perfkit.results.runs import Runs
from perfkit.runtimes.device import Devices
from perfkit.widgets import controls
from perfkit.widgets.actions import (
    Entry,
    Order,
    Reply,
    Runner,
    diagnose,
    entry,
    export,
    measure,
    tune,
)
from perfkit.widgets.controls import text
from perfkit.widgets.results_tabs import ResultsTable, ResultsTabs
from perfkit.widgets.settings_form import SettingsForm
from perfkit.widgets.snapshot import Bundle, Memory, Snapshot, of_tables

MAX_LINKED_BYTES = 20 * 2**20
_JOBS = {"Run": measure, "Tune": tune, "Why?": diagnose}
_OF_CELLS: dict[Path, "Explorer"] = {}


class Explorer:
    """The form and the results of `explore`.

    Attributes:
        runs: What it has measured.

    Example:
        >>> explorer = pk.explore("model.xml", runs=pk.benchmark("model.xml", max_frames=10))
        >>> len(explorer.runs)
        1
        >>> explorer.close()
    """

    def __init__(self, form: SettingsForm, folder: Path, starters: Sequence[Entry]) -> None:
        self._memory, self._starters = Memory("explorer"), len(starters)
        if self._memory.file:  # The cell has been run again.
            if old := _OF_CELLS.get(self._memory.file):
                old.close()
            _OF_CELLS[self._memory.file] = self
        self._form, self._folder = form, folder
        self._buttons: dict[str, w.Button] = {}
        tip = "Write a folder with a whole program for this run's settings"
        program = self._button("Export a program", tip, self._export_program)
        program.layout.width = "auto"
        self._table, self._tabs = ResultsTable(self._redraw), ResultsTabs(self._apply, program)
        self._runner = Runner(self._show)
        self._busy = False
        self._status = w.HTML("Choose the settings, and press Run.").add_class("perfkit-status")
        self._bar = w.FloatProgress(max=1, layout=w.Layout(width="160px", display="none"))
        self._preview = w.Image(format="jpeg", layout=w.Layout(display="none", max_width="480px"))
        self._saved = w.HTML()
        actions = [
            self._button("Run", "Measure these settings", partial(self._start, "Run")),
            self._button("Stop", "End the work in progress", self._stop),
            self._button("Tune", "Search for faster settings", partial(self._start, "Tune")),
            self._button("Why?", "Look for what holds it back", partial(self._start, "Why?")),
        ]
        exports = [
            self._button(name, f"Save every run as {file}", partial(self._export, file))
            for name, file in (
                ("CSV", "runs.csv"),
                ("JSON", "runs.json"),
                ("Report", "report.html"),
            )
        ]
        self._buttons["Run"].button_style = "primary"
        clear = self._button("Clear", "Forget the runs and answers made here", self._clear)
        ending = controls.row(w.Label("Export"), *exports, clear, self._saved)
        self._results = w.VBox([self._table.box, self._tabs.box, ending])
        parts = [form.box, controls.row(*actions, self._bar), self._status, self._preview]
        self._snapshot = Snapshot([*parts, self._results], self._snapshot_bundles)
        self._snapshot.widget.add_class("perfkit-explorer")
        for each in starters:
            self._table.add(each)
        self._restore()
        self._set_busy(False)

    @property
    def runs(self) -> Runs:
        return self._table.runs

    def close(self) -> None:
        """Stop the worker process, and take the widget off the page."""
        self._runner.close()
        self._snapshot.widget.close()

    def _button(self, name: str, tooltip: str, action: Callable[[], None]) -> w.Button:
        def clicked() -> None:
            try:
                action()
            except Exception as error:  # From a callback, it would vanish into JupyterLab's log.
                self._fail(error)

        self._buttons[name] = controls.button(name, clicked, tooltip, "84px")
        return self._buttons[name]

    def _fail(self, error: Exception) -> None:
        own = isinstance(error, PerfkitError)
        words = str(error) if own else f"{type(error).__name__}: {short_message(error)}"
        self._status.value = text(words, "perfkit-error")

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        self._redraw()
        self._bar.value, self._bar.layout.display = 0, None if busy else "none"
        for name, button in self._buttons.items():
            button.disabled = busy != (name == "Stop")

    def _redraw(self) -> None:
        """Drawing a plot takes a core for a moment, so it waits while something is measured."""
        if not self._busy:
            self._table.redraw()
            self._tabs.redraw(self._table)
            controls.show(self._results, self._table.entries)
            self._snapshot.refresh()

    def _start(self, name: str) -> None:
        if self._busy:  # A second click was already on its way.
            return
        order = self._form.order()
        if order.mode == "save" and name != "Tune":
            order = dataclasses.replace(order, out=storage.unused(self._folder / "annotated.mp4"))
        self._launch(name, _JOBS[name], order)

    def _launch(self, name: str, job: Callable[..., Any], order: Order) -> None:
        self._set_busy(True)
        self._status.value, self._preview.layout.display = "Starting…", "none"
        self._runner.start(job, order, partial(self._finish, name))

    def _export_program(self) -> None:
        if not self._busy and self._table.ticked:
            run, out = self.runs[self._table.ticked[-1]], storage.unused(self._folder / "program")
            order = dataclasses.replace(self._form.order(), config=run.config, out=out)
            second = run.then.model_source if run.then else None
            self._launch("Export", partial(export, source=run.model_source, then=second), order)

    def _stop(self) -> None:
        if self._runner.busy:
            self._status.value = "Stopping…"
            self._runner.stop()

    def _show(self, update: Progress) -> None:
        self._bar.value = update.done / update.total if update.total else 0
        speed = f", at {number(update.fps)} FPS" if update.fps else ""
        self._status.value = text(f"{update.phase}{speed}…")
        if update.jpeg:
            self._preview.value, self._preview.layout.display = update.jpeg, None

    def _finish(self, name: str, result: Any) -> None:
        try:
            if result is None:
                self._status.value = "Stopped."
            elif isinstance(result, Exception):
                self._fail(result)
            elif isinstance(result, Path):
                app = f"{result.parent.name}/{result.name}/app.py"
                self._status.value = text(
                    f"Wrote {app}. Its first lines say how to run it, and what it leaves out."
                )
            else:
                self._take(name, result)
        except Exception as error:
            self._fail(error)
        finally:
            self._set_busy(False)

    def _take(self, name: str, result: Entry | Reply) -> None:
        if isinstance(result, Reply):
            self._table.add(result.entry)
            self._tabs.answers[name] = result.answer, result.config
            self._tabs.select(name)
            words = [result.answer.verdict]
        else:
            self._table.add(result)
            words = [f"Run {len(self._table.entries)}: {number(result.run.fps)} FPS."]
            words += filter(None, [nothing_found(result.run), *result.run.notes])
        self._status.value = text(" ".join(words))
        self._remember()

    def _apply(self, config: Config) -> None:
        self._form.apply(config)
        self._status.value = "The form now holds those settings. Press Run to measure them."

    def _clear(self) -> None:
        self._table.keep_first(self._starters)
        self._tabs.answers.clear()
        self._tabs.select("Trade-offs")
        self._status.value = "Cleared."
        self._remember()
        self._redraw()

    def _remember(self) -> None:
        own = self._table.entries[self._starters :]
        saved = json.loads(run_json.dumps(Runs(each.run for each in own)))
        answers = {
            name: {"answer": answer.to_dict(), "config": config and config.to_dict()}
            for name, (answer, config) in self._tabs.answers.items()
        }
        self._memory.save(saved | {"code": [each.code for each in own], "answers": answers})

    def _restore(self) -> None:
        saved = self._memory.load()
        for run, code in zip(saved.get("runs", ()), saved.get("code", ()), strict=True):
            self._table.add(Entry(run_json.run_from(run), code))
        for name, each in saved.get("answers", {}).items():
            config = each["config"] and Config(**each["config"])
            self._tabs.answers[name] = Answer.from_dict(each["answer"]), config
        if count := len(saved.get("runs", ())):
            self._status.value = f"Brought back {plural(count, 'earlier run')}. Clear forgets them."

    def _export(self, name: str) -> None:
        path, runs = storage.unused(self._folder / name), self.runs
        if path.suffix == ".html":
            html_report.report([runs, *(answer for answer, _ in self._tabs.answers.values())], path)
        else:
            (runs.to_csv if path.suffix == ".csv" else runs.save)(path)
        self._saved.value = text(f"Wrote {relative_url(path, Path.cwd(), quoted=True)}")
        if path.stat().st_size <= MAX_LINKED_BYTES:  # The kernel may be on another machine.
            data = "data:application/octet-stream;base64," + b64encode(path.read_bytes()).decode()
            link = f'<a download="{html.escape(path.name)}" href="{data}"><u>download</u></a>'
            self._saved.value += f" ({link})"

    def _snapshot_bundles(self) -> list[Bundle]:
        rows = [("Model", self._form.model.name), ("Video", name_of(self._form.video.source))]
        tables = [Table("The explorer (run this cell to use it)", rows), self._table.snapshot()]
        for answer, _ in self._tabs.answers.values():
            tables += [table for table in answer._tables() if not table.folded]
        return [of_tables(tables), self._tabs.plot]

    def _ipython_display_(self) -> None:
        self._snapshot.display()


def explore(
    model: ModelLike = DETECTOR,
    video: storage.PathLike | None = None,
    *,
    device: str | None = None,
    runs: Iterable[Run] = (),
    folder: storage.PathLike = "output",
) -> Explorer:
    """Show a form for trying settings by hand.

    Measuring happens in a worker process, so the kernel stays free. The runs are kept for that
    cell, and come back when it is run again.

    Args:
        model: The model to start with.
        video: The video to start with. By default the sample clip.
        device: The device to start with. By default a GPU, or else the CPU.
        runs: Earlier runs to start the table with.
        folder: Where exports and videos go.

    Returns:
        An `Explorer`, which shows as the form.

    Example:
        >>> explorer = pk.explore("model.xml", "video.mp4")
        >>> explorer.close()
    """
    # PyTorch takes seconds to import, and can run nothing but its own modules.
    own_file = not isinstance(model, Model) or not torch_module.holds_one(model.path)
    names = [name for name in runtimes.installed() if name != "torch" or not own_file]
    devices = Devices(tuple(each for name in names for each in runtimes.devices(name)), ())
    starters = []
    if earlier := [run for run in Runs([runs] if isinstance(runs, Run) else runs) if run.fps]:
        loaded, unknown = load_model(model), "# This run was made elsewhere. Run it here again."
        for run in earlier:
            own = run.model_hash == loaded.hash
            starters.append(entry(loaded, run, None) if own else Entry(run, unknown))
    form = SettingsForm(model, video, device, devices)
    return Explorer(form, storage.absolute(folder), starters)
