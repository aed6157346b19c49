"""The layers of an OpenVINO graph: those with weights, what lies between them, and their sizes."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import openvino as ov
from openvino._offline_transformations import apply_moc_transformations

from perfkit.engine.tensors import Array
from perfkit.models import ir
from perfkit.results.profile import Layer

WEIGHTED = (
    "Convolution",
    "ConvolutionBackpropData",
    "GroupConvolution",
    "GroupConvolutionBackpropData",
    "MatMul",
)
MIN_POSITIONS = 32  # A channel with fewer values has no spread of its own to speak of.
MIN_BLOCKS = 4
_NO_WORK = ("Constant", "Result", "Assign")


def fused(graph: ov.Model) -> ov.Model:
    """The graph with its activations and normalisations fused, as `ov.convert_model` leaves it.

    `read_model` gives an ONNX file's SiLU as a sigmoid and a product. NNCF would round the values
    between those too, and that alone costs YOLOX-nano a third of its mAP.
    """
    apply_moc_transformations(graph, cf=False)
    return graph


def weighted(graph: ov.Model) -> list[ov.Node]:
    """Its convolutions and matrix products, in the order that they run."""
    return [op for op in graph.get_ordered_ops() if op.get_type_name() in WEIGHTED]


def before(ends: Iterable[ov.Node]) -> tuple[list[ov.Node], list[ov.Node]]:
    """The nearest weighted layers that feed these operations, and the operations in between."""
    seen: dict[str, ov.Node] = {}
    waiting = list(ends)
    while waiting:
        for value in waiting.pop().input_values():
            op = value.get_node()
            if op.name not in seen and op.get_type_name() not in WEIGHTED:
                waiting.append(op)
            seen[op.name] = op
    layers = [op for op in seen.values() if op.get_type_name() in WEIGHTED]
    return layers, [op for op in seen.values() if op.get_type_name() not in WEIGHTED]


class Tapped:
    """A copy of a graph, on the CPU, that also gives the outputs of the layers that are named."""

    def __init__(self, graph: ov.Model, names: Sequence[str], **properties: Any) -> None:
        graph = graph.clone()
        by_name = {op.friendly_name: op for op in weighted(graph)}
        self._own = len(graph.outputs)
        self._axes = [-1 if by_name[name].get_type_name() == "MatMul" else 1 for name in names]
        graph.add_results([ov.op.Result(by_name[name].output(0)) for name in names])
        settings = {"INFERENCE_PRECISION_HINT": "f32", **properties}
        self._compiled = ir.core().compile_model(graph, "CPU", settings)

    def __call__(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The graph's own outputs, and each layer's as rows of one channel each."""
        outputs = list(self._compiled(list(inputs)).to_tuple())
        return outputs[: self._own], list(map(_by_channel, outputs[self._own :], self._axes))


def _by_channel(values: Array, axis: int) -> Array:
    channels = values.shape[axis] if values.ndim else 1
    if values.size < MIN_POSITIONS * channels:
        return values.reshape(1, -1)
    return values.swapaxes(0, axis).reshape(channels, -1)


def shape_of(op: ov.Node) -> tuple[int, ...] | None:
    shape = op.get_output_partial_shape(0)
    return tuple(shape.to_shape()) if shape.is_static else None


def _operations_of(op: ov.Node) -> int | None:
    """The multiplications and additions of a weighted layer or of attention, in one inference."""
    kind = op.get_type_name()
    with contextlib.suppress(RuntimeError):  # A shape that is known only as it runs.
        if kind == "ScaledDotProductAttention":
            queries, keys, values = (list(op.input_value(place).shape) for place in range(3))
            return 2 * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])
        if kind not in WEIGHTED:
            return None
        data, weights, out = (list(v.shape) for v in (*op.input_values()[:2], op.output(0)))
        if kind == "MatMul":
            return 2 * math.prod(out) * data[-2 if op.get_attributes()["transpose_a"] else -1]
        positions = data if kind.endswith("BackpropData") else out
        return 2 * math.prod(weights) * math.prod(positions) // positions[1]
    return None


def described(timed: Sequence[Layer], graph: ov.Model) -> list[Layer]:
    """A runtime's layers with their shapes, operations and blocks, as far as their names tell."""
    ordered = [op for op in graph.get_ordered_ops() if op.get_type_name() not in _NO_WORK]
    main = weighted(graph)
    blocks = dict(zip((op.name for op in main), _blocks_of(main), strict=True))
    block = next(iter(blocks.values()), None)
    known: dict[str, tuple[ov.Node, str | None]] = {}
    for op in ordered:
        block = blocks.get(op.name, block)
        known |= dict.fromkeys([*op.output(0).names, op.friendly_name], (op, block))
    # A runtime may name a fused layer after any of its parts, or after its output.
    known |= {name.removesuffix("/WithoutBiases"): known[name] for name in known}
    layers, block = [], next(iter(blocks.values()), None)
    for layer in timed:
        op, block = known.get(re.sub("_(original|nchwc)$", "", layer.name), (None, block))
        if (
            op
            and re.search("Conv(?!ert)|FullyConnected", layer.kind)
            and op.get_type_name() not in WEIGHTED
        ):
            op = next(iter(before([op])[0]), op)
        shape, operations = (shape_of(op), _operations_of(op)) if op else (None, None)
        layers.append(dataclasses.replace(layer, shape=shape, operations=operations, block=block))
    # Where most have other names, blocks would be guesses.
    is_matched = 2 * sum(layer.ms for layer in layers if layer.shape) >= sum(x.ms for x in layers)
    return layers if is_matched else [dataclasses.replace(x, block=None) for x in layers]


def _blocks_of(layers: Sequence[ov.Node]) -> list[str]:
    """Each weighted layer's block: the module that its name tells, or else its output's size."""
    paths = [_module_path(layer.friendly_name) for layer in layers]
    if 2 * sum(map(bool, paths)) > len(paths):
        for depth in range(1, max(map(len, paths)) + 1):
            blocks = [".".join(path[:depth]) or "the rest" for path in paths]
            if len(set(blocks)) >= MIN_BLOCKS and 2 * max(map(blocks.count, blocks)) < len(blocks):
                return blocks
    sizes = [(shape_of(layer) or ())[2:] for layer in layers]
    return [f"at {size[1]}×{size[0]}" if len(size) == 2 else "the rest" for size in sizes]


def _module_path(name: str) -> list[str]:
    """`model`, `2` and `cv1`, from ONNX's /model.2/cv1/Conv or from __module.model.2.cv1/aten::."""
    name = re.sub(r"^__module\.|/(aten|prim|ov_ext)::.*|/WithoutBiases$", "", name)
    return re.findall(r"[^./]+", name)[:-1]
