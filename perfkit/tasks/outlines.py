"""The geometry of keypoints, masks and oriented boxes."""

import itertools

import cv2
import numpy as np

from perfkit.tensors import Array
from perfkit.video.canvas import PALETTE, Canvas

VISIBLE = 0.5  # The lowest score of a keypoint that is drawn or compared.
POSE_SLACK = 0.1  # The mean distance between two poses that count as one, over the box's diagonal.
_GRID = 64
# Chains of COCO's 17 keypoints: the face, the arms, the trunk and the legs.
LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (11, 13, 15), (12, 14, 16))


def draw_skeleton(canvas: Canvas, keypoints: Array) -> None:
    seen = keypoints[:, 2] >= VISIBLE
    for chain in LIMBS if len(keypoints) == 17 else ():
        for ends in map(list, itertools.pairwise(chain)):
            if seen[ends].all():
                canvas.line(keypoints[ends, :2], PALETTE[1])
    for point in keypoints[seen, :2]:
        canvas.line(point, PALETTE[6])


def same_pose(found: Array, expected: Array, box: Array) -> bool:
    if found.shape != expected.shape:
        return False
    distances = np.hypot(*(found - expected)[expected[:, 2] >= VISIBLE, :2].T)
    return not len(distances) or distances.mean() <= POSE_SLACK * np.hypot(*(box[2:] - box[:2]))


def same_outline(found: Array, expected: Array, box: Array) -> bool:
    """Whether two polygons share at least half of their area."""
    zoom = _GRID / np.maximum(box[2:] - box[:2], 1e-6)
    a, b = (mask_of((each - box[:2]) * zoom, _GRID, _GRID) for each in (found, expected))
    return bool(2 * (a & b).sum() >= (a | b).sum())


def mask_of(polygon: Array, width: int, height: int) -> Array:
    mask = np.zeros((height, width), np.uint8)
    if len(polygon):
        cv2.fillPoly(mask, [polygon.round().astype(np.int32)], 1)
    return mask.astype(bool)


def polygon_of(mask: Array) -> Array:
    """One outline around all parts of a mask. Parts are joined where they are closest."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    parts = sorted((contour[:, 0] for contour in contours), key=len, reverse=True)
    whole = parts[0] if parts else np.empty((0, 2), int)
    for part in parts[1:]:
        gaps = np.abs(whole[:, None] - part).sum(axis=2)
        at, start = (int(place) for place in np.unravel_index(gaps.argmin(), gaps.shape))
        whole = np.vstack([whole[: at + 1], part[start:], part[: start + 1], whole[at:]])
    return whole


def corners_of(boxes: Array) -> Array:
    """The four corners of each box of `[x, y, width, height, angle]`."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) * boxes[:, 2:4, None] / 2
    return boxes[:, None, :2] + np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ axes


def prob_iou(boxes: Array) -> Array:
    """How alike each pair of oriented boxes is, from 0 to 1.

    Each is taken as a Gaussian with the spread of its area. This is one minus their Hellinger
    distance (Llerena and others, arXiv 2106.06072).
    """
    offsets = corners_of(boxes) - boxes[:, None, :2]
    spreads = offsets.transpose(0, 2, 1) @ offsets / 12 + 1e-6 * np.eye(2)
    mean, gap = (spreads[:, None] + spreads) / 2, boxes[:, None, :2] - boxes[:, :2]
    apart = np.einsum("abi,abij,abj->ab", gap, np.linalg.inv(mean), gap) / 8
    sizes = np.linalg.det(spreads)
    shared = np.exp(-apart) * np.sqrt(np.sqrt(np.outer(sizes, sizes)) / np.linalg.det(mean))
    return 1 - np.sqrt((1 - shared).clip(0))
