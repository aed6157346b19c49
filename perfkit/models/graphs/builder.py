"""A few ONNX layers, addressed by the names that PyTorch gave their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from perfkit.tensors import Array

Shapes = Mapping[str, Sequence[int | str]]


class Builder:
    """Collects nodes. Tensors are passed around as their names."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. An input that is not a tensor's name becomes a constant."""
        name = name or f"{kind}_{len(self._nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def parameters(self, layer: str) -> tuple[Array, Array]:
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]

    def conv(self, x: str, layer: str, norm: str, stride: int = 1) -> str:
        """A convolution, with the batch norm that follows it folded into its weights."""
        kernel = self.weights[f"{layer}.weight"]
        gamma, beta = self.parameters(norm)
        gain = gamma / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        bias = beta - self.weights[f"{norm}.running_mean"] * gain
        geometry = {"strides": [stride] * 2, "pads": [kernel.shape[-1] // 2] * 4}
        geometry["kernel_shape"] = list(kernel.shape[2:])  # OpenCV 4 cannot work it out.
        return self.op("Conv", x, kernel * gain[:, None, None, None], bias, name=layer, **geometry)

    def linear(self, x: str, layer: str, name: str = "") -> str:
        weight, bias = self.parameters(layer)
        return self.op("Add", self.op("MatMul", x, weight.T, name=layer), bias, name=name)

    def layer_norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *self.parameters(layer), name=layer, epsilon=1e-5)

    def model(self, name: str, inputs: Shapes, outputs: Shapes) -> onnx.ModelProto:
        def ports(shapes: Shapes) -> list[onnx.ValueInfoProto]:
            kind = onnx.TensorProto.FLOAT
            return [helper.make_tensor_value_info(n, kind, shape) for n, shape in shapes.items()]

        graph = helper.make_graph(self._nodes, name, ports(inputs), ports(outputs), self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
