"""The keywords behind `**settings`, for editors and for `help()`."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from perfkit.config import FIELDS, Config, ConfigKeywords, Setting
from perfkit.config import ConfigSettings as ConfigSettings
from perfkit.engine.settings import TaskSettings

if TYPE_CHECKING:
    from perfkit.engine.task import Task

Function = TypeVar("Function", bound=Callable[..., Any])

# A task checks its own settings, since the engine runs without `Config`.
_OF_TASKS = {
    "task": "Such as `ssd`, `yolov8` or `classification`, or in Python a `Task` of your own.",
    "color": "The model's channel order: `rgb`, `bgr` or `gray`.",
    "mean": "Subtracted from pixels of 0 to 255. One number, or one for each channel.",
    "scale": "What pixels are then divided by. 255 gives inputs from 0 to 1.",
    "resize": "How a frame is fitted: `stretch`, `letterbox`, `letterbox-top-left` or `crop`.",
    "labels": "Class names: a file, `coco-80`, `coco-91`, `imagenet`, or in Python a list.",
}
KEYWORDS = {
    **FIELDS,
    **{name: Setting(text, group="task") for name, text in _OF_TASKS.items()},
    "threshold": Setting("The lowest score of a box that is kept.", kind=float, group="task"),
    "nms_iou": Setting(
        "Of two boxes that overlap by more than this IoU, NMS keeps the surer.",
        kind=float,
        group="task",
    ),
    "agnostic_nms": Setting("Let NMS compare boxes of different classes.", kind=bool, group="task"),
    "then": Setting(
        "A second model to run on each box: a classifier, landmarks or an embedding.",
        group="second",
        option={"metavar": "MODEL"},
    ),
}


class ModelSettings(TaskSettings, total=False):
    """A model's task, that task's settings, and a second model."""

    task: "Task | type[Task] | str | None"
    then: Any


class Settings(ConfigSettings, ModelSettings):
    """The settings of one run."""


class GridSettings(ConfigKeywords[Sequence[str | None], Sequence[int | None], Any], ModelSettings):
    """The settings of `sweep` and `tune`, where a field of `Config` may be a list of values."""


def lists_settings(function: Function) -> Function:
    """Add each keyword of the function's `**settings` to its docstring."""
    (settings,) = get_args([*inspect.signature(function).parameters.values()][-1].annotation)
    names = [name for name in KEYWORDS if name in settings.__annotations__]
    vars(function)["_keywords"] = names
    _add_section(function, "Keyword Args:", names, before="Returns:")
    return function


def keywords_of(function: object) -> list[str]:
    """The keywords behind a public function's `**settings`."""
    return vars(function).get("_keywords", []) if inspect.isfunction(function) else []


def _add_section(owner: object, heading: str, names: Iterable[str], before: str) -> None:
    lines = "".join(f"    {name}: {KEYWORDS[name].help}\n" for name in names)
    text = inspect.getdoc(owner) or ""
    owner.__doc__ = text.replace(before, f"{heading}\n{lines}\n{before}", 1)


_add_section(Config, "Args:", FIELDS, before="Example:")
lists_settings(Config.replace)
