"""Other sizes for a model's input: smaller ones to gain speed, and a larger one to see more."""

import math
from collections.abc import Iterator

import numpy as np

from perfkit.engine.errors import ModelError, PerfkitError
from perfkit.engine.predictions import Detections
from perfkit.engine.tables import plural
from perfkit.experiments.interleave import SessionPool
from perfkit.experiments.tune import clips
from perfkit.experiments.tune.evidence import Evidence
from perfkit.models.model import Model

SIZES = (0.8, 0.65, 0.5, 0.4)  # Of each side.
SIZE_STEP = 32
SMALL_SIDE = 48  # In the input's pixels. Where most objects are smaller, others may be lost.
MIN_ZOOM, MAX_ZOOM = 1.5, 4
MUCH_MORE = 1.5

Dims = tuple[int, ...]


def smaller(model: Model, frame_size: tuple[int, int]) -> Iterator[Dims]:
    """Ever smaller shapes that the model takes. The first only leaves a letterbox's padding out."""
    seen = {model._image.dims}
    for share in (1, *SIZES):
        dims = _scaled(model, frame_size, share)
        if dims not in seen and all(np.less_equal(dims, model._image.dims)):
            seen.add(dims)
            if _takes(model, dims):
                yield dims


def larger_finds_more(evidence: Evidence, pool: SessionPool, inferences: float) -> str | None:
    """Says so if the model finds far more when it sees the frames larger, in so many inferences."""
    model, config, threshold = evidence.model, evidence.exact, evidence.task.threshold
    surveyed = list(evidence.surveyed.values())
    if not isinstance(surveyed[0].value, Detections) or model._stateful or config.tiles:
        return None
    size, port = surveyed[0].frame(0)._size(config.region), model._image
    shrunk = max(size[0] / port.size_of("W"), size[1] / port.size_of("H"))
    boxes = np.vstack([each.value.filter(min_score=threshold).xyxy for each in surveyed])
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / shrunk
    if shrunk < MIN_ZOOM or (2 * len(boxes) > len(surveyed) and np.median(sides) > SMALL_SIDE):
        return None
    zoom = int(np.clip(min(round(shrunk), math.sqrt(inferences / 2)), 2, MAX_ZOOM))
    some = surveyed[:: math.ceil(len(surveyed) / np.clip(inferences / zoom**2, 2, 8))]
    numbers, dims = [each.number for each in some], _scaled(model, size, zoom)
    config = config.replace(track=False)
    if _takes(model, dims):
        way, config = f"With shape={dims}", config.replace(shape=dims)
        advice = "Tune again with that shape, with tiles, or with a region"
    else:
        way, config = f"With tiles=({zoom}, {zoom})", config.replace(tiles=(zoom, zoom))
        advice = "Tune again with those tiles, or with a region"
    try:
        larger = pool.call(clips.record, model._alone(), config, evidence.video, [numbers])
    except PerfkitError:
        return None
    more = sum(len(each.value.filter(min_score=threshold)) for each in larger.seen.values())
    own = sum(len(each.value.filter(min_score=threshold)) for each in some)
    if more < MUCH_MORE * own + len(some):
        return None
    return (
        f"The objects may be too small for this input. {way}, the model finds {more:,} boxes on "
        f"{plural(len(some), 'frame')} where the f32 reference finds {own:,}, and agreement covers "
        f"only those. {advice}."
    )


def _scaled(model: Model, frame_size: tuple[int, int], zoom: float) -> Dims:
    port = model._image
    sides = {axis: float(port.size_of(axis)) for axis in "WH"}
    pads = model.require_task().resize.startswith("letterbox")
    if pads:
        fit = min(sides["W"] / frame_size[0], sides["H"] / frame_size[1])
        sides = {"W": fit * frame_size[0], "H": fit * frame_size[1]}
        longer = max(sides.values())  # The shorter side must not make the picture smaller still.
        zoom = SIZE_STEP * max(1, round(zoom * longer / SIZE_STEP)) / longer

    def steps(side: float) -> int:
        exact = zoom * side / SIZE_STEP
        return max(1, math.ceil(exact - 1e-6) if pads else round(exact))

    named = zip(port.layout or "", port.dims, strict=True)
    return tuple(SIZE_STEP * steps(sides[axis]) if axis in sides else n for axis, n in named)


def _takes(model: Model, dims: Dims) -> bool:
    try:
        return bool(model.reshape(dims).task)
    except ModelError:
        return False
