"""A configuration's predictions on some frames, to compare with another's."""

import math
import time
from collections.abc import Sequence

import numpy as np

from perfkit.bench.compiled import open_session
from perfkit.config import Config
from perfkit.errors import ModelError
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.tasks import raw_outputs
from perfkit.tasks.base import Task
from perfkit.tasks.predictions import Prediction
from perfkit.tasks.preprocess import View
from perfkit.tasks.raw_outputs import RawOutputs
from perfkit.tensors import Array
from perfkit.video.frame import Frame

GENERATED = 8


def predict(model: Model, config: Config, frames: Sequence[Array] | None) -> list[Prediction]:
    """A result for each fitted frame, or for generated inputs. NaN in any of them is an error.

    They come from this very config, with its batch, its requests and its cache.
    """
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
    if not frames or not model.task:
        return [RawOutputs(each) for each in raw]
    task = model.task._lenient()
    return [_decoded(task, each, pixels) for each, pixels in zip(raw, frames, strict=True)]


def _generated(buffers: Sequence[Array], indices: Sequence[int]) -> list[Array]:
    """The inputs for these frames. Each frame gets the same values at any batch size."""

    def values(place: int, buffer: Array) -> Array:
        if buffer.ndim < 2:
            return inputs.generate([buffer], place)[0]
        row = buffer[: len(buffer) // len(indices)]
        seeds = (index * len(buffers) + place for index in indices)
        return np.concatenate([inputs.generate([row], seed)[0] for seed in seeds])

    return [values(place, buffer) for place, buffer in enumerate(buffers)]


def _decoded(task: Task, raw: list[Array], pixels: Array) -> Prediction:
    """The task's result if there is a measure of agreement for it, or else the raw outputs."""
    height, width, _ = pixels.shape
    picture = np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3)))
    value = task.decode(raw, View.of(Frame((picture,)), width, height, "stretch"))
    return task._prediction(value) or RawOutputs(raw)
