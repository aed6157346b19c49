"""A frame on its way through the pipeline, and the queue where it waits for a request."""

import queue
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from .frame import Frame
from .task import View
from .tensors import Array
from .threads import Stopped, ThreadGroup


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
    inferred: bool = True  # Whether the model is to see it. If not, a stage fills its value in.
    skipped: list["Job"] = field(default_factory=list)  # The frames before it, which go with it.
    thumbnail: Any = None
    trails: dict[int, tuple[tuple[float, float], ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """One frame and its prediction, as `stream` yields them.

    Attributes:
        frame: The source's frame.
        value: What the task made of it: `Detections`, `Classes`, an image, or your own result.
        source: The source's place in a list of sources.
        age_ms: The time since the frame was due.
        inferred: Whether the model saw this frame. If not, its value was filled in.
        time: The frame's time in its source, in seconds.

    Example:
        >>> [result.time for result in pk.stream("video.mp4", "model.xml", max_frames=3)]
        [0.0, 0.1, 0.2]
    """

    frame: Frame
    value: Any
    source: int
    age_ms: float
    inferred: bool = True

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
        self._first: deque[Job] = deque()
        self._open, self._unfinished = set(self._waiting), sources
        # 0 for a frame. Otherwise, the change in the number of things that may still bring one.
        self._news: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._spare_news = 0  # It tells of frames that have been dropped since.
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
            self._add(job, self._waiting[job.source])

    def put_first(self, job: Job) -> None:
        """Add a frame that others are waiting for. The queue must be held."""
        with self._lock:
            self._add(job, self._first)

    def offer(self, job: Job) -> bool:
        """Add a live frame. Did it drop an older one that still waited to be inferred?"""
        with self._lock:
            if job.source not in self._open:
                raise Stopped
            slot = self._waiting[job.source]
            if replaces := job.inferred and any(older.inferred for older in slot):
                self._spare_news += len(slot)
                slot.clear()
            self._add(job, slot)
            return replaces

    def _add(self, job: Job, jobs: deque[Job]) -> None:
        jobs.append(job)
        if self._spare_news:
            self._spare_news -= 1
        else:
            self._news.put(0)

    def hold(self) -> None:
        """Keep the queue from ending with its sources, until `release`."""
        self._news.put(1)

    def release(self) -> None:
        self._news.put(-1)

    def end(self, source: int) -> None:
        with self._lock:
            if source in self._open:
                self._open.remove(source)
                self._news.put(-1)

    def take(self, timeout: float | None = None) -> Job | None:
        """The next frame, or `None` if every source has ended or the time has run out."""
        while self._unfinished:
            try:
                change = self._thread_group.take(self._news, timeout)
            except queue.Empty:
                return None
            self._unfinished += change
            if not change and (job := self._next_in_turn()):
                return job
        return None

    def _next_in_turn(self) -> Job | None:
        with self._lock:
            if self._first:
                return self._first.popleft()
            source = next((source for source, jobs in self._waiting.items() if jobs), None)
            if source is None:
                self._spare_news -= 1
                return None
            self._waiting[source] = jobs = self._waiting.pop(source)
            job = jobs.popleft()
        if source in self._room:
            self._room[source].put(None)
        return job
