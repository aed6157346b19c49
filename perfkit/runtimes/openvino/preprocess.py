"""Compiling the way from u8 pixels to a model's input into the model, and the same as source."""

from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from perfkit.engine.tensors import PixelInput


def take_pixels(port: Any, pixel: PixelInput, on_cpu: bool) -> None:
    port.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    port.model().set_layout(ov.Layout(pixel.port.layout))
    steps = _arithmetic(pixel)
    if _by_rows(pixel, on_cpu):
        batch, _, height, width = pixel.port.dims

        def by_rows(pixels: ov.Output) -> ov.Output:
            rows = ops.convert(ops.reshape(pixels, [batch, height, 3 * width], False), np.float32)
            for name, values in steps:
                rows = getattr(ops, _OPS[name])(rows, np.array(values * width, np.float32))
            return ops.reshape(rows, [batch, height, width, 3], False).output(0)

        port.preprocess().custom(by_rows)
    elif steps or pixel.limits:
        port.preprocess().convert_element_type(ov.Type.f32)
        for name, values in steps:
            getattr(port.preprocess(), name)(values)
        if limits := pixel.limits:  # A conversion alone would cut fractions off, and wrap around.
            port.preprocess().custom(
                lambda x: ops.clamp(ops.floor(ops.add(x, np.float32(0.5))), *limits).output(0)
            )


def source(port: str, pixel: PixelInput, on_cpu: bool) -> list[str]:
    """What `take_pixels` does, as lines of Python."""
    lines = [
        f"{port}.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout('NHWC'))",
        f"{port}.model().set_layout(ov.Layout({pixel.port.layout!r}))",
    ]
    steps = _arithmetic(pixel)
    if not _by_rows(pixel, on_cpu):
        if steps or pixel.limits:
            lines.append(f"{port}.preprocess().convert_element_type(ov.Type.f32)")
        lines += [f"{port}.preprocess().{name}({values})" for name, values in steps]
        if pixel.limits:
            rounded = "ov.opset13.floor(ov.opset13.add(x, np.float32(0.5)))"
            held = f"ov.opset13.clamp({rounded}, *{pixel.limits}).output(0)"
            lines.append(f"{port}.preprocess().custom(lambda x: {held})")
        return lines
    batch, _, height, width = pixel.port.dims
    return [
        *lines,
        "\n\ndef by_rows(pixels):  # The CPU converts whole rows faster than three channels.",
        "    ops = ov.opset13",
        f"    rows = ops.reshape(pixels, {[batch, height, 3 * width]}, False)",
        "    rows = ops.convert(rows, np.float32)",
        *(f"    rows = ops.{_OPS[n]}(rows, np.float32({v} * {width}))" for n, v in steps),
        f"    return ops.reshape(rows, {[batch, height, width, 3]}, False).output(0)\n\n",
        f"{port}.preprocess().custom(by_rows)",
    ]


_OPS = {"mean": "subtract", "scale": "divide"}


def _arithmetic(pixel: PixelInput) -> list[tuple[str, list[float]]]:
    channels = pixel.port.size_of("C")
    return [
        (name, list(values) * (channels // len(values)))
        for name, values, neutral in (("mean", pixel.mean, 0), ("scale", pixel.scale, 1))
        if any(value != neutral for value in values)
    ]


def _by_rows(pixel: PixelInput, on_cpu: bool) -> bool:
    """Whether to convert each row of the picture as one long vector.

    Given the usual steps, the CPU plugin transposes to NCHW, converts, and reorders back to NHWC
    for its first convolution. The reshapes around the conversion keep it from doing so.
    """
    port = pixel.port
    planar = port.layout == "NCHW" and port.size_of("C") == 3
    return on_cpu and planar and port.dtype not in ("u8", "i8") and not port.dynamic
