"""The threads of one pipeline, which stop together."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

Clock = Callable[[], float]

POLL_S = 0.05


def join_at_exit(finished: threading.Event, seconds: float) -> None:
    """For a thread in native code that calls back, which crashes once Python has shut down."""

    def wait() -> None:
        with contextlib.suppress(KeyboardInterrupt):
            finished.wait(max(0, deadline - time.monotonic()))

    deadline = time.monotonic() + seconds
    if not finished.is_set():
        atexit.register(wait)


class Stopped(Exception):
    """Unwinds a thread when the pipeline is stopping."""


class ThreadGroup:
    """The first error in any of its threads stops all, and is kept.

    A thread that waits on something of its own adds a function that wakes it to `on_stop`.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.on_stop: list[Callable[[], None]] = []
        self._stop = threading.Event()
        self._threads: list[tuple[threading.Thread, float | None]] = []

    def start(
        self, name: str, work: Callable[[], None], patience: float | None = None
    ) -> threading.Event:
        """Run `work` on a thread. Closing waits for it, or for `patience` seconds at most."""
        finished = threading.Event()

        def run() -> None:
            try:
                work()
            except Stopped:
                pass
            except BaseException as error:
                self.error = self.error or error
                self.stop()
            finally:
                finished.set()

        thread = threading.Thread(target=run, name=f"perfkit-{name}", daemon=True)
        self._threads.append((thread, patience))
        thread.start()
        return finished

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def stop(self) -> None:
        self._stop.set()
        for wake in self.on_stop:
            wake()

    def sleep(self, seconds: float) -> None:
        if self._stop.wait(max(0.0, seconds)):
            raise Stopped

    def result(self, future: "Future[T]") -> T:
        """Wait for a future, unless the pipeline stops first."""
        while not self._stop.is_set():
            with contextlib.suppress(TimeoutError):
                return future.result(POLL_S)
        raise Stopped

    def close(self) -> None:
        """Stop every thread, and wait for it. Ctrl-C ends only the wait for those with patience."""
        self.stop()
        threads, self._threads = self._threads, []
        for thread, patience in threads:
            if patience is None:
                thread.join()
        with contextlib.suppress(KeyboardInterrupt):
            began = time.monotonic()
            for thread, patience in threads:
                thread.join(max(0, began + (patience or 0) - time.monotonic()))
