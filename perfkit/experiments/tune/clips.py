"""A model's results on clips of a video, and what a stride would keep of them."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from perfkit.bench import loops
from perfkit.bench.compiled import Compiled
from perfkit.config import Config, video_settings
from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.calls import THEN, Call
from perfkit.engine.crops import Answers, Crops
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ConfigError, ModelError
from perfkit.engine.frame import Frame
from perfkit.engine.motion import thumbnail
from perfkit.engine.predictions import NO_TRACK, Detections
from perfkit.engine.predictor import NAN_WARNING
from perfkit.engine.skipping import Interpolate, Predict
from perfkit.engine.steps import Job, Scenes, Step, Threshold, through
from perfkit.engine.tracking import Tracker
from perfkit.engine.tracks import track_step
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
    weak: Detections | None = None
    crops: int = 0  # That the second model was given.

    def job(self, index: int, **fields: Any) -> Job:
        return Job(0, self.frame(index), 0, {}, **fields)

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
    """The results by frame number, the session's `run` with no timing, and the models' own FPS.

    `crops_s` is the second model's part of a frame's time.
    """

    seen: Mapping[int, Seen]
    run: Run
    fps: float = 0.0
    crops_s: float = 0.0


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
    seen, waiting = dict[int, Seen](), deque[int]()

    def noted(frame: Frame) -> Frame:
        waiting.append(frame.index)
        return frame

    def keep(job: Job) -> None:
        frame, number, small = job.frame, waiting.popleft(), None
        if thumbnails:
            small = thumbnail(frame, config.region, config.tiles or (1, 1))
        facts = frame.start, frame.duration, (frame.width, frame.height), frame.file
        crops = sum(THEN + "infer" in call.spans for call in job.calls)
        seen[number] = Seen(number, *facts, small, job.value, job.inferred, job.weak, crops)

    starts = np.array([clip[0] for clip in clips])
    parts = itertools.groupby(frames, lambda frame: starts.searchsorted(frame.index, "right"))
    with _launched(model, config, video, is_reference) as launched:
        for _, part in parts:
            with pipeline_of(map(noted, part), config) as pipeline:
                deque(pipeline.results(dataclasses.replace(launched.plan, write=keep)), 0)
        if NAN_WARNING in launched.plan.notes:
            raise ModelError("Its outputs hold NaN.")
        run = launched.compiled.run(then=launched.second and launched.second.compiled.run())
        if not timed:
            return Record(seen, run)
        frame_s = math.prod(config.tiles or (1,)) * _seconds_alone(launched.compiled)
        crops_s = 0.0
        if launched.second:
            crops = float(np.mean([each.crops for each in seen.values()]))
            crops_s = crops * _seconds_alone(launched.second.compiled)
        return Record(seen, run, 1 / (frame_s + crops_s), crops_s)


def _seconds_alone(compiled: Compiled) -> float:
    """Of one picture. This takes the session from its predictor, for good."""
    rate = loops.for_a_moment(compiled.session, time.perf_counter, TIMED_S).rate
    return 1 / (rate * compiled.batch) if rate else TIMED_S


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
    # A stride makes a detector lenient by itself, and tracks rest on the true threshold.
    is_true = config._skips_frames or config.then_every
    if isinstance(task, Classification if is_true else Detection | Classification):
        task = task._lenient()
    with contextlib.ExitStack() as stack:
        opened = running(pipeline_of(video.path, config), lambda: (model.with_task(task), config))
        stays_open = is_reference and not model._stateful
        launched = (_until_exit if stays_open else stack).enter_context(opened)
        # The results would be those of other settings. For the reference, any that are right do.
        for checked in () if is_reference else filter(None, (launched.checked, launched.second)):
            checked.refuse_a_fallback()
        if stays_open:
            _kept[key] = launched
        yield launched


def replayed(
    every_frame: Sequence[Seen], config: Config, threshold: float, live: bool = False
) -> list[Seen]:
    """What the pipeline would give under a stride or `then_every`, from every frame's results."""
    settings, scenes = video_settings(config), Scenes()
    if settings.step == 1 and not settings.then_every:
        return list(every_frame)
    jobs: Iterable[Job] = (
        scenes.mark(each.job(index, thumbnail=each.thumbnail if config.adaptive else None))
        for index, each in enumerate(every_frame)
    )
    waiting: deque[Job] = deque()
    steps: list[Step] = []
    if settings.step > 1:
        stride = (Predict if live else Interpolate)(settings, threshold, config.tiles or (1, 1))
        if isinstance(stride, Interpolate):
            stride.ask = waiting.append
        jobs, steps = stride.choose(jobs), [stride]

    def ask(job: Job, row: int) -> Call:
        known = every_frame[job.frame.index].value
        overlap = iou(job.value.xyxy[[row]], known.xyxy)[0]
        return Call({}, value=known.then[overlap.argmax()] if overlap.any() else None)

    if settings.then_every:
        steps += [Threshold(threshold), track_step(settings, live)]
        steps += [Crops(ask, threshold, settings.then_every), Answers(lambda call: call.value)]
    finished: list[Job] = []
    for chosen in jobs:
        waiting.append(chosen)
        while waiting:
            job = waiting.popleft()
            if job.inferred:
                known = every_frame[job.frame.index]
                job.value, job.weak = known.value, known.weak
                job.value = job.value._with(then=None) if settings.then_every else job.value
            finished += through(steps, [job])
    finished += through(steps, [], at_the_end=True)
    return [
        dataclasses.replace(
            each,
            value=job.value,
            inferred=job.inferred,
            weak=job.weak,
            crops=len(job.calls) if settings.then_every else each.crops if job.inferred else 0,
        )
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
        sightings.update(track for track in ids if track != NO_TRACK)
        matched.update(ids[row] for row in pair_up(overlaps(boxes, own)))
        for track, label in zip(ids, boxes.labels, strict=True):
            first.setdefault(track, f"{label} at frame {number}")
    # One sighting may be a flicker, however many frames it stands for.
    objects = [t for t, count in sightings.items() if count >= max(2, MIN_SIGHTINGS / step)]
    lost = [
        f"{first[t]}, for {round(sightings[t] * step)} frames" for t in objects if t not in matched
    ]
    return lost, len(objects)
