"""How long work reports on itself."""

import contextlib
import io
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from perfkit import ipython


class Bar(tqdm):  # type: ignore[type-arg]
    """A bar that clears itself. A log gets a line now and then.

    In a notebook it is an output of its own, since whatever goes to stderr leaves a red strip.
    """

    monitor_interval = 0  # Plain tqdm leaves a thread behind.

    def __init__(self, **options: Any) -> None:
        self._output = _Output()
        pause = 0.5 if ipython.in_notebook() or sys.stderr.isatty() else 10
        stream = io.StringIO() if ipython.in_notebook() else sys.stderr
        super().__init__(file=stream, leave=False, mininterval=pause, delay=pause, **options)

    @classmethod
    def make_way(cls) -> None:
        """Clear the line for a message. A bar that was showing comes back with its next update."""
        for bar in list(cls._instances):  # type: ignore[attr-defined]
            if bar.last_print_t >= bar.start_t + bar.delay:
                bar.clear()

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if not ipython.in_notebook():
            return super().display(msg, pos)
        self._output.show({} if msg == "" else {"text/plain": str(self)})
        return False


Bar.set_lock(threading.RLock())


@dataclass(frozen=True)
class Progress:
    """How far some work has come, as a `progress=` function is told.

    Attributes:
        phase: What is being done.
        done: Frames of a video, seconds of a benchmark, or rounds of a sweep.
        total: What `done` will come to, if that is known.
        fps: The speed so far.
        jpeg: The latest annotated frame, if `show` was asked for.

    Example:
        >>> updates = []
        >>> run = pk.benchmark("model.xml", max_frames=10, progress=updates.append)
        >>> updates[-1].phase
        'Measuring'
    """

    phase: str
    done: float = 0
    total: float | None = None
    fps: float | None = None
    jpeg: bytes | None = None  # The latest annotated frame, if a preview was asked for.


Listener = Callable[[Progress], None]


def ignore_progress(_: Progress) -> None:
    """The listener for work that nobody watches."""


@contextlib.contextmanager
def progress_listener(progress: bool | Listener) -> Iterator[Listener]:
    """A listener for a `progress=` argument: the caller's own, a bar on stderr, or silence."""
    if not isinstance(progress, bool):
        yield progress
        return
    picture = _Output()

    def show_picture(update: Progress) -> None:
        if update.jpeg and ipython.in_notebook():
            picture.show({"image/jpeg": update.jpeg, "text/plain": "The latest frames"})

    if not progress:
        yield show_picture
        return
    with Bar(bar_format="{desc} {bar:20} {elapsed}{postfix}", miniters=0) as bar:

        def show(update: Progress) -> None:
            show_picture(update)
            bar.total = update.total and max(update.total, update.done)
            bar.set_description_str(update.phase, refresh=False)
            bar.set_postfix_str(f"{update.fps:.1f} FPS" if update.fps else "", refresh=False)
            bar.n = update.done
            bar.update(0)

        yield show


class _Output:
    """One output of a notebook's cell, which each new MIME bundle replaces."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: dict[str, Any]) -> None:
        from IPython.display import display

        if self._handle:  # `display` would skip an empty bundle.
            transient = {"display_id": self._handle.display_id}
            ipython.shell().display_pub.publish(bundle, transient=transient, update=True)
        elif bundle:
            self._handle = display(bundle, raw=True, display_id=True)
