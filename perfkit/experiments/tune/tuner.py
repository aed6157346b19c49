"""`tune`: checking its arguments, and starting the search."""

import dataclasses
import numbers
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from perfkit import runtimes
from perfkit.bench import second_model
from perfkit.bench.workload import check_video_settings
from perfkit.config import (
    Config,
    check_number,
    check_seconds,
    values_of,
    video_settings,
    without_video_settings,
)
from perfkit.engine.errors import ConfigError, warn
from perfkit.engine.pipeline import Result
from perfkit.engine.storage import PathLike
from perfkit.engine.task import Task
from perfkit.engine.tiles import grid_of
from perfkit.engine.whole_image import SuperResolution
from perfkit.experiments.evaluate.accuracy import MAX_DROP, SCORED_SETTINGS, calibration_of
from perfkit.experiments.evaluate.dataset import matching
from perfkit.experiments.evaluate.formats import read_dataset
from perfkit.experiments.interleave import TIMEOUT_S, SessionPool
from perfkit.experiments.tune.budget import Budget
from perfkit.experiments.tune.metric import Metric
from perfkit.experiments.tune.search import OF_SECOND, SEARCHED, Space
from perfkit.experiments.tune.stages import Order, Stages
from perfkit.experiments.tune.tuning import Tuning
from perfkit.footage import SAMPLE_VIDEO, frames_from, sample_frame
from perfkit.ipython import in_notebook, stoppable
from perfkit.machine import cpu
from perfkit.models import inputs, trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.progress import Listener, ignore_progress, progress_listener
from perfkit.settings import GridSettings, lists_settings

GOALS = ("latency", "throughput", "end-to-end")


@stoppable
@lists_settings
def tune(
    model: ModelLike,
    video: PathLike | None = None,
    goal: str = "throughput",
    max_latency_ms: float | None = None,
    budget: float = 60,
    *,
    min_agreement: float | None = None,
    approximate: bool = False,
    metric: Callable[[list[Result]], Any] | None = None,
    tolerance: float = 0,
    data: PathLike | None = None,
    max_drop: float | None = None,
    annotate: bool = True,
    config: Config | None = None,
    progress: bool | Listener = True,
    **settings: Unpack[GridSettings],
) -> Tuning:
    """Search for the fastest configuration whose predictions agree with f32's.

    Once a candidate has been measured, Ctrl-C returns what had been measured and checked.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        video: Footage to calibrate INT8 on, and to check agreement on. By default the sample clip.
        goal: `latency`, `throughput` (the model alone) or `end-to-end` (to an annotated video),
            which is the goal of a model with a second one.
        max_latency_ms: A limit on a request's p99 latency.
        budget: The seconds for the whole call. If it needs more, it says so at the start.
        min_agreement: A share (0.95 by default), or decibels for a model that gives images (35).
        approximate: Also search the input's size, `stride`, `adaptive` and `then_every`.
        metric: A function of the video's results, as a list of what `stream` yields, that gives a
            number or a dict of numbers. A candidate must give what f32 gives on every frame.
        tolerance: By how much each of the metric's numbers may differ.
        data: Labelled images, as `evaluate` takes them. Accuracy then decides, not agreement.
        max_drop: How much mAP or top-1 may fall below f32's. By default 0.01, which is one point.
        annotate: Whether end to end includes drawing the results and writing a video.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: One value holds a setting, and a list limits the search to its values.

    Returns:
        A `Tuning`, with the `best` config and the `model` to use it with.

    Example:
        >>> tuned = pk.tune("model.xml", "video.mp4", precision="f32", budget=0.5, progress=False)
        >>> run = pk.run_video("video.mp4", tuned.model, config=tuned.best)
    """
    goal = str(goal).lower().replace("_", "-")
    if goal not in GOALS:
        raise ConfigError(f"goal is {goal!r}; expected one of {', '.join(GOALS)}.")
    if approximate and (goal == "latency" or data is not None):
        raise ConfigError(
            "approximate skips frames of a video, so it takes the goal end-to-end, and no data."
        )
    goal = "end-to-end" if approximate else goal
    check_number("max_latency_ms", max_latency_ms)
    if (check_number("max_drop", max_drop, zero=True) or 0) >= 1:
        raise ConfigError(f"max_drop is {max_drop}; expected a share, such as 0.01 for one point.")
    unused = max_drop if data is None else min_agreement
    if unused is not None:
        raise ConfigError("With data, give max_drop. Without data, give min_agreement.")
    if video is not None and not inputs.is_footage(video):
        raise ConfigError("tune reads its video many times. Pass the path of a video or a folder.")
    if metric is not None and not callable(metric):
        raise ConfigError(f"metric is {metric!r}; expected a function of a video's results.")
    if check_number("tolerance", tolerance, zero=True) and metric is None:
        raise ConfigError("tolerance is that of a metric. Give metric too, or use min_agreement.")
    budget, began = check_seconds("budget", budget) or 60, time.perf_counter()
    rest: dict[str, Any] = dict(settings)
    given = {name: rest.pop(name, None) for name in (*SEARCHED, *OF_SECOND)}
    loaded, base = load_with_config(model, config, rest)
    if loaded.then and (goal == "latency" or data is not None):
        raise ConfigError(
            "then runs on the boxes of a video, so it takes the goal end-to-end, and no data."
        )
    goal = "end-to-end" if loaded.then else goal
    if goal != "end-to-end":
        obeyed = () if data is None else SCORED_SETTINGS
        base = without_video_settings(base, rest, f"the goal {goal}", but=obeyed)
    allowed: dict[str, list[Any]] = {}
    for name in given:
        values = base.changed().get(name) if given[name] is None else given[name]
        if values is not None:
            configs = (base.replace(**{name: value}) for value in values_of(name, values))
            allowed[name] = [getattr(each, name) for each in configs]
    pictures = sum(len(port.dims) == 4 for port in loaded.inputs) == 1
    footage = video or (SAMPLE_VIDEO if pictures else None)
    size = inputs.frame_size(footage) if video or (goal == "end-to-end" and footage) else None
    size_is_held = base.shape is not None
    if approximate:
        allowed.setdefault("batch", [None])  # Few frames are in flight, so a batch would not fill.
    settled = loaded.fixed(base.replace(batch=None), size)
    if settled.inputs != loaded.inputs and not base.shape:  # `best` must work on the same file.
        base = base.replace(shape={port.name: port.dims for port in settled.inputs})
    loaded = settled._tried_on(
        lambda: frames_from(video, trial.OWN_FRAMES) if video else [sample_frame()],
        base.region if video else None,
    )
    if goal == "end-to-end" or allowed.keys() & OF_SECOND:
        tried = base.replace(**{name: allowed[name][0] for name in allowed.keys() & OF_SECOND})
        check_video_settings(loaded, tried.replace(stride=2) if approximate else tried)
    if base.tiles:  # `auto` is settled here, so that it does not follow a smaller input.
        first = frames_from(footage or SAMPLE_VIDEO, 1)[0]
        base = base.replace(tiles=grid_of(video_settings(base), first, loaded._image))
    if loaded.then:
        as_it_is = base.replace(then_precision=None, then_batch=None)
        frames = partial(frames_from, footage or SAMPLE_VIDEO, trial.OWN_FRAMES)
        second = second_model.settled(loaded, as_it_is, frames, footage, ignore_progress)
        loaded = loaded._followed_by(second)
    footage = footage if loaded._takes_frames else None
    threshold = _threshold(min_agreement, (loaded.task or Task)._min_agreement)
    dataset = None
    calibration: object = footage
    if data is not None:
        dataset, max_drop = (
            read_dataset(data, loaded.task),
            MAX_DROP if max_drop is None else max_drop,
        )
        threshold = 1 - max_drop
        matching(loaded.require_task(), dataset)
        calibration, rest_of_data = calibration_of(dataset, video, max_drop)
        dataset = dataset if video else rest_of_data
    question = metric and Metric(metric, tolerance or 0, loaded.require_task(), base.track)
    if question and isinstance(question.task, SuperResolution):
        raise ConfigError(
            "A metric takes the results of a whole video, and pictures are too large."
        )
    space = Space(base, allowed, runtimes.devices(base.runtime), goal, cpu.usable_cores())
    space.is_pair = bool(loaded.then)
    runtimes.adapter(base.runtime).check(space.default)
    notes = [warn(doubt) for doubt in (loaded.task._doubts if loaded.task else ())]
    notes += map(warn, second_model.doubts_of(loaded.then) if loaded.then else ())
    if footage and not video and (goal == "end-to-end" or metric or not dataset):
        notes.append("No video was given, so the sample clip stood in for yours.")
    if base._reuses_results and not (approximate or metric):
        what = "the stride" if base._skips_frames else "using results again"
        notes.append(f"What {what} costs was not checked. approximate=True checks it.")
    order = Order(
        model=loaded,
        footage=footage,
        space=space,
        goal=goal,
        limit_ms=max_latency_ms,
        least=threshold,
        calibration=calibration,
        dataset=dataset,
        metric=question or None,
        approximate=approximate,
        size_is_held=size_is_held,
        own_video=video is not None,
        notes=notes,
    )
    with (
        SessionPool(None if metric or loaded._stateful else TIMEOUT_S + budget, annotate) as pool,
        progress_listener(progress) as on_progress,
    ):
        is_shown = progress is True and in_notebook()
        tuned = Stages(order, Budget(budget, began, on_progress, not is_shown), pool).run()
    return dataclasses.replace(tuned, _function=metric)


def _threshold(given: Any, usual: float) -> float:
    most, kind = (1, "a share from 0 to 1") if usual <= 1 else (99, "a PSNR in decibels")
    if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) <= most):
        raise ConfigError(f"min_agreement is {given!r}; expected {kind}, such as {usual:g}.")
    return usual if given is None else float(given)
