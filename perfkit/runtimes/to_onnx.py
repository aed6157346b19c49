"""Plain convolutional networks as ONNX, for runtimes that read no other format.

OpenCV 5 no longer reads TensorFlow's files, in which the usual upscalers are published.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from openvino.passes import ConstantFolding, Manager

from perfkit import artifacts
from perfkit.errors import ModelError
from perfkit.models import torch_module
from perfkit.models.model import Model

# OpenVINO's operators that ONNX has too. Those without attributes differ only in name.
_NAMES = {
    "Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "Abs": "Abs", "Relu": "Relu",
    "Tanh": "Tanh", "Sigmoid": "Sigmoid", "Convolution": "Conv",
    "DepthToSpace": "DepthToSpace", "Transpose": "Transpose", "Result": "Identity",
}  # fmt: skip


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
        elif kind in _NAMES:
            reads = reads[:1] if kind == "Transpose" else reads
            nodes.append(helper.make_node(_NAMES[kind], reads, [name], **_attributes(op)))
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
            if (order := op.input_value(1).get_node()).get_type_name() != "Constant":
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
