"""`Workload`: what is measured. Its shapes and INT8 are settled once, when it is made."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from perfkit import runtimes
from perfkit.bench import quantize, second_model, session_check
from perfkit.bench.compiled import Compiled, open_session, pixel_inputs
from perfkit.bench.loops import Clock
from perfkit.config import THEN_FIELDS, Config, video_settings
from perfkit.engine.errors import ConfigError
from perfkit.engine.frame import Frame
from perfkit.engine.steps import check_settings
from perfkit.engine.storage import PathLike
from perfkit.engine.tensors import Array
from perfkit.models import inputs as model_inputs
from perfkit.models.inputs import Inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, ignore_progress
from perfkit.results.run import Run
from perfkit.runtimes.base import Session


@dataclass(frozen=True, eq=False)
class Workload:
    """A model that is ready to compile, its config, and its inputs. Make one with `of`.

    The inputs are frames of `footage`, or `arrays` by input name, or else they are generated.
    """

    model: Model
    config: Config
    footage: PathLike | None = None
    arrays: dict[str, Array] | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        config: Config,
        inputs: Inputs = None,
        on_progress: Listener = ignore_progress,
    ) -> Self:
        """For a benchmark, from the `inputs` that a user gave."""
        if model_inputs.is_footage(inputs):
            size = model_inputs.frame_size(inputs)
            return cls(_settled(model, config, inputs, size, on_progress), config, footage=inputs)
        arrays = None if inputs is None else model_inputs.arrays(model, inputs)
        if arrays and config.shape is None and not config.batch:
            model = model.reshape({name: array.shape for name, array in arrays.items()})
        return cls(_settled(model, config, arrays, None, on_progress), config, arrays=arrays)

    @property
    def inputs(self) -> Inputs:
        return self.arrays or self.footage

    def with_config(self, config: Config) -> Self:
        """The same model and inputs, under other settings."""
        return self.of(self.model, config, self.inputs)

    def compile(
        self, clock: Clock = time.perf_counter, verify: bool = False, layers: bool = False
    ) -> Compiled:
        """Compile it, and give each request its inputs. The caller closes the session.

        `verify` checks a batch and a lower precision. `layers` turns on profiling.
        """
        compiled = open_session(self.model, self.config, self.arrays is None, clock, layers)
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(compiled.session)
            if verify:
                session_check.check_apart(compiled, self.footage)
            self._fill(compiled.session, compiled.batch)
            on_error.pop_all()
        return compiled

    def code(self, run: Run) -> str:
        """A program that repeats a run of this workload without perfkit."""
        return runtimes.adapter(self.config.runtime).code(self.model, pixel_inputs(self.model), run)

    def _fill(self, session: Session, batch: int) -> None:
        count = session.requests * batch
        frames = self.footage and model_inputs.frames(self.model, self.footage, count)
        for request in range(session.requests):
            buffers = session.inputs(request)
            if frames:
                own = [frames[(request * batch + place) % len(frames)] for place in range(batch)]
                values = model_inputs.batch_of(self.model, own)
            elif self.arrays:
                values = model_inputs.check_arrays(self.arrays, buffers)
            else:
                values = model_inputs.generate(buffers, seed=request)
            session.fill(request, values)


def settled_on(
    model: Model,
    config: Config,
    frame_size: tuple[int, int] | None,
    frames: Callable[[], Sequence[Frame]],
    calibration: object = None,
    on_progress: Listener = ignore_progress,
) -> Model:
    """The model for frames of this size, with its guesses tried on some, cut to the region."""
    model = model.fixed(config.replace(batch=None), frame_size)._tried_on(frames)
    # Before the work of quantising.
    check_video_settings(model, config)
    second = model.then and second_model.settled(model, config, frames, calibration, on_progress)
    return _settled(model, config, calibration, frame_size, on_progress)._followed_by(second)


def check_video_settings(model: Model, config: Config) -> None:
    """Refuse those that this model, or this pair, cannot obey."""
    check_has_a_second(model, config)
    check_settings(video_settings(config), model.require_task(), model._stateful, bool(model.then))


def check_has_a_second(model: Model, config: Config) -> None:
    if not model.then and (given := [name for name in THEN_FIELDS if getattr(config, name)]):
        raise ConfigError(f"{given[0]} is for a second model. Give that with --then (then=).")


def _settled(
    model: Model,
    config: Config,
    calibration: object,
    frame_size: tuple[int, int] | None,
    on_progress: Listener,
) -> Model:
    """The model at the config's shape, batch and precision."""
    runtimes.adapter(config.runtime).check(config)  # Before the work of quantising.
    if config.precision == "int8" and not model.quantized:
        single = model.fixed(config.replace(batch=None), frame_size)
        model = quantize.int8(single, calibration, on_progress, config)
    return model.fixed(config, frame_size)
