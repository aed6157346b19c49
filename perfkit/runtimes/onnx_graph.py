"""A model's ONNX graph at its shapes, made from a plain convolutional network if need be.

OpenCV 5 no longer reads TensorFlow's files, in which the usual upscalers are published.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from openvino.passes import ConstantFolding, Manager

from perfkit import artifacts
from perfkit.engine.errors import ModelError
from perfkit.engine.tensors import PixelInput
from perfkit.models import torch_module
from perfkit.models.model import Model

# OpenVINO's operators that ONNX has too. Those without attributes differ only in name.
_SAME = ("Add", "Abs", "Relu", "Tanh", "Sigmoid", "DepthToSpace", "Transpose")
_RENAMED = {"Subtract": "Sub", "Multiply": "Mul", "Convolution": "Conv", "Result": "Identity"}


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


def as_onnx(model: Model, reader: str) -> Model:
    """The model itself if it is ONNX, or else a copy that is. `reader` is named in an error."""
    if model.path.suffix.lower() == ".onnx":
        return model

    def write(folder: Path) -> None:
        try:
            onnx.save(_translated(model), folder / "model.onnx")
        except NotImplementedError as error:
            raise ModelError(
                f"{reader} reads only ONNX files, and perfkit cannot translate {error} in "
                f"{model.source}. Export the model as ONNX, or use the runtime openvino."
            ) from error

    folder = artifacts.cached("onnx", (model.hash, model.inputs), write)
    return dataclasses.replace(model, files=(folder / "model.onnx",))


def _translated(model: Model) -> onnx.ModelProto:
    ports = (*model.inputs, *model.outputs)
    if torch_module.holds_one(model.path) or any(p.dynamic or p.dtype != "f32" for p in ports):
        raise NotImplementedError("the inputs and outputs")
    graph, passes = model.to_openvino(), Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(graph)
    ends = zip((*graph.get_parameters(), *graph.get_results()), ports, strict=True)
    names = {op.get_name(): port.name for op, port in ends}
    nodes, weights = [], []
    for op in graph.get_ordered_ops():
        kind, name = op.get_type_name(), names.setdefault(op.get_name(), f"node{len(names)}")
        reads = [names[value.get_node().get_name()] for value in op.input_values()]
        if kind == "Constant":
            weights.append(numpy_helper.from_array(np.array(op.data), name))
        elif kind in _SAME or kind in _RENAMED:
            reads = reads[:1] if kind == "Transpose" else reads
            nodes.append(
                helper.make_node(_RENAMED.get(kind, kind), reads, [name], **_attributes(op))
            )
        elif kind != "Parameter":
            raise NotImplementedError(f"the operator {kind}")
    used = {name for node in nodes for name in node.input}
    inputs, outputs = (
        [helper.make_tensor_value_info(p.name, onnx.TensorProto.FLOAT, p.dims) for p in side]
        for side in (model.inputs, model.outputs)
    )
    whole = helper.make_graph(
        nodes, "model", inputs, outputs, [w for w in weights if w.name in used]
    )
    return helper.make_model(whole, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def _attributes(op: Any) -> dict[str, Any]:
    given = op.get_attributes()
    match op.get_type_name():
        case "Transpose":
            order = op.input_value(1).get_node()
            if order.get_type_name() != "Constant":
                raise NotImplementedError("the operator Transpose")
            return {"perm": order.data.tolist()}
        case "DepthToSpace":
            mode = "DCR" if given["mode"] == "blocks_first" else "CRD"
            return {"blocksize": given["block_size"], "mode": mode}
        case "Convolution":
            shapes = op.get_input_shape(0), op.get_input_shape(1), op.get_output_shape(0)
            size, kernel, out = (np.array(list(shape)[2:]) for shape in shapes)
            spare = (
                (out - 1) * given["strides"] + (kernel - 1) * given["dilations"] + 1 - size
            ).clip(0)
            before = {
                "same_upper": spare // 2,
                "same_lower": spare - spare // 2,
                "valid": 0 * spare,
            }
            pads = given["pads_begin"] + given["pads_end"]
            if (first := before.get(given["auto_pad"])) is not None:
                pads = [*first.tolist(), *(spare - first).tolist()]
            steps = {name: given[name] for name in ("strides", "dilations")}
            return {"kernel_shape": kernel.tolist(), "pads": pads, **steps}
    return {}
