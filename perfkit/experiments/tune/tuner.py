"""`tune`: checking its arguments, and starting the search."""

import dataclasses
import itertools
import numbers
import time
from typing import Any, Unpack

from perfkit import runtimes
from perfkit.config import (
    Config,
    check_number,
    check_seconds,
    values_of,
    video_settings,
    without_video_settings,
)
from perfkit.engine.errors import ConfigError, warn
from perfkit.engine.frame import Frame
from perfkit.engine.steps import check_settings
from perfkit.engine.storage import PathLike
from perfkit.engine.task import Task
from perfkit.experiments.evaluate.accuracy import SCORED_SETTINGS, calibration_of
from perfkit.experiments.evaluate.dataset import matching
from perfkit.experiments.evaluate.formats import read_dataset
from perfkit.experiments.interleave import SessionPool
from perfkit.experiments.tune.approximate import Approximator
from perfkit.experiments.tune.clips import Clip
from perfkit.experiments.tune.evaluator import Evaluator
from perfkit.experiments.tune.search import SEARCHED, Search, Space
from perfkit.experiments.tune.tuning import Tuning, result_of
from perfkit.footage import SAMPLE_VIDEO, frames_from, sample_frame
from perfkit.ipython import stoppable
from perfkit.machine import cpu
from perfkit.models import inputs, trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.settings import GridSettings, lists_settings

GOALS = ("latency", "throughput", "end-to-end")
ROUNDS_IN_A_BUDGET = 300
MAX_DROP = 0.01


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
    data: PathLike | None = None,
    max_drop: float | None = None,
    annotate: bool = True,
    config: Config | None = None,
    progress: bool | Listener = True,
    **settings: Unpack[GridSettings],
) -> Tuning:
    """Search for the fastest configuration whose predictions agree with f32's.

    Ctrl-C returns what had been measured.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        video: Footage to calibrate INT8 on, and to check agreement on. By default the sample clip.
        goal: `latency`, `throughput` (the model alone) or `end-to-end` (to an annotated video).
        max_latency_ms: A limit on a request's p99 latency.
        budget: The seconds of measuring. Compiling, quantising and checking come on top.
        min_agreement: A share (0.95 by default), or decibels for a model that gives images (35).
        approximate: Also search the input's size, `stride` and `adaptive`, end to end.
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
    budget, began = check_seconds("budget", budget) or 60, time.perf_counter()
    rest: dict[str, Any] = dict(settings)
    given = {name: rest.pop(name, None) for name in SEARCHED}
    loaded, base = load_with_config(model, config, rest)
    if goal != "end-to-end":
        obeyed = () if data is None else SCORED_SETTINGS
        base = without_video_settings(base, rest, f"the goal {goal}", but=obeyed)
    allowed: dict[str, list[Any]] = {}
    for name in SEARCHED:
        values = base.changed().get(name) if given[name] is None else given[name]
        if values is not None:
            configs = (base.replace(**{name: value}) for value in values_of(name, values))
            allowed[name] = [getattr(each, name) for each in configs]
    pictures = len(loaded.inputs) == 1 and len(loaded.inputs[0].dims) == 4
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
    if goal == "end-to-end":
        tried = base.replace(stride=2) if approximate else base
        check_settings(video_settings(tried), loaded.require_task(), loaded._stateful)
    footage = footage if len(loaded.inputs) == 1 and loaded.inputs[0].layout else None
    threshold = _threshold(min_agreement, (loaded.task or Task)._min_agreement)
    dataset = calibration = None
    if data is not None:
        dataset = read_dataset(data, loaded.task)
        threshold = 1 - (MAX_DROP if max_drop is None else max_drop)
        matching(loaded.require_task(), dataset)
        if not video:
            calibration, dataset = calibration_of(dataset)
    space = Space(base, allowed, runtimes.devices(base.runtime), goal, cpu.usable_cores())
    round_s = min(1.0, max(0.02, budget / ROUNDS_IN_A_BUDGET))
    with SessionPool(annotate=annotate) as pool, progress_listener(progress) as on_progress:
        approximator = None
        if approximate and footage:
            on_progress(Progress("Reading the video"))
            approximator = Approximator(
                loaded, footage, space.default, threshold, budget, pool, on_progress
            )
            searched = [frame for part in approximator.searched for frame in _some_of(part)]
            calibration, budget = searched, budget / 3
            space.default = space.default.replace(stride=None, adaptive=False)
        evaluator = Evaluator(
            loaded, footage, goal, round_s, pool, on_progress, dataset, calibration
        )
        search = Search(space, evaluator, goal, max_latency_ms, budget, threshold, on_progress)
        search.notes += map(warn, loaded.task._doubts if loaded.task else ())
        search.by_accuracy = dataset is not None
        if footage and not video and (goal == "end-to-end" or not dataset):
            search.notes.append("No video was given, so the sample clip stood in for yours.")
        if base._skips_frames and not approximate:
            search.notes.append(
                "What the stride costs was not checked. approximate=True checks it."
            )
        search.run()
        winner = evaluator.saved(search.winner.config) if search.winner.eligible else loaded
        apart = {"quantising": evaluator.quantising_s, "checking": evaluator.checking_s}
        times = {"measuring": search.race.spent_s, **apart}
        times["compiling"] = max(0.0, time.perf_counter() - began - sum(times.values()))
        result = result_of(search, winner, times)
        if not approximator or result.status != "ok":
            return result
        try:
            f32_allowed = "f32" in allowed.get("precision", ["f32"]) and not loaded.quantized
            return approximator.run(result, evaluator, size_is_held, f32_allowed)
        except KeyboardInterrupt:
            return dataclasses.replace(result, status="interrupted")


def _some_of(clip: Clip) -> list[Frame]:
    """Enough frames of a clip to calibrate and check INT8 on."""
    return list(itertools.islice(clip, 0, None, max(1, len(clip) // 16)))


def _threshold(given: Any, usual: float) -> float:
    most, kind = (1, "a share from 0 to 1") if usual <= 1 else (99, "a PSNR in decibels")
    if given is not None and not (isinstance(given, numbers.Real) and 0 <= float(given) <= most):
        raise ConfigError(f"min_agreement is {given!r}; expected {kind}, such as {usual:g}.")
    return usual if given is None else float(given)
