"""INT8 models, made with NNCF and kept under a hash of everything that went into them."""

import dataclasses
import functools
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import openvino as ov

from perfkit import artifacts
from perfkit.bench import answers
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import (
    ConfigError,
    ModelError,
    PerfkitError,
    require,
    short_message,
    warn,
)
from perfkit.engine.tensors import Array, PixelInput
from perfkit.footage import SAMPLE_VIDEO, fingerprint, sample_frame
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.worker import Worker

RECIPE = 1  # Part of the hash: raise it when `_quantize` changes.
MAX_FRAMES, CHECKED_FRAMES = 24, 12


@dataclasses.dataclass(frozen=True)
class CalibrationVideos:
    """Videos to calibrate one model on together."""

    videos: Sequence[Path]


def int8(model: Model, data: Any, on_progress: Listener, measured: bool = True) -> Model:
    """An INT8 copy of a model whose shapes are fixed, with the same inputs, outputs and task.

    It is calibrated on `data`: footage, arrays by input name, or `None` for the sample clip. If
    `measured`, its note also says what it cost, on frames that it was not calibrated on.
    """
    require("nncf", "INT8")
    calibration = functools.cache(lambda: _calibration(model, data))
    identity = _identity(model, data) or artifacts.digest_of_arrays(
        array for each in calibration()[0] for array in each
    )
    pixel = None if isinstance(data, dict) else _pixel_input(model)
    key = RECIPE, metadata.version("nncf"), model.hash, model.inputs, pixel, identity

    def make(folder: Path) -> None:
        on_progress(Progress("Quantising"))
        samples = calibration()[0]
        (folder / "frames.txt").write_text(str(len(samples)))
        try:
            with Worker() as worker:  # NNCF prints, takes much memory, and cannot be interrupted.
                worker.call(_quantize, model, samples, pixel, folder / "model.xml")
        except PerfkitError as error:
            raise ModelError(
                f"NNCF could not quantise {model.name}: {short_message(error)}. "
                "Use another precision."
            ) from error

    def measure() -> str:
        with Worker() as worker:  # A compile here would flatter the time of the next one.
            return worker.call(_compared, model, small, calibration()[1])

    xml = artifacts.cached("int8", key, make) / "model.xml"
    note = _note(data, xml.with_name("frames.txt").read_text())
    small = stored_at(model, xml, note)
    if not measured:
        return small
    cost = "What int8 costs is not known, since it was given no pictures."
    if not isinstance(data, dict):
        task = model.task and (repr(model.task), model.task.threshold)
        cost = artifacts.cached_text("int8-costs", (key, small.hash, task), measure)
    return stored_at(model, xml, warn(f"{note} {cost}"))


def _compared(model: Model, small: Model, pictures: list[Array]) -> str:
    sides = (answers.of_plain_request(each, "openvino", pictures) for each in (small, model))
    return answers.cost_of("int8", model, next(sides), next(sides), pictures)


def stored_at(model: Model, xml: Path, note: str) -> Model:
    """The model as its INT8 copy in `xml`, with a note on how that was calibrated."""
    quantized = {**model._metadata, "quantized": "int8"}
    return dataclasses.replace(
        model._stored_at(xml), _metadata=quantized, notes=(*model.notes, note)
    )


def _videos(data: Any) -> Sequence[Any]:
    if isinstance(data, CalibrationVideos):
        return data.videos
    return [SAMPLE_VIDEO if data is None else data]


def _identity(model: Model, data: Any) -> tuple[str, ...]:
    """For video files: what tells their calibration frames apart, without decoding them."""
    videos = _videos(data)
    if not all(isinstance(v, str | os.PathLike) and os.path.isfile(v) for v in videos):
        return ()
    _check_takes_an_image(model)
    fitted = inputs.spread(model, [sample_frame()])[0]  # It shows how the task prepares a frame.
    return artifacts.digest_of_arrays(fitted), *(fingerprint(Path(video)) for video in videos)


def _check_takes_an_image(model: Model) -> None:
    if len(model.inputs) != 1 or not model.inputs[0].layout:
        raise ConfigError(
            f"INT8 is calibrated on real inputs, and {model.name} does not take one image. "
            "Pass typical arrays with inputs=."
        )


def _calibration(model: Model, data: Any) -> tuple[list[list[Array]], list[Array]]:
    """The inputs to calibrate on, and other pictures to check with."""
    if isinstance(data, dict):
        return [list(data.values())], []
    _check_takes_an_image(model)
    parts = [inputs.spread(model, video) for video in _videos(data)]
    frames = _some_of([frame for first, _ in parts for frame in first], MAX_FRAMES)
    held_out = _some_of([frame for _, rest in parts for frame in rest] or frames, CHECKED_FRAMES)
    return [[each] for each in frames], held_out


def _note(data: Any, frames: str) -> str:
    if isinstance(data, dict):
        return "INT8 was calibrated on the one set of arrays given."
    videos = _videos(data)
    if data is None:
        origin = (
            "the sample clip, since no video file was given. That is one easy scene, and on your "
            "own footage it may lose far more, so give that"
        )
    elif len(videos) > 1:
        origin = f"{len(videos)} videos"
    else:
        origin = "the given images" if isinstance(videos[0], list) else name_of(videos[0])
    return f"INT8 was calibrated on {frames} frames of {origin}."


def _some_of(frames: list[Array], most: int) -> list[Array]:
    return frames[:: -(-len(frames) // most)]


def _pixel_input(model: Model) -> PixelInput:
    port = model.inputs[0]
    return model.task._pixel_input(port) if model.task else PixelInput(port)


def _quantize(
    model: Model, samples: Sequence[list[Array]], pixel: PixelInput | None, xml: Path
) -> None:
    if os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1":
        os.environ["NNCF_CI"] = "1"  # NNCF's own switch for the same thing.
    graph = model.to_openvino()
    # NNCF would spend seconds on importing PyTorch, which it does not need here.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    import nncf

    dataset = nncf.Dataset(samples, lambda sample: [pixel.apply(sample[0])] if pixel else sample)
    kind = nncf.ModelType.TRANSFORMER if _has_attention(graph) else None
    small = nncf.quantize(graph, dataset, subset_size=len(samples), model_type=kind)
    ov.save_model(small, xml, compress_to_fp16=False)


def _has_attention(graph: ov.Model) -> bool:
    def feeds_matmul(op: Any) -> bool:
        users = op.output(0).get_target_inputs()
        return any(user.get_node().get_type_name() == "MatMul" for user in users)

    return any(
        op.get_type_name() == "ScaledDotProductAttention"
        or (op.get_type_name() == "Softmax" and feeds_matmul(op))
        for op in graph.get_ops()
    )
