"""The geometry of boxes: overlaps, neighbours, and pairing two sets of them."""

import numpy as np

from .tensors import Array

MIN_IOU = 0.5


def areas(boxes: Array) -> Array:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def centres(boxes: Array) -> Array:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def intersections(a: Array, b: Array) -> Array:
    """The box that each box of `a` shares with the same row of `b`. It may be inside out."""
    return np.concatenate([np.maximum(a, b)[..., :2], np.minimum(a, b)[..., 2:]], axis=-1)


def iou_by_row(a: Array, b: Array) -> Array:
    shared = areas(intersections(a, b))
    return shared / np.maximum(areas(a) + areas(b) - shared, 1e-9)


def iou(a: Array, b: Array) -> Array:
    """The intersection over union of each box of `a` with each of `b`."""
    return iou_by_row(a[:, None], b)


def neighbours(a: Array, b: Array, reach: Array) -> tuple[Array, Array]:
    """The pairs of a point of `a` and one of `b` that lies within its `reach`, across and down.

    In a crowd, that is far less work than comparing each with all the others.
    """
    order = np.argsort(b[:, 0], kind="stable")
    across = b[order, 0]
    starts = across.searchsorted(a[:, 0] - reach[:, 0])
    counts = (across.searchsorted(a[:, 0] + reach[:, 0], "right") - starts).clip(0)
    rows = np.repeat(np.arange(len(a)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(starts + counts - counts.cumsum(), counts)]
    near = np.abs(a[:, 1][rows] - b[:, 1][columns]) <= reach[:, 1][rows]
    return rows[near], columns[near]


def best_pairs(rows: Array, columns: Array, likeness: Array) -> dict[int, int]:
    """Of these pairs, at most one for each row and each column. The most alike go first."""
    order = np.argsort(-likeness, kind="stable")
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return pairs


def pair_up(likeness: Array, least: float = MIN_IOU) -> dict[int, int]:
    """The `best_pairs` of a table of each row's likeness to each column."""
    rows, columns = np.nonzero(likeness >= least)
    return best_pairs(rows, columns, likeness[rows, columns])


def carried(points: Array, old: Array, new: Array) -> Array:
    """Points of `[x, y]` that lay in one box, at the same places in another."""
    zoom = (new[2:] - new[:2]) / np.maximum(old[2:] - old[:2], 1e-6)
    return (points - old[:2]) * zoom + new[:2]
