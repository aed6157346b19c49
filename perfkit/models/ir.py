"""Reading, reshaping and describing graphs, and restating the parts that OpenVINO gets wrong."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from perfkit.engine.errors import ModelError, short_message
from perfkit.engine.requests import ports_of
from perfkit.engine.tensors import Port

_LACKING = re.compile(
    r"(?:No translator found for|No conversion rule found for operations:|ONNX operations:)"
    r" ([\w., -]+?)(?: node|\n|$)"
)

_TYPES = ("i8", "u8", "f16", "f32")


@cache
def core() -> ov.Core:
    """The process's one OpenVINO core. A second would load every plugin again."""
    return ov.Core()


def read(path: Path) -> ov.Model:
    try:
        graph = core().read_model(path)
    except Exception as error:  # Each of OpenVINO's readers has its own exception types.
        if lacking := _LACKING.search(str(error)):
            is_nms = re.search(r"(?i)nms|suppression|postprocess", lacking[1])
            how = "without its own NMS step" if is_nms else "with standard operations alone"
            raise ModelError(
                f"{path.name} is not damaged, but OpenVINO lacks its operation "
                f"{lacking[1].strip()}. Export the model {how}. To time it as it is, call it in "
                "its own runtime from a function, and pass that function to pk.benchmark."
            ) from error
        if path.suffix.lower() == ".tflite" and re.search(rb"Flex[A-Z]\w+\0", path.read_bytes()):
            raise ModelError(
                f"{path.name} uses TensorFlow's own operations (Flex, or Select TF ops), which "
                "OpenVINO lacks. Export it with TFLite's built-in operations alone, or as ONNX."
            ) from error
        raise ModelError(
            f"OpenVINO cannot read {path}: {short_message(error)}. "
            "If the file is cut short, copy it again; otherwise export the model again, as ONNX."
        ) from error
    restate(graph, path.suffix.lower())
    return graph


def reshape(graph: ov.Model, inputs: Sequence[Port], name: str) -> None:
    """Give the graph these inputs' shapes, where it does not have them already."""
    current = ports_of(graph.inputs, "input")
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
            "Check the order of the dimensions, or export the model again at that shape."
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


def restate(graph: ov.Model, suffix: str) -> None:
    """Replace the parts that OpenVINO gets wrong with others that mean the same."""
    nodes = graph.get_ops()
    kinds = [node.get_type_name() for node in nodes]
    computes_in_floats = "FakeQuantize" not in kinds
    for node, kind in zip(nodes, kinds, strict=True):
        if kind == "GatherElements" and suffix in (".onnx", ".tflite"):
            _keep_slice(node)
        elif kind == "Multiply" and computes_in_floats:
            users = (each.get_node() for each in node.output(0).get_target_inputs())
            if suffix == ".tflite" or any(_is(user, "Convolution") for user in users):
                _unpack_weights(node)
    if set(graph.get_ops()) != set(nodes):
        graph.set_rt_info("yes", ["perfkit", "restated"])


def _keep_slice(gather: Any) -> None:
    """A Slice before a GatherElements, as a Gather. YOLO26's pose and mask heads have one.

    OpenVINO drops that Slice even where it is along another axis, and then cannot compile.
    """
    before = gather.input_value(0)
    if not _is(before.node, "Slice") or before.partial_shape.rank.is_dynamic:
        return
    data, start, *_, axes = before.node.input_values()
    if len(before.node.inputs()) != 5 or not all(
        _is(each.node, "Constant") for each in (start, axes)
    ):
        return
    if start.node.data.tolist() == [0] and axes.node.data.item() != gather.get_attributes()["axis"]:
        count = ops.gather(ops.shape_of(before), axes.node.data.item(), 0)
        step = ops.squeeze(before.node.input_value(3), [0])
        places = ops.range(ops.constant(0, ov.Type.i64), ops.multiply(count, step), step, "i64")
        gather.input(0).replace_source_output(ops.gather(data, places, axes).output(0))


def _unpack_weights(multiply: Any) -> None:
    """INT8 weights and their scales, as floats.

    Left packed, they give other outputs from one compile to the next on the CPU, often nonsense.
    """
    levels, scale = (each.node for each in multiply.input_values())
    zero = 0
    if _is(levels, "Subtract"):
        levels, zero = levels.input_value(0).node, _constant(levels.input_value(1).node)
    weights, step = _constant(levels), _constant(scale)
    if all(each is not None for each in (weights, zero, step)) and weights.dtype.kind in "iu":
        floats = (weights.astype(np.float32) - zero) * step
        unpacked = ops.constant(floats, multiply.get_output_element_type(0))
        multiply.output(0).replace(unpacked.output(0))


def _constant(node: Any) -> Any:
    """The values of a constant that NumPy has a type for, converted or not. Otherwise `None`."""
    node = node.input_value(0).node if _is(node, "Convert") else node
    usable = _is(node, "Constant") and node.get_element_type().get_type_name() in _TYPES
    return node.data if usable else None


def _is(node: Any, kind: str) -> bool:
    return node.get_type_name() == kind
