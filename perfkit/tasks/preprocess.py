"""Fitting a frame into a model's input, and boxes back onto the frame."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from perfkit.tensors import Array
from perfkit.video.frame import Box, Frame

RESIZES = ("stretch", "letterbox", "letterbox-top-left", "crop")
PADDING = 114


@dataclass(frozen=True)
class View:
    """How a frame was fitted to a model's input, as a `Task` is given it.

    Attributes:
        frame: The source's frame.
        crop: The part of it that the model saw.
        place: Where that part lay in the input.

    Example:
        >>> class Whole(pk.Task):
        ...     def decode(self, outputs, view):
        ...         return view.to_frame([[0, 0, 1, 1]], normalized=True).tolist()
        >>> next(pk.stream("video.mp4", "model.xml", task=Whole)).value
        [[0.0, 0.0, 128.0, 96.0]]
    """

    frame: Frame
    width: int
    height: int
    crop: Box
    place: Box
    _resample: int | None = None  # Pillow's filter, for a model whose own preprocessing has one.

    @classmethod
    def of(
        cls,
        frame: Frame,
        width: int,
        height: int,
        resize: str,
        crop_share: float = 1.0,
        resample: int | None = None,
        rounds_crop: bool = False,
    ) -> "View":
        crop, place = (0, 0, frame.width, frame.height), (0, 0, width, height)
        shown_width = frame.width * float(frame.pixel_aspect)
        ratios = (width / shown_width, height / frame.height)
        if resize.startswith("letterbox"):
            # Ultralytics rounds the size, and YOLOX, which pads the far sides only, rounds it down.
            bias = 0.5 if resize == "letterbox" else 1e-6
            w, h = (max(1, int(side * min(ratios) + bias)) for side in (shown_width, frame.height))
            x, y = ((width - w) // 2, (height - h) // 2) if resize == "letterbox" else (0, 0)
            place = (x, y, x + w, y + h)
        elif resize == "stretch" and crop_share < 1:
            across, down = (side * (1 - crop_share) / 2 for side in (frame.width, frame.height))
            crop = (across, down, frame.width - across, frame.height - down)  # type: ignore[assignment]
        elif resize == "crop":
            w = max(1, round(crop_share * frame.width * ratios[0] / max(ratios)))
            h = max(1, round(crop_share * frame.height * ratios[1] / max(ratios)))
            # Even offsets keep the half-size colour planes in step with the luma.
            x, y = (frame.width - w) // 4 * 2, (frame.height - h) // 4 * 2
            crop = (x, y, x + w, y + h)
            if resample is not None:  # As if it were resized to whole pixels first, and then cut.
                sides = np.array([frame.width, frame.height])
                resized = np.maximum(
                    (sides * max(ratios) / crop_share + 1e-6) // 1, (width, height)
                )
                margin = (resized - (width, height)) / 2
                start = margin.round() if rounds_crop else margin // 1
                crop = tuple(
                    (np.array([start, np.add(start, (width, height))]) * sides / resized)
                    .ravel()
                    .tolist()
                )
        return cls(frame, width, height, crop, place, resample)

    def pixels(self, color: str) -> Array:
        """Fit the frame to the model's input.

        Args:
            color: `rgb`, `bgr` or `gray`.

        Returns:
            A u8 array of `(height, width, channels)`.
        """
        x0, y0, x1, y1 = self.place
        whole = self.crop == (0, 0, self.frame.width, self.frame.height)
        if self._resample is None:
            image = self.frame.resized(x1 - x0, y1 - y0, color, None if whole else self.crop)
        else:
            full = self.frame.resized(self.frame.width, self.frame.height, color)
            picture = Image.fromarray(full[..., 0] if color == "gray" else full)
            image = np.atleast_3d(
                np.asarray(picture.resize((x1 - x0, y1 - y0), self._resample, self.crop))
            )
        if image.shape[:2] == (self.height, self.width):
            return image
        padded = np.full((self.height, self.width, image.shape[2]), PADDING, np.uint8)
        padded[y0:y1, x0:x1] = image
        return padded

    def to_frame(self, xyxy: Array, normalized: bool = False) -> Array:
        """Move boxes from the model's input onto the frame.

        Args:
            xyxy: Boxes as `[x0, y0, x1, y1]`.
            normalized: Whether they run from 0 to 1, and are not in the input's pixels.

        Returns:
            The boxes in the frame's pixels, clipped to it.
        """
        corners = np.asarray(xyxy, float).reshape(-1, 2, 2)
        if normalized:
            corners = corners * (self.width, self.height)
        on_frame = self._points_to_frame(corners)
        return on_frame.clip(0, (self.frame.width, self.frame.height)).reshape(-1, 4)

    def _points_to_frame(self, points: Array) -> Array:
        """Points of `[x, y]` in the input's pixels, moved onto the frame and not clipped."""
        crop, place = np.array([self.crop, self.place]).reshape(2, 2, 2)
        return (points - place[0]) * (crop[1] - crop[0]) / (place[1] - place[0]) + crop[0]
