"""`benchmark` and `profile`, in the caller's process. Timing layers slows them, so it is apart."""

import dataclasses
import inspect
import math
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, Unpack

from perfkit import runtimes
from perfkit.bench import loops
from perfkit.bench.loops import Clock, Loop, load_of, schedule, usual_seconds
from perfkit.bench.workload import Workload
from perfkit.config import Config, check_count, check_seconds
from perfkit.engine.errors import ConfigError, PerfkitWarning, warn
from perfkit.engine.predictor import NAN_WARNING, has_nan
from perfkit.ipython import stoppable
from perfkit.machine import cpu, metadata
from perfkit.machine.cpu import CpuTimes
from perfkit.machine.monitor import Monitor
from perfkit.models.layers import described
from perfkit.models.load import ModelLike, is_function, load_for_model_only
from perfkit.progress import Listener, Progress, ignore_progress, progress_listener
from perfkit.results.contention import WARNS_AFTER_S, Contention
from perfkit.results.profile import Layer, Profile
from perfkit.results.run import Load, Run, Status
from perfkit.results.samples import Samples
from perfkit.settings import Settings, lists_settings
from perfkit.tasks.agreement import rms

MIN_PASSES, MAX_PASSES, ENOUGH_S = 3, 30, 1.0


@stoppable
@lists_settings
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
    **settings: Unpack[Settings],
) -> Run:
    """Measure the speed of a model alone, or of any callable.

    It stops when the FPS has settled, unless `seconds` or `max_frames` is given. Ctrl-C returns
    what had finished.

    Args:
        model: A `Model`, anything that `load_model` takes, or a callable without arguments.
        config: Settings as one `Config`. Keywords override it.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        seconds: How long to measure, after the warm-up.
        max_frames: How many frames to measure, after the warm-up.
        rate: Offer this many frames a second. Latency then counts from when each was due.
        arrivals: With `rate`: `paced` for even gaps (the default), or `poisson` for random ones.
        monitor: Read the machine's sensors meanwhile.
        profile: Time each layer afterwards.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        clock: The function that gives the time in seconds.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Run`, with `fps`, `latency_ms` and every sample.

    Example:
        >>> run = pk.benchmark("model.xml", hint="latency", max_frames=100)
        >>> run.frames, run.obtained.hint
        (100, 'latency')
    """
    seconds, max_frames = check_seconds("seconds", seconds), check_count("max_frames", max_frames)
    if (load := load_of(rate, arrivals)) and not max_frames:
        seconds = seconds or usual_seconds(load)
    with progress_listener(progress) as on_progress:
        if is_function(model):
            check_callable(
                model, {"config": config, "inputs": inputs, "profile": profile or None, **settings}
            )
            with Monitor(monitor) as watching:
                loop, before = loops.BlockingLoop(model, clock), CpuTimes.now()
                status = _drive(loop, clock, seconds, max_frames, load, on_progress)
                contention = Contention.since(before)
            run = callable_run(model, loop.recorder.samples(), contention)
            readings = watching.readings(loop.recorder.origin)
            return dataclasses.replace(run, status=status, readings=readings, load=load)
        loaded, asked = load_for_model_only(model, config, settings)
        workload = Workload.of(loaded, asked, inputs, on_progress)
        run = measure(
            workload,
            seconds,
            max_frames,
            load=load,
            monitor=monitor,
            on_progress=on_progress,
            clock=clock,
        )
        if not profile or run.status != "ok":
            return run
        try:
            layers = time_layers(workload)
        except KeyboardInterrupt:
            return dataclasses.replace(run, status="interrupted")
        return dataclasses.replace(run, profile=layers)


def measure(
    workload: Workload,
    seconds: float | None = None,
    max_frames: int | None = None,
    *,
    load: Load | None = None,
    verify: bool = True,
    first_only: bool = False,
    monitor: bool = False,
    on_progress: Listener = ignore_progress,
    clock: Clock = time.perf_counter,
) -> Run:
    """`benchmark`, for arguments that are already checked."""
    if load:
        config = runtimes.adapter(workload.config.runtime).for_uneven_load(workload.config)
        workload = dataclasses.replace(workload, config=config)
    on_progress(Progress("Compiling"))
    compiled = workload.compile(clock, verify)
    with compiled.session as session, Monitor(monitor, session.accelerators()) as watching:
        loop, before = loops.loop_for(session, clock), CpuTimes.now()
        status: Status = "ok"
        if first_only:
            loops.first_call(loop)
        else:
            calls = max_frames and math.ceil(max_frames / compiled.batch)
            status = _drive(loop, clock, seconds, calls, load, on_progress, compiled.batch)
        contention, samples = Contention.since(before), loop.recorder.samples()
        broken = len(samples.lane) and has_nan(session.outputs(int(samples.lane[-1])))
        notes = [warn(NAN_WARNING)] if broken else []
        readings = watching.readings(loop.recorder.origin)
        repeatable = workload.inputs is None and 0 in samples.lane
        run = compiled.run(
            notes,
            rounds=(samples,),
            status=status,
            readings=readings,
            load=load,
            contention=contention,
            output_rms=rms(session.outputs(0)) if repeatable else (),
        )
    return compiled.with_shares(run)


def _drive(
    loop: Loop,
    clock: Clock,
    seconds: float | None,
    calls: int | None,
    load: Load | None,
    on_progress: Listener,
    batch: int = 1,
) -> Status:
    def in_frames(update: Progress) -> None:
        on_progress(dataclasses.replace(update, fps=update.fps and update.fps * batch))

    try:
        on_progress(Progress("Warming up"))
        loops.first_call(loop)
        loops.warm_up(loop, clock, seconds)
        if load:
            loop.begin = schedule(load, batch, clock)
        loops.steady(loop, clock, seconds, calls, in_frames)
    except KeyboardInterrupt:
        loop.drain()
        return "interrupted"
    return "ok"


def callable_run(function: Callable[[], object], samples: Samples, contention: Contention) -> Run:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    environment = metadata.environment({})
    notes = tuple(metadata.caveats(environment))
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


@stoppable
@lists_settings
def profile(
    model: ModelLike,
    *,
    config: Config | None = None,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> Profile:
    """Time each layer of a model.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        config: Settings as one `Config`. Keywords override it.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Profile`, with each layer's time, device, precision and kernel.

    Example:
        >>> layers = pk.profile("model.xml", device="CPU")
        >>> list(layers.by("device"))
        ['CPU']
    """
    return time_layers(Workload.of(*load_for_model_only(model, config, settings), inputs))


def time_layers(workload: Workload) -> Profile:
    """`profile`, for arguments that are already checked."""
    clock = time.perf_counter
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PerfkitWarning)  # The profile itself shows what ran.
        compiled = workload.compile(layers=True)
    with compiled.session as session:
        session.infer()
        before, start = cpu.CpuTimes.now(), clock()
        session.infer()
        passes = min(MAX_PASSES, max(MIN_PASSES, round(ENOUGH_S / (clock() - start))))
        seen: dict[str, list[Layer]] = {}
        for layer in session.layers(passes):
            seen.setdefault(layer.name, []).append(layer)
        while clock() - start < WARNS_AFTER_S:  # Or a busy machine could not be told.
            session.infer()
        warning = Contention.since(before).warning
    layers = [
        dataclasses.replace(same[-1], ms=statistics.median(layer.ms for layer in same))
        for same in seen.values()
    ]
    if workload.config.runtime != "torch":  # It tells only the totals of each kind of operator.
        layers = described(layers, workload.model.to_openvino())
    return Profile(tuple(layers), (warning,) if warning else ())
