"""A second model on each box: submitting the crops, and giving the boxes their results."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .calls import Call, Caller
from .frame import Box, Frame
from .predictions import NO_TRACK, carried_result
from .steps import Job, Step, boxes_of
from .tensors import Array
from .threads import ThreadGroup

# Starts the second model on one of a job's boxes, by its row.
Ask = Callable[[Job, int], Call]


class _Known(NamedTuple):
    call: Call
    box: Array
    time: float
    is_sure: bool  # A box that was filled in may have missed its object.


class Crops(Step):
    """Submits each box that passes the threshold. With `every`, a track's result lasts so long."""

    def __init__(self, ask: Ask, threshold: float, every: float | None) -> None:
        self._ask, self._threshold, self._every = ask, threshold, every
        self._known: dict[int, _Known] = {}

    def process(self, job: Job) -> Iterable[Job]:
        if not job.inferred and not self._every:  # Its boxes will bring their results along.
            return (job,)
        found, time = boxes_of(job.value, "then"), job.frame._moment[0]
        keys = job.keys.tolist() if job.keys is not None else [NO_TRACK] * len(found)
        crops: list[tuple[Call, Array] | None] = []
        calls = []
        for row, (key, score) in enumerate(zip(keys, found.scores.tolist(), strict=True)):
            known = self._known.get(key)
            if score < self._threshold:
                crops.append(None)
                continue
            if not known or (job.inferred and not self._is_fresh(known, time)):
                known = _Known(self._ask(job, row), found.xyxy[row], time, job.inferred)
                calls.append(known.call)
            if key != NO_TRACK:
                self._known[key] = known
            crops.append((known.call, known.box))
        job.crops, job.calls = crops, [*job.calls, *calls]
        if len(self._known) > 2 * len(keys) + 16:
            kept = set(keys).union(k for k, v in self._known.items() if self._is_fresh(v, time))
            self._known = {key: known for key, known in self._known.items() if key in kept}
        return (job,)

    def _is_fresh(self, known: _Known, time: float) -> bool:
        return known.is_sure and time - known.time < (self._every or 0) - 1e-6


class Answers(Step):
    """Waits for the crops' results, and puts them with their boxes."""

    def __init__(self, result: Callable[[Call], Any]) -> None:
        self._result = result

    def process(self, job: Job) -> Iterable[Job]:
        if job.crops is not None:
            pairs = zip(job.crops, job.value.xyxy, strict=True)
            results = [crop and self._at(box, *crop) for crop, box in pairs]
            job.value, job.crops = job.value._with(then=tuple(results)), None
        return (job,)

    def _at(self, box: Array, call: Call, was: Array) -> Any:
        result = self._result(call)
        return result if (box == was).all() else carried_result(result, was, box)


def asking(caller: Caller, threads: ThreadGroup, most: int) -> Ask:
    """It waits while the `most` crops are in flight, so that a crowd cannot fill the memory."""
    in_flight: deque[Any] = deque()

    def ask(job: Job, row: int) -> Call:
        if len(in_flight) == most:
            threads.result(in_flight.popleft())
        call = caller.submit(job.frame, area_of(job.value.xyxy[row], job.frame))
        in_flight.append(call.inference)
        return call

    return ask


def area_of(xyxy: Array, frame: Frame) -> Box:
    """The pixels of a box: at least one, and within the frame."""
    size = np.array([frame.width, frame.height])
    start, end = np.nan_to_num(xyxy).reshape(2, 2)
    x0, y0 = start.clip(0, size - 1).astype(int).tolist()
    x1, y1 = end.clip((x0 + 1, y0 + 1), size).astype(int).tolist()
    return x0, y0, x1, y1
