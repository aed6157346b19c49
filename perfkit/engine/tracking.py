"""`Tracker`: following objects from frame to frame, by where each is expected to be.

Each track has a Kalman filter for its centre and its size. Its noise is in seconds and in sizes of
the box, so it needs no setting for the frame rate or the resolution. As in ByteTrack (Zhang and
others, arXiv 2110.06864), weak boxes continue tracks, and start none.
"""

from typing import Any

import numpy as np

from .boxes import best_pairs, centres, iou_by_row, neighbours
from .predictions import NO_TRACK, Detections
from .tensors import Array

LOST_AFTER_S = 1.5
MIN_SIGHTINGS = 3
MAX_MISSES = 1  # In a row, before a track is confirmed.
# Standard deviations of x, y, width and height: of a detector's box, as shares of its sides, and of
# a new object's speed and of its change within a second, in diagonals a second.
BOX_NOISE = np.array([0.1, 0.06, 0.2, 0.12])
FIRST_SPEED = np.array([1.5, 1.5, 0.2, 0.2])
ACCELERATION = np.array([0.05, 0.05, 0.018, 0.018])
FREEDOM = 2.0  # Of Student's t, which the deviations follow: a box is now and then far off.
GATE = 12.5  # The deviation up to which a box may be a track's.
LAST_IOU, RECENT_S = 0.3, 0.5  # Or the overlap with its last box, for so long.
MAX_DEVIATION = 0.6  # In diagonals. However unsure a track is, it takes no box from far away.
OTHER_CLASS_IOU = 0.5  # A detector may call the same object a car, and then a truck.
TWIN_IOU = 0.8  # Or both at once.

_TRACK = np.dtype(
    [
        *(
            (name, float, 4)
            for name in ("last", "box", "speed", "box_var", "shared_var", "speed_var")
        ),
        *((name, int) for name in ("key", "id", "class_id", "sightings", "frames", "misses")),
        ("seen", float),
    ]
)


class Tracker:
    """Every track has a key from its first box on. It gets an id once it is confirmed.

    With a `stride`, one inference gives a box to so many frames, which confirm nothing.
    """

    def __init__(self, stride: int = 1) -> None:
        self.frames_to_confirm = max(MIN_SIGHTINGS, stride + 1)
        self.count = 0  # Of the ids given.
        self._keys = 0
        self._tracks = np.zeros(0, _TRACK)
        self._time = 0.0
        self._latest = np.empty(0, int)  # The track of each box of the last update, or -1.

    def forget(self) -> None:
        """End every track. Later ones get new ids."""
        self._tracks = self._tracks[:0]

    def ids_of(self, keys: Any) -> Array:
        """The id of each of these tracks, or -1 if it is not confirmed, or is over."""
        tracks = self._tracks
        if not len(tracks) or not len(keys):
            return np.full(len(keys), NO_TRACK)
        places = np.minimum(tracks["key"].searchsorted(keys), len(tracks) - 1)
        return np.where(tracks["key"][places] == keys, tracks["id"][places], NO_TRACK)

    def may_confirm(self, keys: Any) -> bool:
        """Whether one of these tracks is neither confirmed nor over."""
        waiting = self._tracks["key"][self._tracks["id"] == NO_TRACK]
        return not set(waiting.tolist()).isdisjoint(keys.tolist())

    @property
    def speeds(self) -> Array:
        """For each box of the last update: how many pixels a second it moves, across and down."""
        return np.vstack([self._tracks["speed"][:, :2], (0, 0)])[self._latest]

    def update(
        self, found: Detections, time: float, weak: Detections | None = None, inferred: bool = True
    ) -> Array:
        """The key of each box's track. Two boxes of different classes on one object share one."""
        self._predict(time)
        sure, xyxy, classes = len(found), found.xyxy, found.class_ids
        if weak is not None and len(weak):
            xyxy, classes = np.vstack([xyxy, weak.xyxy]), np.hstack([classes, weak.class_ids])
        self._tracks["misses"] += inferred
        self._latest = owners = np.full(sure, -1)
        if not len(xyxy):
            return owners
        boxes = np.hstack([centres(xyxy), np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1)])
        surest = _surest_twins(xyxy, boxes, classes, found.scores)
        single = surest == np.arange(len(xyxy))
        pairs = self._pairs(xyxy, boxes, classes, single, sure)
        tracks, rows = (np.fromiter(each, int, len(pairs)) for each in (pairs, pairs.values()))
        self._correct(tracks, boxes[rows], time)
        owners[rows[rows < sure]] = tracks[rows < sure]
        new = np.flatnonzero(single[:sure] & (owners < 0))
        if len(new):
            owners[new] = len(self._tracks) + np.arange(len(new))
            self._start(boxes[new], time)
        self._tracks["last"][tracks] = xyxy[rows]
        self._tracks["last"][owners[new]] = xyxy[new]
        self._count_sightings(owners[owners >= 0], classes[:sure][owners >= 0], inferred)
        self._latest = owners = owners[surest[:sure]]
        return np.append(self._tracks["key"], NO_TRACK)[owners]

    def _predict(self, time: float) -> None:
        tracks, step = self._tracks, max(0.0, time - self._time)
        self._time = time
        if not len(tracks):
            return
        # Where frames are far apart, a track is not lost before it has been looked for.
        lost = (time - tracks["seen"] > LOST_AFTER_S) & (tracks["misses"] > 0)
        lost |= (tracks["id"] == NO_TRACK) & (tracks["misses"] > MAX_MISSES)
        if lost.any():
            self._tracks = tracks = tracks[~lost]
        change = (ACCELERATION * _diagonals(tracks["box"])) ** 2 * step
        shared, speed_var = tracks["shared_var"], tracks["speed_var"]
        tracks["box"][:, :2] += step * tracks["speed"][:, :2]
        tracks["box_var"] += step * (2 * shared + step * (speed_var + change / 3))
        shared += step * (speed_var + change / 2)
        speed_var += change

    def _pairs(
        self, xyxy: Array, boxes: Array, classes: Array, single: Array, sure: int
    ) -> dict[int, int]:
        """For each track that has one, its box. The likeliest pairs go first."""
        tracks = self._tracks
        if not len(tracks):
            return {}
        expected = tracks["box"]
        spread = np.minimum(tracks["box_var"], (MAX_DEVIATION * _diagonals(expected)) ** 2)
        spread += _noise(expected)
        reach = np.sqrt(GATE * spread[:, :2]) + expected[:, 2:] / 2
        reach += np.abs(centres(tracks["last"]) - expected[:, :2])
        owners, rows = neighbours(expected, boxes, reach)
        squares = (boxes[rows] - expected[owners]) ** 2 / spread[owners]
        deviation = (FREEDOM + 1) * np.log1p(squares / FREEDOM).sum(axis=1)
        is_weak, is_new = rows >= sure, tracks["id"][owners] == NO_TRACK
        # An object that turns or stops is not where it was expected, but still where it was.
        same_class = classes[rows] == tracks["class_id"][owners]
        overlap = iou_by_row(xyxy[rows], tracks["last"][owners])
        stays = overlap >= np.where(same_class, LAST_IOU, OTHER_CLASS_IOU)
        stays &= (self._time - tracks["seen"] <= RECENT_S)[owners]
        fits = (deviation <= GATE) & same_class
        allowed = single[rows] & (fits | stays)
        unlikely = deviation + np.log(spread).sum(axis=1)[owners] + 1e3 * is_weak + 1e2 * is_new
        return best_pairs(owners[allowed], rows[allowed], -unlikely[allowed])

    def _correct(self, places: Array, boxes: Array, time: float) -> None:
        tracks = self._tracks[places]
        box_var, shared = tracks["box_var"], tracks["shared_var"]
        noise = _noise(tracks["box"])
        squares = ((boxes - tracks["box"]) ** 2 / (box_var + noise)).mean(axis=1, keepdims=True)
        spread = box_var + noise * np.maximum(1, (FREEDOM + squares) / (FREEDOM + 1))
        surprise, kept = (boxes - tracks["box"]) / spread, 1 - box_var / spread
        tracks["box"] += box_var * surprise
        tracks["speed"] += shared * surprise
        tracks["speed_var"] -= shared**2 / spread
        box_var *= kept
        shared *= kept
        tracks["seen"], tracks["misses"] = time, 0
        self._tracks[places] = tracks

    def _start(self, boxes: Array, time: float) -> None:
        new = np.zeros(len(boxes), _TRACK)
        new["box"], new["box_var"] = boxes, _noise(boxes)
        new["speed_var"] = (FIRST_SPEED * _diagonals(boxes)) ** 2
        new["key"], new["id"], new["seen"] = self._keys + np.arange(len(new)), NO_TRACK, time
        self._keys += len(new)
        self._tracks = np.concatenate([self._tracks, new])

    def _count_sightings(self, places: Array, classes: Array, inferred: bool) -> None:
        tracks = self._tracks
        tracks["class_id"][places] = classes
        places = places[tracks["id"][places] == NO_TRACK]
        if len(places):
            tracks["sightings"][places] += inferred
            tracks["frames"][places] += 1
            new = tracks[places]
            enough = (new["sightings"] >= MIN_SIGHTINGS) | (new["frames"] >= self.frames_to_confirm)
            tracks["id"][places[enough]] = self.count + 1 + np.arange(enough.sum())
            self.count += int(enough.sum())


def _diagonals(boxes: Array) -> Array:
    return np.hypot(boxes[:, 2:3], boxes[:, 3:])


def _noise(boxes: Array) -> Array:
    return (BOX_NOISE * boxes[:, [2, 3, 2, 3]]) ** 2


def _surest_twins(xyxy: Array, boxes: Array, classes: Array, scores: Array) -> Array:
    """For each box, a surer one of another class that it lies on, or else itself.

    Those beyond the `scores` are weak.
    """
    twins = np.arange(len(xyxy))
    if len(scores) and (classes != classes[0]).any():
        ranks = np.append(scores, np.zeros(len(xyxy) - len(scores)))
        rows, others = neighbours(boxes, boxes, (1 - TWIN_IOU) * boxes[:, 2:])
        is_weaker = (ranks[rows] < ranks[others]) | (
            (ranks[rows] == ranks[others]) & (rows > others)
        )
        rows, others = rows[is_weaker], others[is_weaker]
        same = iou_by_row(xyxy[rows], xyxy[others]) >= TWIN_IOU
        same &= classes[rows] != classes[others]
        twins[rows[same]] = others[same]
        twins = twins[twins]  # It may have three.
    return twins
