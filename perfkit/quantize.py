"""INT8 models, made with NNCF and kept under a hash of everything that went into them."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from perfkit import runtimes, storage
from perfkit.config import Config
from perfkit.errors import ConfigError, ModelError, PerfkitError, gist, require, warn
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.tensors import Array, PixelInput
from perfkit.video.sources import SAMPLE_VIDEO, Source
from perfkit.worker import Worker

RECIPE = 1  # Part of the hash: raise it when `_quantize` changes.
MOST_FRAMES = 24


def as_asked(
    model: Model, config: Config, data: Any, frame_size: tuple[int, int] | None, tell: Listener
) -> Model:
    """The model at the config's shape, batch and precision.

    INT8 is calibrated on `data`: footage, arrays by input name, or `None` for the sample clip.
    """
    runtimes.adapter(config.runtime).check(config)  # Before the work of quantising.
    if config.precision == "int8" and not model.quantized:
        model = int8(model.fixed(config.replace(batch=None), frame_size), data, tell)
    return model.fixed(config, frame_size)


def int8(model: Model, data: Any, tell: Listener) -> Model:
    """An INT8 copy of a model whose shapes are fixed, with the same inputs, outputs and task."""
    require("nncf", "INT8")
    samples, note = _calibration(model, data)
    pixel = None if isinstance(data, dict) else _pixel_input(model)
    key = hashlib.sha256(
        repr((RECIPE, metadata.version("nncf"), model.hash, model.inputs, pixel)).encode()
    )
    for array in (array for sample in samples for array in sample):
        key.update(np.ascontiguousarray(array).data)
    xml = storage.home() / "models" / "int8" / f"{key.hexdigest()[:24]}.xml"
    if not _whole(xml):
        tell(Progress("Quantising"))
        try:
            with Worker() as worker:  # NNCF prints, takes much memory, and cannot be interrupted.
                worker.call(_quantize, model, samples, pixel, xml)
        except PerfkitError as error:
            raise ModelError(
                f"NNCF could not quantise {model.name}: {gist(error)}. Use another precision."
            ) from error
    return dataclasses.replace(
        model._stored_at(xml),
        _metadata={**model._metadata, "quantized": "int8"},
        notes=(*model.notes, warn(note) if data is None else note),
    )


def _calibration(model: Model, data: Any) -> tuple[list[list[Array]], str]:
    if isinstance(data, dict):
        return [list(data.values())], "INT8 was calibrated on the one set of arrays given."
    if len(model.inputs) != 1 or not model.inputs[0].layout:
        raise ConfigError(
            f"INT8 is calibrated on real inputs, and {model.name} does not take one image. "
            "Pass typical arrays with inputs=."
        )
    frames, _ = inputs.spread(model, SAMPLE_VIDEO if data is None else data)
    frames = frames[:: -(-len(frames) // MOST_FRAMES)]
    if data is None:
        origin = "the sample clip, since no video file was given; your own footage suits it better"
    else:
        with Source(data) as source:
            origin = source.name
    return [
        [frame] for frame in frames
    ], f"INT8 was calibrated on {len(frames)} frames of {origin}."


def _pixel_input(model: Model) -> PixelInput:
    port = model.inputs[0]
    return model.task._pixel_input(port) if model.task else PixelInput(port)


def _whole(xml: Path) -> bool:
    try:
        sizes = [file.stat().st_size for file in (xml, xml.with_suffix(".bin"))]
        return xml.with_suffix(".sizes").read_text() == str(sizes)
    except OSError:
        return False


def _quantize(
    model: Model, samples: Sequence[list[Array]], pixel: PixelInput | None, xml: Path
) -> None:
    if os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1":
        os.environ["NNCF_CI"] = "1"  # NNCF's own switch for the same thing.
    import nncf

    graph = model.to_openvino()
    dataset = nncf.Dataset(samples, lambda sample: [pixel.apply(sample[0])] if pixel else sample)
    kind = nncf.ModelType.TRANSFORMER if _has_attention(graph) else None
    small = nncf.quantize(graph, dataset, subset_size=len(samples), model_type=kind)
    xml.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=xml.parent) as folder:
        drafts = [Path(folder, "model.xml"), Path(folder, "model.bin")]
        ov.save_model(small, drafts[0], compress_to_fp16=False)
        sizes = [draft.stat().st_size for draft in drafts]
        for draft in drafts:
            storage.commit(draft, xml.with_suffix(draft.suffix))
    storage.write_text(xml.with_suffix(".sizes"), str(sizes), overwrite=True)


def _has_attention(graph: ov.Model) -> bool:
    def feeds_matmul(op: Any) -> bool:
        users = op.output(0).get_target_inputs()
        return any(user.get_node().get_type_name() == "MatMul" for user in users)

    return any(
        op.get_type_name() == "ScaledDotProductAttention"
        or (op.get_type_name() == "Softmax" and feeds_matmul(op))
        for op in graph.get_ops()
    )
