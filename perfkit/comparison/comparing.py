"""`compare`: of runs that exist, or of things to measure now."""

import dataclasses
import numbers
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perfkit.bench import turns
from perfkit.bench.answers import answers
from perfkit.bench.filling import settle
from perfkit.bench.profiling import profile
from perfkit.comparison.verdicts import Comparison, judge
from perfkit.config import Config, duration
from perfkit.errors import ConfigError, PerfkitError
from perfkit.models.files import SUFFIXES
from perfkit.models.inputs import is_footage, spread
from perfkit.models.loading import ModelLike, is_function, load_with
from perfkit.models.model import Model
from perfkit.progress import Listener, listening
from perfkit.results.opening import is_record, open_record
from perfkit.results.predictions import Agreement
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tasks.agreement import agreement
from perfkit.video.sources import SAMPLE_VIDEO

NOISE = 0.25
CHECKED_FRAMES = 8


def compare(
    a: Any,
    b: Any,
    *,
    model: ModelLike | None = None,
    inputs: Any = None,
    seconds: float = 12,
    noise: float = NOISE,
    progress: bool | Listener = False,
    **settings: Any,
) -> Comparison:
    """Is B faster than A, and what differs?

    Each side is a run, several runs of one thing, or the path of a saved run. `noise` is the drift
    to allow between two runs that were made at different times.

    Or each is a model, a `Config` for `model`, or a callable. Those are measured now, in short
    shuffled turns for `seconds` in all, with `inputs` and `settings` as for `benchmark`. Ctrl-C
    judges the rounds that had finished.
    """
    if not isinstance(noise, numbers.Real) or not 0 <= noise <= 10:
        raise ConfigError(f"noise is {noise!r}; expected a share, such as 0.1 for 10%.")
    seconds = duration("seconds", seconds) or 12
    sides = [_runs(side) for side in (a, b)]
    if sides[0] and sides[1]:
        if any(value is not None for value in (model, inputs, *settings.values())):
            raise ConfigError("These runs are measured already, so no model or setting applies.")
        return judge(sides[0], sides[1], noise)
    if any(sides) or is_function(a) != is_function(b):
        raise ConfigError(
            "The two sides are of different kinds. Give two runs, two callables, or two of models "
            "and configs."
        )
    series, checked, status = secrets.token_hex(8), None, "interrupted"
    runs: list[Run] = []
    with turns.Arena() as arena, listening(progress) as tell:
        pairs = [] if is_function(a) else [_loaded(s, model, inputs, settings) for s in (a, b)]
        takers = [arena.taker(*pair, inputs) for pair in pairs] or [
            turns.of_callable(side, {"model": model, "inputs": inputs, **settings})
            for side in (a, b)
        ]
        try:
            for runs in turns.rounds_of(takers, seconds, tell):  # noqa: B007
                pass
            for index, (m, c) in enumerate(pairs):
                layers = arena.call(profile, m, config=c, inputs=inputs)
                runs[index] = dataclasses.replace(runs[index], profile=layers)
            if pairs:
                checked = _agreement(arena, pairs, inputs if is_footage(inputs) else None)
            status = "ok"
        except KeyboardInterrupt:
            if not runs:
                raise
    first, second = ([dataclasses.replace(run, series=series)] for run in runs)
    return dataclasses.replace(judge(first, second, noise, checked), status=status)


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
    runs = [side] if isinstance(side, Run) else [
        run for item in side for run in _runs(item) or Runs([item])
    ]  # fmt: skip
    if not runs or not all(run.fps for run in runs):
        reason = next((run.error or run.status for run in runs if not run.fps), "it is empty")
        raise ConfigError(f"A side has no FPS to compare: {reason}")
    if len({(run.config, run.model_hash) for run in runs}) > 1:
        raise ConfigError(
            "A side holds runs of different models or settings, as a sweep does. Pick one, as in "
            "compare(runs[0], runs[1])."
        )
    return runs


def _loaded(
    side: Any, model: ModelLike | None, inputs: Any, settings: dict[str, Any]
) -> tuple[Model, Config]:
    if isinstance(side, Config) and model is None:
        raise ConfigError("To compare configs, say of what: compare(a, b, model=...).")
    rest = {name: value for name, value in settings.items() if name != "config"}
    own = isinstance(side, Config)
    loaded, config = load_with(
        model if own else side, side if own else settings.get("config"), rest
    )
    return settle(loaded, config, inputs, lambda _: None)[0], config


def _agreement(
    arena: turns.Arena, pairs: list[tuple[Model, Config]], footage: Any
) -> Agreement | None:
    """Whether B gives A's answers, if the two take and give the same things."""
    single = [model.reshape(batch=1) if config.batch else model for model, config in pairs]
    ends = [[port.shape for port in (*model.inputs, *model.outputs)] for model in single]
    if ends[0] != ends[1]:
        return None
    first = pairs[0][0]
    frames = spread(first, footage or SAMPLE_VIDEO)[1] if first.task else None
    frames = frames and frames[:: -(-len(frames) // CHECKED_FRAMES)]
    found = []
    for model, config in pairs:
        try:
            found.append(arena.call(answers, model.with_task(first.task), config, frames))
        except PerfkitError as error:
            return Agreement(0.0, f"a failure: {error}".rstrip("."), 0)
    return agreement(found[1], found[0], first.task)
