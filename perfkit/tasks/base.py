"""The engine's `Task` as perfkit hands it out: with label files, and with what was guessed."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from perfkit.engine.task import IMAGENET_MEAN, IMAGENET_SCALE, SETTINGS, Task
from perfkit.settings import lists_settings
from perfkit.tasks.labels import read_labels

__all__ = ["GUESS", "SETTINGS", "Fact", "Task", "guessed", "other_scalings"]

Reading = TypeVar("Reading", bound=Task)

GUESS = "a guess"  # How the origin of every guessed setting begins.
# The four ways in which nearly every model takes its pixels, each with its usual channel order.
SCALINGS: tuple[dict[str, Any], ...] = (
    {"color": "rgb", "mean": 0.0, "scale": 255.0},
    {"color": "bgr", "mean": 0.0, "scale": 1.0},
    {"color": "rgb", "mean": 127.5, "scale": 127.5},
    {"color": "rgb", "mean": IMAGENET_MEAN, "scale": IMAGENET_SCALE},
)

Task._read_labels = read_labels
lists_settings(Task.replace)


class Fact(NamedTuple):
    """Something that is recorded in or beside a model's file, and where."""

    value: Any
    origin: str


def guessed(task: Task) -> tuple[str, ...]:
    """The names of what perfkit had to guess: the task, or some of its settings."""
    return tuple(name for name, origin in task._origins.items() if origin.startswith(GUESS))


def other_scalings(task: Reading) -> list[Reading]:
    """Copies with each of the other usual scalings, if its own is only a guess."""
    if not {"mean", "scale"} <= set(guessed(task)):
        return []
    others = []
    for scaling in SCALINGS:
        other = task.replace(**{k: v for k, v in scaling.items() if k in guessed(task)})
        if np.size(other.mean) == 3 and task.color == "gray":
            continue
        if not np.allclose(other.mean, task.mean) or not np.allclose(other.scale, task.scale):
            others.append(other)
    return others
