"""What a chapter needs of the reader's model and video, and the clip that it shows."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from perfkit.engine import decoder, storage
from perfkit.engine.errors import ConfigError, require
from perfkit.engine.predictions import Detections
from perfkit.engine.sources import Source
from perfkit.engine.tensors import MAX_SIDE
from perfkit.footage import Recording, frames_from, sample_frame
from perfkit.models.model import Model
from perfkit.models.trial import OWN_FRAMES
from perfkit.video.preview import shrink

OF_THE_MODEL = ("detector", "onnx", "float", "one input")
OF_THE_VIDEO = ("video file", "objects")
PACKAGES = {
    "nncf": "nncf",
    "onnxruntime": "onnxruntime",
    "uv": "uv",
    "distributed": "dask[distributed]",
    "supervision": "supervision",
}
LOOKS = 60  # The frames, from all over a video, in which objects are looked for.
_NEARLY_LOSSLESS = {"preset": "veryfast", "crf": "18"}


def checked(needs: str | Collection[str]) -> tuple[str, ...]:
    listed = (needs,) if isinstance(needs, str) else tuple(needs)
    known = (*OF_THE_MODEL, *OF_THE_VIDEO, *PACKAGES)
    for need in listed:
        if need not in known:
            raise ConfigError(f"needs has {need!r}; expected some of {', '.join(known)}.")
        if need in PACKAGES:
            require(need, "This chapter", PACKAGES[need])
    return listed


def _unmet(need: str, found: str) -> ConfigError:
    return ConfigError(f"This chapter needs {need}, and {found}. Choose another in the first cell.")


def check_model(model: Model, needs: Collection[str], device: str) -> None:
    if "onnx" in needs and model.path.suffix.lower() != ".onnx":
        raise _unmet("a model in ONNX format", f"{model.name} is a {model.path.suffix} file")
    if "float" in needs and model.quantized:
        raise _unmet("a model in floating point", f"{model.name} is INT8 already")
    if "one input" in needs and len(model.inputs) > 1:
        raise _unmet("a model with one input", f"{model.name} has {len(model.inputs)}")
    if "detector" in needs and not isinstance(model(sample_frame(), device=device), Detections):
        raise _unmet("a detector", f"the task of {model.name} is {model.require_task().name}")


def read_by_trying(model: Model, video: str) -> Model | None:
    """The model with the task that the reader's frames prove. The sample clip has few faces."""
    if decoder.is_address_or_webcam(video) or any(port.dynamic for port in model.inputs):
        return None
    tried = model._tried_on(lambda: frames_from(video, OWN_FRAMES))
    return tried if tried.task else None


def check_video_file(video: str) -> None:
    found = "an address or a camera"
    if not decoder.is_address_or_webcam(video):
        with Source(video) as source:
            if source.decoder:
                return
        found = "a folder of images" if Path(video).is_dir() else "an image"
    raise _unmet("a video file", f"{Path(decoder.name_of(video)).name} is {found}")


def first_with_objects(model: Model, video: str, device: str, needed: bool) -> int:
    """A frame's number near which a detector begins to find things. For other models it is 0."""
    if decoder.is_address_or_webcam(video) or not (needed or model.task):
        return 0
    recording = Recording.of(video)
    numbers = np.unique(np.linspace(0, recording.length - 1, LOOKS).astype(int))
    hits: list[int] = []
    before = False
    for frame in recording.read(numbers.tolist()):
        found: Any = model(frame, device=device)
        if not isinstance(found, Detections):
            return 0
        if len(found) and before:  # One frame alone may be a false alarm.
            return hits[-1]
        before = len(found) > 0
        if before:
            hits.append(frame.index)
    if needed and not hits:
        looked = (
            f"{model.name} finds nothing in {len(numbers)} frames from all over {Path(video).name}"
        )
        raise _unmet("a video in which something is found", looked)
    return hits[0] if hits else 0


def cut(video: str, first: int, count: int, out: Path) -> None:
    with storage.writing(storage.absolute(out)) as draft:
        shrink(video, draft, MAX_SIDE, _NEARLY_LOSSLESS, max_frames=count, first=first)
