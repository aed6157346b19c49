"""The model that runs on each box: its shape, its guesses, and INT8 from real crops."""

from collections.abc import Callable, Sequence
from typing import Any

from perfkit import runtimes
from perfkit.bench import answers, quantize
from perfkit.config import Config, video_settings
from perfkit.engine.crops import area_of
from perfkit.engine.errors import ConfigError, ModelError
from perfkit.engine.frame import Frame
from perfkit.engine.steps import boxes_of
from perfkit.engine.task import fit
from perfkit.engine.tiles import Tiles
from perfkit.engine.whole_image import SuperResolution
from perfkit.footage import SAMPLE_VIDEO, sample
from perfkit.models.inputs import SPREAD_FRAMES
from perfkit.models.model import Model
from perfkit.progress import Listener

MAX_CROPS = 4 * SPREAD_FRAMES


def settled(
    pair: Model,
    config: Config,
    frames: Callable[[], Sequence[Frame]],
    footage: Any,
    on_progress: Listener,
) -> Model:
    """The second model of a pair whose first has its shape, as the config asks for it."""
    assert pair.then
    own = config._of_second()
    try:
        second = pair.then.fixed(own.replace(batch=None))._tried_on(frames)
        second.require_task()
    except ModelError as error:
        raise ModelError(f"{_whose(pair.then)} {error}") from error
    if second._stateful or isinstance(second.require_task(), SuperResolution):
        why = "keeps a state from frame to frame" if second._stateful else "gives a picture"
        raise ConfigError(
            f"then is {second.name}, which {why}. Expected a classifier, landmarks or an embedding."
        )
    runtimes.adapter(own.runtime).check(own)
    if own.precision == "int8" and not second.quantized:
        second = int8(pair._followed_by(second), config, footage, on_progress, own)
    return second.fixed(own)


def int8(
    pair: Model, config: Config, footage: Any, on_progress: Listener, own: Config | None = None
) -> Model:
    """The second model in INT8. With its `own` config, its note says what that costs and gains."""
    assert pair.then
    if isinstance(footage, quantize.Calibration):
        footage = footage.videos[0]
    crops = _crops(pair._alone(), config, SAMPLE_VIDEO if footage is None else footage)
    where = "the sample clip, since no video file was given" if footage is None else "your footage"
    if len(crops) < 2:
        raise ConfigError(
            f"{pair.name} finds too little in {where} to calibrate {pair.then.name} on. Give "
            "footage with its objects in it, or another then_precision."
        )
    calibration = quantize.Calibration([crops], origin=f"crops from {where}")
    return quantize.int8(pair.then, calibration, on_progress, own)


def _crops(first: Model, config: Config, footage: Any) -> list[Frame]:
    """The boxes that it finds in frames from all over the footage."""
    task, port, settings = first.require_task(), first._image, video_settings(config)
    tiles = Tiles(settings, port)
    frames, views, pictures = list[Frame](), [], []
    for number, frame in enumerate(sample(footage, SPREAD_FRAMES)):
        parts = tiles.of(frame)
        part = frame._part(parts[number % len(parts)])
        frames.append(Frame((part.to_bgr(),)))
        view, pixels = fit(task, frames[-1], port)
        views.append(view)
        pictures.append(pixels)
    crops = []
    outputs = answers.of_plain_request(first, config.runtime, pictures)
    for frame, view, each in zip(frames, views, outputs, strict=True):
        found = boxes_of(task.decode(each, view), "then").filter(config.classes)
        crops += [frame._part(area_of(box, frame)) for box in found.xyxy]
    return crops[:: 1 + len(crops) // MAX_CROPS]


def doubts_of(second: Model) -> list[str]:
    return [f"{_whose(second)} {doubt}" for doubt in second.require_task()._doubts]


def _whose(second: Model) -> str:
    """A call's keywords are the first model's, so they correct nothing of the second."""
    return (
        f"This is about the second model, {second.name}, which takes its settings from "
        "pk.load_model, or from perfkit convert, and not from this call."
    )
