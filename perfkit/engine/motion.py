"""Small grey copies of frames, and what has moved from one to another."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from .frame import Box, Frame
from .tensors import Array

SIZE = (128, 72)  # Of a frame's thumbnail, or of each of its tiles.
LEVELS = 20  # A smaller change of brightness is noise.
MIN_PIXELS = 4  # Of a thumbnail. Fewer that change are noise too.
CUT_SHARE = 0.4  # Of a thumbnail's pixels, from one frame to the next.
MARGIN = 0.25  # Of a box's size. Shadows and limbs extend this far beyond it.
MAX_STILL_STRIDES = 4  # A picture that does not move is still inferred this often.


def thumbnail(frame: Frame, region: Box | None, grid: tuple[int, int] = (1, 1)) -> Array:
    plane = frame._cut(frame.planes[0], frame._area(region)) if region else frame.planes[0]
    small = cv2.resize(plane, (SIZE[0] * grid[0], SIZE[1] * grid[1]))
    return small if small.ndim == 2 else cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)


def changed(a: Array, b: Array) -> Array:
    return cv2.absdiff(a, b) > LEVELS


def has_moved(a: Array, b: Array, where: Array | bool = True) -> bool:
    return int(np.count_nonzero(changed(a, b) & where)) >= MIN_PIXELS


def cut_in(thumbnails: Sequence[Array]) -> int | None:
    """The place of the first frame after a cut, if there is one."""
    if changed(thumbnails[0], thumbnails[-1]).mean() < CUT_SHARE:
        return None
    steps = [changed(a, b).mean() for a, b in itertools.pairwise(thumbnails)]
    return 1 + int(np.argmax(steps)) if max(steps) >= CUT_SHARE else None


def passing_in(thumbnails: Sequence[Array], where: Array) -> int | None:
    """The place of the frame that shows most of something that neither end shows, if any does."""
    first, *inner, last = thumbnails
    counts = [
        np.count_nonzero(changed(each, first) & changed(each, last) & where) for each in inner
    ]
    return 1 + int(np.argmax(counts)) if max(counts) >= MIN_PIXELS else None


def outside(boxes: Array, area: Box, like: Array) -> Array:
    """Which pixels of a thumbnail of this area lie in none of these boxes."""
    free = np.ones(like.shape, bool)
    margins = MARGIN * (boxes[:, 2:] - boxes[:, :2])
    corners = np.stack([boxes[:, :2] - margins, boxes[:, 2:] + margins], axis=1)
    corners = (corners - area[:2]) / np.subtract(area[2:], area[:2]) * like.shape[::-1]
    for (x0, y0), (x1, y1) in corners.clip(0).astype(int).tolist():
        free[y0 : y1 + 1, x0 : x1 + 1] = False
    return free
