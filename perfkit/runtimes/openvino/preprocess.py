"""Compiling the way from u8 pixels to a model's input into the model.

`convert_pixels` and `convert_rows` are also copied into generated programs. So they take plain
values, and use no name but `np` and `ov`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import openvino as ov

from perfkit.engine.tensors import PixelInput
from perfkit.models.model import Model


def convert_pixels(
    port: ov.preprocess.InputInfo,
    layout: str,
    mean: list[float],
    scale: list[float],
    limits: tuple[float, float] | None,
) -> None:
    port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    port.model().set_layout(ov.Layout(layout))
    if mean or scale or limits:
        port.preprocess().convert_element_type(ov.Type.f32)
    if mean:
        port.preprocess().mean(mean)
    if scale:
        port.preprocess().scale(scale)
    if limits:  # A conversion to integers alone would cut fractions off, and wrap around.
        ops, half = ov.opset13, np.float32(0.5)
        port.preprocess().custom(
            lambda x: ops.clamp(ops.floor(ops.add(x, half)), *limits).output(0)
        )


def convert_rows(
    port: ov.preprocess.InputInfo, shape: list[int], mean: list[float], scale: list[float]
) -> None:
    """The CPU converts whole rows faster than three channels."""
    batch, _, height, width = shape

    def by_rows(pixels: ov.Output) -> ov.Output:
        ops = ov.opset13
        rows = ops.convert(ops.reshape(pixels, [batch, height, 3 * width], False), np.float32)
        if mean:
            rows = ops.subtract(rows, np.array(mean * width, np.float32))
        if scale:
            rows = ops.divide(rows, np.array(scale * width, np.float32))
        return ops.reshape(rows, [batch, height, width, 3], False).output(0)

    port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    port.model().set_layout(ov.Layout("NCHW"))
    port.preprocess().custom(by_rows)


def take_pixels(port: ov.preprocess.InputInfo, pixel: PixelInput, on_cpu: bool) -> None:
    convert, arguments = _conversion(pixel, on_cpu)
    convert(port, **arguments)


def source(model: Model, pixels: Sequence[PixelInput], on_cpu: bool) -> list[str]:
    """Lines that make a program's `model` take these pixels."""
    functions, lines = {}, []
    if model.task and model.task.color.isalpha():
        order = model.task.color.upper()
        lines += [
            f"# The model will take {order} pixels as uint8 [batch, height, width, channels]."
        ]
    lines.append("steps = ov.preprocess.PrePostProcessor(model)")
    for pixel in pixels:
        convert, arguments = _conversion(pixel, on_cpu)
        functions[convert] = f"\n\n{inspect.getsource(convert)}\n"
        given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        lines.append(f"{convert.__name__}(steps.input({model.inputs.index(pixel.port)}), {given})")
    return [*functions.values(), *lines, "model = steps.build()"]


def _conversion(pixel: PixelInput, on_cpu: bool) -> tuple[Callable[..., None], dict[str, Any]]:
    """The function that suits this input, and its arguments."""
    port = pixel.port

    def for_each_channel(values: Sequence[float], neutral: float) -> list[float]:
        if all(value == neutral for value in values):
            return []
        return list(values) * (port.size_of("C") // len(values))

    scaling = {"mean": for_each_channel(pixel.mean, 0), "scale": for_each_channel(pixel.scale, 1)}
    if _by_rows(pixel, on_cpu):
        return convert_rows, {"shape": list(port.dims), **scaling}
    return convert_pixels, {"layout": port.layout, **scaling, "limits": pixel.limits}


def _by_rows(pixel: PixelInput, on_cpu: bool) -> bool:
    """Whether to convert each row of the picture as one long vector.

    Given the usual steps, the CPU plugin transposes to NCHW, converts, and reorders back to NHWC
    for its first convolution. The reshapes around the conversion keep it from doing so.
    """
    port = pixel.port
    planar = port.layout == "NCHW" and port.size_of("C") == 3
    return on_cpu and planar and port.dtype not in ("u8", "i8") and not port.dynamic
