"""A configuration's predictions on some frames, to compare with another's."""

import dataclasses
import math
import time
from collections.abc import Sequence

import numpy as np

from perfkit.bench.compiled import open_session
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.errors import ModelError
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.tasks import raw_outputs
from perfkit.tasks.base import Task
from perfkit.tasks.boxes import Detections
from perfkit.tasks.classification import Classes
from perfkit.tasks.predictions import Agreement, Prediction, agreement, ids_by_name
from perfkit.tasks.preprocess import View
from perfkit.tasks.raw_outputs import RawOutputs
from perfkit.tensors import Array
from perfkit.video.frame import Frame
from perfkit.video.source import SAMPLE_VIDEO

GENERATED = 8


def predict(model: Model, config: Config, frames: Sequence[Array] | None) -> list[Prediction]:
    """A result for each fitted frame, or for generated inputs. NaN in any of them is an error.

    They come from this very config, with its batch, its requests and its cache.
    """
    raw = _outputs(model, config, frames)
    if not frames or not model.task:
        return [RawOutputs(each) for each in raw]
    task = model.task._lenient()
    return [
        _decoded(task, each, _view_of(pixels)) for each, pixels in zip(raw, frames, strict=True)
    ]


def predict_on(workload: Workload, count: int) -> list[Prediction]:
    """A result for frames from all over its footage, in their pixels, whatever the model's size."""
    model = workload.model
    if not model.task:
        return predict(model, workload.config, None)
    task, frames = (
        model.task._lenient(),
        inputs.frames_across(workload.footage or SAMPLE_VIDEO, count),
    )
    views = [task._view(frame, model.inputs[0]) for frame in frames]
    raw = _outputs(model, workload.config, [np.atleast_3d(task.prepare(view)) for view in views])
    return [_decoded(task, each, view) for each, view in zip(raw, views, strict=True)]


def how_they_agree(
    found: Sequence[Prediction], expected: Sequence[Prediction], model: Model, reference: Model
) -> Agreement:
    """The agreement of two models' predictions. If there is no measure, its text says why."""
    task, theirs = model.task, reference.task
    shapes = [[port.dims[1:] for port in each.outputs] for each in (model, reference)]
    by_name = isinstance(expected[0], Detections | Classes)
    if type(found[0]) is not type(expected[0]):
        return Agreement(None, "", 0, text="the two models do different tasks")
    if not by_name and shapes[0] != shapes[1]:
        return Agreement(
            None, "", 0, text="their outputs have different shapes, and are not boxes or classes"
        )
    if (
        by_name
        and task
        and theirs
        and task.labels
        and theirs.labels
        and task.labels != theirs.labels
    ):
        if max(ids_by_name(task.labels, theirs.labels)) < 0:
            return Agreement(None, "", 0, text="the two models have no class name in common")
        # A name may stand for two ids, so the reference is numbered by name as well.
        found, expected = (
            [each._numbered_as(theirs.labels) for each in side] for side in (found, expected)
        )
    if task and theirs and task.threshold != theirs.threshold:
        shift = theirs.threshold - task.threshold  # Each model's own threshold counts.
        found = [
            dataclasses.replace(p, scores=p.scores + shift) if isinstance(p, Detections) else p
            for p in found
        ]
    return agreement(found, expected, theirs.threshold if theirs else 0)


def _outputs(model: Model, config: Config, frames: Sequence[Array] | None) -> list[list[Array]]:
    compiled = open_session(model.fixed(config), config, True, time.perf_counter)
    count, batch = len(frames) if frames else GENERATED, compiled.batch
    by_call: dict[int, list[Array]] = {}
    with compiled.session as session:
        session.on_done(lambda token: by_call.update({token[0]: session.outputs(token[1])}))
        # Whole groups of requests: a device that batches them would wait for the rest.
        for call in range(session.requests * math.ceil(count / batch / session.requests)):
            request = session.acquire()
            indices = [(call * batch + place) % count for place in range(batch)]
            if frames:
                session.fill(request, [np.stack([frames[index] for index in indices])])
            else:
                session.fill(request, _generated(session.inputs(request), indices))
            session.submit((call, request))
        session.wait()
    raw = [each for call in sorted(by_call) for each in raw_outputs.split(by_call[call], batch)][
        :count
    ]
    if any(map(raw_outputs.has_nan, raw)):
        raise ModelError("Its outputs hold NaN.")
    return raw


def _generated(buffers: Sequence[Array], indices: Sequence[int]) -> list[Array]:
    """The inputs for these frames. Each frame gets the same values at any batch size."""

    def values(place: int, buffer: Array) -> Array:
        if buffer.ndim < 2:
            return inputs.generate([buffer], place)[0]
        row = buffer[: len(buffer) // len(indices)]
        seeds = (index * len(buffers) + place for index in indices)
        return np.concatenate([inputs.generate([row], seed)[0] for seed in seeds])

    return [values(place, buffer) for place, buffer in enumerate(buffers)]


def _view_of(pixels: Array) -> View:
    """A fitted frame, as if it were the source's."""
    height, width, _ = pixels.shape
    picture = np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3)))
    return View.of(Frame((picture,)), width, height, "stretch")


def _decoded(task: Task, raw: list[Array], view: View) -> Prediction:
    """The task's result if there is a measure of agreement for it, or else the raw outputs."""
    prediction = task._prediction(task.decode(raw, view))
    return RawOutputs(raw) if prediction is None else prediction
