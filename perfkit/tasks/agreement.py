"""How far two sets of predictions, or of raw outputs, agree."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from perfkit import stats
from perfkit.engine.boxes import MIN_IOU, iou, pair_up
from perfkit.engine.detectors import ssd_rows
from perfkit.engine.maps import Depth, Mask
from perfkit.engine.predictions import SHAPES, VISIBLE, Detections, Prediction, ids_by_name, mask_of
from perfkit.engine.predictor import is_ssd
from perfkit.engine.tables import plural
from perfkit.engine.task import Task
from perfkit.engine.tensors import Array
from perfkit.engine.whole_image import Attributes, Classes, Embedding, Points, SuperResolution

TOLERANCE = 0.05
POSE_SLACK = 0.1  # The mean distance between two poses that count as one, over the box's diagonal.
_GRID = 64
# While some clips are unseen, one that agrees throughout counts as no more boxes than this.
BOXES_A_CLIP = 5
SAME_RESULT = 0.9  # The agreement from which two results of a second model count as one.
MIN_EMBEDDING = 64  # Values. A shorter array is compared value by value.
MIN_TELLING = 0.01  # Of a mask's pixels. A few stray ones in an empty mask are no disagreement.
_MEASURES = {
    Mask: "pixels outside the commonest class",
    Depth: f"pixels within {TOLERANCE:.0%} of the range",
    Points: f"points within {POSE_SLACK:.0%} of their spread",
}
SURE_MARGIN = 2.0  # A classifier is sure if its top class scores this many times the next.


@dataclass(frozen=True)
class Agreement:
    """How closely predictions follow a reference. With no ground truth, it is not accuracy.

    `value` is a share from 0 to 1, or decibels for pictures. It is `None` if there was nothing to
    compare. `strict` forgives nothing: it is top-1 for classes, and for boxes has no slack at the
    score threshold. `text` is how to show it, if not as one percentage. `lost` is the share of the
    reference's boxes that are gone.

    An estimate for a whole video also has the 95% `interval` of its value and its
    `strict_interval`, and the number of `clips` and of the reference's `boxes` that it rests on.
    """

    value: float | None
    measure: str
    frames: int
    strict: float | None = None
    text: str = ""
    lost: float | None = None
    interval: stats.Interval | None = None
    strict_interval: stats.Interval | None = None
    clips: int = 0
    boxes: int = 0

    @property
    def at_least(self) -> float | None:
        """The lower end of the strict figure's interval, rounded down as it is shown."""
        return self.strict_interval and math.floor(1000 * self.strict_interval[0]) / 1000

    @property
    def basis(self) -> str:
        """What it rests on, in words."""
        frames = plural(self.frames, "frame")
        frames += f" in {plural(self.clips, 'clip')}" if self.clips else ""
        return f"{self.boxes:,} box{'es' * (self.boxes != 1)} on {frames}" if self.boxes else frames

    @property
    def in_brief(self) -> str:
        """The one figure to go by: the promise, or else the figure that forgives nothing."""
        if self.at_least is not None:
            return f"at least {self.at_least:.1%}"
        return str(self) if self.strict is None else f"{self.strict:.1%}"

    @property
    def is_enough(self) -> bool:
        """Whether it passes the usual limit, where there was something to compare."""
        task = SuperResolution if self.measure == "PSNR" else Task
        return self.value is None or self.value >= task._min_agreement

    def __str__(self) -> str:
        return self.text or ("nothing to compare" if self.value is None else f"{self.value:.1%}")


@dataclass(frozen=True, eq=False)
class RawOutputs(Prediction):
    """One frame's outputs, for a model whose results have no measure of agreement of their own."""

    arrays: Sequence[Array]


@dataclass(frozen=True, eq=False)
class Vector(Prediction):
    """An embedding, as it is compared with another."""

    values: Array


@dataclass(frozen=True, eq=False)
class Picture(Prediction):
    """An enlarged picture, as it is compared with another."""

    bgr: Array


def comparable(task: Task, result: Any) -> Prediction | None:
    """A task's result in a form that has a measure of agreement, if there is one."""
    if isinstance(task, Embedding):
        return Vector(result)
    if isinstance(task, SuperResolution):
        return Picture(result)
    return result if isinstance(result, Prediction) else None


def numbered_as(result: Prediction, labels: Sequence[str]) -> Prediction:
    """The result with the class ids of another model, which has these names."""
    if not isinstance(result, Detections | Classes):
        return result
    return dataclasses.replace(result, class_ids=np.array(ids_by_name(result.labels, labels)))


def agreement(
    found: Sequence[Prediction], expected: Sequence[Prediction], threshold: float
) -> Agreement:
    """Compare predictions frame by frame. `threshold` is the task's lowest score to keep."""
    pairs: Any = list(zip(found, expected, strict=True))
    match expected[0]:
        case Detections():
            return _of_boxes(pairs, threshold)
        case Classes():
            return _of_classes(pairs)
        case Vector():
            return _of_vectors(pairs)
        case Mask() | Depth() | Points():
            shares = [_alike(*pair) for pair in pairs]
            return Agreement(float(np.mean(shares)), _MEASURES[type(expected[0])], len(pairs))
        case Attributes():
            same = [_same_result(*pair) for pair in pairs]
            return Agreement(float(np.mean(same)), "the same attributes", len(pairs))
        case Picture():
            return _of_pictures(pairs)
    return _of_raw_outputs(pairs)


@dataclass(frozen=True)
class Sampling:
    """How some frames stand for a whole video.

    Each lies in one of the `clips`, and has the `weights` of so many frames. `unseen` is the share
    of the video that lies in other clips.
    """

    clips: Array
    weights: Array
    unseen: float


def estimated(
    found: Sequence[Prediction],
    expected: Sequence[Prediction],
    threshold: float,
    sampling: Sampling,
) -> Agreement:
    """The `agreement` over a whole video. For boxes and classes it has intervals, over clips."""
    pairs: Any = list(zip(found, expected, strict=True))
    if isinstance(expected[0], Detections):
        counts = _box_counts(pairs, threshold)
        result = _from_box_counts(counts, sampling.weights, pairs)
        (loose, strict, totals), trials = counts.sum(axis=1).T, counts[:, :, 2].max(axis=1)
        result = dataclasses.replace(result, boxes=int(counts[:, 1, 2].sum()))
    elif isinstance(expected[0], Classes):
        result, (strict, close, sure) = _of_classes(pairs), _class_matches(pairs)
        loose, totals, trials = strict | (close & ~sure), np.ones(len(pairs)), np.ones(len(pairs))
    else:
        return agreement(found, expected, threshold)
    clips = np.unique(sampling.clips, return_inverse=True)[1]
    result = dataclasses.replace(result, clips=int(clips.max()) + 1)
    if result.value is None:
        return result

    def by_clip(counts: Array) -> Array:
        return np.bincount(clips, sampling.weights * counts)

    def effective(counts: Array) -> float:  # Unequal weights make a sample count for less (Kish).
        return float((sampling.weights @ counts) ** 2 / (sampling.weights**2 @ counts))

    # A frame's boxes may all fail together, as in a blur, and most frames may not have been drawn.
    undrawn = 1 - np.count_nonzero(trials) / (sampling.weights @ (trials > 0))
    most = min(effective(trials), effective(trials > 0) / max(undrawn, 1e-9))
    if sampling.unseen:
        most = min(most, BOXES_A_CLIP * np.count_nonzero(by_clip(totals)) / sampling.unseen)
    (low, high), strict_interval = (
        stats.share_interval(by_clip(hits), by_clip(totals), most) for hits in (loose, strict)
    )
    interval = min(low, result.value), high
    return dataclasses.replace(result, interval=interval, strict_interval=strict_interval)


def _of_boxes(pairs: Sequence[tuple[Detections, Detections]], threshold: float) -> Agreement:
    """The share of either side's boxes that the other side has too."""
    return _from_box_counts(_box_counts(pairs, threshold), np.ones(len(pairs)), pairs)


def _box_counts(pairs: Sequence[tuple[Detections, Detections]], threshold: float) -> Array:
    """What `_matched` gives, for each frame and each side."""
    counts = np.zeros((len(pairs), 2, 3), int)
    for own, (found, expected) in zip(counts, pairs, strict=True):
        if len(found) or len(expected):
            loose, strict = _with_second_results(overlaps(found, expected), found, expected)
            own[0] = _matched(loose, strict, found.scores, expected.scores, threshold)
            own[1] = _matched(loose.T, strict.T, expected.scores, found.scores, threshold)
    return counts


def _from_box_counts(
    by_frame: Array, weights: Array, pairs: Sequence[tuple[Detections, Detections]]
) -> Agreement:
    of_a_pair = any(expected.then for _, expected in pairs)
    measure = "matched boxes with the same second result" if of_a_pair else "matched boxes"
    slack = "at the threshold and between classes" if of_a_pair else "at the threshold"
    counts, frames = np.tensordot(weights, by_frame, 1), len(by_frame)
    matched, strict, total = counts.sum(axis=0).tolist()
    if not total:
        return Agreement(None, measure, frames, text="no boxes to compare")
    text = f"{strict / total:.1%} of boxes ({matched / total:.1%} with slack {slack})"
    lost = float(1 - counts[1, 1] / counts[1, 2]) if counts[1, 2] else None
    return Agreement(matched / total, measure, frames, strict / total, text, lost)


def _matched(
    loose: Array, strict: Array, ours: Array, theirs: Array, threshold: float
) -> tuple[int, int, int]:
    """Of our boxes that pass the threshold: those with any partner, with a sure one, and all."""
    sure = ours >= threshold
    return len(pair_up(loose[sure])), len(pair_up(strict[sure] * (theirs >= threshold))), sure.sum()


def _with_second_results(
    overlap: Array, found: Detections, other: Detections
) -> tuple[Array, Array]:
    """Without the pairs whose second results differ: beyond a near-tie, and at all."""
    if not (found.then and other.then):
        return overlap, overlap
    loose, strict = overlap.copy(), overlap.copy()
    for row, column in np.argwhere(overlap >= MIN_IOU):
        ours, theirs = found.then[row], other.then[column]
        if ours is None or theirs is None:  # A weak box has none.
            continue
        if not _same_result(ours, theirs):
            strict[row, column] = 0
            is_close = isinstance(theirs, Classes) and len(ours.labels) * len(theirs.labels)
            loose[row, column] *= bool(is_close and _class_matches([(ours, theirs)])[1][0])
    return loose, strict


def _same_result(found: Any, expected: Any) -> bool:
    if isinstance(expected, Classes):
        return found._found == expected._found
    if isinstance(expected, Attributes):
        return all(map(_same_result, found.outputs.values(), expected.outputs.values()))
    if isinstance(expected, Detections):
        return (_of_boxes([(found, expected)], 0).strict or not (found or expected)) >= SAME_RESULT
    if isinstance(expected, Mask | Depth | Points):
        return _alike(found, expected) >= SAME_RESULT
    if isinstance(expected, np.ndarray) and expected.size >= MIN_EMBEDDING:
        return (
            _of_vectors([(Vector(found.ravel()), Vector(expected.ravel()))]).value or 0
        ) >= Task._min_agreement
    try:
        return bool(np.allclose(found, expected, rtol=TOLERANCE))
    except (TypeError, ValueError):  # A task of the user's own may give anything.
        return repr(found) == repr(expected)


def overlaps(found: Detections, other: Detections) -> Array:
    """The IoU of each box with each of another's, or 0 for another class, pose or outline."""
    overlap = iou(found.xyxy, other.xyxy) * (found.class_ids[:, None] == other.class_ids)
    for name in found._extras.keys() & other._extras.keys() & SHAPES:
        ours, theirs = getattr(found, name), getattr(other, name)
        alike = _same_pose if name == "keypoints" else _same_outline
        for row, column in np.argwhere(overlap >= MIN_IOU):
            overlap[row, column] *= alike(ours[row], theirs[column], other.xyxy[column])
    return overlap


def _same_pose(found: Array, expected: Array, box: Array) -> bool:
    if found.shape != expected.shape:
        return False
    distances = np.hypot(*(found - expected)[expected[:, 2] >= VISIBLE, :2].T)
    return not len(distances) or distances.mean() <= POSE_SLACK * np.hypot(*(box[2:] - box[:2]))


def _same_outline(found: Array, expected: Array, box: Array) -> bool:
    """Whether two polygons share at least half of their area."""
    zoom = _GRID / np.maximum(box[2:] - box[:2], 1e-6)
    a, b = (mask_of((each - box[:2]) * zoom, _GRID, _GRID) for each in (found, expected))
    return bool(2 * (a & b).sum() >= (a | b).sum())


def _of_classes(pairs: Sequence[tuple[Classes, Classes]]) -> Agreement:
    """Where the reference is sure, the top class must match. Elsewhere, a close rival will do.

    The lower of the two shares counts, so many unclear frames cannot hide a few wrong ones.
    """
    same, close, sure = _class_matches(pairs)
    value = min(close.mean(), same[sure].mean())
    text = f"top-1 {same.mean():.1%} ({value:.1%} apart from near-ties)"
    return Agreement(float(value), "the top class", len(pairs), float(same.mean()), text)


def _class_matches(pairs: Sequence[tuple[Classes, Classes]]) -> tuple[Array, Array, Array]:
    """For each frame: is it the same class, is it a close rival, and is the reference sure?"""
    same, close, margins = [], [], []
    for found, expected in pairs:
        rivals = expected.class_ids[expected.scores * SURE_MARGIN > expected.scores[0]]
        same.append(found.class_ids[0] == expected.class_ids[0])
        close.append(same[-1] or found.class_ids[0] in rivals)
        margins.append(expected.scores[0] / max(expected.scores[1:].max(initial=0), 1e-9))
    # Footage without a clear class still has its surest frames.
    sure = np.array(margins) >= min(SURE_MARGIN, np.quantile(margins, 0.75))
    return np.array(same), np.array(close), sure


def _of_vectors(pairs: Sequence[tuple[Vector, Vector]]) -> Agreement:
    def unit(vector: Vector) -> Array:
        return vector.values / max(float(np.linalg.norm(vector.values)), 1e-9)

    lowest = min(float(unit(a) @ unit(b)) for a, b in pairs)
    return Agreement(lowest, "the lowest cosine similarity", len(pairs), text=f"{lowest:.3f}")


def _alike(found: Any, expected: Mask | Depth | Points) -> float:
    """From 0 to 1, by the measure of their kind."""
    if isinstance(expected, Points):
        gaps = np.hypot(*(found.xy - expected.xy).T)
        return float(np.mean(gaps <= POSE_SLACK * np.hypot(*np.ptp(expected.xy, axis=0))))
    theirs = expected._cells
    ours = cv2.resize(found._cells, theirs.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    if isinstance(expected, Depth):
        return float(np.mean(np.abs(ours - theirs) <= TOLERANCE * np.ptp(theirs)))
    # Most pixels are often of one class, which would hide the loss of all the others.
    usual = np.bincount(theirs.ravel() + 1).argmax() - 1
    telling = (ours != usual) | (theirs != usual)
    return 1 - np.count_nonzero(ours != theirs) / max(telling.sum(), MIN_TELLING * theirs.size)


def _of_pictures(pairs: Sequence[tuple[Picture, Picture]]) -> Agreement:
    error = np.mean([np.mean((a.bgr.astype(np.float32) - b.bgr) ** 2) for a, b in pairs])
    psnr = min(99.0, 10 * math.log10(255**2 / max(error, 1e-9)))
    return Agreement(psnr, "PSNR", len(pairs), text=f"{psnr:.1f} dB")


def _of_raw_outputs(pairs: Sequence[tuple[RawOutputs, RawOutputs]]) -> Agreement:
    close = sum(difference(a.arrays, b.arrays) <= TOLERANCE for a, b in pairs)
    return Agreement(close / len(pairs), f"outputs within {TOLERANCE:.0%}", len(pairs))


def difference(found: Sequence[Array], expected: Sequence[Array], whole: bool = False) -> float:
    """The largest distance between two frames' outputs, as a share of the expected length.

    Of a ranked list of boxes only the best scores count, unless it is to be compared `whole`.
    """
    worst, values = 0.0, _flat if whole else _comparable
    for a, b in zip(map(values, found), map(values, expected), strict=True):
        if a.shape != b.shape:
            return np.inf
        worst = max(worst, float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), 1e-6))
    return worst


def rms(outputs: Sequence[Array]) -> tuple[float, ...]:
    return tuple(
        float(np.sqrt(np.mean(_comparable(out) ** 2))) if out.size else 0.0 for out in outputs
    )


def _flat(output: Array) -> Array:
    values = ssd_rows(output) if is_ssd(output) else output
    return np.nan_to_num(values.astype(np.float32)).astype(float).ravel()


def _comparable(output: Array) -> Array:
    # In a ranked list of boxes, rounding swaps near-ties. The best scores stay put.
    if is_ssd(output):
        scores = ssd_rows(output)[:, 2]
    elif output.ndim == 3 and output.shape[2] == 6:
        scores = output[0, :, 4]
    else:
        return _flat(output)
    return np.sort(np.concatenate([np.nan_to_num(scores), np.zeros(20)]))[-20:]
