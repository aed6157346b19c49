"""A model's results on clips of a video, and what a stride would keep of them."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from perfkit.bench import loops
from perfkit.config import Config, video_settings
from perfkit.engine import skipping
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ConfigError, ModelError
from perfkit.engine.frame import Frame
from perfkit.engine.predictions import Detections, pair_up
from perfkit.engine.predictor import NAN_WARNING
from perfkit.engine.skipping import Interpolate, Predict
from perfkit.engine.steps import Job
from perfkit.engine.tracking import Tracker
from perfkit.engine.whole_image import Classification
from perfkit.footage import Recording
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.tasks.agreement import overlaps
from perfkit.video.launch import Launch, pipeline_of, running

MIN_SIGHTINGS = 3  # Fewer frames of a box are a flicker, and not an object.
MAX_KEPT_PIXELS = 2**27  # Of frames that several candidates are given.
TIMED_S = 0.15

Clip = Sequence[int]  # The rising numbers of frames that go through a pipeline together.
# In the worker: the frames that were read last, and the sessions that stay open.
_decoded: dict[object, list[Frame]] = {}
_kept: dict[object, Launch] = {}
_until_exit = contextlib.ExitStack()


class _Pixelless(Frame):
    def resized(self, *_: Any, **__: Any) -> Any:
        raise ConfigError(
            "A metric is given each frame's result, size and time, but not its pixels."
        )


@dataclass(frozen=True)
class Seen:
    """One frame's result, with what a stride needs of the frame, and none of its pixels."""

    number: int
    start: Fraction
    duration: Fraction
    size: tuple[int, int]
    file: str | None
    thumbnail: Any
    value: Any
    inferred: bool

    def frame(self, index: int) -> Frame:
        planes = (_blank(self.size),)
        return _Pixelless(
            planes, index=index, start=self.start, duration=self.duration, file=self.file
        )


@functools.lru_cache(64)
def _blank(size: tuple[int, int]) -> Any:
    return np.broadcast_to(np.uint8(0), (*size[::-1], 3))


@dataclass(frozen=True)
class Record:
    """The results by frame number, the session's `run` with no timing, and the model's own FPS."""

    seen: Mapping[int, Seen]
    run: Run
    fps: float = 0.0


def record(
    model: Model,
    config: Config,
    video: Recording,
    clips: Sequence[Clip],
    is_reference: bool = False,
    thumbnails: bool = False,
    timed: bool = False,
) -> Record:
    """Run the real pipeline on each clip. On every frame, boxes just under the threshold stay."""
    frames = _frames(video, tuple(itertools.chain(*clips)))
    seen, waiting = {}, deque[int]()

    def noted(frame: Frame) -> Frame:
        waiting.append(frame.index)
        return frame

    starts = np.array([clip[0] for clip in clips])
    parts = itertools.groupby(frames, lambda frame: starts.searchsorted(frame.index, "right"))
    with _launched(model, config, video, is_reference) as launched:
        for _, part in parts:
            with pipeline_of(map(noted, part), config) as pipeline:
                for result in pipeline.results(launched.plan):
                    frame, number = result.frame, waiting.popleft()
                    small = skipping.thumbnail(frame, config.region) if thumbnails else None
                    facts = frame.start, frame.duration, (frame.width, frame.height), frame.file
                    seen[number] = Seen(number, *facts, small, result.value, result.inferred)
        if NAN_WARNING in launched.plan.notes:
            raise ModelError("Its outputs hold NaN.")
        compiled = launched.compiled
        if not timed:
            return Record(seen, compiled.run())
        # This takes the session from its predictor, for good.
        rate = loops.for_a_moment(compiled.session, time.perf_counter, TIMED_S).rate or 0
        return Record(seen, compiled.run(), rate * compiled.batch)


def boxes_in_tiles(
    model: Model, config: Config, video: Recording, numbers: Clip, across: int
) -> int:
    """How many boxes are found where each frame is cut into so many tiles, across and down."""

    def tiles(frame: Frame) -> Iterator[Frame]:
        x0, y0, x1, y1 = frame._area(config.region)
        xs, ys = (
            np.linspace(*ends, across + 1, dtype=int).tolist() for ends in ((x0, x1), (y0, y1))
        )
        for column, row in np.ndindex(across, across):
            yield frame._part((xs[column], ys[row], xs[column + 1], ys[row + 1]))

    count, whole = 0, config.replace(region=None)
    parts = itertools.chain.from_iterable(map(tiles, video.read(numbers)))
    with running(pipeline := pipeline_of(parts, whole), lambda: (model, whole)) as launched:
        for result in pipeline.results(launched.plan):
            corners, size = result.value.xyxy, np.array([result.frame.width, result.frame.height])
            # One that touches a tile's edge may be a part of something larger.
            inside = (corners[:, :2] > 0.01 * size) & (corners[:, 2:] < 0.99 * size)
            count += int((inside.all(axis=1) | (across == 1)).sum())
    return count


def _frames(video: Recording, numbers: tuple[int, ...]) -> Iterable[Frame]:
    if len(numbers) * video.size[0] * video.size[1] > MAX_KEPT_PIXELS:
        return video.read(numbers)
    if (video.path, numbers) not in _decoded:
        _decoded.clear()
        _decoded[video.path, numbers] = list(video.read(numbers))
    return _decoded[video.path, numbers]


@contextlib.contextmanager
def _launched(
    model: Model, config: Config, video: Recording, is_reference: bool
) -> Iterator[Launch]:
    key, task = (model.path, config), model.fixed(config).require_task()
    if is_reference and key in _kept:
        yield _kept[key]
        return
    # A stride makes a detector lenient by itself.
    if isinstance(task, Classification if config._skips_frames else Detection | Classification):
        task = task._lenient()
    with contextlib.ExitStack() as stack:
        opened = running(pipeline_of(video.path, config), lambda: (model.with_task(task), config))
        stays_open = is_reference and not model._stateful
        launched = (_until_exit if stays_open else stack).enter_context(opened)
        # The results would be those of other settings. For the reference, any that are right do.
        if not is_reference:
            launched.checked.refuse_a_fallback()
        if stays_open:
            _kept[key] = launched
        yield launched


def replayed(
    every_frame: Sequence[Seen], config: Config, threshold: float, live: bool = False
) -> list[Seen]:
    """What the pipeline would give under a stride, from the results of every frame of a clip."""
    if not config._skips_frames:
        return list(every_frame)
    stage = (Predict if live else Interpolate)(
        video_settings(config), threshold, every_frame[0].frame(0)._area(config.region)
    )
    waiting: deque[Job] = deque()
    if isinstance(stage, Interpolate):
        stage.ask = waiting.append
    jobs = (
        Job(0, each.frame(index), 0, {}, thumbnail=each.thumbnail if config.adaptive else None)
        for index, each in enumerate(every_frame)
    )
    finished: list[Job] = []
    for chosen in stage.choose(jobs):
        waiting.append(chosen)
        while waiting:
            job = waiting.popleft()
            job.value = every_frame[job.frame.index].value if job.inferred else None
            finished += stage.process(job)
    return [
        dataclasses.replace(each, value=job.value, inferred=job.inferred)
        for each, job in zip(every_frame, finished, strict=True)
    ]


def inferred_share(found: Iterable[Seen]) -> float:
    return float(np.mean([each.inferred for each in found]))


def objects_missed(
    found: Mapping[int, Seen], expected: Mapping[int, Seen], threshold: float, step: float
) -> tuple[list[str], int]:
    """The reference's objects that the candidate never finds, and how many objects it has.

    The reference is known on one frame in `step`. In between, the candidate's boxes lead its
    tracks on.
    """
    tracker, sightings = Tracker(), Counter[int]()
    first: dict[int, str] = {}
    matched: set[int] = set()
    for number, ours in found.items():
        if not isinstance(ours.value, Detections):
            return [], 0
        own = ours.value.filter(min_score=threshold)
        if number not in expected:
            matched.update(tracker.update(own, float(ours.start)).tolist())
            continue
        boxes = expected[number].value.filter(min_score=threshold)
        ids = tracker.update(boxes, float(ours.start)).tolist()
        sightings.update(ids)
        matched.update(ids[row] for row in pair_up(overlaps(boxes, own)))
        for track, label in zip(ids, boxes.labels, strict=True):
            first.setdefault(track, f"{label} at frame {number}")
    # One sighting may be a flicker, however many frames it stands for.
    objects = [t for t, count in sightings.items() if count >= max(2, MIN_SIGHTINGS / step)]
    lost = [
        f"{first[t]}, for {round(sightings[t] * step)} frames" for t in objects if t not in matched
    ]
    return lost, len(objects)
