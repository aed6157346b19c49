"""How long work reports on itself."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """Plain tqdm leaves a thread behind, and on some Pythons a process that watches its lock."""

    monitor_interval = 0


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
    picture = _Picture()
    if not progress:
        yield picture.show
        return
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    shape = "{desc} {bar:20} {elapsed}{postfix}"
    # A log gets a line now and then; a screen gets a bar that clears itself.
    pause = 0.5 if live else 10
    with Bar(bar_format=shape, leave=False, mininterval=pause, miniters=0, delay=pause) as bar:

        def show(update: Progress) -> None:
            picture.show(update)
            bar.total = update.total and max(update.total, update.done)
            bar.set_description_str(update.phase, refresh=False)
            bar.set_postfix_str(f"{update.fps:.1f} FPS" if update.fps else "", refresh=False)
            bar.n = update.done
            bar.update(0)

        yield show


class _Picture:
    """One output of a notebook's cell, which each new picture replaces."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, update: Progress) -> None:
        if update.jpeg and "ipykernel" in sys.modules:
            from IPython.display import Image, display

            if self._handle:
                self._handle.update(Image(update.jpeg))
            else:
                self._handle = display(Image(update.jpeg), display_id=True)
