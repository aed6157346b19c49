"""Keeping what the models answered, so that two scripts can be held against each other."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import sys
from collections.abc import Mapping
from typing import Any

MOST_BYTES, MOST_CALLS = 256 * 2**20, 3000


class Answers:
    def __init__(self, folder: str) -> None:
        self._folder, self._bytes, self._numbers = folder, 0, itertools.count()

    def save(self, outputs: Any) -> str | None:
        """The name of a new .npz file, or `None` if there is no room or nothing to save."""
        number = next(self._numbers)
        if self._bytes < MOST_BYTES and number < MOST_CALLS:
            with contextlib.suppress(Exception):
                arrays = _arrays(outputs)
                self._bytes += sum(each.nbytes for each in arrays)
                path = os.path.join(self._folder, f"{os.getpid()}-{number}.npz")
                sys.modules["numpy"].savez(path, *arrays)
                return path
        return None


def digest(inputs: Any) -> str | None:
    """A hash of the values, which is the same in every runtime."""
    with contextlib.suppress(Exception):
        values = [each.astype("float32").tobytes() for each in _arrays(inputs) if each.ndim > 1]
        return hashlib.sha256(b"".join(values)).hexdigest() if values else None
    return None


def _arrays(value: Any) -> list[Any]:
    """The numbers in whatever a runtime takes or gives. What holds none in a known way raises."""
    numpy = sys.modules["numpy"]
    if value is None or isinstance(value, str):
        return []
    if hasattr(value, "ListFields"):  # MediaPipe's solutions give protocol buffers.
        value = [each for _, each in value.ListFields()]
    elif hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    elif isinstance(value, type):  # Or a class of named tuples, with the results set on it.
        value = [getattr(value, name) for name in value._fields]  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)) or "Repeated" in type(value).__name__:
        parts = [array for each in value for array in _arrays(each)]
        if len(parts) > 1 and all(each.ndim < 2 for each in parts):
            return [numpy.concatenate([each.ravel() for each in parts])]
        return parts
    if hasattr(value, "detach") and hasattr(value, "float"):
        value = value.detach().float().cpu()
    if type(value).__module__.startswith("openvino"):
        value = value.data
    array = numpy.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(type(value))
    return [array]
