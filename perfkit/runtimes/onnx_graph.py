"""A model's ONNX graph at its shapes, for the runtimes that read ONNX."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from perfkit.errors import ModelError
from perfkit.models.model import Model
from perfkit.runtimes.to_onnx import as_onnx
from perfkit.tensors import PixelInput


def prepared(
    model: Model, pixels: Sequence[PixelInput], reader: str, cast_first: bool = False
) -> bytes:
    """The serialised graph, with the conversion of `pixels` in front of it.

    A CPU transposes bytes faster than floats, but TensorRT takes u8 only straight into a Cast.
    """
    model = as_onnx(model, reader)
    if model.size_bytes >= 2**31:
        raise ModelError(f"{model.source} is over 2 GiB. Use the runtime openvino for it.")
    proto = onnx.load(model.path, "protobuf")
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    by_port = {pixel.port: pixel for pixel in pixels}
    inputs = [value for value in graph.input if value.name not in weights]
    for value, port in zip(inputs, model.inputs, strict=True):
        tensor = value.type.tensor_type
        if [dim.dim_value for dim in tensor.shape.dim] != list(port.dims):
            dims = [size if size >= 0 else None for size in port.dims]
            value.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims))
            # The shapes noted further on were for the old size.
            del graph.value_info[:]
            for output, end in zip(graph.output, model.outputs, strict=True):
                dims = [size if size >= 0 else None for size in end.dims]
                kind = output.type.tensor_type.elem_type
                output.type.CopyFrom(helper.make_tensor_type_proto(kind, dims))
        if port in by_port:
            _take_pixels(proto, value, by_port[port], cast_first)
    return proto.SerializeToString()


def _take_pixels(
    proto: onnx.ModelProto, value: onnx.ValueInfoProto, pixel: PixelInput, cast_first: bool
) -> None:
    name, kind, planar = value.name, value.type.tensor_type.elem_type, pixel.port.layout == "NCHW"
    steps: list[tuple[str, dict[str, object], tuple[float, ...]]] = []
    if planar:
        steps.append(("Transpose", {"perm": [0, 3, 1, 2]}, ()))
    steps.insert(0 if cast_first else len(steps), ("Cast", {"to": onnx.TensorProto.FLOAT}, ()))
    if any(pixel.mean):
        steps.append(("Sub", {}, pixel.mean))
    if any(scale != 1 for scale in pixel.scale):
        steps.append(("Div", {}, pixel.scale))
    if pixel.limits:
        low, high = pixel.limits
        steps += [("Add", {}, (0.5,)), ("Floor", {}, ()), ("Max", {}, (low,)), ("Min", {}, (high,))]
    if kind != onnx.TensorProto.FLOAT:
        steps.append(("Cast", {"to": kind}, ()))
    nodes, source = [], f"{name}/pixels"
    dims = [pixel.port.size_of(axis) for axis in "NHWC"]
    value.CopyFrom(helper.make_tensor_value_info(source, onnx.TensorProto.UINT8, dims))
    for index, (op, attributes, numbers) in enumerate(steps, start=1):
        label, reads = f"{name}/pixels/{index}", [source]
        if numbers:
            array = np.array(numbers, np.float32).reshape((-1, 1, 1) if planar else -1)
            reads.append(f"{label}/by")
            nodes.append(
                helper.make_node("Constant", [], reads[1:], value=numpy_helper.from_array(array))
            )
        source = name if index == len(steps) else label
        nodes.append(helper.make_node(op, reads, [source], label, **attributes))  # type: ignore[arg-type]
    for node in reversed(nodes):
        proto.graph.node.insert(0, node)
