"""Following boxes from one frame to another: pairing them, moving them, and giving them ids."""

from collections.abc import Sequence

import numpy as np

from .predictions import Detections, iou, pair_up
from .tensors import Array

# Likeness is 1 for the same box, and falls with the distance and the difference in size.
MAX_DISTANCE = 1.5  # The distance at which it is 0, in diagonals of the boxes.
SAME, CLOSE = 0.3, 0.6  # From here on two boxes can be one object, and have not jumped.
MAX_UNPAIRED = 0.15  # The share of boxes that may appear, vanish or jump in a scene that is steady.
LOST_AFTER_S = 1.5


def likeness(a: Array, b: Array) -> Array:
    """How well each box of `a` could be the same object as each of `b`, from 0 to 1."""
    sizes = [np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T) + 1e-6 for boxes in (a, b)]
    gaps = (a[:, None, :2] + a[:, None, 2:] - b[:, :2] - b[:, 2:]) / 2
    smaller, larger = np.minimum.outer(*sizes), np.maximum.outer(*sizes)
    return (
        smaller
        / larger
        * (1 - np.hypot(gaps[..., 0], gaps[..., 1]) / (MAX_DISTANCE * larger)).clip(0)
    )


def _alike(a: Detections, b: Detections) -> Array:
    return likeness(a.xyxy, b.xyxy) * (a.class_ids[:, None] == b.class_ids)


def is_steady(a: Detections, b: Detections, threshold: float) -> bool:
    """Whether nearly every box that passes the threshold has a close partner in the other frame."""
    pairs = pair_up(_alike(a, b), CLOSE)
    lone = [np.delete(a.scores, list(pairs)), np.delete(b.scores, list(pairs.values()))]
    unpaired, every = (
        int((np.concatenate(s) >= threshold).sum()) for s in (lone, [a.scores, b.scores])
    )
    return unpaired <= MAX_UNPAIRED * every


def swept(a: Detections, b: Detections) -> Array:
    """The boxes of both frames, and one around the path of each pair."""
    pairs = pair_up(_alike(a, b), SAME)
    ends = np.stack([a.xyxy[list(pairs)], b.xyxy[list(pairs.values())]])
    paths = np.hstack([ends.min(axis=0)[:, :2], ends.max(axis=0)[:, 2:]])
    return np.vstack([a.xyxy, b.xyxy, paths])


def between(a: Detections, b: Detections, shares: Sequence[float]) -> list[Detections]:
    """The boxes at each share of the way from `a` to `b`. One without a partner lasts halfway."""
    if not len(a) and not len(b):
        return [a] * len(shares)
    pairs = pair_up(_alike(a, b), SAME)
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

    boxes, scores = blended(near.xyxy, far.xyxy), blended(near.scores, far.scores)
    results = [moved(near, *each) for each in zip(boxes, scores, strict=True)]
    if near.keypoints is not None and far.keypoints is not None and rows:
        for result, points in zip(results, blended(near.keypoints, far.keypoints), strict=True):
            result.keypoints[rows] = points[rows]  # type: ignore[index]
    return results


def moved(found: Detections, xyxy: Array, scores: Array) -> Detections:
    """The same objects in other boxes. Their keypoints and outlines go with them."""
    result = object.__new__(Detections)  # Its fields are checked already, and this is quicker.
    vars(result).update(vars(found), xyxy=xyxy, scores=scores)
    for name, shapes in found._extras.items():
        if name == "track_ids":
            continue
        zoom = (xyxy[:, 2:] - xyxy[:, :2]) / np.maximum(found.xyxy[:, 2:] - found.xyxy[:, :2], 1e-6)
        copies = (
            tuple(each.astype(float) for each in shapes) if name == "polygons" else shapes.copy()
        )
        for row, points in enumerate(copies):
            points[:, :2] = (points[:, :2] - found.xyxy[row, :2]) * zoom[row] + xyxy[row, :2]
        vars(result)[name] = copies
    return result


class Tracker:
    """Gives each object an id, by where its speed so far would have taken it."""

    def __init__(self) -> None:
        self.count = 0  # Of the ids given.
        self.ids, self._class_ids = np.empty(0, int), np.empty(0, int)
        self._boxes, self._speeds = np.empty((0, 4)), np.empty((0, 4))
        self._seen, self._sightings = np.empty(0), np.empty(0, int)

    def expected(self, time: float) -> Array:
        """Where each track should be. Those of the last update come first, in its order."""
        return self._boxes + self._speeds * (time - self._seen)[:, None].clip(max=LOST_AFTER_S)

    def update(self, found: Detections, time: float) -> Array:
        """The id of each box."""
        expected, count = self.expected(time), len(found)
        # A detector may call the same object a car and then a truck.
        allowed = (found.class_ids[:, None] == self._class_ids) | (iou(found.xyxy, expected) > 0.7)
        lost = self._seen < self._seen.max(initial=0)
        alike = likeness(found.xyxy, expected) * allowed
        pairs = pair_up(np.where(lost, alike * (alike >= CLOSE) * 0.9, alike), SAME)
        rows, tracks = list(pairs), list(pairs.values())
        ids, speeds, sightings = np.zeros(count, int), np.zeros((count, 4)), np.ones(count, int)
        ids[rows], sightings[rows] = self.ids[tracks], self._sightings[tracks] + 1
        shift = (found.xyxy[rows] - self._boxes[tracks]) / np.maximum(
            time - self._seen[tracks], 1e-3
        )[:, None]
        shift = np.tile((shift[:, :2] + shift[:, 2:]) / 2, 2)  # Sizes jitter more than they change.
        trust = np.where(sightings[rows] == 2, 1, 0.6)[:, None]
        speeds[rows] = trust * shift + (1 - trust) * self._speeds[tracks]
        new = ids == 0
        ids[new] = self.count + 1 + np.arange(new.sum())
        self.count += int(new.sum())
        kept = time - self._seen <= LOST_AFTER_S
        kept[tracks] = False
        self.ids = np.concatenate([ids, self.ids[kept]])
        self._class_ids = np.concatenate([found.class_ids, self._class_ids[kept]])
        self._boxes = np.concatenate([found.xyxy, self._boxes[kept]])
        self._speeds = np.concatenate([speeds, self._speeds[kept]])
        self._seen = np.concatenate([np.full(count, time), self._seen[kept]])
        self._sightings = np.concatenate([sightings, self._sightings[kept]])
        return ids
