"""The keywords behind `**settings`, for editors and for `help()`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, get_args

from perfkit.engine.settings import TaskSettings

if TYPE_CHECKING:
    from perfkit.engine.storage import PathLike
    from perfkit.engine.task import Task

Function = TypeVar("Function", bound=Callable[..., Any])


class ConfigSettings(TypedDict, total=False):
    """What to ask of the runtime: the fields of `Config`."""

    runtime: str | None
    device: str | None
    hint: str | None
    precision: str | None
    shape: Any
    batch: int | None
    streams: int | None
    threads: int | None
    requests: int | None
    cache: "bool | PathLike | None"
    properties: Mapping[str, str | int | float | bool] | None
    hwaccel: bool | str | None
    stride: int | None
    adaptive: bool | None
    track: bool | None
    classes: str | int | Sequence[str | int] | None
    region: str | Sequence[int] | None


class ModelSettings(TaskSettings, total=False):
    """A model's task, and that task's settings."""

    task: "Task | type[Task] | str | None"


class Settings(ConfigSettings, ModelSettings):
    """The settings of one run."""


class GridSettings(ModelSettings, total=False):
    """The settings of `sweep` and `tune`, where a field of `Config` may be a list of values."""

    runtime: str | Sequence[str] | None
    device: str | Sequence[str] | None
    hint: str | Sequence[str] | None
    precision: str | Sequence[str | None] | None
    shape: Any
    batch: int | Sequence[int | None] | None
    streams: int | Sequence[int | None] | None
    threads: int | Sequence[int | None] | None
    requests: int | Sequence[int | None] | None
    cache: Any
    properties: Any
    hwaccel: bool | str | None
    stride: int | None
    adaptive: bool | None
    track: bool | None
    classes: str | int | Sequence[str | int] | None
    region: str | Sequence[int] | None


HELP = {
    "runtime": "`openvino` (the default), `onnxruntime`, `opencv` or `torch`.",
    "device": "Such as `CPU`, `GPU.1` or `AUTO`. By default a GPU, or else the CPU.",
    "hint": "`latency`, `throughput` or `cumulative_throughput`.",
    "precision": "`f32`, `bf16`, `f16` or `int8`. By default the device's own.",
    "shape": "Such as `(1, 3, 416, 416)`, or a dict of shapes by input name.",
    "batch": "The number of frames in one inference.",
    "streams": "How many inferences the device works on at once.",
    "threads": "The number of CPU threads for inference.",
    "requests": "How many inferences are kept in flight.",
    "cache": "The compile cache: `True` (the default), `False` or a folder.",
    "properties": "The runtime's own settings, by name.",
    "hwaccel": "Decode video in hardware: `True`, or a kind such as `cuda` or `d3d11va`.",
    "stride": "Infer every Nth frame of a video, and fill in the others.",
    "adaptive": "Infer more frames where the scene changes, and fewer where nothing moves.",
    "track": "Give each object an id that follows it from frame to frame.",
    "classes": "Keep only these classes, by name or id.",
    "region": "Look only at this part of the frame: `(x0, y0, x1, y1)` in its pixels.",
    "task": "A name such as `ssd` or `classification`, or a `Task` of your own.",
    "color": "The model's channel order: `rgb`, `bgr` or `gray`.",
    "mean": "Subtracted from pixels of 0 to 255. One number, or one for each channel.",
    "scale": "What pixels are then divided by. 255 gives inputs from 0 to 1.",
    "resize": "How a frame is fitted to the input, such as `stretch` or `letterbox`.",
    "labels": "Class names: a list, a file, or a shipped list such as `coco-80`.",
    "threshold": "The lowest score of a box that is kept.",
}


def lists_settings(function: Function) -> Function:
    """Add each keyword of the function's `**settings` to its docstring."""
    (settings,) = get_args([*inspect.signature(function).parameters.values()][-1].annotation)
    names = vars(function)["_keywords"] = [
        name for name in HELP if name in settings.__annotations__
    ]
    lines = "".join(f"    {name}: {HELP[name]}\n" for name in names)
    section = f"Keyword Args:\n{lines}\nReturns:"
    function.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", section, 1)
    return function


def keywords_of(function: object) -> list[str]:
    """The keywords behind a public function's `**settings`."""
    return vars(function).get("_keywords", []) if inspect.isfunction(function) else []
