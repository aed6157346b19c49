"""A configuration's predictions on some frames, to compare with another's."""

import dataclasses
import time
from collections.abc import Sequence

import numpy as np

from perfkit.bench import answers
from perfkit.bench.answers import Outputs
from perfkit.bench.compiled import open_session
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ModelError
from perfkit.engine.frame import without_pixels
from perfkit.engine.predictions import Detections, Prediction, ids_by_name
from perfkit.engine.predictor import has_nan
from perfkit.engine.tensors import Array
from perfkit.engine.whole_image import Classes
from perfkit.footage import SAMPLE_VIDEO, sample
from perfkit.models.inputs import view_of
from perfkit.models.model import Model
from perfkit.results.run import Quality, Run
from perfkit.tasks.agreement import Agreement, agreement, numbered_as

MAX_HELD, MAX_FRAMES = 32, 256
MORE_WITHIN_S = 5  # A slower model is not given more frames.


def predict(
    model: Model, config: Config, frames: Sequence[Array] | None, plain: bool = False
) -> list[Prediction]:
    """A result for each fitted frame, or for generated inputs. NaN in any of them is an error.

    They come from this very config, with its batch, its requests and its cache, or else from one
    `plain` f32 request of its runtime.
    """
    views = [view_of(pixels) for pixels in frames or ()]
    return answers.decoded(model.task, _outputs(model, config, frames, plain), views)


def predict_on(workload: Workload, count: int) -> list[Prediction]:
    """A result for frames from all over its footage, in their pixels, whatever the model's size."""
    model = workload.model
    if not model.task:
        return predict(model, workload.config, None)
    task, views, pictures = model.task, [], []
    for frame in sample(workload.footage or SAMPLE_VIDEO, count):
        view = task._view(frame, model._image)
        pictures.append(np.atleast_3d(task.prepare(view)))
        if count > MAX_HELD:  # Only a detector is given so many, and it needs no pixels to decode.
            view = dataclasses.replace(view, frame=without_pixels(frame))
        views.append(view)
    return answers.decoded(task, _outputs(model, workload.config, pictures), views)


def predict_enough(workload: Workload, count: int) -> tuple[int, list[Prediction]]:
    """As `predict_on`, with the count. That grows until half so many frames show an object."""
    wanted, began = count / 2, time.perf_counter()
    found = predict_on(workload, count)
    while isinstance(workload.model.task, Detection) and len(found) == count < MAX_FRAMES:
        shown = sum(len(each) > 0 for each in found if isinstance(each, Detections))
        if shown >= wanted or time.perf_counter() - began > MORE_WITHIN_S:
            break
        count = min(MAX_FRAMES, 4 * count)
        found = predict_on(workload, count)
    return count, found


def how_they_agree(
    found: Sequence[Prediction], expected: Sequence[Prediction], model: Model, reference: Model
) -> Agreement:
    """The agreement of two models' predictions. If there is no measure, its text says why."""
    task, theirs = model.task, reference.task
    by_name = isinstance(expected[0], Detections | Classes)
    if type(found[0]) is not type(expected[0]):
        return not_compared("the two models do different tasks")
    if not by_name and output_shapes(model) != output_shapes(reference):
        return not_compared("their outputs have different shapes, and are not boxes or classes")
    ours, names = (each.labels if each else () for each in (task, theirs))
    if by_name and ours and names and ours != names:
        if max(ids_by_name(ours, names)) < 0:
            return not_compared("the two models have no class name in common")
        # A name may stand for two ids, so the reference is numbered by name as well.
        found, expected = (
            [numbered_as(each, names) for each in side] for side in (found, expected)
        )
    if task and theirs and task.threshold != theirs.threshold:
        shift = theirs.threshold - task.threshold  # Each model's own threshold counts.
        found = [
            dataclasses.replace(p, scores=p.scores + shift) if isinstance(p, Detections) else p
            for p in found
        ]
    return agreement(found, expected, theirs.threshold if theirs else 0)


def strictly(found: Agreement) -> float | None:
    """Its figure with no slack at the threshold."""
    return found.value if found.strict is None else found.strict


def not_compared(why: str) -> Agreement:
    return Agreement(None, "", 0, text=why)


def output_shapes(model: Model) -> list[tuple[int, ...]]:
    """Without the batch."""
    return [port.dims[1:] for port in model.outputs]


def rated(run: Run, quality: Quality | None, notes: Sequence[str]) -> Run:
    """The run with its accuracy or agreement, and the notes on that."""
    return dataclasses.replace(
        run, quality=quality, notes=tuple(dict.fromkeys([*run.notes, *notes]))
    )


def _outputs(
    model: Model, config: Config, frames: Sequence[Array] | None, plain: bool = False
) -> list[Outputs]:
    model, pictures = model.fixed(config), frames or answers.GENERATED
    if plain:
        raw = answers.of_plain_request(model, config.runtime, pictures)
    else:
        compiled = open_session(model, config, True, time.perf_counter)
        with compiled.session:
            raw = answers.of_session(compiled, pictures)[: answers.count_of(pictures)]
    if any(map(has_nan, raw)):
        raise ModelError("Its outputs hold NaN.")
    return raw
