"""DETR (Carion et al., 2020), as transformers names its weights.

No layer holds the batch or the image's size, so the graph can be reshaped to any.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from perfkit.models.graphs.builder import Builder
from perfkit.models.graphs.resnet import backbone
from perfkit.tensors import Array

WIDTH, HEADS, LAYERS = 256, 8, 6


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
