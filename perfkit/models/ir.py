"""Reading, reshaping and describing graphs. OpenVINO's readers do this for every format."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import openvino as ov

from perfkit.errors import ModelError, short_message
from perfkit.models import workarounds
from perfkit.tensors import Port

_LACKING = re.compile(
    r"(?:No translator found for|No conversion rule found for operations:|ONNX operations:)"
    r" ([\w., -]+?)(?: node|\n|$)"
)


@cache
def core() -> ov.Core:
    """The process's one OpenVINO core. A second would load every plugin again."""
    return ov.Core()


def read(path: Path) -> ov.Model:
    try:
        graph = core().read_model(path)
    except Exception as error:  # Each of OpenVINO's readers has its own exception types.
        if lacking := _LACKING.search(str(error)):
            raise ModelError(
                f"{path.name} is whole, but OpenVINO lacks its operation {lacking[1].strip()}. "
                "Export the model without it; a detector's own NMS step is the usual cause. To "
                "time it as it is, call it in its own runtime from a function, and pass that "
                "function to pk.benchmark."
            ) from error
        if path.suffix.lower() == ".tflite" and re.search(rb"Flex[A-Z]\w+\0", path.read_bytes()):
            raise ModelError(
                f"{path.name} uses TensorFlow's own operations (Flex, or Select TF ops), which "
                "OpenVINO lacks. Export it with TFLite's built-in operations alone, or as ONNX."
            ) from error
        raise ModelError(
            f"OpenVINO cannot read {path}: {short_message(error)}. "
            "If the file is cut short, copy it "
            "again; otherwise export the model again, as ONNX."
        ) from error
    workarounds.apply(graph, path.suffix.lower())
    return graph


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


def metadata(graph: ov.Model) -> Mapping[str, str]:
    """What kind of graph it is."""
    found = {}
    if any(op.get_type_name() == "FakeQuantize" for op in graph.get_ops()):
        found["quantized"] = "int8"
    if graph.get_variables():
        found["stateful"] = "yes"
    if graph.has_rt_info(["perfkit", "restated"]):
        found["restated"] = "yes"
    return found
