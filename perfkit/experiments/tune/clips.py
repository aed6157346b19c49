"""Unbroken clips of a video, the model's results on them, and what a stride would keep."""

import contextlib
import dataclasses
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.config import Config, video_settings
from perfkit.engine import skipping
from perfkit.engine.frame import Frame, without_pixels
from perfkit.engine.predictions import Detections, Prediction, pair_up
from perfkit.engine.skipping import Interpolate, Predict
from perfkit.engine.sources import Source
from perfkit.engine.steps import Job
from perfkit.engine.storage import PathLike
from perfkit.engine.tracking import Tracker
from perfkit.models.model import Model
from perfkit.tasks.agreement import Agreement, agreement, comparable, overlaps
from perfkit.video.run_video import stream

MAX_FRAMES = 6000  # Frames further in than this would take too long to get to.
SHIFTS = (0.5, 1, 0.25, 0.75)  # How far an empty clip moves, of the way to the next.
MIN_SIGHTINGS = 3  # Fewer frames of a box are a flicker, and not an object.


@dataclass(frozen=True)
class Clip:
    """Some consecutive frames of a video, as a source."""

    video: PathLike
    start: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Frame]:
        with contextlib.closing(Source(self.video, threads=2)) as source:
            yield from itertools.islice(source.frames(), self.start, self.start + self.length)


def plan(video: PathLike, affordable: int) -> list[Clip]:
    """An even number of clips from all over the video, of that many frames in all."""
    with contextlib.closing(Source(video, threads=2)) as source:
        total = sum(1 for _ in source.frames(MAX_FRAMES))  # A file's own count may be false.
    count = 2 * int(np.clip(min(total, affordable) // 120, 1, 5))
    length = max(1, min(total, max(affordable, 96)) // count)
    return [Clip(video, place * total // count, length) for place in range(count)]


@dataclass(frozen=True)
class Seen:
    """One frame's result, with what a stride needs of the frame, and none of its pixels."""

    frame: Frame
    thumbnail: Any
    value: Any
    inferred: bool


Record = list[list[Seen]]  # For each clip.


def record(model: Model, config: Config, clips: Sequence[Clip], lenient: bool) -> Record:
    """Run the real pipeline on each clip."""
    task = model.fixed(config).require_task()
    records: Record = [[] for _ in clips]
    for result in stream(
        list(clips), model, task=task._lenient() if lenient else task, config=config, live=False
    ):
        value = comparable(task, result.value)
        thumbnail = skipping.thumbnail(result.frame, config.region)
        records[result.source].append(
            Seen(without_pixels(result.frame), thumbnail, value, result.inferred)
        )
    return records


def with_objects(
    parts: list[Clip], infer: Callable[[list[Clip]], Record], threshold: float
) -> tuple[list[Clip], Record]:
    """The clips with their results. Empty ones move on, until two have something to find."""
    chosen, found = list(parts), infer(parts)
    room = parts[1].start - parts[0].length
    for shift in dict.fromkeys(int(share * room) for share in SHIFTS if share * room >= 1):
        empty = [place for place, seen in enumerate(found) if _is_empty(seen, threshold)]
        if len(parts) - len(empty) >= 2:
            break
        moved = [dataclasses.replace(parts[p], start=parts[p].start + shift) for p in empty]
        for place, part, seen in zip(empty, moved, infer(moved), strict=True):
            chosen[place], found[place] = part, seen
    return chosen, found


def _is_empty(seen: list[Seen], threshold: float) -> bool:
    is_detector = all(isinstance(each.value, Detections) for each in seen)
    return is_detector and not _boxes(seen, threshold)


def _boxes(seen: list[Seen], threshold: float) -> int:
    found = (each.value for each in seen if isinstance(each.value, Detections))
    return sum(int((each.scores >= threshold).sum()) for each in found)


def halves(reference: Record, threshold: float) -> tuple[list[int], list[int]]:
    """The places of the clips to search on and to check on. Each gets its share of objects."""
    ranked = sorted(range(len(reference)), key=lambda place: -_boxes(reference[place], threshold))
    return sorted(ranked[::2]), sorted(ranked[1::2])


def replayed(every_frame: Record, config: Config, threshold: float, live: bool = False) -> Record:
    """What the pipeline would give under a stride, from the results of every frame."""
    if not config._skips_frames:
        return every_frame
    return [_replayed(seen, config, threshold, live) for seen in every_frame]


def _replayed(seen: list[Seen], config: Config, threshold: float, live: bool) -> list[Seen]:
    stage = (Predict if live else Interpolate)(
        video_settings(config), threshold, seen[0].frame._area(config.region)
    )
    waiting: deque[Job] = deque()
    if isinstance(stage, Interpolate):
        stage.ask = waiting.append
    thumbnails = [each.thumbnail if config.adaptive else None for each in seen]
    jobs = (
        Job(0, each.frame, 0, {}, thumbnail=t) for each, t in zip(seen, thumbnails, strict=True)
    )
    results = []
    for chosen in stage.choose(jobs):
        waiting.append(chosen)
        while waiting:
            job = waiting.popleft()
            job.value = seen[job.frame.index].value if job.inferred else None
            results += [Seen(j.frame, None, j.value, j.inferred) for j in stage.process(job)]
    return results


def inferred_share(found: Record) -> float:
    return float(np.mean([each.inferred for seen in found for each in seen]))


def compared(found: Record, expected: Record, threshold: float) -> Agreement:
    def values(records: Record) -> list[Prediction]:
        return [each.value for seen in records for each in seen]

    return agreement(values(found), values(expected), threshold)


def missed(
    found: Record, expected: Record, clips: Sequence[Clip], threshold: float
) -> tuple[list[str], int]:
    """The reference's objects that have a partner on none of their frames, and how many it has."""
    lost, total = [], 0
    for ours, theirs, clip in zip(found, expected, clips, strict=True):
        tracker, sightings = Tracker(), Counter[int]()
        first: dict[int, str] = {}
        matched: set[int] = set()
        for mine, reference in zip(ours, theirs, strict=True):
            if not isinstance(reference.value, Detections):
                return [], 0
            boxes = reference.value.filter(min_score=threshold)
            ids = tracker.update(boxes, reference.frame.time).tolist()
            sightings.update(ids)
            matched.update(
                ids[row] for row in pair_up(overlaps(boxes, mine.value.filter(min_score=threshold)))
            )
            for track, label in zip(ids, boxes.labels, strict=True):
                first.setdefault(track, f"{label} at frame {clip.start + reference.frame.index}")
        objects = [track for track, count in sightings.items() if count >= MIN_SIGHTINGS]
        lost += [f"{first[t]}, for {sightings[t]} frames" for t in objects if t not in matched]
        total += len(objects)
    return lost, total
