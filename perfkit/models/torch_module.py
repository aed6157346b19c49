"""PyTorch modules and exported programs that were passed in as objects.

Each is written to perfkit's home, so that a worker can read it. Those files are pickles, so they
are read from that folder only: a path that a user gives is never unpickled.
"""

import copy
import hashlib
import inspect
import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import openvino as ov

from perfkit import artifacts
from perfkit.config import parse_shapes
from perfkit.engine.errors import ModelError, short_message
from perfkit.engine.tensors import Port

MODULE, EXPORTED = ".torch-module", ".torch-program"


def is_one(thing: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(thing, torch.nn.Module | torch.export.ExportedProgram))


def holds_one(path: Path) -> bool:
    return path.suffix in (MODULE, EXPORTED)


def keep(thing: Any, shape: Any) -> tuple[Path, tuple[Port, ...], int]:
    """The file, the inputs and the number of parameters. The caller's object is left as it is."""
    import torch

    weights = list(thing.parameters())
    exported = not isinstance(thing, torch.nn.Module)
    if exported:
        inputs = _ports(thing.graph_signature.user_inputs, tensors_in(thing.example_inputs))
    elif shapes := dict(parse_shapes(shape) or ()):
        kind = "f16" if weights and weights[0].dtype == torch.float16 else "f32"
        order = _argument_order(thing, list(shapes), shape)
        inputs = tuple(Port(name or "input", shapes[name], kind) for name in order)
    else:
        raise ModelError(
            "A module does not say what it takes. Give it, as in shape=(1, 3, 224, 224), or for "
            "inputs that are not floats, pass torch.export.export(module, example)."
        )
    data = io.BytesIO()
    try:
        if exported:
            torch.export.save(thing, data)
        else:
            torch.save(copy.deepcopy(thing).cpu().eval(), data, pickle_module=cloudpickle)
    except Exception as error:
        raise ModelError(
            f"The module cannot be copied: {short_message(error)}. "
            "To time it as it is, pass a function that calls it."
        ) from error
    name, key = "model" + (EXPORTED if exported else MODULE), hashlib.sha256(data.getbuffer())
    folder = artifacts.cached(
        "from-memory", key.hexdigest(), lambda folder: (folder / name).write_bytes(data.getbuffer())
    )
    return folder / name, inputs, sum(weight.numel() for weight in weights)


def _as_written(shape: Any) -> list[str] | None:
    """The inputs' names in the user's order. A `Config` holds them sorted, which tells nothing."""
    if isinstance(shape, Mapping):
        return [str(name).strip() for name in shape]
    if shape == parse_shapes(shape):
        return None
    return [name for item in shape for name, _ in parse_shapes([item]) or ()]


def _argument_order(module: Any, names: list[str], shape: Any) -> list[str]:
    """The order in which to pass the inputs: that of `forward`, if they are named after it."""
    parameters = list(inspect.signature(module.forward).parameters)
    if set(names) == set(parameters[: len(names)]):
        return parameters[: len(names)]
    order = names if len(names) == 1 else _as_written(shape)
    if order and all(parameters.index(n) == i for i, n in enumerate(order) if n in parameters):
        return order
    raise ModelError(
        f"shape names {', '.join(names)}, but the module's forward takes {', '.join(parameters)}, "
        "so it is not clear which input is which. Give a dict with its first arguments' names, or "
        "pass torch.export.export(module, example)."
    )


def load(path: Path) -> Any:
    import torch

    with path.open("rb") as file:
        if path.suffix == EXPORTED:
            return torch.export.load(file)
        return torch.load(file, weights_only=False)


def to_device(thing: Any, device: Any) -> Any:
    """Something to call, with its weights on the device."""
    import torch
    from torch.export.passes import move_to_device_pass

    if isinstance(thing, torch.nn.Module):
        return thing.to(device)
    return move_to_device_pass(thing, device).module()  # Its graph names a device too.


def tensors_in(result: Any) -> list[Any]:
    """The tensors in a result, however it nests them."""
    if isinstance(result, Mapping | list | tuple):
        items = result.values() if isinstance(result, Mapping) else result
        return [tensor for item in items for tensor in tensors_in(item)]
    return [result] if hasattr(result, "detach") else []


def outputs_of(path: Path, inputs: Sequence[Port], name: str) -> tuple[Port, ...]:
    """The module's outputs, found by running it once."""
    import torch

    try:
        with torch.inference_mode():
            result = to_device(load(path), "cpu")(*_examples(inputs))
    except Exception as error:
        raise ModelError(
            f"{name} does not run on {', '.join(map(str, inputs))}: {short_message(error)}. "
            "Check the shape."
        ) from error
    tensors = tensors_in(result)
    named = isinstance(result, Mapping) and len(result) == len(tensors)
    return _ports(list(result) if named else [f"output{i}" for i in range(len(tensors))], tensors)


def converted(path: Path, inputs: Sequence[Port], name: str) -> Path:
    """The file of an OpenVINO IR, which is made once for each shape."""

    def convert(folder: Path) -> None:
        try:
            dims = [list(port.dims) for port in inputs]
            graph = ov.convert_model(load(path), example_input=tuple(_examples(inputs)), input=dims)
        except Exception as error:
            raise ModelError(
                f"OpenVINO cannot convert {name}: {short_message(error)}. Use the runtime torch."
            ) from error
        for end, port in zip(graph.inputs, inputs, strict=True):
            end.tensor.set_names({port.name})
        ov.save_model(graph, folder / "model.xml", compress_to_fp16=False)

    key = path.parent.name, tuple(inputs), ov.get_version()
    return artifacts.cached("from-memory", key, convert) / "model.xml"


def _examples(inputs: Sequence[Port]) -> list[Any]:
    import torch

    return [torch.from_numpy(np.ones(port.dims, port.numpy_type)) for port in inputs]


def _ports(names: Sequence[Any], tensors: Sequence[Any]) -> tuple[Port, ...]:
    def kind(tensor: Any) -> str:
        name = str(tensor.dtype).removeprefix("torch.")
        short = {"bool": "boolean", "bfloat16": "bf16"}
        return short.get(name) or name[0] + "".join(filter(str.isdigit, name))

    return tuple(Port(str(n), tuple(t.shape), kind(t)) for n, t in zip(names, tensors, strict=True))
