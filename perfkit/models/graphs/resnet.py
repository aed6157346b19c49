"""ResNet (He et al., 2015), as timm names its weights."""

from collections.abc import Mapping

import onnx

from perfkit.models.graphs.builder import Builder
from perfkit.tensors import Array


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
