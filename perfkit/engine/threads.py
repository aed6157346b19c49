"""Stages on their own threads, joined by bounded queues."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

T = TypeVar("T")

POLL_S = 0.05
_END = object()


class Stopped(Exception):
    """Unwinds a stage when the pipeline is stopping."""


class ThreadGroup:
    """The threads of one pipeline. The first error in any of them stops all, and is kept."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._stop = threading.Event()
        self._threads: list[tuple[threading.Thread, threading.Event, float | None]] = []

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
                self._stop.set()
            finally:
                finished.set()

        thread = threading.Thread(target=run, name=f"perfkit-{name}", daemon=True)
        self._threads.append((thread, finished, patience))
        thread.start()
        return finished

    def ahead(
        self,
        name: str,
        items: Iterable[T],
        depth: int,
        counts: Callable[[T], bool] = lambda _: True,
    ) -> Iterator[T]:
        """Produce `items` on a thread, with at most `depth` that count ahead of their consumer."""
        # Two SimpleQueues, which are written in C, cost a fraction of one bounded Queue.
        waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(depth):
            room.put(None)

        def produce() -> None:
            try:
                for item in items:
                    if counts(item):
                        self.take(room)
                    waiting.put(item)
            except Exception as error:  # It waits its turn, so that the items before it are kept.
                waiting.put(error)
            else:
                waiting.put(_END)

        def consume() -> Iterator[T]:
            while (item := self.take(waiting)) is not _END:
                if isinstance(item, Exception):
                    raise item
                if counts(item):
                    room.put(None)
                yield item

        self.start(name, produce)
        return consume()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def take(self, source: "queue.SimpleQueue[T]", timeout: float | None = None) -> T:
        """Wait for an item, unless the pipeline stops first. After `timeout`, raise `Empty`."""
        left = math.inf if timeout is None else timeout
        while not self._stop.is_set():
            try:
                return source.get(timeout=min(POLL_S, left))
            except queue.Empty:
                if (left := left - POLL_S) <= 0:
                    raise
        raise Stopped

    def sleep(self, seconds: float) -> None:
        if self._stop.wait(max(0.0, seconds)):
            raise Stopped

    def wait(self, event: threading.Event) -> None:
        while not event.wait(POLL_S):
            self.sleep(0)

    def close(self) -> None:
        """Stop every thread."""
        self._stop.set()
        began = time.monotonic()
        threads, self._threads = self._threads, []
        for thread, finished, patience in threads:
            if finished.wait(patience and max(0, began + patience - time.monotonic())):
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.close()
        if self.error and (error is None or isinstance(error, Stopped)):
            raise self.error from self.error.__cause__
