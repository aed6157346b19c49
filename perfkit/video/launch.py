"""From a model and a config to what the engine runs: settled, compiled and checked."""

import atexit
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from perfkit import runtimes
from perfkit.bench import second_model
from perfkit.bench.compiled import Compiled, open_session
from perfkit.bench.session_check import Checked, open_checked
from perfkit.bench.workload import settled_on
from perfkit.config import Config, check_count, check_seconds, video_settings
from perfkit.engine.calls import RunningModel
from perfkit.engine.errors import warn
from perfkit.engine.frame import Frame
from perfkit.engine.pipeline import Pipeline
from perfkit.engine.plan import Plan
from perfkit.engine.predictor import BATCH_WAIT_S, Predictor
from perfkit.engine.sources import SourceLike
from perfkit.footage import frames_from
from perfkit.machine import cpu
from perfkit.models import trial
from perfkit.models.model import Model
from perfkit.progress import Listener, ignore_progress
from perfkit.runtimes.base import Session

MEMORY_SHARE = 0.25  # Of what is free, for frames in flight.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def pipeline_of(
    source: SourceLike,
    config: Config,
    live: bool | None = False,
    max_frames: int | None = None,
    seconds: float | None = None,
) -> Pipeline:
    limits = check_count("max_frames", max_frames), check_seconds("seconds", seconds)
    return Pipeline(source, live, *limits, video_settings(config), cpu.usable_cores())


def memory_for_frames() -> int:
    free = psutil.virtual_memory().available
    for limit in _CGROUP_LIMITS:  # A container sees its host's memory.
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return int(MEMORY_SHARE * free)


@dataclass(frozen=True)
class Launch:
    """A checked session, that of the `second` model if there is one, and the plan for lanes."""

    checked: Checked
    plan: Plan
    second: Checked | None = None

    @property
    def compiled(self) -> Compiled:
        return self.checked.compiled

    @property
    def sessions(self) -> list[Session]:
        return [each.compiled.session for each in (self.checked, self.second) if each]

    @property
    def predictors(self) -> list[Predictor]:
        return [each.predictor for each in (self.plan, self.plan.then) if each]


@contextlib.contextmanager
def entered(things: Iterable[contextlib.AbstractContextManager[object]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in things:
            stack.enter_context(each)
        yield


def settled(
    pipeline: Pipeline, model: Model, config: Config, on_progress: Listener = ignore_progress
) -> Model:
    """The model at the shape and precision for these sources, with its guesses tried on them."""
    size, source = pipeline.first_parts[0]._size(None), pipeline.lead.source
    if "size" in model._recorded and (config.tiles or not pipeline.has_one_shape):
        model = model.fixed(config)
    frames = partial(_frames_of, pipeline)
    config = config.replace(region=pipeline.lanes[pipeline.lead.index].settings.region)
    return settled_on(model, config, size, frames, source and source.again, on_progress)


def launch(
    pipeline: Pipeline, model: Model, config: Config, batch_wait_ms: float | None = None
) -> Launch:
    """Compile a `settled` model. The caller closes the sessions, and enters the predictors."""
    task, memory = model.require_task(), memory_for_frames()
    notes = [warn(doubt) for doubt in task._doubts]
    wait_s = None if batch_wait_ms is None else batch_wait_ms / 1e3
    config = config.replace(hint=config.hint or "throughput")
    is_uneven = pipeline.live or video_settings(config).is_uneven
    checked, predictor = _opened(pipeline, model, config, wait_s, is_uneven, memory, notes)
    plan = Plan(predictor, task, model.inputs, memory, notes=notes)
    if not model.then:
        return Launch(checked, plan)
    with contextlib.ExitStack() as on_error:
        on_error.callback(checked.compiled.session.close)
        notes += map(warn, second_model.doubts_of(model.then))
        own = config._of_second()
        second, predictor = _opened(pipeline, model.then, own, wait_s, True, memory, notes)
        on_error.pop_all()
    plan.then = RunningModel(predictor, model.then.require_task(), model.then.inputs)
    return Launch(checked, plan, second)


def _opened(
    pipeline: Pipeline,
    model: Model,
    config: Config,
    wait_s: float | None,
    is_uneven: bool,
    memory: int,
    notes: list[str],
) -> tuple[Checked, Predictor]:
    """If its load `is_uneven`, no picture waits long for others to fill a batch."""
    if is_uneven:
        config = runtimes.adapter(config.runtime).for_uneven_load(config)
        wait_s = BATCH_WAIT_S if wait_s is None else wait_s
    request_bytes = pipeline.firsts[0]._bytes * model._image.dims[0]

    def open_with(each: Config) -> Compiled:
        compiled = open_session(model, each, True, time.perf_counter)
        session, affordable = compiled.session, max(4, memory // request_bytes)
        if session.auto_batch > affordable:
            (device,), fits = session.obtained().execution_devices, affordable // 2
            session.close()
            too_large = f"A batch of {session.auto_batch} such frames is too large"
            notes.append(warn(f"{too_large}, so it is {fits}."))
            smaller = each.replace(device=f"BATCH:{device}({fits})", requests=2 * fits)
            return open_session(model, smaller, True, time.perf_counter)
        # A spare request would add to the age of a camera's results.
        if not (pipeline.live or each.hint == "latency" or each.requests or model._stateful):
            session.add_spares()
        return compiled

    # The check also makes the first inferences, which are slow, and would cost a camera frames.
    later = partial(_frames_of, pipeline)
    checked = open_checked(model, config, pipeline.first_parts, open_with, later=later)
    compiled = checked.compiled
    if pipeline.live:  # A camera's run ends with Ctrl-C, which cannot wait for this.
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(compiled.session).check_cache()
            on_error.pop_all()
    return checked, Predictor(compiled.session, compiled.batch, wait_s, model._stateful)


def _frames_of(pipeline: Pipeline) -> list[Frame]:
    """Some frames from all over the sources, as far as they can be had ahead of the run."""
    source = pipeline.lead.source
    if pipeline.several or not source or source.again is None or source.remote:
        return pipeline.first_parts[: trial.OWN_FRAMES]
    frames = frames_from(source.again, trial.OWN_FRAMES) or pipeline.firsts
    return [frame._in_region(pipeline.lanes[0].settings.region) for frame in frames]


@contextlib.contextmanager
def running(
    pipeline: Pipeline, load: Callable[[], tuple[Model, Config]], wait_ms: float | None = None
) -> Iterator[Launch]:
    """Ready for `pipeline.results`. The model is loaded only once the sources have opened."""
    with contextlib.ExitStack() as stack:
        # A loop left half-way must stop before Python freezes its threads on the way out.
        stack.callback(atexit.unregister, atexit.register(stack.close))
        stack.enter_context(pipeline)
        model, config = load()
        launched = launch(pipeline, settled(pipeline, model, config), config, wait_ms)
        stack.enter_context(entered([*launched.sessions, *launched.predictors]))
        stack.callback(pipeline.threads.close)
        yield launched
