"""Reading, reshaping and describing graphs. OpenVINO's readers do this for every format."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import openvino as ov

from perfkit import storage
from perfkit.errors import FileError, ModelError, short_message
from perfkit.tensors import Port


@cache
def core() -> ov.Core:
    """The process's one OpenVINO core. A second would load every plugin again."""
    return ov.Core()


def read(path: Path) -> ov.Model:
    try:
        return core().read_model(path)
    except Exception as error:  # Each of OpenVINO's readers has its own exception types.
        raise ModelError(
            f"OpenVINO cannot read {path}: {short_message(error)}. "
            "If the file is cut short, copy it "
            "again; otherwise export the model again, as ONNX."
        ) from error


def ports(ends: Sequence[ov.Output], kind: str) -> tuple[Port, ...]:
    def port(index: int, end: ov.Output) -> Port:
        shape = end.partial_shape
        known = shape.rank.is_static
        dims = tuple(d.get_length() if d.is_static else -1 for d in shape) if known else None
        name = end.any_name if end.names else f"{kind}{index}"
        return Port(name, dims, end.element_type.get_type_name())

    return tuple(port(index, end) for index, end in enumerate(ends))


def reshape(graph: ov.Model, inputs: Sequence[Port], name: str) -> None:
    """Give the graph these inputs' shapes, where it does not have them already."""
    current = ports(graph.inputs, "input")
    changes = {
        index: ov.PartialShape(list(new.dims))
        for index, (old, new) in enumerate(zip(current, inputs, strict=True))
        if old.shape != new.shape
    }
    try:
        if changes:
            graph.reshape(changes)
    except Exception as error:
        raise ModelError(
            f"{name} cannot be reshaped from {', '.join(map(str, current))} to "
            f"{', '.join(port.shape_text for port in inputs)}: {short_message(error)}. "
            "Check the order "
            "of the dimensions, or export the model again at that shape."
        ) from error


def parameter_count(graph: ov.Model) -> int:
    constants = (op for op in graph.get_ops() if op.get_type_name() == "Constant")
    return sum(math.prod(op.get_output_shape(0)) for op in constants)


def metadata(graph: ov.Model, path: Path) -> Mapping[str, str]:
    """What the exporter noted about the task and the class names."""
    found = {"graph": graph.get_friendly_name()}
    if any(op.get_type_name() == "FakeQuantize" for op in graph.get_ops()):
        found["quantized"] = "int8"
    if graph.get_variables():
        found["stateful"] = "yes"
    for section in ("framework", "model_info"):
        for key in ("task", "names", "labels", "id2label"):
            with contextlib.suppress(RuntimeError):
                found[key] = graph.get_rt_info([section, key]).astype(str)
    # Ultralytics keeps these beside an IR, in a folder of the model's own.
    sidecar = path.with_name("metadata.yaml")
    if path.suffix == ".xml" and sidecar.is_file():
        with contextlib.suppress(FileError):
            text = storage.read_text(sidecar, "metadata")
            tasks = [line[5:].strip() for line in text.splitlines() if line.startswith("task:")]
            found = ({"task": tasks[0], "names": text} if tasks else {}) | found
    return found
