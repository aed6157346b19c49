"""What is recorded about a model's task, in its file and beside it.

A fact is a task's setting, one of `registry.DETAILS`, or one of these:

    task          the names of the tasks that it may be
    size          the width and height that it was made for
    stride        what its sides must be a multiple of, if it takes frames of any proportion
    input_levels  as an output's, for a quantised input
    name          the names of its file and graph
"""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from perfkit import storage
from perfkit.errors import PerfkitError
from perfkit.models import tflite
from perfkit.tasks import labels, registry
from perfkit.tasks.base import SETTINGS, Fact, Task, checked

Facts = dict[str, Any]

BILINEAR = 2  # Pillow's number for that filter.
_ULTRALYTICS = {
    "detect": ("yolov8", "yolo-end-to-end", "yolov5"),
    "pose": ("yolo-pose",),
    "segment": ("yolo-segment",),
    "obb": ("yolo-obb",),
    "classify": ("classification",),
}
_RESIZES = {
    "standard": "stretch",
    "crop": "crop",
    "fit_to_window": "letterbox-top-left",
    "fit_to_window_letterbox": "letterbox",
}
_SOFTMAX_DETECTORS = ("detr", "yolos", "table-transformer")
_PASSED_THROUGH = ("Convert", "FakeQuantize", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def read(graph: ov.Model, path: Path) -> dict[str, Fact]:
    """Every fact, each from the most direct source that has it."""
    suffix = path.suffix.lower()
    # A repository keeps its exports in a folder, and their settings above it.
    above = path.parent.name in ("onnx", "openvino") and not path.with_name("config.json").exists()
    folder = path.parent.parent if above else path.parent
    sources: list[tuple[str, Callable[[], Facts]]] = [
        ("saved with the model", lambda: _saved(graph)),
        ("the graph", lambda: _from_graph(graph, path)),
        ("the converter's record in the IR", lambda: _converted(graph)),
        ("the file's metadata", lambda: _exported(_section(graph, "framework"))),
        ("the file's metadata", lambda: _from_tflite(path) if suffix == ".tflite" else {}),
        (
            "metadata.yaml",
            lambda: _exported(_beside(path)) if suffix in (".xml", ".tflite") else {},
        ),
        ("the IR's model_info", lambda: _model_info(_section(graph, "model_info"))),
        ("the model's name", lambda: _from_zoo_name(graph.get_friendly_name())),
    ]
    return from_hub_files(folder) | _gathered(sources)


def from_hub_files(folder: Path) -> dict[str, Fact]:
    """The facts in the two files that a Hugging Face model has beside it."""
    config, steps = folder / "config.json", folder / "preprocessor_config.json"
    return _gathered(
        [
            (config.name, lambda: _hub_config(_json(config))),
            (steps.name, lambda: _preprocessor(_json(steps))),
        ]
    )


def _gathered(sources: list[tuple[str, Callable[[], Facts]]]) -> dict[str, Fact]:
    facts: dict[str, Fact] = {}
    for origin, source in sources:
        # A record that is damaged counts as absent, and the model's table then shows a guess.
        with contextlib.suppress(
            PerfkitError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError
        ):
            facts = facts_of(source(), origin) | facts
    return facts


def facts_of(values: Mapping[str, Any], origin: str) -> dict[str, Fact]:
    known = {name: value for name, value in values.items() if value is not None}
    known |= checked({name: value for name, value in known.items() if name in SETTINGS})
    if isinstance(known.get("task"), str):
        known["task"] = (known["task"],)
    return {name: Fact(value, origin) for name, value in known.items()}


def write(graph: ov.Model, task: Task | None, facts: Mapping[str, Fact]) -> None:
    """Note a built-in task in the graph, so that a saved model gives the same results."""
    kept = {k: facts[k].value for k in ("size", "stride", *registry.DETAILS) if k in facts}
    graph.set_rt_info(json.dumps(kept), ["perfkit", "details"])
    if task:
        built_in = type(task) is registry.KINDS.get(task.name)
        settings = {"task": task.name, **{name: getattr(task, name) for name in SETTINGS}}
        graph.set_rt_info(json.dumps(settings if built_in else {}), ["perfkit", "task"])


def _section(graph: ov.Model, name: str) -> dict[str, str]:
    found = {}
    for key in graph.get_rt_info([name]).astype(dict) if graph.has_rt_info([name]) else ():
        with contextlib.suppress(RuntimeError):  # It is a section itself.
            found[key] = graph.get_rt_info([name, key]).astype(str)
    return found


def _saved(graph: ov.Model) -> Facts:
    noted = _section(graph, "perfkit")
    return {**json.loads(noted.get("details", "{}")), **json.loads(noted.get("task", "{}"))}


def _from_graph(graph: ov.Model, path: Path) -> Facts:
    last = graph.output(0).node.input_value(0).node
    while last.get_type_name() in _PASSED_THROUGH:
        last = last.input_value(0).node
    before = {each.node.get_type_name() for each in last.input_values()}
    kind, linear = last.get_type_name(), {"MatMul", "Convolution", "AvgPool"}
    logits = kind in {*linear, "LogSoftmax"} or (kind == "Add" and before & linear)
    levels = [_output_levels(output) for output in graph.outputs]
    return {
        "name": f"{path.stem} {graph.get_friendly_name()}",
        "scores": "probabilities"
        if kind in ("Softmax", "Sigmoid")
        else "logits"
        if logits
        else None,
        "output_levels": levels if any(levels) else None,
        "input_levels": _input_levels(graph.input(0)),
    }


def _output_levels(output: ov.Output) -> tuple[float, float] | None:
    node = output.node.input_value(0).node
    if not output.element_type.is_integral() or node.get_type_name() != "Convert":
        return None
    return _levels(node.input_value(0).node, (1, 2), (3, 4))


def _input_levels(port: ov.Output) -> tuple[float, float] | None:
    node = port.node
    while port.element_type.is_integral() and node.get_type_name() in (
        "Parameter",
        "Transpose",
        "Convert",
    ):
        node = next(iter(node.output(0).get_target_inputs())).get_node()
    return _levels(node, (3, 4), (1, 2))


def _levels(node: Any, real: tuple[int, int], whole: tuple[int, int]) -> tuple[float, float] | None:
    """The step and offset of a FakeQuantize, whose inputs at these places hold the two ranges."""
    if node.get_type_name() != "FakeQuantize":
        return None
    ends = [node.input_value(place).node for place in (*real, *whole)]
    if any(end.get_type_name() != "Constant" or end.data.size != 1 for end in ends):
        return None
    low, high, first, last = (float(end.data.item()) for end in ends)
    step = (high - low) / (last - first)
    return step, low - first * step


def _converted(graph: ov.Model) -> Facts:
    """Model Optimizer built these steps into the graph, so they must not be done again."""
    noted = _section(graph, "conversion_parameters")
    scaled = re.search(r"\d", noted.get("mean_values", "") + noted.get("scale_values", ""))
    facts: Facts = (
        {"mean": 0, "scale": 1} if scaled or re.match(r"\d", noted.get("scale", "")) else {}
    )
    return facts | ({"color": "bgr"} if noted.get("reverse_input_channels") == "True" else {})


def _beside(path: Path) -> Facts:
    sidecar = path.with_name("metadata.yaml")
    return labels.parse(storage.read_text(sidecar, "metadata")) if sidecar.is_file() else {}


def _json(path: Path) -> Facts:
    return json.loads(storage.read_text(path, "model's settings")) if path.is_file() else {}


def _exported(noted: Mapping[str, Any]) -> Facts:
    """What an exporter noted. Ultralytics' keys are the same in every format."""

    def value(key: str) -> Any:
        return labels.parse(noted[key]) if isinstance(noted.get(key), str) else noted.get(key)

    names = (labels.names_in(value(key)) for key in ("names", "id2label", "labels", "classes"))
    facts: Facts = {"labels": next(filter(None, names), None)}
    if sides := [int(side) for side in np.ravel(value("imgsz") or ())]:
        facts["size"] = sides[-1], sides[0]
    kind = noted.get("task")
    if kind not in _ULTRALYTICS and noted.get("author") != "Ultralytics":
        return facts
    facts |= {"task": _ULTRALYTICS.get(kind or ""), "color": "rgb", "mean": 0, "scale": 255}
    if re.search(
        r"(?i)rt-?detr",
        f"{noted.get('head')} {noted.get('description', '').partition(' trained')[0]}",
    ):
        return facts | {"task": "rtdetr", "resize": "stretch"}
    if kind == "classify":
        return facts | {"resize": "crop", "resample": BILINEAR}
    if shape := value("kpt_shape"):
        facts["keypoints"] = int(shape[0]), int(shape[1])
    return facts | ({"resize": "letterbox", "stride": int(value("stride") or 32)} if kind else {})


def _from_tflite(path: Path) -> Facts:
    facts: Facts = {}
    for name, text in tflite.packed_texts(path).items():
        if (
            isinstance(noted := labels.parse(text) if text[:1] == "{" else None, dict)
            and "task" in noted
        ):
            facts = _exported(noted) | facts
        elif name.endswith(".txt") and "labels" not in facts:
            facts["labels"] = labels.from_text(text) or None
    scaling = tflite.normalization(path)
    # The library that this metadata is written for stretches a picture.
    return (scaling and {**scaling, "resize": "stretch", "resample": BILINEAR}) | facts


def _model_info(noted: Mapping[str, str]) -> Facts:
    """The keys of OpenVINO's Model API. They say what the application has to do."""
    words = [word.replace("_", " ") for word in noted.get("labels", "").split()]
    facts: Facts = {
        "labels": labels.parse_names(noted.get("labels", "")) or words or None,
        "resize": _RESIZES.get(noted.get("resize_type", "")),
        "task": "classification" if noted.get("model_type") == "Classification" else None,
    }

    def says(key: str) -> bool:
        return noted.get(key, "").lower() in ("yes", "true")

    if says("embedded_processing"):
        return facts | {"color": "bgr", "mean": 0, "scale": 1}
    if "reverse_input_channels" in noted:
        facts["color"] = "rgb" if says("reverse_input_channels") else "bgr"
    mean, scale = (
        re.findall(r"-?[\d.]+", noted.get(k, "")) for k in ("mean_values", "scale_values")
    )
    return facts | ({"mean": mean or 0, "scale": scale or 1} if mean or scale else {})


def _hub_config(config: Facts) -> Facts:
    """A Hugging Face model's config.json."""
    kind, task = "".join(config.get("architectures") or ()), None
    if "ForImageClassification" in kind:
        task = "classification"
    elif "ForObjectDetection" in kind:
        task = "detr" if config.get("model_type") in _SOFTMAX_DETECTORS else "detr-sigmoid"
    elif kind.endswith(("Model", "ModelWithProjection")):
        return {"task": "embedding"}
    multi_label = config.get("problem_type") == "multi_label_classification"
    return {"task": task, "labels": config.get("id2label"), "multi_label": multi_label or None}


def _preprocessor(config: Facts) -> Facts:
    """A Hugging Face model's preprocessor_config.json."""
    if not config.keys() & {"image_mean", "size", "do_rescale"}:
        return {}
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normal = config.get("do_normalize", True)
    mean, std = (config.get("image_mean", 0), config.get("image_std", 1)) if normal else (0, 1)
    facts: Facts = {
        "color": "bgr" if config.get("do_flip_channel_order") else "rgb",
        "mean": np.round(np.divide(mean, factor), 4),
        "scale": np.round(np.divide(std, factor), 4),
        "resample": int(config.get("resample", BILINEAR)),
        "resize": "stretch",
    }
    if not (size := config.get("size")):
        return facts

    def sides(value: Any) -> tuple[int, int]:
        value = value if isinstance(value, dict) else {"shortest_edge": value}
        return tuple(int(value.get(k) or value["shortest_edge"]) for k in ("width", "height"))  # type: ignore[return-value]

    facts["size"] = width, height = sides(size)
    if config.get("do_center_crop") and config.get("crop_size"):
        facts["size"] = sides(config["crop_size"])
        facts |= {"resize": "crop", "crop_share": min(1.0, facts["size"][1] / height)}
    elif config.get("crop_pct") and width < 384:  # Larger pictures are stretched.
        facts |= {"resize": "crop", "crop_share": config["crop_pct"]}
    elif config.get("max_size") or (isinstance(size, dict) and "longest_edge" in size):
        facts["size"] = round(height * 4 / 3 / 32) * 32, height  # It takes any proportion.
    return facts


def _from_zoo_name(name: str) -> Facts:
    """The Open Model Zoo names its one-class detectors for the class, which is id 0 or 1."""
    zoo = re.fullmatch(r"(person|face|vehicle)-detection-(\w+-)?\d{4}", name)
    return {"labels": [zoo[1]] * 2} if zoo else {}
