"""Super-resolution: models that enlarge a picture."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from perfkit.tasks.base import BuiltIn
from perfkit.tasks.predictions import Agreement, Prediction
from perfkit.tasks.preprocess import View
from perfkit.tensors import Array
from perfkit.video.frame import Frame


@dataclass(frozen=True, eq=False)
class Picture(Prediction):
    """An enlarged picture, as it is compared with another."""

    bgr: Array

    @classmethod
    def _agreement(cls, pairs: Sequence[tuple[Self, Self]], threshold: float) -> Agreement:
        error = np.mean([np.mean((a.bgr.astype(np.float32) - b.bgr) ** 2) for a, b in pairs])
        psnr = min(99.0, 10 * math.log10(255**2 / max(error, 1e-9)))
        return Agreement(psnr, "PSNR", len(pairs), text=f"{psnr:.1f} dB")


class SuperResolution(BuiltIn):
    """The result is the enlarged picture, as a BGR array."""

    name = "super-resolution"
    expects = "an image"
    scale = 255.0
    _min_agreement = 35.0  # Decibels.

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return all(len(shape) == 4 and {1, 3} & {shape[1], shape[3]} for shape in shapes)

    def decode(self, outputs: list[Array], view: View) -> Array:
        image = max(self._real(outputs), key=np.size)[0]
        if image.shape[0] in (1, 3):
            image = image.transpose(1, 2, 0)
        scale, mean = (np.asarray(values, np.float32) for values in (self.scale, self.mean))
        image = np.fmin(np.fmax(image * scale + (mean + 0.5), 0), 255).astype(np.uint8)
        across, down = image.shape[1] / view.width, image.shape[0] / view.height
        x0, y0, x1, y1 = view.place
        image = image[round(y0 * down) : round(y1 * down), round(x0 * across) : round(x1 * across)]
        if self.color != "gray":
            return np.ascontiguousarray(image[..., ::-1] if self.color == "rgb" else image)
        # The model enlarges only the luma. Colour is interpolated, which the eye forgives.
        small = view.frame.resized(x1 - x0, y1 - y0, "bgr", view.crop)
        large = cv2.resize(
            cv2.cvtColor(small, cv2.COLOR_BGR2YCrCb),
            (image.shape[1], image.shape[0]),
            interpolation=cv2.INTER_CUBIC,
        )
        large[..., 0] = image[..., 0]
        return cv2.cvtColor(large, cv2.COLOR_YCrCb2BGR)

    def picture(self, frame: Frame, result: Array) -> Frame:
        if self.resize == "stretch":  # Undo the stretch that fitted the frame to the model.
            width = round(result.shape[0] * frame.width / frame.height)
            result = cv2.resize(result, (max(1, width), result.shape[0]))
        return dataclasses.replace(frame, planes=(result,))

    def to_dict(self, result: Array) -> dict[str, Any]:
        return {"width": result.shape[1], "height": result.shape[0]}

    def _prediction(self, result: Array) -> Prediction:
        return Picture(result)
