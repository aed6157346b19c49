"""`compare`: of runs that exist, or of things to measure now."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from perfkit.bench.benchmark import check_callable, time_layers
from perfkit.bench.workload import Workload
from perfkit.config import Config, check_seconds
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.engine.storage import PathLike
from perfkit.experiments.compare_scripts import compare_scripts
from perfkit.experiments.comparison import Comparison, judge
from perfkit.experiments.diagnose.script.launch import script_of
from perfkit.experiments.evaluate.accuracy import SCORED_SETTINGS, accuracy
from perfkit.experiments.evaluate.dataset import matching, over_shared_classes
from perfkit.experiments.evaluate.formats import read_dataset
from perfkit.experiments.interleave import SessionPool, for_seconds, rounds_of_callable
from perfkit.experiments.layer_errors import NOT_COMPARED, layer_errors
from perfkit.experiments.output_check import (
    how_they_agree,
    not_compared,
    output_shapes,
    predict_enough,
    predict_on,
    rated,
)
from perfkit.ipython import stoppable
from perfkit.models.files import SUFFIXES
from perfkit.models.load import ModelLike, is_function, load_for_model_only
from perfkit.progress import Listener, progress_listener
from perfkit.results.formats.logs import is_record, open_record
from perfkit.results.page import UntilCtrlC
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.settings import Settings, lists_settings
from perfkit.tasks.agreement import Agreement

NOISE = 0.25
CHECKED_FRAMES = 16


@stoppable
@lists_settings
def compare(
    a: Any,
    b: Any,
    *,
    model: ModelLike | None = None,
    inputs: Any = None,
    data: PathLike | None = None,
    args: Sequence[Any] | None = None,
    python: PathLike | None = None,
    seconds: float = 12,
    noise: float = NOISE,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> Comparison:
    """Tell whether B is faster than A, and what differs between them.

    Models, configs, callables and scripts are measured now, in interleaved rounds. Each script is
    run 5 to 11 times, with all that it writes or sends. Ctrl-C judges the rounds that had finished.

    Args:
        a: The baseline. Either a run, several runs of one thing, or the path of a saved run; or a
            model, a `Config`, a callable or a script.
        b: What to compare with it, of the same kind.
        model: The model, if the sides are configs.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        data: Labelled images, as `evaluate` takes them, for each side's accuracy.
        args: The arguments of both scripts.
        python: The interpreter or virtual environment to run the scripts in.
        seconds: How long to measure, for both together. For scripts, the limit on one run.
        noise: The drift to allow between two runs that were made at different times.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Comparison`, with a `verdict`, a `ratio` and its `interval`.

    Example:
        >>> one, four = pk.Config(batch=1), pk.Config(batch=4)
        >>> result = pk.compare(one, four, model="model.xml", seconds=0.3)
        >>> dict(result.differences)["batch"]
        (1, 4)
    """
    if not isinstance(noise, numbers.Real) or not 0 <= noise <= 10:
        raise ConfigError(f"noise is {noise!r}; expected a share, such as 0.1 for 10%.")
    seconds = check_seconds("seconds", seconds) or 12
    configured = any(value is not None for value in (model, inputs, data, *settings.values()))
    before, after = (script_of(side, args, python) for side in (a, b))
    if before and after:
        if configured:
            raise ConfigError("Scripts have their own settings. Pass their arguments as args.")
        with progress_listener(progress) as on_progress:
            return compare_scripts(before, after, seconds, on_progress)
    if before or after or args or python:
        raise ConfigError(
            "A script is compared with another script, and only those take arguments and python."
        )
    sides = [_runs(side) for side in (a, b)]
    if sides[0] and sides[1]:
        if configured:
            raise ConfigError("These runs are measured already, so no model or setting applies.")
        return judge(sides[0], sides[1], noise, _why_not(sides[0][0], sides[1][0]))
    if any(sides) or is_function(a) != is_function(b):
        raise ConfigError(
            "The two sides are of different kinds. Give two runs, two callables, or two of models "
            "and configs."
        )
    dataset = None
    with SessionPool() as pool, progress_listener(progress) as on_progress:
        if is_function(a):
            for side in (a, b):
                check_callable(side, {"model": model, "inputs": inputs, "data": data, **settings})
            workloads, measures = [], [rounds_of_callable(side) for side in (a, b)]
        else:
            obeyed = () if data is None else SCORED_SETTINGS
            workloads = [_workload(side, model, inputs, settings, obeyed) for side in (a, b)]
            if data is not None:
                dataset = read_dataset(data, workloads[0].model.task)
                for workload in workloads:
                    matching(workload.model.require_task(), dataset)
                dataset = over_shared_classes(dataset, [each.model for each in workloads])
            measures = [pool.model_only(workload) for workload in workloads]
        outcome = for_seconds(measures, seconds, on_progress)
        runs = outcome.paired()
        why = "it was stopped first" if workloads else "a callable's result is its own"
        checked = not_compared(why)
        errors = NOT_COMPARED
        with UntilCtrlC() as work:
            outcome.check()
            for index, workload in enumerate(workloads):
                run = dataclasses.replace(runs[index], profile=pool.call(time_layers, workload))
                if dataset:
                    scored = pool.call(accuracy, workload.model, workload.config, dataset)
                    run = rated(run, scored._quality, scored.notes)
                runs[index] = run
            if workloads:
                first, second = workloads[0], _read_alike(*workloads)
                checked = _agreement(pool, first, second)
                models = first.model, second.model
                if any(each.quantized for each in models) and models[0].hash != models[1].hash:
                    errors = pool.call(layer_errors, first, second)
    result = judge(runs[:1], runs[1:], noise, checked)
    return dataclasses.replace(result, status=work.status, layer_errors=errors)


def _runs(side: Any) -> list[Run] | None:
    """The side's runs, or `None` if it is something to measure."""
    if isinstance(side, str | os.PathLike):
        inside = sorted(Path(side).iterdir()) if os.path.isdir(side) else []
        if inside and not any(file.suffix.lower() in SUFFIXES for file in inside):
            side = [file for file in inside if is_record(file) and not file.name.startswith(".")]
        elif is_record(side):
            side = open_record(side)
            side = side if isinstance(side, Run | Runs) else [side]
    if isinstance(side, str) or not isinstance(side, Run | Sequence):
        return None
    if isinstance(side, Run):
        runs = [side]
    else:  # `Runs` refuses an item that is no run, and says so.
        runs = [run for item in side for run in _runs(item) or Runs([item])]
    if not runs or not all(run.fps for run in runs):
        reason = next((run.error or run.status for run in runs if not run.fps), "it is empty")
        raise ConfigError(f"A side has no FPS to compare: {reason}")
    if len({(run.config, run.model_hash) for run in runs}) > 1:
        raise ConfigError(
            "A side holds runs of different models or settings, as a sweep does. Pick one, as in "
            "compare(runs[0], runs[1])."
        )
    return runs


def _workload(
    side: Any,
    model: ModelLike | None,
    inputs: Any,
    settings: Mapping[str, Any],
    obeyed: Sequence[str],
) -> Workload:
    rest = {name: value for name, value in settings.items() if name != "config"}
    if isinstance(side, Config):
        if model is None:
            raise ConfigError("To compare configs, say of what: compare(a, b, model=...).")
        loaded, config = load_for_model_only(model, side, rest, obeyed)
    else:
        loaded, config = load_for_model_only(side, settings.get("config"), rest, obeyed)
    return Workload.of(loaded, config, inputs)


def _read_alike(a: Workload, b: Workload) -> Workload:
    """B, with A's task if it is a bare copy of A."""
    if _takes(a) != _takes(b) or output_shapes(a.model) != output_shapes(b.model):
        return b
    is_told = (
        b.model._recorded.keys() & {"mean", "scale"} or b.model._task or b.model._task_settings
    )
    if is_told or not a.model.task:
        return b
    return dataclasses.replace(b, model=b.model.with_task(a.model.task))


def _takes(workload: Workload) -> list[tuple[int, ...]]:
    return [port.dims[1:] for port in workload.model.inputs]


def _agreement(pool: SessionPool, a: Workload, b: Workload) -> Agreement:
    """Whether B gives A's predictions."""
    if _takes(a) != _takes(b) and not (a.model.task and b.model.task):
        return not_compared("their inputs differ, and perfkit knows no task for them")
    try:
        count, expected = pool.call(predict_enough, a, CHECKED_FRAMES)
        found = pool.call(predict_on, b, count)
    except PerfkitError as error:
        return Agreement(0.0, f"a failure: {error}".rstrip("."), 0)
    return how_they_agree(found, expected, b.model, a.model)


def _why_not(a: Run, b: Run) -> Agreement:
    """What two saved runs tell of their results, which is never enough for a figure."""
    why = "saved runs do not hold them"
    if a.video and b.video and a.frames == b.frames and a.video.name == b.video.name:
        counts = [sum(video.found.values()) for video in (a.video, b.video)]
        if any(counts):
            why += f", but A found {counts[0]:,} objects in all and B {counts[1]:,}"
    return not_compared(why)
