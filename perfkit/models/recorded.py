"""What is recorded about a model's task, in its file and beside it.

A fact is a task's setting, one of `registry.DETAILS`, or one of these:

    task           the names of the tasks that it may be
    size           the width and height that it was made for
    stride         what its sides must be a multiple of, if it takes frames of any proportion
    input_levels   as an output's, for a quantised input
    name           the names of its file and graph
    nearby_labels  those of a label file beside it, which may be another model's

A source lists under `guessed` those of its facts that are no more than guesses.
"""

import contextlib
import json
import re
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from flatbuffers import number_types
from flatbuffers.table import Table

from perfkit.engine.box_lists import PINTO
from perfkit.engine.errors import PerfkitError
from perfkit.engine.faces import SCRFD, YuNet
from perfkit.engine.requests import ports_of
from perfkit.engine.task import SETTINGS, Task, checked
from perfkit.engine.tensors import Port
from perfkit.models import hub_settings
from perfkit.models.hub_settings import BILINEAR, Facts
from perfkit.paths import read_text
from perfkit.tasks import labels, registry
from perfkit.tasks.base import GUESS, Fact, guessed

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
# The Open Model Zoo's detectors. One with a single class gives it the id 0 or 1.
_ZOO = {
    r"face-detection-(adas-|retail-)?(binary-)?0\d{3}": ("face", "face"),
    r"person-detection-(retail-|asl-)?0\d{3}": ("person", "person"),
    r"pedestrian-detection-adas-0002": ("pedestrian", "pedestrian"),
    r"vehicle-detection-(adas-)?(binary-)?0\d{3}": ("vehicle", "vehicle"),
    r"pedestrian-and-vehicle-detector-adas-0001": ("", "vehicle", "pedestrian"),
    r"person-vehicle-bike-detection-200[0-4]": ("vehicle", "person", "bike"),
    r"person-vehicle-bike-detection-crossroad-0078": ("", "person", "vehicle", "bike"),
    r"person-vehicle-bike-detection-crossroad-1016": ("non-vehicle", "vehicle", "person"),
    r"vehicle-license-plate-detection-barrier-0106": ("", "vehicle", "license plate"),
}
_OTHERS_OF_THE_ZOO: dict[str, Facts] = {
    r"landmarks-regression-retail-0009|facial-landmarks-35-adas-0002": {"task": "landmarks"},
    r"(person|face)-reidentification-retail-0\d{3}": {"task": "embedding"},
    r"vehicle-attributes-recognition-barrier-00(39|42)|age-gender-recognition-retail-0013": {
        "task": "attributes"
    },
    r"emotions-recognition-retail-0003": {
        "task": "classification",
        "labels": ("neutral", "happy", "sad", "surprise", "anger"),
    },
    r"road-segmentation-adas-0001": {
        "task": "semantic-segmentation",
        "labels": ("background", "road", "curb", "mark"),
    },
}
_PASSED_THROUGH = ("Convert", "FakeQuantize", "Reshape", "Squeeze", "Transpose", "Unsqueeze")

FACE_SIZE = (640, 640)  # What their makers run them at, if they leave it open.
MAX_PACKED_BYTES = 2**24
_NORMALIZATION = 1  # In the union ProcessUnitOptions.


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
        ("its model-proc file", lambda: _model_proc(path)),
        ("the model's name", lambda: _from_zoo_name(graph.get_friendly_name(), suffix)),
        ("the model's name", lambda: _from_zoo_name(path.stem, suffix)),
        ("labels.txt", lambda: {"nearby_labels": labels.read_labels(path.with_name("labels.txt"))}),
    ]
    return from_hub_files(folder) | _gathered(sources)


def from_hub_files(folder: Path) -> dict[str, Fact]:
    """The facts in the files that a Hugging Face model has beside it."""
    config, steps, nested = (folder / name for name in hub_settings.FILES)
    return _gathered(
        [
            (config.name, lambda: hub_settings.of_config(hub_settings.read(config))),
            (nested.name, lambda: hub_settings.of_processor(hub_settings.read(nested))),
            (steps.name, lambda: hub_settings.of_processor(hub_settings.read(steps))),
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
    guessed = known.pop("guessed", ())
    return {
        name: Fact(value, f"{GUESS} ({origin})" if name in guessed else origin)
        for name, value in known.items()
    }


def write(graph: ov.Model, task: Task | None, facts: Mapping[str, Fact]) -> None:
    """Note a built-in task in the graph, so that a saved model gives the same results."""
    kept = {k: facts[k].value for k in ("size", "stride", *registry.DETAILS) if k in facts}
    graph.set_rt_info(json.dumps(kept), ["perfkit", "details"])
    if task:
        settings = {
            "task": task.name,
            **{name: getattr(task, name) for name in task._setting_names},
        }
        settings["guessed"] = guessed(task)
        graph.set_rt_info(
            json.dumps(settings if registry.built_in(task) else {}), ["perfkit", "task"]
        )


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
    scores = None
    if kind in ("Softmax", "Sigmoid"):
        scores = "probabilities"
    elif kind in {*linear, "LogSoftmax"} or (kind == "Add" and before & linear):
        scores = "logits"
    outputs = ports_of(graph.outputs, "")
    shapes = [port.dims for port in outputs]
    levels = [_output_levels(output) for output in graph.outputs]
    return {
        "name": f"{path.stem} {graph.get_friendly_name()}",
        "task": _named_by(outputs),
        "size": FACE_SIZE if any(kind.fits(shapes) for kind in (YuNet, SCRFD)) else None,
        "scores": scores,
        "output_levels": levels if any(levels) else None,
        "input_levels": _input_levels(graph.input(0)),
    }


def _named_by(outputs: Sequence[Port]) -> str | None:
    """The task that an exporter's names for the outputs tell."""
    if {(port.name, len(port.dims)) for port in outputs} == {("dets", 3), ("labels", 3)}:
        return "detr-sigmoid"  # RF-DETR.
    return "pinto" if PINTO.columns_in(outputs[0].name) else None


def _output_levels(output: ov.Output) -> tuple[float, float] | None:
    if not output.element_type.is_integral():
        return None
    node = output.node.input_value(0).node
    while node.get_type_name() in _PASSED_THROUGH and node.get_type_name() != "FakeQuantize":
        node = node.input_value(0).node
    return _levels(node, (1, 2), (3, 4))


def _input_levels(port: ov.Output) -> tuple[float, float] | None:
    node, before_it = port.node, ("Parameter", "Transpose", "Convert")
    while port.element_type.is_integral() and node.get_type_name() in before_it:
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
    facts: Facts = {}
    if scaled or re.match(r"\d", noted.get("scale", "")):
        facts = {"mean": 0, "scale": 1}
    return facts | ({"color": "bgr"} if noted.get("reverse_input_channels") == "True" else {})


def _beside(path: Path) -> Facts:
    sidecar = path.with_name("metadata.yaml")
    return labels.parse(read_text(sidecar, "metadata")) if sidecar.is_file() else {}


def _model_proc(path: Path) -> Facts:
    """DL Streamer's file for the model. It lies beside it, or above its precision's folder."""
    in_precisions = re.fullmatch(r"(?i)(FP|INT)\d+(-INT\d+)?", path.parent.name)
    folders = (path.parent, path.parent.parent) if in_precisions else (path.parent,)
    names = [f"{path.stem}.json", f"{path.stem}.model_proc.json"]
    if len(list(path.parent.glob(f"*{path.suffix}"))) == 1:
        names.append("model_proc.json")
    documents = (hub_settings.read(folder / name) for folder in folders for name in names)
    noted = next((each for each in documents if "output_postproc" in each), {})
    steps: Facts = next((each.get("params", {}) for each in noted.get("input_preproc", ())), {})
    facts: Facts = {"labels": labels.names_in(noted) or None}
    if steps.get("color_space") in ("RGB", "BGR"):
        facts["color"] = steps["color_space"]
    if steps.keys() & {"range", "mean", "std"}:
        low, high = steps.get("range", (0, 255))
        step = (high - low) / 255
        facts["mean"] = np.subtract(steps.get("mean", 0), low) / step
        facts["scale"] = np.divide(steps.get("std", 1), step)
    return facts


def _exported(noted: Mapping[str, Any]) -> Facts:
    """What an exporter noted. Ultralytics' keys are the same in every format."""

    def value(key: str) -> Any:
        return labels.parse(noted[key]) if isinstance(noted.get(key), str) else noted.get(key)

    names = (labels.names_in(value(key)) for key in ("names", "id2label", "labels", "classes"))
    paddles = noted.get("character", "").splitlines()
    facts: Facts = {"labels": next(filter(None, names), paddles or None)}
    if sides := [int(side) for side in np.ravel(value("imgsz") or ())]:
        facts["size"] = sides[-1], sides[0]
    kind = noted.get("task")
    if kind not in _ULTRALYTICS and noted.get("author") != "Ultralytics":
        return facts
    facts |= {"task": _ULTRALYTICS.get(kind or ""), "color": "rgb", "mean": 0, "scale": 255}
    arguments = value("args") or {}
    nms, end_to_end = str(arguments.get("nms")).lower(), str(noted.get("end2end")).lower()
    if nms == "true" and end_to_end != "true":
        least = str(arguments.get("conf"))
        facts["lowest_score"] = float(least) if least[0].isdecimal() else 0.25
    described = noted.get("description", "").partition(" trained")[0]
    if re.search(r"(?i)rt-?detr", f"{noted.get('head')} {described}"):
        return facts | {"task": "rtdetr", "resize": "stretch"}
    if kind == "classify":
        return facts | {"resize": "crop", "resample": BILINEAR, "rounds_crop": True}
    if "true" in (nms, end_to_end):
        facts["after_nms"] = True
    elif end_to_end == "false":  # Older files do not say, and YOLOv10's need no NMS.
        facts["after_nms"] = False
    if kind == "detect" and "after_nms" in facts:
        facts["task"] = "yolo-end-to-end" if facts["after_nms"] else "yolov8"
    if shape := value("kpt_shape"):
        facts["keypoints"] = int(shape[0]), int(shape[1])
    return facts | ({"resize": "letterbox", "stride": int(value("stride") or 32)} if kind else {})


def _from_tflite(path: Path) -> Facts:
    facts: Facts = {}
    for name, text in _packed_texts(path).items():
        noted = labels.parse(text) if text.startswith("{") else None
        if isinstance(noted, dict) and "task" in noted:
            facts = _exported(noted) | facts
        elif name.endswith(".txt") and "labels" not in facts:
            facts["labels"] = labels.from_text(text) or None
    scaling = _normalization(path)
    # The library that this metadata is written for stretches a picture, and gives it as RGB.
    usual = {"color": "rgb", "resize": "stretch", "resample": BILINEAR}
    return (scaling and scaling | usual) | facts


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


def _from_zoo_name(name: str, suffix: str) -> Facts:
    """Every IR of the Open Model Zoo has its scaling built in."""
    bare = re.sub(r"([-_.](fp16|fp32|int8))+$", "", name.lower())
    pixels = {"color": "bgr", "mean": 0, "scale": 1, "resize": "stretch"}
    for known, facts in _OTHERS_OF_THE_ZOO.items():
        if re.fullmatch(known, bare):
            return facts | (pixels if suffix == ".xml" else {})
    names = next((names for known, names in _ZOO.items() if re.fullmatch(known, bare)), None)
    if not names or suffix != ".xml":
        return {"labels": names}
    return {"labels": names, "task": ("ssd", "boxes-and-labels"), **pixels}


def _packed_texts(path: Path) -> dict[str, str]:
    """The label lists and notes that are zipped onto the end of the file."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as packed:
        texts = (f for f in packed.infolist() if f.filename.endswith((".txt", ".json")))
        small = (file for file in texts if file.file_size < MAX_PACKED_BYTES)
        return {file.filename: packed.read(file).decode("utf-8-sig", "replace") for file in small}
    return {}


def _normalization(path: Path) -> dict[str, Any]:
    """The input's `mean` and `scale`. Fields are numbered as in TFLite's two schemas."""
    with contextlib.suppress(struct.error, IndexError, StopIteration):
        model = _root(path.read_bytes())
        entry = next(e for e in _tables(model, 6) if e.String(_at(e, 0)) == b"TFLITE_METADATA")
        buffer = _tables(model, 4)[entry.Get(number_types.Uint32Flags, _at(entry, 1))]
        subgraph = _tables(_root(buffer.String(_at(buffer, 0))), 3)[0]
        for unit in _tables(_tables(subgraph, 2)[0], 4):
            if unit.Get(number_types.Uint8Flags, _at(unit, 0)) == _NORMALIZATION:
                options = Table(unit.Bytes, unit.Indirect(_at(unit, 1)))
                return {
                    name: options.GetVectorAsNumpy(
                        number_types.Float32Flags, _at(options, n) - options.Pos
                    )
                    for n, name in enumerate(("mean", "scale"))
                }
    return {}


def _root(data: bytes) -> Table:
    return Table(data, struct.unpack_from("<I", data)[0])


def _at(table: Table, field: int) -> int:
    if not (offset := table.Offset(4 + 2 * field)):
        raise IndexError(field)
    return table.Pos + offset


def _tables(table: Table, field: int) -> list[Table]:
    offset = _at(table, field) - table.Pos
    places = range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
    return [Table(table.Bytes, table.Indirect(place)) for place in places]
