"""A widget's snapshot: the tables and the plot that a saved notebook shows without a kernel."""

import json
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w
from IPython.display import publish_display_data

from perfkit import ipython
from perfkit.engine.tables import Table
from perfkit.redact import scrub
from perfkit.reporting import blocks
from perfkit.widgets.cell_state import CellState

Bundle = dict[str, Any]

COPY = "perfkit_copy"  # In an output's metadata: the name of the snapshot that it shows.
_SHOWN: "weakref.WeakSet[Snapshot]" = weakref.WeakSet()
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
.perfkit-live a { color: var(--jp-content-link-color, #0d47a1); text-decoration: underline; }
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
    """Shows a widget and its snapshot, which `make` gives. That also carries the cell's `state`."""

    def __init__(
        self, children: Sequence[Any], make: Callable[[], list[Bundle]], state: CellState
    ) -> None:
        style = w.HTML(f"<style>{_STYLE}{blocks.STYLE}</style>", layout=w.Layout(display="none"))
        self.widget = w.VBox([style, *children]).add_class("perfkit-live")
        self._make, self._state, self._name = make, state, secrets.token_hex(8)
        self._sent: dict[str, tuple[Bundle, dict[str, Any]]] = {}

    def display(self) -> None:
        if ipython.in_notebook():
            publish_display_data({"application/javascript": _SCRIPT, "text/plain": ""})
            view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
            publish_display_data({blocks.WIDGET_VIEW: view, "text/plain": ""})
        _SHOWN.add(self)
        self._publish(update=False)

    def refresh(self) -> None:
        if self in _SHOWN:
            self._publish(update=True)

    def close(self) -> None:
        _SHOWN.discard(self)
        self.widget.close()

    def _publish(self, update: bool) -> None:
        first, *rest = self._make()
        html = f'<div class="perfkit-copy perfkit-copy-{1 + len(rest)}">{first["text/html"]}</div>'
        outputs = [(first | {"text/html": html}, self._state.metadata), *((b, {}) for b in rest)]
        for index, output in enumerate(outputs):
            name = f"{self._name}-{index}"
            if not update or output != self._sent.get(name):
                self._sent[name] = output
                self._send(name, update)

    def _send(self, name: str, update: bool) -> None:
        bundle, metadata = self._sent[name]
        publish_display_data(
            bundle, metadata={COPY: name, **metadata}, transient={"display_id": name}, update=update
        )


def publish_all() -> None:
    """Bring a page up to date. The JupyterLab extension calls this when it connects."""
    for snapshot in list(_SHOWN):
        for name in list(snapshot._sent):
            snapshot._send(name, update=True)
