"""`explore`: settings, buttons, a live preview and the runs so far."""

import dataclasses
import html
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit import runtimes, storage
from perfkit.errors import PerfkitError, short_message
from perfkit.models import torch_module
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, load_model
from perfkit.models.model import Model
from perfkit.progress import Progress
from perfkit.reporting import html_report
from perfkit.reporting.redact import scrub
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.runtimes.device import Devices
from perfkit.tables import Table, number
from perfkit.video.urls import name_of
from perfkit.widgets import controls
from perfkit.widgets.actions import Entry, Runner, diagnose, entry, measure, tune
from perfkit.widgets.controls import text
from perfkit.widgets.results_table import STYLE, ResultsTable
from perfkit.widgets.settings_form import SettingsForm

MAX_LINKED_BYTES = 20 * 2**20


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

    def __init__(self, form: SettingsForm, folder: Path) -> None:
        self._form, self._folder, self._table = form, folder, ResultsTable()
        self._runner = Runner(self._show)
        self._answers: list[Any] = []
        self._status = w.HTML("Choose the settings, and press Run.").add_class("perfkit-status")
        self._bar = w.FloatProgress(max=1, layout=w.Layout(width="160px", display="none"))
        self._preview = w.Image(format="jpeg", layout=w.Layout(display="none", max_width="480px"))
        self._saved = w.HTML()
        self._buttons: dict[str, w.Button] = {}
        actions = [
            self._button("Run", "Measure these settings", partial(self._start, measure)),
            self._button("Stop", "End the work in progress", self._stop),
            self._button("Tune", "Search for faster settings", partial(self._start, tune)),
            self._button("Why?", "Look for what holds it back", partial(self._start, diagnose)),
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
        self._set_busy(False)
        self._table.box.children += (controls.row(w.Label("Export"), *exports, self._saved),)
        parts = [form.box, controls.row(*actions, self._bar), self._status, self._preview]
        style = w.HTML(STYLE, layout=w.Layout(display="none"))
        self._box = w.VBox([style, *parts, self._table.box]).add_class("perfkit-explorer")

    @property
    def runs(self) -> Runs:
        return self._table.runs

    def close(self) -> None:
        """Stop the worker process, and take the widget off the page."""
        self._runner.close()
        self._box.close()

    def _button(self, name: str, tooltip: str, action: Callable[[], None]) -> w.Button:
        def clicked(_: Any) -> None:
            try:
                action()
            except Exception as error:  # From a callback, it would vanish into JupyterLab's log.
                self._fail(error)

        button = w.Button(description=name, tooltip=tooltip, layout=w.Layout(width="84px"))
        button.on_click(clicked)
        self._buttons[name] = button
        return button

    def _fail(self, error: Exception) -> None:
        own = isinstance(error, PerfkitError)
        words = str(error) if own else f"{type(error).__name__}: {short_message(error)}"
        self._status.value = text(words, "perfkit-error")

    def _set_busy(self, busy: bool) -> None:
        self._table.pause(busy)
        self._bar.value, self._bar.layout.display = 0, None if busy else "none"
        for name, button in self._buttons.items():
            button.disabled = busy != (name == "Stop")

    def _start(self, job: Callable[..., Any]) -> None:
        if self._buttons["Run"].disabled:  # A second click was already on its way.
            return
        order = self._form.order()
        if order.mode == "save" and job is measure:
            order = dataclasses.replace(order, out=storage.unused(self._folder / "annotated.mp4"))
        self._set_busy(True)
        self._status.value, self._preview.layout.display = "Starting…", "none"
        self._runner.start(job, order, self._finish)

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

    def _finish(self, result: Any) -> None:
        try:
            if result is None:
                self._status.value = "Stopped."
            elif isinstance(result, Exception):
                self._fail(result)
            else:
                self._take(*(result if isinstance(result, tuple) else (None, result)))
        except Exception as error:
            self._fail(error)
        finally:
            self._set_busy(False)

    def _take(self, answer: Any, entry: Entry) -> None:
        table, run = self._table, entry.run
        table.add(entry)
        words = [f"Run {len(table.entries)}: {number(run.fps)} FPS.", *run.notes]
        if answer is not None:
            self._answers.append(answer)
            blocks = html_report.section(answer, self._folder)["blocks"]
            table.panes["Answer"].value = "".join(map(str, blocks))
            table.tabs.selected_index = list(table.panes).index("Answer")
            words = [answer.verdict]
        self._status.value = text(" ".join(words))

    def _export(self, name: str) -> None:
        path, runs = storage.unused(self._folder / name), self.runs
        if path.suffix == ".html":
            html_report.report([runs, *self._answers], path)
        else:
            (runs.to_csv if path.suffix == ".csv" else runs.save)(path)
        self._saved.value = text(f"Wrote {storage.link(path, Path.cwd(), quoted=True)}")
        if path.stat().st_size <= MAX_LINKED_BYTES:  # The kernel may be on another machine.
            data = "data:application/octet-stream;base64," + b64encode(path.read_bytes()).decode()
            link = f'<a download="{html.escape(path.name)}" href="{data}"><u>download</u></a>'
            self._saved.value += f" ({link})"

    def _repr_mimebundle_(self, **keywords: Any) -> dict[str, Any]:
        """The widget, and what stands in for it where there is no kernel."""
        order, table = self._form.order(), self._table
        rows = [
            ("Model", Path(self._form.model.field.value).name),
            ("Video", name_of(order.video)),
        ]
        rows += [(name.title(), str(value)) for name, value in order.config.changed().items()]
        tables = [Table("The explorer (controls and buttons, once this cell runs)", rows)]
        if table.entries:
            tables.append(table.still())
        still = "".join(table.to_html() for table in tables)
        still += table.picture() if table.entries else ""
        plain = "\n".join(table.to_text() for table in tables)
        return self._box._repr_mimebundle_(**keywords) | {
            "text/html": scrub(still),
            "text/plain": plain,
        }


def explore(
    model: ModelLike = DETECTOR,
    video: storage.PathLike | None = None,
    *,
    device: str | None = None,
    runs: Iterable[Run] = (),
    folder: storage.PathLike = "output",
) -> Explorer:
    """Show a form for trying settings by hand.

    Measuring happens in a worker process, so the kernel stays free.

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
    explorer = Explorer(SettingsForm(model, video, device, devices), storage.absolute(folder))
    if earlier := [run for run in Runs([runs] if isinstance(runs, Run) else runs) if run.fps]:
        loaded, unknown = load_model(model), "# This run was made elsewhere. Run it here again."
        for run in earlier:
            own = run.model_hash == loaded.hash
            explorer._table.add(entry(loaded, run, None) if own else Entry(run, unknown))
        explorer._table.redraw()
    return explorer
