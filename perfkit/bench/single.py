"""One benchmark, in the caller's process."""

import dataclasses
import inspect
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from perfkit import hardware
from perfkit.bench import loops
from perfkit.bench.loops import Clock, Loop
from perfkit.bench.opening import Opened, check_batch, open_session
from perfkit.config import Config, duration, whole
from perfkit.errors import ConfigError, warn
from perfkit.models import inputs as model_inputs
from perfkit.models.loading import ModelLike, load_with
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, listening
from perfkit.results.run import Run, Status
from perfkit.tasks import outputs
from perfkit.tensors import Array


def benchmark(
    model: ModelLike | Callable[[], object],
    *,
    config: Config | None = None,
    inputs: Any = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    progress: bool | Listener = False,
    clock: Clock = time.perf_counter,
    **settings: Any,
) -> Run:
    """Measure a model alone, or any callable without arguments.

    `settings` are the fields of `Config` and the task's overrides. `inputs` is a video or image,
    or the model's own arrays; by default they are generated. It stops when the FPS has settled,
    unless `seconds` or `max_frames` is given. Ctrl-C returns what had finished.
    """
    seconds, max_frames = duration("seconds", seconds), whole("max_frames", max_frames)
    with listening(progress) as tell:
        if callable(model):
            _check_callable(model, {"config": config, "inputs": inputs, **settings})
            loop = loops.BlockingLoop(model, clock)
            status = _drive(loop, clock, seconds, max_frames, tell)
            name = getattr(getattr(model, "func", model), "__name__", type(model).__name__)
            environment = hardware.environment({})
            run = Run(name, Config(), rounds=(loop.recorder.samples(),), environment=environment)
            notes = tuple(hardware.caveats(environment))
            return dataclasses.replace(run, status=status, notes=notes)
        loaded, asked = load_with(model, config, settings)
        return measure(loaded, asked, inputs, seconds, max_frames, progress=tell, clock=clock)


def measure(
    model: Model,
    config: Config,
    inputs: Any = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    *,
    verify: bool = True,
    first_only: bool = False,
    progress: Listener = lambda _: None,
    clock: Clock = time.perf_counter,
) -> Run:
    """`benchmark`, for arguments that are already checked."""
    progress(Progress("Compiling"))
    footage = model_inputs.is_footage(inputs)
    arrays = None if inputs is None or footage else model_inputs.arrays(model, inputs)
    if arrays and config.shape is None and not config.batch:
        model = model.reshape({name: array.shape for name, array in arrays.items()})
    model = model.fixed(config, model_inputs.frame_size(inputs) if footage else None)
    opened = open_session(model, config, arrays is None, clock)
    with opened.session as session:
        if verify:
            check_batch(opened, arrays is None)
        _fill(opened, inputs if footage else None, arrays)
        loop = loops.loop_for(session, clock)
        status: Status = "ok"
        if first_only:
            loops.first_call(loop)
        else:
            calls = max_frames and math.ceil(max_frames / opened.batch)
            status = _drive(loop, clock, seconds, calls, progress, opened.batch)
        samples = loop.recorder.samples()
        broken = len(samples.lane) and outputs.has_nan(session.outputs(int(samples.lane[-1])))
        notes = [warn(outputs.NAN_WARNING)] if broken else []
        return opened.run(notes, rounds=(samples,), status=status)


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


def _drive(
    loop: Loop,
    clock: Clock,
    seconds: float | None,
    calls: int | None,
    tell: Listener,
    batch: int = 1,
) -> Status:
    def in_frames(update: Progress) -> None:
        tell(dataclasses.replace(update, fps=update.fps and update.fps * batch))

    try:
        tell(Progress("Warming up"))
        loops.first_call(loop)
        loops.warm_up(loop, clock)
        loops.steady(loop, clock, seconds, calls, in_frames)
    except KeyboardInterrupt:
        loop.drain()
        return "interrupted"
    return "ok"


def _check_callable(function: Callable[..., object], settings: dict[str, Any]) -> None:
    if given := [name for name, value in settings.items() if value is not None]:
        raise ConfigError(
            f"{', '.join(given)} cannot apply to a callable, which is timed as it is. Leave "
            "that out, or pass a model."
        )
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise ConfigError(
            "Calling an async or generator function does none of its work. Wrap it in a plain "
            "function that runs it to the end."
        )
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise ConfigError(
            f"The callable needs arguments ({error}). Wrap it, as in lambda: function(frame)."
        ) from error
    except ValueError:  # Built-ins may have no signature.
        pass
