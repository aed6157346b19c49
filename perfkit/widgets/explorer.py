"""`explore`: settings, buttons, a live preview and the runs so far."""

import dataclasses
import html
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit import runtimes
from perfkit.engine import storage
from perfkit.engine.errors import PerfkitError, short_message
from perfkit.engine.tables import Table, number, plural
from perfkit.models import torch_module
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, load_model
from perfkit.models.model import Model
from perfkit.progress import Progress
from perfkit.results.run import Run
from perfkit.results.run_tables import nothing_found
from perfkit.results.runs import Runs
from perfkit.runtimes.device import Devices
from perfkit.widgets import controls, saved_results
from perfkit.widgets.actions import (
    Entry,
    Reply,
    Runner,
    diagnose,
    entry,
    export,
    is_of,
    measure,
    report,
    tune,
)
from perfkit.widgets.advice import in_form_terms
from perfkit.widgets.cell_state import CellState, choices, own_choices, without_secrets
from perfkit.widgets.controls import text
from perfkit.widgets.results_tabs import STAR, ResultsTable, ResultsTabs
from perfkit.widgets.settings_form import SettingsForm
from perfkit.widgets.snapshot import Bundle, Snapshot, of_tables

MAX_LINKED_BYTES = 20 * 2**20
_JOBS = {"Run": measure, "Tune": tune, "Why?": diagnose}
_OF_CELLS: dict[object, "Explorer"] = {}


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
        self._state, self._starters = CellState("explorer"), list(starters)
        if self._state.cell:  # The cell has been run again.
            if old := _OF_CELLS.get(self._state.cell):
                old.close()
            _OF_CELLS[self._state.cell] = self
        self._form, self._folder, self._defaults = form, folder, form.values()
        self._results_kept: dict[str, Any] = {}
        self._cleared: tuple[list[Entry], dict[str, Reply]] = [], {}
        self._buttons: dict[str, w.Button] = {}
        tip = "Write a folder with a whole program for this run's settings"
        program = self._button("Export a program", tip, self._export_program)
        program.layout.width = "auto"
        self._table = ResultsTable(self._redraw)
        self._tabs = ResultsTabs(self._guarded(self._apply), program, form.labels)
        self._runner = Runner(self._show)
        self._busy = self._writing = False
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
        self._undo = self._button("Undo clear", "Bring back what was cleared", self._undo_clear)
        self._undo.layout.width = "auto"
        ending = controls.row(w.Label("Export"), *exports, clear, self._saved)
        star = w.HTML(f"<small>{text(STAR)}</small>")
        self._results = w.VBox([self._table.box, star, self._tabs.box, ending])
        parts = [
            form.box,
            controls.row(*actions, self._undo, self._bar),
            self._status,
            self._preview,
        ]
        self._snapshot = Snapshot([*parts, self._results], self._snapshot_bundles, self._state)
        self._snapshot.widget.add_class("perfkit-explorer")
        self._restore()
        for field in form.fields.values():
            field.observe(lambda _: self._keep(), "value")
        self._set_busy(False)

    @property
    def runs(self) -> Runs:
        return self._table.runs

    def close(self) -> None:
        """Stop the worker process, and take the widget off the page."""
        self._runner.close()
        self._snapshot.close()

    def _guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        def guarded(*arguments: Any) -> None:
            try:
                action(*arguments)
            except Exception as error:  # From a callback, it would vanish into JupyterLab's log.
                self._fail(error, of_the_form=True)

        return guarded

    def _button(self, name: str, tooltip: str, action: Callable[[], None]) -> w.Button:
        self._buttons[name] = controls.button(name, self._guarded(action), tooltip, "84px")
        return self._buttons[name]

    def _say(self, words: str) -> None:
        self._status.value = text(in_form_terms(words, self._form.labels))

    def _fail(self, error: Exception, of_the_form: bool = False) -> None:
        own = isinstance(error, PerfkitError)
        words = str(error) if own else f"{type(error).__name__}: {short_message(error)}"
        said = words if of_the_form else in_form_terms(words, self._form.labels)
        self._status.value = text(said, "perfkit-error")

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
            controls.show(self._undo, any(self._cleared))
            self._keep()

    def _start(self, name: str) -> None:
        if self._busy:  # A second click was already on its way.
            return
        order = self._form.order()
        if order.mode == "save" and name != "Tune":
            order = dataclasses.replace(order, out=storage.unused(self._folder / "annotated.mp4"))
        self._launch(name, partial(_JOBS[name], order))

    def _launch(self, name: str, job: Callable[..., Any]) -> None:
        self._set_busy(True)
        self._writing = name in ("Report", "Export")  # Their buttons are far below the bar.
        self._status.value, self._preview.layout.display = "Starting…", "none"
        self._runner.start(job, partial(self._finish, name))

    def _export_program(self) -> None:
        if self._busy or not self._table.ticked:
            return
        row, now = self._table.entries[self._table.ticked[-1]], self._form.chosen
        then = row.chosen or {**now, "mode": "video" if row.run.then else "model"}
        moved = {**then, **{name: now[name] for name in ("model", "then", "video")}}
        subjects = [self._form.subject(each) for each in (then, moved)]
        out = storage.unused(self._folder / "program")
        self._launch("Export", partial(export, row, subjects, out))

    def _stop(self) -> None:
        if self._runner.busy:
            self._status.value = "Stopping…"
            self._runner.stop()

    def _show(self, update: Progress) -> None:
        self._bar.value = update.done / update.total if update.total else 0
        speed = f", at {number(update.fps)} FPS" if update.fps else ""
        self._status.value = text(f"{update.phase}{speed}…")
        if self._writing:
            self._saved.value = text(f"{update.phase}: {self._bar.value:.0%}")
        if update.jpeg:
            self._preview.value, self._preview.layout.display = update.jpeg, None

    def _finish(self, name: str, result: Any) -> None:
        try:
            if result is None:
                self._status.value = "Stopped."
            elif isinstance(result, Exception):
                self._fail(result)
            elif isinstance(result, Path):
                self._wrote(result)
            else:
                self._take(name, result)
        except Exception as error:
            self._fail(error)
        finally:
            if self._writing and not isinstance(result, Path):
                self._saved.value = self._status.value
            self._set_busy(False)

    def _take(self, name: str, result: Entry | tuple[Entry, Reply]) -> None:
        row, reply = (result, None) if isinstance(result, Entry) else result
        run = row.run
        if row.chosen:
            row = dataclasses.replace(row, chosen=without_secrets(row.chosen))
        self._table.add(row)
        if reply:
            self._tabs.answers[name] = dataclasses.replace(reply, chosen=row.chosen)
            self._tabs.select(name)
            self._say(reply.answer.verdict)
        else:
            words = [
                f"Run {len(self._table.entries)}: {run._verdict}.",
                nothing_found(run),
                *run.notes,
            ]
            self._say(" ".join(filter(None, words)))
        for out in run.video.outs if run.video and not reply else ():
            self._status.value += f" Wrote {controls.link(Path(out))}."
        self._keep_results()

    def _apply(self, reply: Reply) -> None:
        if not reply.config:
            return
        before = self._form.values()
        is_same = reply.chosen == without_secrets(self._form.chosen)  # A password is not kept.
        self._form.set({} if is_same else reply.chosen or {})
        self._form.apply(reply.config)
        fields, after = self._form.fields, self._form.values()
        changed = [fields[name].description for name in after if after[name] != before[name]]
        said = f"Changed {', '.join(changed)}." if changed else "The form held those settings."
        self._status.value = text(f"{said} Press Run to measure them.")

    @property
    def _own(self) -> list[Entry]:
        return self._table.entries[len(self._starters) :]

    def _set_results(self, own: Sequence[Entry], answers: dict[str, Reply]) -> None:
        self._table.replace_all([*self._starters, *own])
        self._tabs.answers = answers
        self._tabs.select("Trade-offs")
        self._keep_results()
        self._redraw()

    def _clear(self) -> None:
        rows, answers = self._cleared
        self._cleared = [*rows, *self._own], answers | self._tabs.answers
        self._status.value = "Cleared. Until this cell is run again, you can undo that."
        self._set_results([], {})

    def _undo_clear(self) -> None:
        (rows, answers), self._cleared = self._cleared, ([], {})
        self._status.value = f"Brought back {plural(len(rows), 'run')}."
        self._set_results([*rows, *self._own], answers | self._tabs.answers)

    def _keep_results(self) -> None:
        self._results_kept = saved_results.to_dict(self._own, self._tabs.answers)
        self._keep()  # Before the table shows them, so that a save cannot come between.

    def _keep(self) -> None:
        """Put the results and the form into the notebook."""
        form = choices(self._form.values(), self._defaults)
        self._state.save(self._results_kept | {"form": form})
        self._snapshot.refresh()

    def _restore(self) -> None:
        kept = self._state.load()
        try:
            rows, answers = saved_results.from_dict(kept)
        except (KeyError, TypeError, ValueError, PerfkitError) as error:
            raise self._state.damaged(error) from error
        self._form.set(own_choices(kept.get("form", {}), self._defaults))
        self._table.replace_all([*self._starters, *rows])
        self._tabs.answers = answers
        self._keep_results()
        if rows:
            self._status.value = f"This notebook holds {plural(len(rows), 'earlier run')}."

    def _export(self, name: str) -> None:
        path, runs = storage.unused(self._folder / name), self.runs
        if path.suffix != ".html":
            self._wrote((runs.to_csv if path.suffix == ".csv" else runs.save)(path))
        elif not self._busy:
            answers = [reply.answer for reply in self._tabs.answers.values()]
            self._launch("Report", partial(report, [runs, *answers], path))

    def _wrote(self, path: Path) -> None:
        said, download = f"Wrote {controls.link(path)}", ""
        if path.name == "app.py":
            said += ". Its first lines say how to run it, and what it leaves out."
        elif path.stat().st_size <= MAX_LINKED_BYTES:  # The kernel may be on another machine.
            data = "data:application/octet-stream;base64," + b64encode(path.read_bytes()).decode()
            download = f' (<a download="{html.escape(path.name)}" href="{data}">download</a>)'
        self._status.value, self._saved.value = said, said + download

    def _snapshot_bundles(self) -> list[Bundle]:
        facts = self.runs._facts()
        rows = [(name, facts[name]) for name in ("Model", "Video", "Machine") if name in facts]
        notes = [] if rows else ["Nothing has been measured yet."]
        title = "The explorer (run this cell to use it)"
        tables = [Table(title, rows, notes=notes), self._table.snapshot()]
        for reply in self._tabs.answers.values():
            tables += [table for table in reply.answer._tables() if not table.folded]
        return [of_tables(tables), self._tabs.plot]

    def _ipython_display_(self) -> None:
        self._snapshot.display()


def explore(
    model: ModelLike = DETECTOR,
    video: storage.PathLike | None = None,
    *,
    device: str | None = None,
    runs: Iterable[Run] | Callable[[], Iterable[Run]] = (),
    folder: storage.PathLike = "output",
) -> Explorer:
    """Show a form for trying settings by hand.

    Measuring happens in a worker process, so the kernel stays free. The runs and the form are
    kept in the notebook, and come back when the cell is run again.

    Args:
        model: The model to start with.
        video: The video to start with. By default the sample clip.
        device: The device to start with. By default a GPU, or else the CPU.
        runs: Earlier runs to start the table with. Or a function that measures some, which is
            called only if the notebook holds no run of this model yet.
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
    form = SettingsForm(model, video, device, devices)
    chosen = {**without_secrets(form.chosen), "mode": "model"}

    def rows_of(made: Iterable[Run]) -> list[Entry]:
        earlier = [run for run in Runs([made] if isinstance(made, Run) else made) if run.fps]
        unknown = "# This run was made elsewhere. Run it here again."
        loaded = load_model(model) if earlier else None
        return [
            entry(loaded, run, None, None if run.video else chosen)
            if loaded and is_of(run, loaded) and not run.then
            else Entry(run, unknown)
            for run in earlier
        ]

    explorer = Explorer(form, storage.absolute(folder), [] if callable(runs) else rows_of(runs))
    if callable(runs):
        loaded = load_model(model)
        if not any(is_of(run, loaded) for run in explorer.runs):
            explorer._set_results([*explorer._own, *rows_of(runs())], explorer._tabs.answers)
    return explorer
