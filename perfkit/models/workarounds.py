"""Parts of real exports that OpenVINO 2026 gets wrong, restated so that it gets them right."""

from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

_TYPES = ("i8", "u8", "f16", "f32")


def apply(graph: ov.Model, suffix: str) -> None:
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
