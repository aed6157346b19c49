"""Descriptions of a model's inputs and outputs, free of any runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_SIDE = 16_384
MAX_INPUT_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Port:
    """One input or output of a model.

    Attributes:
        name: Its name in the graph.
        shape: A dynamic dimension is -1. It is `None` if even the rank is unknown.
        dims: The shape, or an empty tuple.
        dtype: Such as `f32` or `u8`.

    Example:
        >>> port = pk.load_model("model.xml").inputs[0]
        >>> port.layout, port.size_of("W")
        ('NCHW', 64)
    """

    name: str
    shape: tuple[int, ...] | None
    dtype: str

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape or ()

    @property
    def dynamic(self) -> bool:
        return self.shape is None or -1 in self.shape

    @cached_property
    def layout(self) -> str | None:
        """`NCHW` or `NHWC` if this looks like a batch of grey or colour images."""
        if len(self.dims) != 4 or self.dtype not in ("u8", "i8", "f16", "bf16", "f32", "f64"):
            return None
        for layout, channels, other in (("NCHW", 1, 3), ("NHWC", 3, 1)):
            if self.dims[channels] in (1, 3) and self.dims[other] not in (1, 3):
                return layout
        return None

    @property
    def numpy_type(self) -> str:
        kinds = {"f": "float", "i": "int", "u": "uint"}
        others = {"boolean": "bool", "bf16": "float32"}
        return others.get(self.dtype) or kinds.get(self.dtype[0], "") + self.dtype[1:]

    def size_of(self, axis: str) -> int:
        """Look up one of an image's dimensions.

        Args:
            axis: `N`, `C`, `H` or `W`.

        Returns:
            Its size.
        """
        return self.dims[(self.layout or "").index(axis)]

    @property
    def shape_text(self) -> str:
        if self.shape is None:
            return "[...]"
        return "[" + ",".join("?" if size < 0 else str(size) for size in self.shape) + "]"

    def __str__(self) -> str:
        return f"{self.name} {self.shape_text} {self.dtype}"


def image_of(ports: Sequence[Port]) -> Port:
    """The input that takes the picture: the only one of four dimensions, or else the first."""
    images = [port for port in ports if len(port.dims) == 4]
    return images[0] if len(images) == 1 else ports[0]


@dataclass(frozen=True)
class PixelInput:
    """Asks a runtime to take an image input as u8 NHWC and compile the rest into the model.

    The model then receives `(pixel - mean) / scale`, in its own type and layout.
    """

    port: Port
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @property
    def limits(self) -> tuple[float, float] | None:
        """For an input of whole numbers: what scaled pixels are rounded and held to."""
        unchanged = not any(self.mean) and all(scale == 1 for scale in self.scale)
        if self.port.dtype == "i8":
            return -128.0, 127.0
        return (0.0, 255.0) if self.port.dtype == "u8" and not unchanged else None

    def apply(self, pixels: Array) -> Array:
        """What the model itself receives for a `(height, width, channels)` picture, or a batch."""
        pixels = np.broadcast_to(pixels, (self.port.dims[0], *pixels.shape[-3:]))
        planar = self.port.layout == "NCHW"
        values = (pixels.transpose(0, 3, 1, 2) if planar else pixels).astype(np.float32, order="C")
        axes = (-1, 1, 1) if planar else (-1,)
        if any(self.mean):
            values -= np.array(self.mean, np.float32).reshape(axes)
        if any(scale != 1 for scale in self.scale):
            values /= np.array(self.scale, np.float32).reshape(axes)
        if self.limits:
            values = np.floor(values + 0.5).clip(*self.limits)
        return values.astype(self.port.numpy_type) if self.port.dtype in ("u8", "i8") else values
