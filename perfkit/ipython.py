"""What perfkit adds to a notebook's kernel."""

import functools
import inspect
import os
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

from perfkit import settings
from perfkit.engine.errors import PerfkitWarning

_OPEN_CALL = re.compile(r"([\w.]+)\((?:(?:[^()]|\([^()]*\))*,)?\s*(\w*)$")


class Stopped(KeyboardInterrupt):
    """The reader pressed Stop. A notebook shows it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return ["Stopped."]


_stopped = threading.Event()  # Set from a Stop to the end of its cell.


def shell() -> Any:
    """The running IPython shell, or `None` in a script."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def in_notebook() -> bool:
    """Whether the shell is a notebook's kernel, and not a terminal."""
    return hasattr(shell(), "kernel")


def cell_metadata() -> dict[str, Any]:
    """What the front end sent with the running cell. JupyterLab sends the cell's own metadata."""
    return shell().get_parent().get("metadata", {}) if in_notebook() else {}


def current_cell() -> tuple[str, str] | None:
    """The notebook's path and the running cell's id, if the front end tells them."""
    if not in_notebook():
        return None
    path = shell().user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    cell = cell_metadata().get("cellId")
    return (path, cell) if path and cell else None


def install(diagnose: Callable[[str, str], object]) -> None:
    """Add completion, the cell magic `diagnose`, short warnings, and a Stop that stops."""
    if running := shell():
        from IPython.core import completer

        if hasattr(completer, "context_matcher"):  # Colab's IPython is older than that.
            running.Completer.custom_matchers.append(
                completer.context_matcher()(_complete_settings)
            )
        running.register_magic_function(diagnose, "cell", "diagnose")
    if in_notebook():
        running.events.register("post_run_cell", _stop_queued_cells)
        running.showtraceback = functools.partial(_show_error, running.showtraceback)
        usual = warnings.formatwarning

        def short(message: Any, category: type[Warning], *where: Any) -> str:
            own = issubclass(category, PerfkitWarning)
            return f"Warning: {message}\n" if own else usual(message, category, *where)

        warnings.formatwarning = short  # type: ignore[assignment]


def was_interrupted(result: object) -> bool:
    """Whether Ctrl-C ended the work behind a result, or behind any of its runs."""
    runs = getattr(result, "runs", result)
    parts = [result, *(runs if isinstance(runs, Sequence) else ())]
    return any(getattr(part, "status", None) == "interrupted" for part in parts)


def stoppable(function: settings.Function) -> settings.Function:
    """For a call that answers Ctrl-C with a partial result, which a notebook would not notice.

    There the result is kept, but nothing more is measured in its cell, and no queued cell runs.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not in_notebook() or threading.current_thread() is not threading.main_thread():
            return function(*args, **keywords)
        if _stopped.is_set():
            raise Stopped
        try:
            result = function(*args, **keywords)
        except KeyboardInterrupt:
            raise Stopped from None
        if was_interrupted(result):
            _stopped.set()
        return result

    return cast(settings.Function, call)


def _show_error(
    usual: Callable[..., None], exc_tuple: Any = None, *args: Any, **keywords: Any
) -> None:
    """A Stop inside perfkit needs no traceback, and nor does what fails for lack of its result."""
    kind, _, trace = exc_tuple or sys.exc_info()
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(trace))
    is_inside = any(name.partition(".")[0] == __package__ for name in modules)
    if _stopped.is_set() or (kind is KeyboardInterrupt and is_inside):
        exc_tuple = Stopped, Stopped(), None
    usual(exc_tuple, *args, **keywords)


def _stop_queued_cells(result: Any) -> None:
    """The kernel drops its queue when a cell fails."""
    if _stopped.is_set() and result and result.success:
        result.error_in_exec = Stopped()
        print("Stopped. What had finished is kept, and no later cell was run.")
    _stopped.clear()


def _complete_settings(context: Any) -> dict[str, Any]:
    """Offer the keywords behind `**settings`, which IPython's own completer cannot see."""
    from IPython.core.completer import SimpleCompletion

    lines = context.full_text.split("\n")[: context.cursor_line]
    names = []
    if call := _OPEN_CALL.search("\n".join([*lines[-20:], context.text_until_cursor])):
        first, *rest = call[1].split(".")
        function = shell().user_ns.get(first)
        for name in rest:
            function = getattr(function, name, None) if inspect.ismodule(function) else None
        names = [name for name in settings.keywords_of(function) if name.startswith(call[2])]
    return {"completions": [SimpleCompletion(f"{name}=", type="param") for name in names]}
