"""A frame on its way through the pipeline, and the queue where it waits for a request."""

import queue
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from perfkit.pipeline.threads import Stopped, ThreadGroup
from perfkit.tasks.preprocess import View
from perfkit.tensors import Array
from perfkit.video.frame import Frame


@dataclass
class Job:
    """`spans` holds the start and end of each stage that it has passed."""

    source: int
    frame: Frame
    due: float
    spans: dict[str, tuple[float, float]]
    view: View | None = None
    pixels: Array | None = None
    request: int = 0
    value: Any = None


@dataclass(frozen=True)
class Result:
    """One frame and its prediction, as `stream` yields them.

    Attributes:
        frame: The source's frame.
        value: What the task made of it: `Detections`, `Classes`, an image, or your own result.
        source: The source's place in a list of sources.
        age_ms: The time since the frame was due.
        time: The frame's time in its source, in seconds.

    Example:
        >>> [result.time for result in pk.stream("video.mp4", "model.xml", max_frames=3)]
        [0.0, 0.1, 0.2]
    """

    frame: Frame
    value: Any
    source: int
    age_ms: float

    @property
    def index(self) -> int:
        """The frame's number in its source. Those that a live source dropped are skipped."""
        return self.frame.index

    @property
    def time(self) -> float:
        return self.frame.time


class FrameQueue:
    """Each source's thread puts frames in, and one thread takes them, in fair shares."""

    def __init__(self, sources: int, depth: int, thread_group: ThreadGroup) -> None:
        self._thread_group, self._lock = thread_group, threading.Lock()
        # In the order of their turns: the source that was served longest ago comes first.
        self._waiting: dict[int, deque[Job]] = {source: deque() for source in range(sources)}
        self._open, self._unfinished = set(self._waiting), sources
        self._news: queue.SimpleQueue[bool] = queue.SimpleQueue()  # A frame, or a source's end.
        self._depth = depth
        self._room: dict[int, queue.SimpleQueue[None]] = {}

    def put(self, job: Job) -> None:
        """Add a file's frame, once there is room for it."""
        if job.source not in self._room:
            self._room[job.source] = queue.SimpleQueue()
            for _ in range(self._depth):
                self._room[job.source].put(None)
        self._thread_group.take(self._room[job.source])
        with self._lock:
            self._waiting[job.source].append(job)
            self._news.put(True)

    def offer(self, job: Job) -> bool:
        """Put a live frame in its source's one slot. Did it replace one that was still there?"""
        with self._lock:
            if job.source not in self._open:
                raise Stopped
            if slot := self._waiting[job.source]:
                slot[0] = job
                return True
            slot.append(job)
            self._news.put(True)
            return False

    def end(self, source: int) -> None:
        with self._lock:
            if source in self._open:
                self._open.remove(source)
                self._news.put(False)

    def take(self, timeout: float | None = None) -> Job | None:
        """The next frame, or `None` if every source has ended or the time has run out."""
        while self._unfinished:
            try:
                is_frame = self._thread_group.take(self._news, timeout)
            except queue.Empty:
                return None
            if is_frame:
                return self._next_in_turn()
            self._unfinished -= 1
        return None

    def _next_in_turn(self) -> Job:
        with self._lock:
            source = next(source for source, jobs in self._waiting.items() if jobs)
            self._waiting[source] = jobs = self._waiting.pop(source)
            job = jobs.popleft()
        if source in self._room:
            self._room[source].put(None)
        return job
