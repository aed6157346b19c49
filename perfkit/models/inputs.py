"""Inputs for a benchmark: generated, the user's arrays, or frames of a video."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError, short_message
from perfkit.engine.frame import Frame
from perfkit.engine.sources import Source
from perfkit.engine.task import Task, View, fit, inputs_of
from perfkit.engine.tensors import Array, PixelInput
from perfkit.footage import sample
from perfkit.models.model import Model

SPREAD_FRAMES = 96

# The path of a video, an image or saved arrays; the arrays themselves; or `None` to generate some.
Inputs = storage.PathLike | Array | Sequence[Array] | Mapping[str, Array] | None


def generate(buffers: Sequence[Array], seed: int) -> list[Array]:
    """Random values that are safe in any model: pixels, floats in 0–1, and ids or masks of 1."""
    random = np.random.default_rng(seed)

    def values(buffer: Array) -> Array:
        if buffer.dtype == np.uint8 and buffer.ndim > 2:
            return random.integers(0, 256, buffer.shape, np.uint8)
        if buffer.dtype.kind == "f":
            return np.asarray(random.random(buffer.shape, np.float32))
        # 1 indexes any table of two or more rows, masks nothing out and divides safely.
        return np.ones(buffer.shape, buffer.dtype)

    return [values(buffer) for buffer in buffers]


def is_footage(inputs: object) -> TypeGuard[storage.PathLike]:
    """Whether it is the path of a video or of images, and not of saved arrays."""
    return isinstance(inputs, str | os.PathLike) and Path(inputs).suffix not in (".npy", ".npz")


def frame_size(footage: Any) -> tuple[int, int]:
    with Source(footage) as source:
        frame = next(source.frames())
    return frame.width, frame.height


def frames(model: Model, footage: Any, count: int) -> list[Array]:
    """Up to `count` frames, each fitted to the model's input."""
    task, port = model.require_task(), model._image
    with Source(footage) as source:
        return [fit(task, frame, port)[1] for frame in source.frames(count)]


def fitted(model: Model, frame: Frame) -> Array:
    """A frame at the size of the model's input. No code of a user's own task is called."""
    port = model._image
    task = model.task or Task(color="gray" if port.size_of("C") == 1 else "rgb")
    return task._view(frame, port).pixels(task.color)


def view_of(pixels: Array) -> View:
    """A fitted frame, as if it were the source's."""
    height, width, _ = pixels.shape
    picture = np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3)))
    return View.of(Frame((picture,)), width, height, "stretch")


def batch_of(
    model: Model, pictures: Sequence[Array], scaling: PixelInput | None = None
) -> list[Array]:
    """The values of all its inputs for some fitted frames, as u8 or with this `scaling` done."""
    values = [np.stack(pictures)]
    if len(model.inputs) > 1:
        task = model.require_task()
        rows = [inputs_of(task, view_of(each), each, model.inputs) for each in pictures]
        values = [np.stack(column) for column in zip(*rows, strict=True)]
    for place, port in enumerate(model.inputs):
        if port is not model._image:
            values[place] = np.resize(values[place], port.dims)
        elif scaling:
            values[place] = scaling.apply(values[place])
    return values


def spread(model: Model, footage: Any) -> tuple[list[Array], list[Array]]:
    """Fitted frames from all over a video: some to calibrate on, and others to check with.

    The two take alternate parts, since neighbouring frames are nearly the same picture.
    """
    port = model._image
    task = model.task or Task(color="gray" if port.size_of("C") == 1 else "rgb")
    pictures = [fit(task, frame, port)[1] for frame in sample(footage, SPREAD_FRAMES)]
    length = -(-len(pictures) // 8)
    return (
        [pixels for index, pixels in enumerate(pictures) if index // length % 2 == 0],
        [pixels for index, pixels in enumerate(pictures) if index // length % 2 == 1],
    )


def arrays(model: Model, inputs: Any) -> dict[str, Array]:
    """The user's arrays by input name, from an array, a list, a dict, or a .npy or .npz file."""
    names = [port.name for port in model.inputs]
    if isinstance(inputs, str | os.PathLike):
        path = storage.absolute(inputs)
        try:
            loaded = np.load(path, allow_pickle=False)
            inputs = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # numpy, zipfile and zlib each have their own.
            raise FileError(f"Cannot read arrays from {inputs}: {short_message(error)}.") from error
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        keys = names if len(values) == len(names) else range(len(values))
        inputs = dict(zip(keys, values, strict=True))
    if set(inputs) != set(names):
        raise ConfigError(
            f"inputs has {len(inputs)} array(s) ({', '.join(map(str, inputs))}), but {model.name} "
            f"takes {', '.join(map(str, model.inputs))}. Give one for each, in order or by name."
        )
    return {name: np.asarray(inputs[name]) for name in names}


def check_arrays(given: Mapping[str, Array], buffers: Sequence[Array]) -> list[Array]:
    for (name, array), buffer in zip(given.items(), buffers, strict=True):
        if array.shape != buffer.shape or not np.can_cast(array.dtype, buffer.dtype, "same_kind"):
            raise ConfigError(
                f"The array for {name} is {array.dtype} {list(array.shape)}; expected "
                f"{buffer.dtype} {list(buffer.shape)}. Convert it, or pass shape= to match it."
            )
    return list(given.values())
