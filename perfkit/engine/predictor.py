"""x"""

from collections.abc import Sequence

import numpy as np

from .detectors import ssd_rows
from .errors import ModelError
from .tensors import Array

NAN_WARNING = (
    "The model's outputs hold NaN, so its results cannot be trusted. If the precision is f16 or "
    "bf16, try precision f32; otherwise check the inputs and their scale."
)


def split(outputs: Sequence[Array], batch: int) -> list[list[Array]]:
    """Each frame's outputs, shaped as for a batch of 1."""
    if batch == 1:
        return [list(outputs)]

    def part(output: Array, index: int) -> Array:
        if output.shape[:1] == (batch,):
            return output[index : index + 1]
        if output.shape[1:] == (7,):  # YOLOv7 lists the whole batch's boxes too.
            return output[output[:, 0] == index]
        if is_ssd(output):  # One list for the whole batch, with the frame's index in each row.
            rows = ssd_rows(output)
            return rows[rows[:, 0] == index][None, None]
        raise ModelError(
            f"At batch {batch}, the model gives an output of shape {list(output.shape)}, which is "
            "not one result for each frame. Use batch 1, or export it with a dynamic batch."
        )

    return [[part(output, index) for output in outputs] for index in range(batch)]


def has_nan(outputs: Sequence[Array]) -> bool:
    floats = (ssd_rows(out) if is_ssd(out) else out for out in outputs if out.dtype.kind == "f")
    return any(np.isnan(values).any() for values in floats)


def is_ssd(output: Array) -> bool:
    return output.ndim == 4 and output.shape[:2] == (1, 1) and output.shape[3] == 7
