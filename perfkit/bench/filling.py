"""From a model, a config and some inputs to a session that is ready to be timed."""

import contextlib
from typing import Any

import numpy as np

from perfkit import quantize
from perfkit.bench.loops import Clock
from perfkit.bench.opening import Opened, check_batch, open_session
from perfkit.config import Config
from perfkit.models import inputs as model_inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.tensors import Array


def open_filled(
    model: Model,
    config: Config,
    inputs: Any,
    verify: bool,
    tell: Listener,
    clock: Clock,
    layers: bool = False,
) -> Opened:
    """A session whose requests hold their inputs. The caller closes it."""
    model, arrays = settle(model, config, inputs, tell)
    tell(Progress("Compiling"))
    opened = open_session(model, config, arrays is None, clock, layers)
    with contextlib.ExitStack() as on_error:
        on_error.enter_context(opened.session)
        if verify:
            check_batch(opened, arrays is None)
        _fill(opened, None if arrays else inputs, arrays)
        on_error.pop_all()
    return opened


def settle(
    model: Model, config: Config, inputs: Any, tell: Listener
) -> tuple[Model, dict[str, Array] | None]:
    """The model at the shape and precision to run, and `inputs` by name if they are arrays."""
    footage = model_inputs.is_footage(inputs)
    arrays = None if inputs is None or footage else model_inputs.arrays(model, inputs)
    if arrays and config.shape is None and not config.batch:
        model = model.reshape({name: array.shape for name, array in arrays.items()})
    size = model_inputs.frame_size(inputs) if footage else None
    return quantize.as_asked(model, config, arrays or inputs, size, tell), arrays


def _fill(opened: Opened, footage: Any, arrays: dict[str, Array] | None) -> None:
    """Give each request its inputs, once."""
    session, batch = opened.session, opened.batch
    frames = footage and model_inputs.frames(opened.model, footage, session.requests * batch)
    for request in range(session.requests):
        buffers = session.inputs(request)
        if frames:
            values = [np.stack([frames[(request * batch + i) % len(frames)] for i in range(batch)])]
        elif arrays:
            values = model_inputs.check_arrays(arrays, buffers)
        else:
            values = model_inputs.generate(buffers, seed=request)
        session.fill(request, values)
