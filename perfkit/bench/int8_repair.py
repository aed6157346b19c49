"""Quantising with NNCF, and keeping in float the few layers that would spoil the answers.

It all runs in a worker, since NNCF prints, takes much memory, and cannot be interrupted.
"""

import functools
import heapq
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from perfkit.bench import answers
from perfkit.bench.compiled import WITHOUT_INT8_KERNELS
from perfkit.engine.predictions import Detections, Prediction
from perfkit.engine.tensors import Array, PixelInput
from perfkit.models import layers
from perfkit.models.inputs import batch_of, view_of
from perfkit.models.layers import Tapped
from perfkit.models.model import Model
from perfkit.tasks import registry
from perfkit.tasks.agreement import agreement

MAX_FRAMES, CHECKED_FRAMES, BLAMED_FRAMES = 24, 12, 2
# The noise in the last layers that passes, as a share of their spread. One easy scene can get the
# same boxes from a model that has lost half of its mAP, and this shows the damage even there.
MAX_NOISE = 0.2
STEPS, TIGHTER = 3, 0.7  # While the answers differ, each step aims at this share of the noise.
MAX_FLOAT_SHARE = 1 / 3  # Of the layers. With more in float, little would be left to gain.
OVERFLOW = 1.3  # Kernels with this many times the noise of rounding alone have overflowed.

Inputs = list[Array]


@dataclass(frozen=True)
class Labels:
    """`score` gives a model's accuracy on some labelled images, which `key` tells from others."""

    score: Callable[[Model], float | None]
    max_drop: float
    key: str


@dataclass(frozen=True)
class Repair:
    """What was done to a model. The noise is that of its last layers, before and after."""

    frames: int
    layers: int
    in_float: Sequence[str]
    seven_bits: bool
    noise: tuple[float, float]
    restored: bool


def quantize(
    model: Model,
    samples: list[Inputs],
    others: list[Inputs],
    pixel: PixelInput | None,
    labels: Labels | None,
    xml: Path,
) -> Repair:
    """Calibrate on some of `samples`, check on some of the `others`, and write the result."""
    graph = layers.fused(model.to_openvino())
    judge = _Judge(model, graph, pixel, labels)
    samples = [judge.prepared(each) for each in judge.telling(samples, MAX_FRAMES)]
    judge.choose(others)
    quantized = functools.partial(_quantized, graph, samples)
    small, seven_bits, blame = quantized(), False, None
    in_float: list[str] = []
    first_noise, restored = judge.verdict(small)
    noise = first_noise
    for _ in range(STEPS):
        if restored or not judge.last_layers:
            break
        if blame is None:
            blame = _Blame(quantized(as_it_was=True), judge)
            seven_bits = noise > max(MAX_NOISE, OVERFLOW * blame.noise_of_all)
            if seven_bits:
                blame = _Blame(quantized(seven_bits=True, as_it_was=True), judge)
        at_fault = blame.layers_at_fault(min(MAX_NOISE, TIGHTER * noise))
        if at_fault == in_float and not (seven_bits and noise == first_noise):
            break
        in_float = at_fault
        small = quantized(in_float, seven_bits)
        noise, restored = judge.verdict(small)
    ov.save_model(small, xml, compress_to_fp16=False)
    count = len(layers.weighted(graph))
    return Repair(len(samples), count, in_float, seven_bits, (first_noise, noise), restored)


def _quantized(
    graph: ov.Model,
    samples: list[Inputs],
    in_float: Collection[str] = (),
    seven_bits: bool = False,
    as_it_was: bool = False,
) -> ov.Model:
    """With `as_it_was`, the weights and biases are untouched, and only quantisers are added."""
    if os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1":
        os.environ["NNCF_CI"] = "1"  # NNCF's own switch for the same thing.
    # NNCF would spend seconds on importing PyTorch, which it does not need here.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    import nncf

    kept = [op for op in layers.weighted(graph) if op.friendly_name in in_float]
    # After the last layers, pixels and probabilities may share one tensor, and so one scale.
    ends = [*kept, *graph.get_results()] if layers.weighted(graph) else []
    ignored = [op.friendly_name for op in (*kept, *layers.before(ends)[1])]
    return nncf.quantize(
        graph,
        nncf.Dataset(samples),
        subset_size=len(samples),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if _has_attention(graph) else None,
        ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if seven_bits else None,
            disable_bias_correction=as_it_was,
            backend_params={"compress_weights": not as_it_was},
        ),
    )


def _has_attention(graph: ov.Model) -> bool:
    def feeds_matmul(op: Any) -> bool:
        users = op.output(0).get_target_inputs()
        return any(user.get_node().get_type_name() == "MatMul" for user in users)

    return any(
        op.get_type_name() == "ScaledDotProductAttention"
        or (op.get_type_name() == "Softmax" and feeds_matmul(op))
        for op in graph.get_ops()
    )


class _Judge:
    """Holds a quantised graph against the float one: by its last layers, and by its answers."""

    def __init__(
        self, model: Model, graph: ov.Model, pixel: PixelInput | None, labels: Labels | None
    ) -> None:
        self._model, self._pixel, self._labels = model, pixel, labels
        self._task = registry.built_in(model.task) if pixel else None
        self.last_layers = [op.friendly_name for op in layers.before(graph.get_results())[0]]
        self._exact = Tapped(graph, self.last_layers)

    def prepared(self, sample: Inputs) -> Inputs:
        return batch_of(self._model, sample, self._pixel) if self._pixel else sample

    def telling(self, samples: list[Inputs], count: int) -> list[Inputs]:
        """So many from all over the samples. Those that show an object come first."""
        step = -(-len(samples) // count)
        shown: list[Inputs] = []
        empty: list[Inputs] = []
        for place in sorted(range(len(samples)), key=lambda place: place % step):
            sample = samples[place]
            (found,) = self._answers([self._exact(self.prepared(sample))[0]], [sample])
            (empty if isinstance(found, Detections) and not len(found) else shown).append(sample)
            if len(shown) == count:
                break
        return (shown + empty)[:count]

    def choose(self, samples: list[Inputs]) -> None:
        """Take the samples to check with."""
        self._checked = self.telling(samples, CHECKED_FRAMES)
        self.inputs = [self.prepared(sample) for sample in self._checked]
        self._outputs, self._last = zip(*map(self._exact, self.inputs), strict=True)

    def verdict(self, small: ov.Model) -> tuple[float, bool]:
        """Its noise, and whether it is as good as the float model."""
        outputs, last = zip(*map(Tapped(small, self.last_layers), self.inputs), strict=True)
        noise = self.noise(last)
        if noise > MAX_NOISE:
            return noise, False
        if self._labels and self._accuracy:
            return noise, self._accuracy - self._accuracy_of(small) <= self._labels.max_drop
        if not self._task:
            return noise, True
        found, expected = (self._answers(side, self._checked) for side in (outputs, self._outputs))
        return noise, agreement(found, expected, self._task.threshold).is_enough

    def noise(self, last: Sequence[Sequence[Array]]) -> float:
        """The error of the last layers over their spread, on as many frames as are given."""
        errors = [
            np.sqrt(np.mean((found - exact) ** 2) / max(exact.var(axis=1).mean(), 1e-12))
            for frame in zip(last, self._last, strict=False)
            for found, exact in zip(*frame, strict=True)
        ]
        return float(np.nan_to_num(np.mean(errors), nan=1, posinf=1)) if errors else 0.0

    def _answers(self, outputs: Sequence[Inputs], samples: list[Inputs]) -> list[Prediction]:
        views = [view_of(sample[0]) for sample in samples] if self._task else []
        return answers.decoded(self._task, outputs, views)

    @functools.cached_property
    def _accuracy(self) -> float | None:
        assert self._labels
        return self._labels.score(self._model)

    def _accuracy_of(self, small: ov.Model) -> float:
        assert self._labels
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            ov.save_model(small, xml := Path(folder, "model.xml"), compress_to_fp16=False)
            return self._labels.score(self._model._stored_at(xml)) or 0.0


class _Blame:
    """Finds the noisiest layers, in a graph whose every quantiser has a switch.

    NNCF's accuracy control compiles a model for each quantiser that it ranks, which takes minutes.
    Here one compile serves for all, and only a noisy part of the layers is looked into.
    """

    def __init__(self, graph: ov.Model, judge: _Judge) -> None:
        self._judge = judge
        self._layers = [op.friendly_name for op in layers.weighted(graph)]
        fed: dict[str, set[str]] = {}
        for layer in layers.weighted(graph):
            for op in layers.before([layer])[1]:
                fed.setdefault(op.name, set()).add(layer.friendly_name)
        quantizers = [op for op in graph.get_ops() if op.get_type_name() == "FakeQuantize"]
        self._feeds = [fed.get(op.name, set()) for op in quantizers]
        switches = ops.parameter([len(quantizers)], bool)
        for place, op in enumerate(quantizers):
            users = op.output(0).get_target_inputs()
            either = ops.select(ops.gather(switches, place, 0), op.output(0), op.input_value(0))
            for user in users:
                user.replace_source_output(either.output(0))
        graph.add_parameters([switches])
        self._switched = Tapped(graph, judge.last_layers, **WITHOUT_INT8_KERNELS)
        self._in_float: list[str] = []
        self.noise_of_all = self._left = self._noise(self._layers)
        self._suspects = [(-self.noise_of_all, self._layers)]

    def layers_at_fault(self, most_noise: float) -> list[str]:
        """The noisiest layers, until the others make no more than this noise."""
        most = max(1, MAX_FLOAT_SHARE * len(self._layers))
        while self._left > most_noise and len(self._in_float) + 1 <= most:
            _, part = heapq.heappop(self._suspects)
            if len(part) == 1:
                self._in_float += part
                self._left = self._noise(set(self._layers) - set(self._in_float))
                continue
            for half in (part[: len(part) // 2], part[len(part) // 2 :]):
                heapq.heappush(self._suspects, (-self._noise(half), half))
        return list(self._in_float)

    def _noise(self, rounded: Collection[str]) -> float:
        """With only these layers quantised."""
        switches = np.array([not fed.isdisjoint(rounded) for fed in self._feeds], bool)
        inputs = self._judge.inputs[:BLAMED_FRAMES]
        return self._judge.noise([self._switched([*each, switches])[1] for each in inputs])
