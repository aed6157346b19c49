"""A session's outputs for some frames, and those of one plain f32 request to hold them against."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from perfkit.bench.compiled import WITHOUT_INT8_KERNELS, Compiled, open_session, pixel_inputs
from perfkit.config import Config
from perfkit.engine.errors import ModelError, PerfkitWarning
from perfkit.engine.predictions import Prediction
from perfkit.engine.predictor import Predictor, split
from perfkit.engine.task import BuiltIn, Task, View
from perfkit.engine.tensors import Array
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.tasks import registry
from perfkit.tasks.agreement import Agreement, RawOutputs, agreement, comparable

GENERATED = 8

Outputs = list[Array]  # Of one frame.
# Frames that are fitted to the model's input, or the number of inputs to generate.
Pictures = Sequence[Array] | int


def count_of(pictures: Pictures) -> int:
    return pictures if isinstance(pictures, int) else len(pictures)


def inputs_for(
    model: Model, pictures: Pictures, buffers: Sequence[Array], indices: Sequence[int]
) -> list[Array]:
    """One call's inputs. Each generated frame gets the same values at any batch size."""
    if not isinstance(pictures, int):
        return inputs.batch_of(model, [pictures[index] for index in indices])

    def frame(row: Array, place: int, index: int) -> Array:
        (values,) = inputs.generate([row], index * len(buffers) + place)
        if values.dtype.kind == "f":  # Noise looks all alike to a model, so it differs in level.
            values *= (index + 1) / pictures
        return values

    def values(place: int, buffer: Array) -> Array:
        if buffer.ndim < 2 or len(buffer) % len(indices):
            return inputs.generate([buffer], place)[0]
        row = buffer[: len(buffer) // len(indices)]
        return np.concatenate([frame(row, place, index) for index in indices])

    return [values(place, buffer) for place, buffer in enumerate(buffers)]


def of_session(compiled: Compiled, pictures: Pictures) -> list[Outputs]:
    """The outputs for the pictures, over and over, until every request has had some."""
    count, batch, requests = count_of(pictures), compiled.batch, compiled.session.requests
    # Whole groups of requests: a device that batches them would wait for the rest.
    calls = requests * math.ceil(count / batch / requests)

    def fill(buffers: Sequence[Array], call: int) -> list[Array]:
        indices = [(call * batch + place) % count for place in range(batch)]
        return inputs_for(compiled.model, pictures, buffers, indices)

    return [each for call in _calls(compiled, calls, fill) for each in call]


def of_plain_request(
    model: Model, runtime: str, pictures: Pictures, int8_kernels: bool = True
) -> list[Outputs]:
    """The outputs for each picture, with nothing that is there for speed.

    That is one request in f32 on the CPU, with no batch and no cache, on pixels that NumPy scaled.
    Without `int8_kernels`, a quantised model's layers are in f32 too.
    """
    try:
        single = model.reshape(batch=1) if model.batch or model._image.layout else model
    except ModelError:  # Its batch is built in, and is filled with copies of the one frame.
        single = model
    config = Config(runtime, "CPU", "latency", "f32", requests=1, cache=False)
    config = config if int8_kernels else config.replace(properties=WITHOUT_INT8_KERNELS)
    generated = isinstance(pictures, int)
    with warnings.catch_warnings(action="ignore", category=PerfkitWarning):
        compiled = open_session(single, config, generated, float)

    def fill(buffers: Sequence[Array], call: int) -> list[Array]:
        if isinstance(pictures, int):
            return inputs_for(single, pictures, buffers, [call] * compiled.batch)
        return inputs.batch_of(single, [pictures[call]] * compiled.batch, pixel_inputs(single)[0])

    with compiled.session:
        return [call[0] for call in _calls(compiled, count_of(pictures), fill)]


def _calls(
    compiled: Compiled, count: int, fill: Callable[[Sequence[Array], int], list[Array]]
) -> list[list[Outputs]]:
    buffers = compiled.session.inputs(0)
    with Predictor(compiled.session, batch_wait_s=1) as predictor:  # Each call is a whole batch.
        futures = [predictor.submit(*fill(buffers, call)) for call in range(count)]
        return [split(future.result().outputs, compiled.batch) for future in futures]


def decoded(task: Task | None, found: Sequence[Outputs], views: Sequence[View]) -> list[Prediction]:
    """The task's results if there is a measure of agreement for them, or else the raw outputs."""
    if not task or not views:
        return [RawOutputs(outputs) for outputs in found]
    samples = list(zip(found, views, strict=False))
    if isinstance(task, BuiltIn):
        task._settle(samples)
    task = task._lenient()
    results = [comparable(task, task.decode(*sample)) for sample in samples]
    return [
        RawOutputs(outputs) if result is None else result
        for result, outputs in zip(results, found, strict=False)
    ]


def cost_of(
    precision: str,
    model: Model,
    found: Sequence[Outputs],
    expected: Sequence[Outputs],
    pictures: Pictures,
) -> str:
    """What a lower precision cost against f32, in words."""
    task = registry.built_in(model.task)
    views = [] if isinstance(pictures, int) else [inputs.view_of(each) for each in pictures]
    sides = (decoded(task, side[: count_of(pictures)], views) for side in (found, expected))
    kept: Agreement = agreement(next(sides), next(sides), task.threshold if task else 0)
    where = f"{kept.frames} {'frames' if views else 'generated inputs'}"
    advice = "evaluate, or tune with data, measures it on labelled images"
    if kept.value is None:
        return f"What {precision} costs is not known: f32 found nothing in {where}; {advice}."
    gone = f" {kept.lost:.0%} of f32's boxes are gone." if kept.lost else ""
    figure = f"On {where}, {precision} agrees with f32 by {kept.measure}: {kept}.{gone}"
    if model.task and not task:
        return f"{figure} Those are raw outputs. tune compares the results of a task of your own."
    if kept.is_enough:
        return f"{figure} That is not accuracy: {advice}."
    return f"{precision} changes this model's results. {figure} Use f32, or let tune choose."
