"""ONNX graphs for the default models, built from their published weights without PyTorch.

ResNet (He et al., 2015) takes timm's names for them, and DETR (Carion et al., 2020) transformers'.
No layer holds the batch or the image's size, so the graph can be reshaped to any.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from perfkit.engine.tensors import Array

Shapes = Mapping[str, Sequence[int | str]]

WIDTH, HEADS, LAYERS = 256, 8, 6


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


def resnet18(weights: Mapping[str, Array]) -> onnx.ModelProto:
    net = Builder(weights)
    pooled = net.op("Flatten", net.op("GlobalAveragePool", backbone(net, "image")))
    net.linear(pooled, "fc", name="logits")
    return net.model("resnet-18", {"image": ["batch", 3, 224, 224]}, {"logits": ["batch", 1000]})


def backbone(net: Builder, image: str, prefix: str = "") -> str:
    """Features at 1/32 of the image's size. The weights present decide the depth."""
    x = net.op("Relu", net.conv(image, f"{prefix}conv1", f"{prefix}bn1", stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in (1, 2, 3, 4):
        index = 0
        while f"{prefix}layer{stage}.{index}.conv1.weight" in net.weights:
            stride = 2 if stage > 1 and index == 0 else 1
            x = _block(net, x, f"{prefix}layer{stage}.{index}", stride)
            index += 1
    return x


def _block(net: Builder, x: str, name: str, stride: int) -> str:
    bottleneck = f"{name}.conv3.weight" in net.weights
    y = x
    for i, step in enumerate((1, stride, 1) if bottleneck else (stride, 1), start=1):
        y = net.conv(y if i == 1 else net.op("Relu", y), f"{name}.conv{i}", f"{name}.bn{i}", step)
    if f"{name}.downsample.0.weight" in net.weights:
        x = net.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return net.op("Relu", net.op("Add", x, y))


def detr_resnet50(weights: Mapping[str, Array]) -> onnx.ModelProto:
    net = Builder(weights)
    features = backbone(net, "image", "model.backbone.conv_encoder.model.")
    features = net.op(
        "Conv", features, *net.parameters("model.input_projection"), kernel_shape=[1, 1]
    )
    shape = net.op("Shape", features)
    positions = _positions(net, shape)

    memory = net.op("Transpose", net.op("Reshape", features, [0, WIDTH, -1]), perm=[0, 2, 1])
    for i in range(LAYERS):
        layer = f"model.encoder.layers.{i}"
        placed = net.op("Add", memory, positions)
        memory = _attend(net, f"{layer}.self_attn", memory, placed, placed, memory)
        memory = _feed_forward(net, layer, memory)

    queries = weights["model.query_position_embeddings.weight"]
    batch = net.op("Gather", shape, [0])
    x = net.op("Expand", 0.0, net.op("Concat", batch, queries.shape, axis=0))
    keys = net.op("Add", memory, positions)
    for i in range(LAYERS):
        layer = f"model.decoder.layers.{i}"
        placed = net.op("Add", x, queries)
        x = _attend(net, f"{layer}.self_attn", x, placed, placed, x)
        x = _attend(net, f"{layer}.encoder_attn", x, net.op("Add", x, queries), keys, memory)
        x = _feed_forward(net, layer, x)
    x = net.layer_norm(x, "model.decoder.layernorm")

    net.linear(x, "class_labels_classifier", name="logits")
    for i in (0, 1):
        x = net.op("Relu", net.linear(x, f"bbox_predictor.layers.{i}"))
    net.op("Sigmoid", net.linear(x, "bbox_predictor.layers.2"), name="boxes")
    outputs = {"logits": ("batch", 100, 92), "boxes": ("batch", 100, 4)}
    return net.model("detr-resnet-50", {"image": ["batch", 3, 384, 512]}, outputs)  # type: ignore[arg-type]


def _attend(net: Builder, layer: str, x: str, query: str, key: str, value: str) -> str:
    """Multi-head attention, added to `x` and normalised."""

    def heads(tensor: str, projection: str, order: list[int]) -> str:
        projected = net.linear(tensor, f"{layer}.{projection}")
        split = net.op("Reshape", projected, [0, 0, HEADS, WIDTH // HEADS])
        return net.op("Transpose", split, perm=order)

    scores = net.op(
        "MatMul", heads(query, "q_proj", [0, 2, 1, 3]), heads(key, "k_proj", [0, 2, 3, 1])
    )
    shares = net.op("Softmax", net.op("Mul", scores, (WIDTH // HEADS) ** -0.5), axis=-1)
    mixed = net.op("MatMul", shares, heads(value, "v_proj", [0, 2, 1, 3]))
    joined = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    added = net.op("Add", x, net.linear(joined, f"{layer}.out_proj"))
    return net.layer_norm(added, f"{layer}_layer_norm")


def _feed_forward(net: Builder, layer: str, x: str) -> str:
    y = net.linear(net.op("Relu", net.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
    return net.layer_norm(net.op("Add", x, y), f"{layer}.final_layer_norm")


def _positions(net: Builder, shape: str) -> str:
    """Sine waves that tell each cell of the feature map its row and column: `[1, cells, WIDTH]`."""
    index = np.arange(WIDTH // 2)
    frequency = 2 * math.pi / 10_000 ** (index // 2 * 2 / len(index))
    phase = index % 2 * math.pi / 2  # Every other wave is a cosine.

    def waves(axis: int) -> str:
        count = net.op("Cast", net.op("Gather", shape, axis), to=onnx.TensorProto.FLOAT)
        steps = net.op("Div", net.op("Range", 1.0, net.op("Add", count, 0.5), 1.0), count)
        angles = net.op("Mul", net.op("Unsqueeze", steps, [1]), frequency)
        return net.op("Sin", net.op("Add", angles, phase))

    # Rows fill the first half of the channels and columns the second; the sum broadcasts both.
    rows = net.op("Pad", waves(2), [0, 0, 0, len(index)])
    columns = net.op("Pad", waves(3), [0, len(index), 0, 0])
    return net.op("Reshape", net.op("Add", net.op("Unsqueeze", rows, [1]), columns), [1, -1, WIDTH])
