"""Where the picture changes, judged on thumbnails, which cost little beside decoding."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from perfkit.engine.frame import Box, Frame
from perfkit.engine.tensors import Array

SIZE = (128, 72)
LEVELS = 20  # A smaller change of brightness is noise.
MIN_PIXELS = 4  # Of a thumbnail. Fewer that change are noise too.
CUT_SHARE = 0.4  # Of a thumbnail's pixels, from one frame to the next.
MARGIN = 0.25  # Of a box's size. Shadows and limbs reach this far beyond it.


def thumbnail(frame: Frame, region: Box | None) -> Array:
    plane = frame._cut(frame.planes[0], frame._area(region)) if region else frame.planes[0]
    small = cv2.resize(plane, SIZE)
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


def outside(boxes: Array, area: Box) -> Array:
    """Which pixels of the thumbnail of this area lie in none of these boxes."""
    free = np.ones(SIZE[::-1], bool)
    margins = MARGIN * (boxes[:, 2:] - boxes[:, :2])
    corners = np.stack([boxes[:, :2] - margins, boxes[:, 2:] + margins], axis=1)
    corners = (corners - area[:2]) / np.subtract(area[2:], area[:2]) * SIZE
    for (x0, y0), (x1, y1) in corners.clip(0).astype(int).tolist():
        free[y0 : y1 + 1, x0 : x1 + 1] = False
    return free
