"""The boxes of two inferred frames: pairing them, and moving them over the frames between."""

from collections.abc import Sequence

import numpy as np

from .boxes import best_pairs, centres, neighbours
from .predictions import Detections, Prediction, carried_result
from .tensors import Array

# Likeness is 1 for the same box, and falls with the distance and the difference in size.
MAX_DISTANCE = 1.5  # The distance at which it is 0, in diagonals of the larger box.
SAME, CLOSE = 0.3, 0.6  # From here on two boxes can be one object, and have not jumped.
REACH = MAX_DISTANCE / (4 * SAME)  # In a box's own diagonals. No box further off is that alike.
MAX_UNPAIRED = 0.15  # The share of boxes that may appear, vanish or jump in a scene that is steady.


def _pairs(a: Detections, b: Detections, least: float) -> dict[int, int]:
    """For each box of `a` that has one, the box of `b` that is the same object."""
    if not len(a) or not len(b):
        return {}
    sizes = [np.hypot(*(each.xyxy[:, 2:] - each.xyxy[:, :2]).T) + 1e-6 for each in (a, b)]
    ours, theirs = centres(a.xyxy), centres(b.xyxy)
    rows, columns = neighbours(ours, theirs, np.outer(sizes[0], (REACH, REACH)))
    smaller, larger = np.sort([sizes[0][rows], sizes[1][columns]], axis=0)
    distances = np.hypot(*(ours[rows] - theirs[columns]).T)
    likeness = smaller / larger * (1 - distances / (MAX_DISTANCE * larger))
    alike = (likeness >= least) & (a.class_ids[rows] == b.class_ids[columns])
    return best_pairs(rows[alike], columns[alike], likeness[alike])


def is_steady(a: Detections, b: Detections, threshold: float) -> bool:
    """Whether nearly every box that passes the threshold has a close partner in the other frame.

    One of which a second model says something else is no partner.
    """
    pairs = _pairs(a, b, CLOSE)
    if a.then and b.then:
        pairs = {i: j for i, j in pairs.items() if _say_the_same(a.then[i], b.then[j])}
    lone = [np.delete(a.scores, list(pairs)), np.delete(b.scores, list(pairs.values()))]
    unpaired, every = (
        int((np.concatenate(s) >= threshold).sum()) for s in (lone, [a.scores, b.scores])
    )
    return unpaired <= MAX_UNPAIRED * every


def swept(a: Detections, b: Detections) -> Array:
    """The boxes of both frames, and one around the path of each pair."""
    pairs = _pairs(a, b, SAME)
    ends = np.stack([a.xyxy[list(pairs)], b.xyxy[list(pairs.values())]])
    paths = np.hstack([ends.min(axis=0)[:, :2], ends.max(axis=0)[:, 2:]])
    return np.vstack([a.xyxy, b.xyxy, paths])


def between(a: Detections, b: Detections, shares: Sequence[float]) -> list[Detections]:
    """The boxes at each share of the way from `a` to `b`. One without a partner lasts halfway."""
    if not len(a) and not len(b):
        return [a] * len(shares)
    pairs = _pairs(a, b, SAME)
    ours, theirs = list(pairs), list(pairs.values())
    early = [share for share in shares if share <= 0.5]
    late = [1 - share for share in shares if share > 0.5]
    return _towards(a, ours, b, theirs, early) + _towards(b, theirs, a, ours, late)


def _towards(
    near: Detections, rows: list[int], far: Detections, partners: list[int], shares: list[float]
) -> list[Detections]:
    """`near` with some rows moved towards their partners in `far`, by each of these shares."""

    def blended(ours: Array, theirs: Array) -> Array:
        target = ours.copy()
        target[rows] = theirs[partners]
        return ours + np.multiply.outer(shares, target - ours)

    if near.then and far.then and any(each is None for each in near.then):
        seconds = list(near.then)  # A weak box has none, but may grow strong on the way.
        for row, partner in zip(rows, partners, strict=True):
            if seconds[row] is None:
                seconds[row] = carried_result(far.then[partner], far.xyxy[partner], near.xyxy[row])
        near = near._with(then=tuple(seconds))
    boxes, scores = blended(near.xyxy, far.xyxy), blended(near.scores, far.scores)
    results = [near._moved(*each) for each in zip(boxes, scores, strict=True)]
    if near.keypoints is not None and far.keypoints is not None and rows:
        for result, points in zip(results, blended(near.keypoints, far.keypoints), strict=True):
            result.keypoints[rows] = points[rows]  # type: ignore[index]
    return results


def _say_the_same(a: object, b: object) -> bool:
    return not (isinstance(a, Prediction) and isinstance(b, Prediction)) or a._found == b._found
