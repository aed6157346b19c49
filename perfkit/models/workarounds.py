"""Parts of real exports that OpenVINO 2026 gets wrong, restated so that it gets them right."""

from typing import Any

import openvino as ov
import openvino.opset13 as ops


def apply(graph: ov.Model, suffix: str) -> None:
    nodes = graph.get_ops() if suffix in (".onnx", ".tflite") else []
    kinds = [node.get_type_name() for node in nodes]
    only_weights_are_int8 = suffix == ".tflite" and "FakeQuantize" not in kinds
    for node, kind in zip(nodes, kinds, strict=True):
        if kind == "GatherElements":
            _keep_slice(node)
        elif kind == "Multiply" and only_weights_are_int8:
            _unpack_weights(node)
    if nodes and set(graph.get_ops()) != set(nodes):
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
    """INT8 weights with one scale for all channels, as floats.

    Left packed, they give other outputs from one compile to the next on the CPU, often nonsense.
    """
    convert, scale = (each.node for each in multiply.input_values())
    if _is(convert, "Convert") and _is(scale, "Constant") and scale.data.size == 1:
        weights = convert.input_value(0).node
        if _is(weights, "Constant") and weights.data.dtype == "int8":
            multiply.output(0).replace(ops.constant(weights.data * scale.data).output(0))


def _is(node: Any, kind: str) -> bool:
    return node.get_type_name() == kind
