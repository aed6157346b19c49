"""Models that turn a picture into a vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perfkit.tasks.base import IMAGENET_MEAN, IMAGENET_SCALE, BuiltIn
from perfkit.tasks.predictions import Agreement, Prediction
from perfkit.tasks.preprocess import View
from perfkit.tensors import Array
from perfkit.video.canvas import Canvas


@dataclass(frozen=True, eq=False)
class Vector(Prediction):
    """An embedding, as it is compared with another."""

    values: Array

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        def unit(vector: Vector) -> Array:
            return vector.values / max(float(np.linalg.norm(vector.values)), 1e-9)

        lowest = min(float(unit(a) @ unit(b)) for a, b in pairs)
        return Agreement(lowest, "the lowest cosine similarity", len(pairs), text=f"{lowest:.3f}")


class Embedding(BuiltIn):
    """The result is the pooled output as a 1-D array, or else a transformer's class token."""

    name = "embedding"
    expects = "[1,length] or [1,tokens,length]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    resize = "crop"

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return any(len(shape) == 3 or sum(n != 1 for n in shape) == 1 for shape in shapes)

    def decode(self, outputs: list[Array], view: View) -> Array:
        outputs = self._real(outputs)
        pooled = [output.ravel() for output in outputs if output.squeeze().ndim == 1]
        tokens = [output[0, 0] for output in outputs if output.ndim == 3]
        return (pooled or tokens)[0].astype(np.float32)

    def draw(self, canvas: Canvas, result: Array) -> None:
        canvas.text(f"an embedding of {len(result)} values")

    def to_dict(self, result: Array) -> dict[str, Any]:
        return {"embedding": result.astype(float).round(5).tolist()}

    def _prediction(self, result: Array) -> Prediction:
        return Vector(result)
