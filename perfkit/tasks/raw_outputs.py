"""Raw outputs: splitting a batch into frames, and telling whether two results agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from perfkit.errors import ModelError
from perfkit.tasks.detection import ssd_rows
from perfkit.tasks.predictions import Agreement, Prediction
from perfkit.tensors import Array

NAN_WARNING = (
    "The model's outputs hold NaN, so its results cannot be trusted. If the precision is f16 or "
    "bf16, try precision f32; otherwise check the inputs and their scale."
)
TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class RawOutputs(Prediction):
    """One frame's outputs, for a model whose results have no measure of agreement of their own."""

    arrays: Sequence[Array]

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        close = sum(difference(a.arrays, b.arrays) <= TOLERANCE for a, b in pairs)
        return Agreement(close / len(pairs), f"outputs within {TOLERANCE:.0%}", len(pairs))


def split(outputs: Sequence[Array], batch: int) -> list[list[Array]]:
    """Each frame's outputs, shaped as for a batch of 1."""
    if batch == 1:
        return [list(outputs)]

    def part(output: Array, index: int) -> Array:
        if output.shape[:1] == (batch,):
            return output[index : index + 1]
        if output.shape[1:] == (7,):  # YOLOv7 lists the whole batch's boxes too.
            return output[output[:, 0] == index]
        if _is_ssd(output):  # One list for the whole batch, with the frame's index in each row.
            rows = ssd_rows(output)
            return rows[rows[:, 0] == index][None, None]
        raise ModelError(
            f"At batch {batch}, the model gives an output of shape {list(output.shape)}, which is "
            "not one result for each frame. Use batch 1, or export it with a dynamic batch."
        )

    return [[part(output, index) for output in outputs] for index in range(batch)]


def has_nan(outputs: Sequence[Array]) -> bool:
    floats = (ssd_rows(out) if _is_ssd(out) else out for out in outputs if out.dtype.kind == "f")
    return any(np.isnan(values).any() for values in floats)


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


def _is_ssd(output: Array) -> bool:
    return output.ndim == 4 and output.shape[:2] == (1, 1) and output.shape[3] == 7


def _flat(output: Array) -> Array:
    values = ssd_rows(output) if _is_ssd(output) else output
    return np.nan_to_num(values.astype(np.float32)).astype(float).ravel()


def _comparable(output: Array) -> Array:
    # In a ranked list of boxes, rounding swaps near-ties. The best scores stay put.
    if _is_ssd(output):
        scores = ssd_rows(output)[:, 2]
    elif output.ndim == 3 and output.shape[2] == 6:
        scores = output[0, :, 4]
    else:
        return _flat(output)
    return np.sort(np.concatenate([np.nan_to_num(scores), np.zeros(20)]))[-20:]
