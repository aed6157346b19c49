"""`Pipeline`: the lanes of one run, from opening their sources to their results."""

import dataclasses
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .decoder import MAX_THREADS, STALL_S, ask_permission
from .errors import ConfigError, warn
from .frame import Frame
from .lane import Lane
from .plan import Plan
from .reader import Shared
from .settings import VideoSettings
from .sources import SourceLike, is_several, refuse_a_model
from .steps import Job
from .threads import POLL_S, Clock, ThreadGroup, join_at_exit
from .tiles import Tiles
from .whole_image import SuperResolution

MAX_SOURCES = 512
BEHIND = (
    "Decoding fell more than a second behind a live source, which a faster model will not fix. "
    "Ask for a smaller picture or a lower frame rate, or run fewer sources."
)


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


class Pipeline:
    """Entering it opens the sources, side by side. `lead` is the first that gave a frame.

    Then either iterate over `results(plan)`, or call `start(plan)` and `wait`.
    """

    def __init__(
        self,
        source: SourceLike,
        live: bool | None = None,
        max_frames: int | None = None,
        seconds: float | None = None,
        settings: VideoSettings = VideoSettings(),  # noqa: B008 - immutable
        cores: int = os.cpu_count() or 1,
        clock: Clock = time.perf_counter,
    ) -> None:
        self.several = is_several(source)
        listed = list(source) if self.several else [source]  # type: ignore[arg-type]
        if len(listed) > MAX_SOURCES:
            raise ConfigError(
                f"These are {len(listed):,} sources; at most {MAX_SOURCES} run side by side. "
                "For many files, use run_folder."
            )
        for each in listed:
            refuse_a_model(each)
            ask_permission(each)
        self.clock, self.threads = clock, ThreadGroup()
        self.codec_threads = max(1, min(MAX_THREADS, cores // len(listed)))
        self._shared = Shared(
            self.threads,
            clock,
            live,
            max_frames,
            seconds,
            self.codec_threads,
            alone=len(listed) == 1,
            hwaccel=settings.hwaccel,
            skips=settings.step > 1,
        )
        self.lanes = [
            Lane(index, each, self._shared, settings.of_source(index, len(listed)))
            for index, each in enumerate(listed)
        ]
        self.readers = [lane.reader for lane in self.lanes]
        self._reading: list[threading.Event] = []
        self._finishing: list[threading.Event] = []

    def __enter__(self) -> Self:
        try:
            for lane in self.lanes:
                # A reader can block on a network or in the caller's generator.
                self._reading.append(self.threads.start("decode", lane.read, patience=1.0))
            for reader in self.readers:
                while not reader.opened.wait(0.1):  # In steps, for Ctrl-C on Windows.
                    pass
            working = [reader for reader in self.readers if reader.first]
            if not working:
                raise self.readers[0].error or self.threads.error or AssertionError
            for reader in self.readers:
                if reader.error:
                    warn(f"{reader.failure} The other sources go on.")
        except BaseException:
            self.threads.close()
            raise
        self.lead = working[0]
        return self

    def __exit__(self, *_: object) -> None:
        self.threads.close()
        for reader, finished in zip(self.readers, self._reading, strict=False):
            if reader.source and reader.source.address:  # FFmpeg gives up on it by itself.
                join_at_exit(finished, STALL_S)
        for note in self.notes:
            warn(note)

    def start(self, plan: Plan) -> None:
        """Let the frames in. Their results go only to the plan's `write`."""
        self._start(plan, lambda job: self.lanes[job.source].release(job))

    def wait(self, timeout: float) -> bool:
        """Whether every lane has finished within the time. A lane's error is raised here."""
        deadline = time.monotonic() + timeout
        finished = all(lane.wait(max(0, deadline - time.monotonic())) for lane in self._finishing)
        if self.threads.error:
            raise self.threads.error from self.threads.error.__cause__
        return finished

    def results(self, plan: Plan) -> Iterator[Result]:
        """Let the frames in, and yield each one's result, in its source's order."""
        finished: queue.SimpleQueue[Job | None] = queue.SimpleQueue()

        def mark_the_end() -> None:
            for lane in self._finishing:
                lane.wait()
            finished.put(None)

        self._start(plan, finished.put)
        self.threads.start("end", mark_the_end)
        while True:
            try:
                job = finished.get(timeout=POLL_S)  # In steps, for Ctrl-C on Windows.
            except queue.Empty:
                continue
            if job is None:
                self.wait(0)
                return
            self.lanes[job.source].release(job)
            age_ms = 1e3 * (self.clock() - job.due)
            yield Result(job.frame, job.value, job.source, age_ms, job.inferred)

    def _start(self, plan: Plan, deliver: Callable[[Job], None]) -> None:
        shared = self._shared
        if isinstance(plan.task, SuperResolution) and self.shrunk(plan) > 1:
            width, height = plan.port.size_of("W"), plan.port.size_of("H")
            plan.note(
                f"The model takes {width}×{height}, so larger frames are shrunk before they are "
                "enlarged, and lose detail. Give it the frames' own size with --shape (shape=).",
                warns=True,
            )
        for lane in self.lanes:
            self._finishing.append(lane.start(plan, lane.reader.first or self.firsts[0], deliver))
        # For files, the time that the first frame took to read is counted in.
        first_s = 0 if self.live else max(reader.first_s for reader in self.readers)
        shared.began = self.clock() - first_s
        shared.go.set_result(None)
        if shared.seconds and any(reader.sets_its_own_pace for reader in self.readers):
            self.threads.start("limit", self._end_cameras)

    def _end_cameras(self) -> None:
        """By the clock, since a camera that is away gives no frame to tell the time by."""
        self.threads.sleep(self._shared.seconds or 0)
        for lane in self.lanes:
            if lane.reader.sets_its_own_pace:
                lane.end()

    @property
    def firsts(self) -> list[Frame]:
        """The first frame of each source that has given one."""
        return [reader.first for reader in self.readers if reader.first]

    @property
    def first_parts(self) -> list[Frame]:
        """Of each of those, what lies in its source's region."""
        opened = ((lane.reader.first, lane.settings.region) for lane in self.lanes)
        return [each._in_region(region) for each, region in opened if each]

    @property
    def frames(self) -> int:
        """How many have been finished."""
        return sum(lane.finished for lane in self.lanes)

    @property
    def has_one_shape(self) -> bool:
        """Whether later frames can be expected to have the proportions of the first."""
        source = self.lead.source
        return not self.several and bool(source and (source.decoder or source.expected == 1))

    def shrunk(self, plan: Plan) -> float:
        """How many times smaller the model sees a first frame, at most."""
        settings = dataclasses.replace(self.lanes[0].settings, region=None)
        tiles = Tiles(settings, plan.port)
        views = (plan.task._view(each, plan.port, tiles.of(each)[0]) for each in self.first_parts)
        return max(
            float(
                (view.crop[axis + 2] - view.crop[axis]) / (view.place[axis + 2] - view.place[axis])
            )
            for view in views
            for axis in (0, 1)
        )

    @property
    def notes(self) -> list[str]:
        notes = [note for reader in self.readers if reader.source for note in reader.source.notes]
        if any(reader.fell_behind for reader in self.readers):
            notes.append(BEHIND)
        return list(dict.fromkeys(notes))

    @property
    def live(self) -> bool:
        return any(reader.live for reader in self.readers)

    @property
    def began(self) -> float:
        return self._shared.began

    @property
    def files(self) -> list[Path]:
        """What no output may replace, whether or not it could be opened."""
        asked = [Path(f.asked) for f in self.readers if isinstance(f.asked, str | os.PathLike)]
        return asked + [
            file for reader in self.readers if reader.source for file in reader.source.files
        ]

    @property
    def open_ended(self) -> bool:
        """Whether Ctrl-C is the only way for it to end."""
        unlimited = not (self._shared.seconds or self._shared.max_frames)
        return unlimited and any(reader.endless for reader in self.readers)

    @property
    def expected(self) -> int | None:
        """A guess at the number of frames, good only for a progress bar."""
        most = self._shared.max_frames
        counts = [
            min(filter(None, (reader.source.expected, most)), default=0)
            for reader in self.readers
            if reader.source
        ]
        return sum(counts) if all(counts) and not self.live else None
