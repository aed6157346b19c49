"""INT8 models, made with NNCF and kept under a hash of everything that went into them."""

import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from perfkit import artifacts, stats
from perfkit.bench import answers, int8_repair, loops
from perfkit.bench.compiled import open_session
from perfkit.bench.int8_repair import CHECKED_FRAMES, Inputs, Labels, Repair
from perfkit.config import Config
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import (
    ConfigError,
    ModelError,
    PerfkitError,
    require,
    short_message,
    warn,
)
from perfkit.engine.tables import plural, some_of
from perfkit.engine.tensors import Array, PixelInput
from perfkit.footage import SAMPLE_VIDEO, fingerprint, sample_frame
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.runtimes.base import Session
from perfkit.runtimes.openvino.devices import read_property
from perfkit.tasks import registry
from perfkit.worker import Worker

RECIPE = 2  # Part of the hash: raise it when `int8_repair` changes.
MAX_CANDIDATES = 48  # The frames among which those with objects are looked for.
ROUNDS, ROUND_S = 6, 0.08
WORTH_IT = 1.05

Samples = tuple[list[Inputs], list[Inputs]]  # Some to calibrate on, and others to check with.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Videos or lists of frames to calibrate one model on together, and labels to repair it by."""

    videos: Sequence[Any]
    labels: Labels | None = None
    origin: str = ""  # What the frames are, if they are not the user's own.


def int8(model: Model, data: Any, on_progress: Listener, config: Config | None = None) -> Model:
    """An INT8 copy of a model whose shapes are fixed, with the same inputs, outputs and task.

    It is calibrated on `data`: footage, a `Calibration`, arrays by input name, or `None` for the
    sample clip. With a `config`, its note also says what it costs and gains on that device.
    """
    require("nncf", "INT8")
    calibration = functools.cache(lambda: _calibration(model, data))
    key = _key(model, data, calibration)

    def make(folder: Path) -> None:
        on_progress(Progress("Quantising"))
        arguments = *calibration(), _pixel_input(model, data), _labels(data), folder / "model.xml"
        try:
            with Worker() as worker:
                repair = worker.call(int8_repair.quantize, model, *arguments)
        except PerfkitError as error:
            raise ModelError(
                f"NNCF could not quantise {model.name}: {short_message(error)}. "
                "Use another precision."
            ) from error
        (folder / "frames.txt").write_text(str(repair.frames))
        (folder / "repair.txt").write_text(_repair_note(repair), "utf-8")

    xml = artifacts.cached("int8", key, make) / "model.xml"
    note = _note(data, xml.with_name("frames.txt").read_text())
    note += xml.with_name("repair.txt").read_text("utf-8")
    small = stored_at(model, xml, note)
    if not config:
        return small

    def measure() -> str:
        pictures = [] if isinstance(data, dict) else [each for (each,) in calibration()[1]]
        with Worker() as worker:  # A compile here would flatter the time of the next one.
            return worker.call(_compared, model, small, pictures, config.device)

    cost = artifacts.cached_text("int8-costs", (key, small.hash, config.device), measure)
    return stored_at(model, xml, warn(f"{note} {cost}"))


def is_stored(model: Model, data: Any) -> bool:
    """Whether `int8` would find its work done."""
    return artifacts.holds("int8", _key(model, data, lambda: _calibration(model, data)))


def _key(model: Model, data: Any, calibration: Callable[[], Samples]) -> object:
    identity = _identity(model, data) or artifacts.digest_of_arrays(
        array for sample in calibration()[0] for array in sample
    )
    task, labels = registry.built_in(model.task), _labels(data)
    judged = task and (repr(task), task.threshold), labels and (labels.key, labels.max_drop)
    # The repair depends on the processor, since some overflow where others do not.
    made_by = RECIPE, metadata.version("nncf"), read_property("CPU", "FULL_DEVICE_NAME")
    return made_by, model.hash, model.inputs, _pixel_input(model, data), identity, judged


def _compared(model: Model, small: Model, pictures: list[Array], device: str | None) -> str:
    cost = "What int8 costs is not known, since it was given no pictures."
    if pictures:
        pictures = _some_of(pictures, CHECKED_FRAMES * 2)
        sides = (answers.of_plain_request(each, "openvino", pictures) for each in (small, model))
        cost = answers.cost_of("int8", model, next(sides), next(sides), pictures)
    gain = _gain(model, small, Config(device=device, hint="throughput", cache=False))
    speed = gain.times("the FPS of the float model")
    if gain.surely_gains(WORTH_IT):
        return f"{cost} In a short test it gave {speed}."
    return f"{cost} It was no faster here, for all that a short test could tell: {speed}."


def _gain(model: Model, small: Model, config: Config) -> stats.Ratio:
    clock = time.perf_counter

    def fps(session: Session) -> float:
        return loops.for_a_moment(session, clock, ROUND_S).rate or math.nan

    with (
        open_session(model, config, True, clock).session as exact,
        open_session(small, config, True, clock).session as rounded,
    ):
        for session in (exact, rounded):
            for request in range(session.requests):
                session.fill(request, inputs.generate(session.inputs(request), request))
        _, *rounds = ((fps(rounded), fps(exact)) for _ in range(1 + ROUNDS))
    return stats.paired_ratio(*zip(*rounds, strict=True))


def stored_at(model: Model, xml: Path, note: str) -> Model:
    """The model as its INT8 copy in `xml`, with a note on how that was calibrated."""
    quantized = {**model._metadata, "quantized": "int8"}
    return dataclasses.replace(
        model._stored_at(xml), _metadata=quantized, notes=(*model.notes, note)
    )


def _videos(data: Any) -> Sequence[Any]:
    if isinstance(data, Calibration):
        return data.videos
    return [SAMPLE_VIDEO if data is None else data]


def _labels(data: Any) -> Labels | None:
    return data.labels if isinstance(data, Calibration) else None


def _identity(model: Model, data: Any) -> tuple[str, ...]:
    """For video files: what tells their calibration frames apart, without decoding them."""
    videos = _videos(data)
    if not all(isinstance(v, str | os.PathLike) and os.path.isfile(v) for v in videos):
        return ()
    _check_takes_an_image(model)
    fitted = inputs.spread(model, [sample_frame()])[0]  # It shows how the task prepares a frame.
    return artifacts.digest_of_arrays(fitted), *(fingerprint(Path(video)) for video in videos)


def _check_takes_an_image(model: Model) -> None:
    if not model._takes_frames:
        raise ConfigError(
            f"INT8 is calibrated on real inputs, and {model.name} does not take one image. "
            "Pass typical arrays with inputs=."
        )


def _calibration(model: Model, data: Any) -> Samples:
    if isinstance(data, dict):
        return [list(data.values())], [list(data.values())]
    _check_takes_an_image(model)
    parts = [inputs.spread(model, video) for video in _videos(data)]
    frames = _some_of([frame for first, _ in parts for frame in first], MAX_CANDIDATES)
    held_out = _some_of([frame for _, rest in parts for frame in rest] or frames, MAX_CANDIDATES)
    return [[each] for each in frames], [[each] for each in held_out]


def _note(data: Any, frames: str) -> str:
    if isinstance(data, dict):
        return "INT8 was calibrated on the one set of arrays given."
    if isinstance(data, Calibration) and data.origin:
        return f"INT8 was calibrated on {frames} {data.origin}."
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


def _repair_note(repair: Repair) -> str:
    before, after = repair.noise
    steps = []
    if repair.in_float:
        kept = f"{len(repair.in_float)} of its {plural(repair.layers, 'layer')} in float"
        steps.append(f"keeps {kept} ({some_of(repair.in_float, 3)})")
    if repair.seven_bits:
        steps.append("has weights of 7 bits, since this processor's sums overflow")
    note = ""
    if steps:
        note = (
            f" In plain INT8 it strayed from the float model, so it {' and '.join(steps)}. The "
            f"noise in its last layers went from {before:.0%} of their spread to {after:.0%}."
        )
    if repair.restored:
        return note
    return f"{note} No few layers in float restored its answers; compare shows where they stray."


def _pixel_input(model: Model, data: Any) -> PixelInput | None:
    if isinstance(data, dict):
        return None
    port = model._image
    return model.task._pixel_input(port) if model.task else PixelInput(port)
