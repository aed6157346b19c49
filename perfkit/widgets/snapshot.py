"""What outlives a kernel: a widget's snapshot in the saved notebook, and its cell's memory."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w
from IPython.display import publish_display_data

from perfkit import artifacts, ipython
from perfkit.engine import storage
from perfkit.engine.errors import FileError, warn
from perfkit.engine.tables import Table
from perfkit.paths import home
from perfkit.redact import scrub
from perfkit.reporting import blocks
from perfkit.reporting.jupyter_server import COPY, copy_file

Bundle = dict[str, Any]

KEEP_S = 30 * 24 * 3600
_NO_KERNEL = ".jp-NotebookPanel:has(.jp-Notebook-ExecutionIndicator[data-status=unknown]) *"
_LIVE = f":has(.perfkit-live:not(.jupyter-widgets-disconnected)):not({_NO_KERNEL})"
# JupyterLab prefers a widget to any other form of the same output, even when its kernel is gone.
# So the snapshot is an output of its own, and these rules show just one of the two. They come in a
# script, since Export as HTML leaves scripts out but would print a style sheet.
_SCRIPT = """element.classList.add("perfkit-script");
if (!document.getElementById("perfkit-style")) document.head.append(Object.assign(
  document.createElement("style"), {id: "perfkit-style", textContent: %s}));""" % json.dumps(  # noqa: UP031
    f".jp-OutputArea-child{_LIVE} + :has(.perfkit-copy),"
    f".jp-OutputArea-child{_LIVE} + :has(.perfkit-copy-2) + *,"
    f".jp-OutputArea-child:has(+ * .perfkit-copy):not({_LIVE}),"
    ".jp-OutputArea-child:has(.perfkit-script) { display: none !important }"
)
_STYLE = """
.perfkit-live .widget-html-content { line-height: 1.5; align-self: center; min-width: 0; }
.perfkit-live img { max-width: 100%; }
.perfkit-live td, .perfkit-live th { padding: 2px 14px 2px 0; vertical-align: top; }
.perfkit-live pre { line-height: 1.35; overflow-x: auto; user-select: all; }
.perfkit-live .progress-bar { transition: none; }
.perfkit-error { color: var(--jp-error-color1, #d32f2f); }
.perfkit-own input, .perfkit-own select { font-weight: 600;
  box-shadow: inset 3px 0 var(--jp-brand-color1, #1976d2); }
.perfkit-row { font-size: 12px; font-variant-numeric: tabular-nums; overflow: visible; }
.perfkit-row .widget-html { margin: 0; }
.perfkit-row button { margin: 0; padding: 0 4px; text-align: left; font-weight: 600; }
.perfkit-cells { display: flex; }
.perfkit-cells > span { flex: none; box-sizing: border-box; padding: 0 4px; overflow: hidden;
  text-overflow: ellipsis; white-space: nowrap; }
"""


def of_tables(tables: Sequence[Table]) -> Bundle:
    return {
        "text/html": scrub("".join(table.to_html(plain=True) for table in tables)),
        "text/plain": scrub("\n\n".join(table.to_text() for table in tables)),
    }


class Snapshot:
    """Shows a widget and its snapshot, which `make` gives: tables, and perhaps a plot."""

    def __init__(self, children: Sequence[Any], make: Callable[[], list[Bundle]]) -> None:
        style = w.HTML(f"<style>{_STYLE}{blocks.STYLE}</style>", layout=w.Layout(display="none"))
        self.widget = w.VBox([style, *children]).add_class("perfkit-live")
        self._make, self._name = make, secrets.token_hex(8)
        self._shown: list[Bundle] = []

    def display(self) -> None:
        if ipython.in_notebook():
            publish_display_data({"application/javascript": _SCRIPT, "text/plain": ""})
            publish_display_data(self.widget._repr_mimebundle_() | {"text/plain": ""})
            for file in copy_file("").parent.glob("*.json"):
                with contextlib.suppress(OSError):
                    if time.time() - file.stat().st_mtime > KEEP_S:
                        file.unlink()
        self._publish(update=False)

    def refresh(self) -> None:
        if self._shown:
            self._publish(update=True)

    def _publish(self, update: bool) -> None:
        first, *rest = self._make()
        html = f'<div class="perfkit-copy perfkit-copy-{1 + len(rest)}">{first["text/html"]}</div>'
        bundles = [first | {"text/html": html}, *rest]
        if update and bundles == self._shown:
            return
        self._shown = bundles
        for index, bundle in enumerate(bundles):
            name = f"{self._name}-{index}"
            if update:
                with contextlib.suppress(FileError):  # The page itself is still updated.
                    storage.write_text(copy_file(name), json.dumps(bundle), overwrite=True)
            publish_display_data(
                bundle, metadata={COPY: name}, transient={"display_id": name}, update=update
            )


class Memory:
    """JSON for the running cell, or for all notebooks if `shared`. A script remembers nothing."""

    def __init__(self, kind: str, shared: bool = False) -> None:
        cell = ipython.current_cell()
        name = kind if shared else f"{kind}-{artifacts.digest(cell)}"
        self.file = home() / "notebooks" / f"{name}.json" if cell else None

    def load(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.file.read_text("utf-8"))) if self.file else {}
        return {}

    def save(self, data: dict[str, Any]) -> None:
        try:
            if self.file:
                storage.write_text(self.file, json.dumps(data), overwrite=True)
        except FileError as error:
            warn(f"This will be forgotten when the cell is run again. {error}")
