"""From a config's levers to each source's stages, wired to the pipeline's queue."""

import queue
from collections.abc import Iterable, Iterator

from perfkit.config import Config
from perfkit.engine import steps
from perfkit.engine.detectors import Detection
from perfkit.engine.lane import Job
from perfkit.engine.pipeline import ReaderGroup
from perfkit.engine.reader import SourceReader
from perfkit.engine.skipping import ADAPTIVE_STRIDE, Interpolate, Predict, Stride
from perfkit.engine.task import Task

HELD_BYTES = 48 * 2**20  # Of frames that wait for a later one's result, unless one stride is more.
HELD_STRIDES = 6
MAX_STRIDE_BYTES = 256 * 2**20  # A longer stride is predicted, and not interpolated.


class Levers:
    """Every source's stages. `task` is what to decode with, and may keep weaker boxes."""

    def __init__(self, readers: ReaderGroup, task: Task, config: Config) -> None:
        self._readers, self._config, self._threshold = readers, config, task.threshold
        # A box that scores 0.55 and then 0.45 is one object, which fades on the way.
        self._fades = config._skips_frames and isinstance(task, Detection)
        self.task = task._lenient() if self._fades else task
        self.notes: list[str] = []
        self._stages = [self._of(reader) for reader in readers.readers]
        if (config.stride or 1) > 1 and not config.adaptive:
            self.notes.append(
                f"Whatever shows for under {config.stride} frames may be missed. With adaptive, "
                "it is looked for."
            )

    @property
    def tracks(self) -> int | None:
        tracking = [s for own in self._stages for s in own if isinstance(s, steps.Track)]
        return sum(stage.tracker.count for stage in tracking) if tracking else None

    def applied(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            yield from steps.through(self._stages[job.source], job)

    def _of(self, reader: SourceReader) -> list[steps.Stage]:
        config, own = self._config, list[steps.Stage]()
        if config.classes:
            own.append(steps.Classes(config.classes))
        if config._skips_frames:
            own.append(self._stride(reader))
        if self._fades:
            own.append(steps.Threshold(self._threshold))
        return own + [steps.Track()] * config.track

    def _stride(self, reader: SourceReader) -> Stride:
        first = reader.first or self._readers.lead.first
        assert first
        settings = self._config, self._threshold, first._area(self._config.region)
        stride = self._config.stride or ADAPTIVE_STRIDE
        frame_bytes = sum(plane.nbytes for plane in first.planes)
        if reader.live or stride * frame_bytes > MAX_STRIDE_BYTES:
            if not reader.live:
                self.notes.append(
                    "So long a stride cannot be held, so boxes were predicted and not interpolated."
                )
            predict = Predict(*settings, phase=reader.index * reader.live)
            reader.choose = predict.choose
            return predict
        stage, frame_queue = Interpolate(*settings), self._readers.frame_queue
        room: queue.SimpleQueue[None] = queue.SimpleQueue()
        affordable = HELD_BYTES // (frame_bytes * len(self._readers.readers))

        def make_room(count: int) -> None:
            for _ in range(count):
                room.put(None)

        def held(jobs: Iterable[Job]) -> Iterator[Job]:
            for job in jobs:
                yield job
                self._readers.thread_group.take(room)

        def choose(jobs: Iterable[Job]) -> Iterator[Job]:
            for job in stage.choose(held(jobs)):
                frame_queue.hold()  # Its stretch may yet ask for more.
                yield job

        def done(count: int) -> None:
            make_room(count)
            frame_queue.release()

        make_room(max(stride + 1, min(affordable, HELD_STRIDES * stride)))
        reader.choose, stage.ask, stage.done = choose, frame_queue.put_first, done
        return stage
