"""The user's own question about a video, as a function of its results."""

import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.config import Config, video_settings
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ConfigError, PerfkitError, short_message
from perfkit.engine.pipeline import Result
from perfkit.engine.settings import VideoSettings
from perfkit.engine.steps import Scenes, Threshold, through
from perfkit.engine.task import Task
from perfkit.engine.tracks import track_step
from perfkit.engine.whole_image import Classes
from perfkit.experiments.tune.clips import Seen

Value = float | dict[str, float]


@dataclass(frozen=True)
class Metric:
    """`function` is given the results that `stream` would yield with this `task` and `track`."""

    function: Callable[[list[Result]], Any]
    tolerance: float
    task: Task
    track: Any

    def of(self, video: Iterable[Seen], config: Config) -> Value:
        """The value for a video that was recorded with this config's stride."""
        results = self._results(video, video_settings(config.replace(track=self.track)))
        try:
            value = self.function(results)
        except PerfkitError:
            raise
        except Exception as error:
            failure = ConfigError(
                f"metric raised {type(error).__name__}: {short_message(error)}. It is given a list "
                "of results, as list(pk.stream(video, model)) is, so try it on that."
            )
            raise failure from error
        if isinstance(value, Mapping):
            return {str(name): _number(each, value) for name, each in value.items()}
        return _number(value, value)

    def accepts(self, found: Value, expected: Value) -> bool:
        """Whether every number is within the tolerance. A name that one side lacks counts as 0."""
        ours, theirs = (
            each if isinstance(each, dict) else {"": each} for each in (found, expected)
        )
        pairs = np.array(
            [(ours.get(name, 0), theirs.get(name, 0)) for name in ours | theirs | {"": 0}]
        )
        return bool(
            np.isclose(
                pairs[:, 0], pairs[:, 1], rtol=1e-9, atol=self.tolerance, equal_nan=True
            ).all()
        )

    def _results(self, video: Iterable[Seen], settings: VideoSettings) -> list[Result]:
        scenes, steps = Scenes(), [Threshold(self.task.threshold, self._has_slack)]
        jobs = (
            scenes.mark(s.job(s.number, value=self._top(s.value), weak=s.weak, inferred=s.inferred))
            for s in video
        )
        tracking = [track_step(settings, live=False)] if settings.track else []
        finished = through([*steps, *tracking], jobs, at_the_end=True)
        return [Result(job.frame, job.value, 0, 0.0, job.inferred) for job in finished]

    def _has_slack(self) -> bool:
        """A user's own task is recorded at its true threshold."""
        return isinstance(self.task, Detection)

    def _top(self, value: Any) -> Any:
        if isinstance(value, Classes):
            count = int((value.scores >= self.task.threshold).sum())
            return Classes(value.scores[:count], value.class_ids[:count], value.labels[:count])
        return value


def in_words(value: Value) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {each:g}" for name, each in value.items()) or "nothing"
    return f"{value:g}"


def _number(value: object, whole: object) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        raise ConfigError(
            f"metric gave {reprlib.repr(whole)}; expected a number, or a dict of numbers."
        )
    return float(value)
