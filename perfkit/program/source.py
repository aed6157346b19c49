"""Filling in the templates beside this file, which hold a plain form of each built-in task."""

import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import openvino as ov

from perfkit.config import Config
from perfkit.engine import detectors, yolo
from perfkit.engine.predictions import ids_by_name
from perfkit.engine.task import Task
from perfkit.engine.tensors import Array
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.video.launch import MAX_SPARES

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if isinstance(value, jinja2.Undefined) else value,
)
_TEMPLATES.filters["repr"] = repr


def app(
    model: Model,
    config: Config,
    run: Run,
    properties: dict[str, Any],
    outputs: list[Array],
    left_out: list[str],
    caveats: list[str],
) -> str:
    """The text of app.py. `run` tells what the settings gave, and `outputs` are of one frame."""
    task, port, got = model.require_task(), model.inputs[0], run.obtained
    spares = got.execution_devices == ("CPU",) and config.hint != "latency" and not config.requests
    spares = spares and not model._stateful
    listed = task.name in ("ssd", "yolov7")
    names = [each for each in config.classes or () if isinstance(each, str)]
    numbers = [each for each in config.classes or () if isinstance(each, int)]
    region = config.region and (*(edge // 2 * 2 for edge in config.region[:2]), *config.region[2:])
    text = _TEMPLATES.get_template("app.py.jinja").render(
        task=task,
        kind="boxes" if isinstance(task, detectors.Detection) else task.name,
        device=got.device,
        settings=properties,
        hint=(config.hint or "").upper(),
        requests=got.requests + (min(got.requests, MAX_SPARES) if spares else 0),
        batch=got.batch,
        split=_rows_of(task) if listed else "out[place : place + 1]",
        stride=config.stride or 1,
        weakest=task._lenient().threshold,
        width=port.size_of("W"),
        height=port.size_of("H"),
        region=region,
        class_ids=ids_by_name(names, task.labels) + numbers if config.classes else None,
        cache_version=ov.get_version()
        if got.cache_check == "passed" and not model.quantized
        else None,
        left_out=left_out,
        caveats=caveats,
        resized=lambda size: _resized(task, size),
        **_layout(task, model, outputs),
    )
    return text + "\n"


def _rows_of(task: Task) -> str:
    """These list the boxes of a whole batch together, with the frame's place in each row."""
    if task.name == "yolov7":
        return "out[out[:, 0] == place]"
    return "out[(out[..., 0] == place) & (np.cumsum(out[..., 0] < 0, -1) == 0)]"


def _resized(task: Task, size: str) -> str:
    if task._resample is None:
        return f"cv2.resize(frame, ({size}))"
    return f"np.asarray(Image.fromarray(frame).resize(({size}), {task._resample}))"


def _layout(task: Any, model: Model, outputs: list[Array]) -> dict[str, Any]:
    """The model's fixed properties, which the templates hold as plain code."""
    shapes = [output.shape for output in outputs]
    facts: dict[str, Any] = {
        "size": outputs[0].size,
        "levels_only": outputs[0].dtype == np.uint8,
        "traits": task._traits,
        "mean": np.ravel(task.mean).tolist(),
        "scale": np.ravel(task.scale).tolist(),
    }
    if isinstance(task, yolo.YOLOX):
        port = model.inputs[0]
        cells = yolo.grid(port.size_of("W"), port.size_of("H"), math.prod(shapes[0][:2]))
        facts["strides"] = (
            () if cells is None else tuple(np.unique(cells[:, 2]).astype(int).tolist())
        )
    elif isinstance(task, yolo.YOLOHead):
        keypoints = getattr(task, "_keypoints", None)
        facts |= {"more": task._more(shapes), "values": keypoints[1] if keypoints else 3}
    return facts
