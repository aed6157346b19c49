"""One benchmark, in the caller's process."""

import dataclasses
import inspect
import math
import time
from collections.abc import Callable
from typing import Any

from perfkit import hardware, runtimes
from perfkit.bench import loops, pacing, profiling
from perfkit.bench.filling import open_filled
from perfkit.bench.loops import Clock, Loop
from perfkit.config import Config, duration, whole
from perfkit.errors import ConfigError, warn
from perfkit.models.loading import ModelLike, is_function, load_with
from perfkit.models.model import Model
from perfkit.monitor import Monitor
from perfkit.processor import CpuTimes
from perfkit.progress import Listener, Progress, listening
from perfkit.results.contention import Contention
from perfkit.results.run import Load, Run, Status
from perfkit.results.samples import Samples
from perfkit.tasks import outputs


def benchmark(
    model: ModelLike | Callable[[], object],
    *,
    config: Config | None = None,
    inputs: Any = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    rate: float | None = None,
    arrivals: str | None = None,
    monitor: bool = False,
    profile: bool = False,
    progress: bool | Listener = False,
    clock: Clock = time.perf_counter,
    **settings: Any,
) -> Run:
    """Measure a model alone, or any callable without arguments.

    `settings` are the fields of `Config` and the task's overrides. `inputs` is a video or image,
    or the model's own arrays; by default they are generated. It stops when the FPS has settled,
    unless `seconds` or `max_frames` is given. With `monitor`, the machine's sensors are read
    meanwhile. Ctrl-C returns what had finished.

    With `rate`, frames come at that many a second, and latency counts from when each was due.
    `arrivals` is `paced` for even gaps (the default), or `poisson` for random ones.
    """
    seconds, max_frames = duration("seconds", seconds), whole("max_frames", max_frames)
    if (load := pacing.load_of(rate, arrivals)) and not max_frames:
        seconds = seconds or pacing.usual_seconds(load)
    with listening(progress) as tell:
        if is_function(model):
            check_callable(
                model, {"config": config, "inputs": inputs, "profile": profile or None, **settings}
            )
            with Monitor(monitor) as watching:
                loop, before = loops.BlockingLoop(model, clock), CpuTimes.now()
                status = _drive(loop, clock, seconds, max_frames, load, tell)
                contention = Contention.since(before)
            run = callable_run(model, loop.recorder.samples(), contention)
            readings = watching.readings(loop.recorder.origin)
            return dataclasses.replace(run, status=status, readings=readings, load=load)
        loaded, asked = load_with(model, config, settings)
        run = measure(
            loaded, asked, inputs, seconds, max_frames, load=load, monitor=monitor, progress=tell,
            clock=clock,
        )  # fmt: skip
        if not profile or run.status != "ok":
            return run
        try:
            layers = profiling.profile(loaded, config=asked, inputs=inputs)
        except KeyboardInterrupt:
            return dataclasses.replace(run, status="interrupted")
        return dataclasses.replace(run, profile=layers)


def measure(
    model: Model,
    config: Config,
    inputs: Any = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    *,
    load: Load | None = None,
    verify: bool = True,
    first_only: bool = False,
    monitor: bool = False,
    progress: Listener = lambda _: None,
    clock: Clock = time.perf_counter,
) -> Run:
    """`benchmark`, for arguments that are already checked."""
    if load:
        config = runtimes.adapter(config.runtime).for_uneven_load(config)
    opened = open_filled(model, config, inputs, verify, progress, clock)
    with opened.session as session, Monitor(monitor) as watching:
        loop, before = loops.loop_for(session, clock), CpuTimes.now()
        status: Status = "ok"
        if first_only:
            loops.first_call(loop)
        else:
            calls = max_frames and math.ceil(max_frames / opened.batch)
            status = _drive(loop, clock, seconds, calls, load, progress, opened.batch)
        contention, samples = Contention.since(before), loop.recorder.samples()
        broken = len(samples.lane) and outputs.has_nan(session.outputs(int(samples.lane[-1])))
        notes = [warn(outputs.NAN_WARNING)] if broken else []
        readings = watching.readings(loop.recorder.origin)
        repeatable = inputs is None and 0 in samples.lane
        return opened.run(
            notes,
            rounds=(samples,),
            status=status,
            readings=readings,
            load=load,
            contention=contention,
            output_rms=outputs.rms(session.outputs(0)) if repeatable else (),
        )


def _drive(
    loop: Loop,
    clock: Clock,
    seconds: float | None,
    calls: int | None,
    load: Load | None,
    tell: Listener,
    batch: int = 1,
) -> Status:
    def in_frames(update: Progress) -> None:
        tell(dataclasses.replace(update, fps=update.fps and update.fps * batch))

    try:
        tell(Progress("Warming up"))
        loops.first_call(loop)
        loops.warm_up(loop, clock)
        if load:
            loop.begin = pacing.schedule(load, batch, clock)
        loops.steady(loop, clock, seconds, calls, in_frames)
    except KeyboardInterrupt:
        loop.drain()
        return "interrupted"
    return "ok"


def callable_run(function: Callable[[], object], samples: Samples, contention: Contention) -> Run:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    environment = hardware.environment({})
    notes = tuple(hardware.caveats(environment))
    return Run(
        name,
        Config(),
        rounds=(samples,),
        environment=environment,
        notes=notes,
        contention=contention,
    )


def check_callable(function: Callable[..., object], settings: dict[str, Any]) -> None:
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
