"""Settling the shapes of a model's inputs."""

import dataclasses
import math
from collections.abc import Sequence

from perfkit.config import Shapes
from perfkit.engine.errors import ConfigError, ModelError
from perfkit.engine.tables import size
from perfkit.engine.tensors import MAX_INPUT_BYTES, MAX_SIDE, Port


def wanted(
    model: str, inputs: Sequence[Port], shapes: Shapes | None, batch: int | None
) -> tuple[Port, ...]:
    """The inputs with `shapes` and `batch` applied. A batch that is left open becomes 1."""
    given = dict(shapes or ())
    names = [port.name for port in inputs]
    images = [port.name for port in inputs if len(port.dims) == 4]
    if "" in given and 1 in (len(names), len(images)):
        given[(images or names)[0]] = given.pop("")
    for name in given.keys() - names:
        problem = f"has no input {name!r}" if name else "has several inputs"
        raise ModelError(
            f"{model} {problem}. Its inputs are {', '.join(map(str, inputs))}. "
            "Give each shape as name=1,128."
        )
    ports = []
    for port in inputs:
        dims = given.get(port.name, port.shape)
        if port.shape is not None and len(dims or ()) != len(port.shape):
            raise ModelError(
                f"The shape {','.join(map(str, dims or ()))} does not fit the input {port}: "
                f"expected {len(port.shape)} numbers."
            )
        if dims and len(dims) > 1 and (batch or dims[0] == -1):
            dims = (batch or 1, *dims[1:])
        ports.append(dataclasses.replace(port, shape=dims))
    if batch and not any(port.dims[:1] == (batch,) or port.shape is None for port in ports):
        raise ModelError(f"No input of {model} has a batch dimension. Leave batch out.")
    _check_limits(model, ports)
    return tuple(ports)


def left_open(model: str, inputs: Sequence[Port], example: Sequence[Port] | None) -> ModelError:
    """The error for dimensions that only the user can settle. `example` is known to work."""
    unsettled = [port for port in inputs if port.dynamic]
    named = len(inputs) > 1
    texts = [(f"{port.name}=" if named else "") + example_of(port) for port in example or unsettled]
    return ModelError(
        f"{model} leaves the size of {', '.join(map(str, unsettled))} open. Give it, as in "
        f"{' '.join(f'--shape {text}' for text in texts)} "
        f"(in Python, shape={texts if named else texts[0]!r})."
    )


def input_bytes(inputs: Sequence[Port]) -> int:
    def width(dtype: str) -> int:
        return max(1, int("".join(filter(str.isdigit, dtype))[:2] or 8) // 8)

    return sum(math.prod(port.dims) * width(port.dtype) for port in inputs if not port.dynamic)


def check_requests(inputs: Sequence[Port], requests: int) -> None:
    if (total := requests * input_bytes(inputs)) > MAX_INPUT_BYTES:
        raise ConfigError(
            f"{requests} requests would take {size(total)} of inputs; the limit is "
            f"{size(MAX_INPUT_BYTES)}. Use fewer requests, or a smaller batch."
        )


def example_of(port: Port) -> str:
    dims = port.dims or (1, -1, -1, -1)
    usual = (1, 3, 224, 224) if len(dims) == 4 else (128,) * len(dims)
    if port.layout == "NHWC":
        usual = (1, 224, 224, 3)
    return ",".join(str(u if d < 0 else d) for d, u in zip(dims, usual, strict=True))


def _check_limits(model: str, inputs: Sequence[Port]) -> None:
    for port in inputs:
        if port.layout and max(port.dims[1:]) > MAX_SIDE:
            raise ModelError(f"The input {port} is over {MAX_SIDE:,} pixels a side. Use less.")
    if input_bytes(inputs) > MAX_INPUT_BYTES:
        raise ModelError(
            f"One batch for {model} would take {size(input_bytes(inputs))}; the limit is "
            f"{size(MAX_INPUT_BYTES)}. Use a smaller batch or shape."
        )
