"""Tasks with one answer for the whole image: classification and super-resolution."""

import dataclasses
from typing import Any

import cv2
import numpy as np

from perfkit.results.predictions import Classes, name_classes
from perfkit.tasks.fitting import View
from perfkit.tasks.task import IMAGENET_MEAN, IMAGENET_SCALE, Task, softmax
from perfkit.tensors import Array
from perfkit.video.frames import Frame


class Classification(Task):
    name = "classification"
    expects = "[1,classes]"
    mean, scale = IMAGENET_MEAN, IMAGENET_SCALE
    resize = "crop"
    threshold = 0.0

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return len(shapes) == 1 and len(shapes[0]) >= 2 and sum(n != 1 for n in shapes[0]) == 1

    def decode(self, outputs: list[Array], view: View) -> Classes:
        scores = outputs[0].reshape(-1).astype(float)
        if outputs[0].dtype == np.uint8:  # Quantised probabilities.
            scores = scores / max(scores.sum(), 1)
        elif scores.min() < 0 or abs(scores.sum() - 1) > 0.02:
            scores = softmax(scores)
        ids = np.argsort(-scores, kind="stable")[:5]
        ids = ids[scores[ids] >= self.threshold]
        return Classes(scores[ids], ids, name_classes(ids, self.labels))


class SuperResolution(Task):
    """The result is the enlarged picture, as a BGR array."""

    name = "super-resolution"
    expects = "an image"
    scale = 255.0

    @classmethod
    def fits(cls, shapes: list[tuple[int, ...]]) -> bool:
        return all(len(shape) == 4 and {1, 3} & {shape[1], shape[3]} for shape in shapes)

    def decode(self, outputs: list[Array], view: View) -> Array:
        image = max(outputs, key=np.size)[0]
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
