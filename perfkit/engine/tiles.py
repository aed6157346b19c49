"""Cutting a large frame into overlapping tiles, and joining their boxes at the seams."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .boxes import MIN_IOU, areas, centres, intersections, iou_by_row, neighbours
from .calls import Call
from .errors import ConfigError
from .frame import Box, Frame
from .motion import MAX_STILL_STRIDES, has_moved, thumbnail
from .predictions import Detections, concatenated
from .settings import ADAPTIVE_STRIDE, VideoSettings
from .steps import Job
from .task import Task, with_slack
from .tensors import Array, Port

MARGIN = 0.1  # Of a cell of the grid. Its tile reaches this far beyond each side.
AUTO_SHRINK = 2  # `auto` has the model see a frame at no less than half its size.
MIN_SIDE = 16
EDGE = 0.02  # Of a tile. A box that comes this close to a seam may have been cut by it.
INSIDE = 0.6  # The share of such a box that lies in another, if it is a piece of that one.


def grid_of(settings: VideoSettings, frame: Frame, port: Port) -> tuple[int, int]:
    """The columns and rows of this frame's tiles."""
    width, height = frame._size(settings.region)
    if isinstance(settings.tiles, str):
        across, down = (AUTO_SHRINK * port.size_of(axis) for axis in "WH")
        return math.ceil(width / across), math.ceil(height / down)
    columns, rows = settings.tiles or (1, 1)
    if settings.tiles and min(width / columns, height / rows) < MIN_SIDE:
        raise ConfigError(
            f"tiles is {columns}x{rows}, which cuts {width}×{height} into parts of under "
            f"{MIN_SIDE} pixels. It is the number of columns and rows, such as 3x2, and no size."
        )
    return columns, rows


def tiles_of(area: Box, grid: tuple[int, int]) -> list[Box]:
    """Tiles of one size, row by row. Those at the border overlap their neighbours more."""

    def spans(start: int, end: int, count: int) -> list[tuple[int, int]]:
        cell = (end - start) / count
        length = min(end - start, 2 * math.ceil(cell * (1 + 2 * MARGIN) / 2))
        firsts = (start + (place + 0.5) * cell - length / 2 for place in range(count))
        inside = (min(max(start, first), end - length) for first in firsts)
        # Even offsets suit the colour planes.
        return [(int(first) // 2 * 2, int(first + length)) for first in inside]

    columns, rows = spans(area[0], area[2], grid[0]), spans(area[1], area[3], grid[1])
    return [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]


class _Seen(NamedTuple):
    call: Call
    thumbnail: Array
    number: int  # Of its frame.


class Tiles:
    """One source's tiles. If it is adaptive, one in which nothing has moved keeps its result."""

    def __init__(self, settings: VideoSettings, port: Port) -> None:
        self._settings, self._port = settings, port
        self._longest = MAX_STILL_STRIDES * max(settings.step, ADAPTIVE_STRIDE)  # In frames.
        self._seen: dict[Box, _Seen] = {}
        self._scene = 0

    def of(self, frame: Frame) -> list[Box]:
        area = frame._area(self._settings.region)
        return tiles_of(area, grid_of(self._settings, frame, self._port))

    def submit(self, job: Job, submit: Callable[[Box], Call]) -> None:
        tiles = self.of(job.frame)
        if not self._settings.adaptive:
            job.calls = job.parts = [submit(tile) for tile in tiles]
            return
        if job.scene > self._scene:
            self._seen, self._scene = {}, job.scene
        memory = self._seen if job.scene == self._scene else {}
        job.calls, job.parts = calls, parts = list[Call](), list[Call]()
        for tile, small in zip(tiles, self._thumbnails(job, tiles), strict=True):
            seen = memory.get(tile)
            if (
                not seen
                or abs(job.frame.index - seen.number) >= self._longest
                or has_moved(seen.thumbnail, small)
            ):
                seen = memory[tile] = _Seen(submit(tile), small, job.frame.index)
                calls.append(seen.call)
            parts.append(seen.call)

    def _thumbnails(self, job: Job, tiles: Sequence[Box]) -> list[Array]:
        region, whole = self._settings.region, job.thumbnail
        if whole is None:
            whole = thumbnail(job.frame, region, grid_of(self._settings, job.frame, self._port))
        area = job.frame._area(region)
        zoom = np.divide(whole.shape[::-1], job.frame._size(region))
        corners = (np.subtract(tiles, area[:2] * 2) * np.tile(zoom, 2)).round().astype(int)
        return [whole[y0:y1, x0:x1] for x0, y0, x1, y1 in corners.tolist()]


def joined(parts: Sequence[Detections], tiles: Sequence[Box], task: Task) -> Detections:
    """One box for each object, however many tiles saw it or a piece of it.

    Weak boxes are joined apart, so that asking for them changes none of the others.
    """
    threshold = task._true_threshold or task.threshold
    whole = None
    for high, low in itertools.pairwise((math.inf, threshold, with_slack(threshold), -math.inf)):
        masks = [(part.scores >= low) & (part.scores < high) for part in parts]
        if not any(mask.any() for mask in masks):
            continue
        band = _joined([p if m.all() else p[m] for p, m in zip(parts, masks, strict=True)], tiles)
        whole = concatenated([whole, band[~_are_pieces(band, whole)]]) if whole else band
    return whole or parts[0]


def _are_pieces(weak: Detections, sure: Detections) -> Array:
    shared = areas(intersections(weak.xyxy[:, None], sure.xyxy))
    inside = shared >= INSIDE * areas(weak.xyxy)[:, None]
    return (inside & (weak.class_ids[:, None] == sure.class_ids)).any(axis=1)


def _joined(parts: Sequence[Detections], tiles: Sequence[Box]) -> Detections:
    found = concatenated(parts)
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    if len(set(owners.tolist())) < 2:
        return found
    own_tiles = np.array(tiles, float)[owners]
    is_cut = _is_cut(found.xyxy, own_tiles, (*tiles[0][:2], *tiles[-1][2:]))
    sizes = areas(found.xyxy)
    rows, xyxy, scores = [], [], []
    for group in _groups(found, owners, own_tiles, is_cut):
        whole = [row for row in group if not is_cut[row]]
        largest = max(group, key=sizes.__getitem__)
        best = max(whole, key=found.scores.__getitem__, default=largest)
        box = found.xyxy[best]
        if is_cut[largest]:  # No tile saw all of it.
            best, pieces = largest, found.xyxy[group]
            box = np.concatenate([pieces[:, :2].min(axis=0), pieces[:, 2:].max(axis=0)])
        rows.append(best)
        xyxy.append(box)
        scores.append(found.scores[group].max())
    merged = found[rows]._with(xyxy=np.array(xyxy), scores=np.array(scores))
    return merged[np.argsort(-merged.scores, kind="stable")]


def _is_cut(xyxy: Array, tiles: Array, area: Sequence[int]) -> Array:
    near = np.abs(xyxy - tiles) <= EDGE * np.tile(tiles[:, 2:] - tiles[:, :2], 2)
    return (near & (tiles != area)).any(axis=1)


def _groups(found: Detections, owners: Array, tiles: Array, is_cut: Array) -> list[list[int]]:
    """The boxes of each object. A tile has done its own NMS, so it has at most one of them."""
    xyxy = found.xyxy
    # From the larger box of a pair, the other's centre is within reach.
    a, b = neighbours(centres(xyxy), centres(xyxy), xyxy[:, 2:] - xyxy[:, :2])
    rivals = (owners[a] != owners[b]) & (found.class_ids[a] == found.class_ids[b])
    a, b = a[rivals], b[rivals]
    shared = intersections(tiles[a], tiles[b])  # Only there can the two be expected to agree.
    likeness = iou_by_row(intersections(xyxy[a], shared), intersections(xyxy[b], shared))
    inside = areas(intersections(xyxy[a], xyxy[b])) / np.maximum(areas(xyxy[b]), 1e-9)
    same = (likeness >= MIN_IOU) | (is_cut[b] & (inside >= INSIDE))
    order = np.flatnonzero(same)[np.argsort(-likeness[same], kind="stable")]
    groups = {row: [row] for row in range(len(found))}
    for first, second in zip(a[order].tolist(), b[order].tolist(), strict=True):
        both = groups[first] + groups[second]
        if len(set(owners[both].tolist())) == len(both):
            groups.update(dict.fromkeys(both, both))
    return list({group[0]: group for group in groups.values()}.values())
