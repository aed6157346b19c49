"""What a configuration answers on some inputs, to hold against another's answers."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfkit.bench.opening import open_session
from perfkit.config import Config
from perfkit.errors import ModelError
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.results.predictions import Classes, Detections
from perfkit.tasks import agreement, outputs
from perfkit.tasks.fitting import View
from perfkit.tasks.images import SuperResolution
from perfkit.tensors import Array
from perfkit.video.frames import Frame

GENERATED = 8


def answers(model: Model, config: Config, frames: Sequence[Array] | None) -> list[Any]:
    """A result for each fitted frame, or for generated inputs. NaN in any of them is an error."""
    config = config.replace(batch=None, streams=None, requests=None, hint="latency")
    opened = open_session(model.fixed(config), config, True, time.perf_counter)
    task, results = model.task and agreement.lenient(model.task), []
    with opened.session as session:
        for index in range(len(frames) if frames else GENERATED):
            session.fill(
                0, [frames[index]] if frames else inputs.generate(session.inputs(0), index)
            )
            session.infer()
            result: Any = outputs.split(session.outputs(0), opened.batch)[0]
            if outputs.has_nan(result):
                raise ModelError("Its outputs hold NaN.")
            if task and frames:
                height, width, _ = frames[index].shape
                picture = np.ascontiguousarray(np.broadcast_to(frames[index], (height, width, 3)))
                value = task.decode(result, View.of(Frame((picture,)), width, height, "stretch"))
                if isinstance(value, Detections | Classes) or isinstance(task, SuperResolution):
                    result = value
            results.append(result)
    return results
