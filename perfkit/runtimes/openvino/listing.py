"""OpenVINO's devices and their properties, in plain values and plain words."""

from collections.abc import Mapping
from typing import Any

import openvino as ov

from perfkit.errors import gist
from perfkit.models.reading import core
from perfkit.results.inventory import Absence, Device, Devices
from perfkit.runtimes.openvino import absence
from perfkit.tables import cell, size

_MEANINGS = {
    "DEVICE_TYPE": "An integrated device shares the processor's memory. A discrete one has its "
    "own, so inputs and outputs are copied to and from it.",
    "OPTIMIZATION_CAPABILITIES": "The number formats that it computes in natively. "
    "EXPORT_IMPORT means that compiled models can be cached.",
    "INFERENCE_PRECISION_HINT": "The precision that it computes in unless told otherwise, "
    "whatever the model file holds.",
    "PERFORMANCE_HINT": "The default goal: LATENCY finishes one input soonest, THROUGHPUT "
    "finishes the most a second.",
    "RANGE_FOR_STREAMS": "The fewest and most streams. A stream is a share of the device that "
    "works on its own input.",
    "RANGE_FOR_ASYNC_INFER_REQUESTS": "A rough range for requests in flight: fewest, most, step. "
    "A compiled model gives a better figure.",
    "ENABLE_HYPER_THREADING": "Whether both hardware threads of a core may be used.",
    "GPU_EXECUTION_UNITS_COUNT": "How many compute units it has. More need more work in flight "
    "to be kept busy.",
    "GPU_DEVICE_TOTAL_MEM_SIZE": "The memory for weights, activations and batches.",
    "DEVICE_GOPS": "The theoretical peak, in billions of operations a second, by precision.",
    "NPU_DEVICE_TOTAL_MEM_SIZE": "The memory for weights and activations.",
    "NPU_DRIVER_VERSION": "The driver, which also compiles the models.",
}
_PRECISIONS = {"FP32": "f32", "BF16": "bf16", "FP16": "f16", "INT8": "int8"}


def devices() -> Devices:
    names = core().available_devices
    absent = [kind for kind in ("GPU", "NPU") if not any(n.startswith(kind) for n in names)]
    reasons = (reason for kind in absent for reason in why_missing(kind))
    return Devices(tuple(map(_describe, names)), tuple(reasons))


def why_missing(kind: str) -> list[Absence]:
    try:
        core().get_property(kind, "AVAILABLE_DEVICES")
    except RuntimeError as error:
        # The end of the message names the library that is missing.
        return absence.explain(kind, gist(RuntimeError(str(error).rpartition('": ')[2])))
    return absence.explain(kind, "")


def read_property(device: str, name: str, default: Any = None) -> Any:
    try:
        return plain(core().get_property(device, name))
    except Exception as error:  # Some raise in the plugin, others on the way into Python.
        return f"not readable: {gist(error)[:120]}" if default is None else default


def plain(value: Any) -> Any:
    """A property as something that JSON can hold."""
    if isinstance(value, ov.Type):
        return value.get_type_name()
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return str(getattr(value, "name", value))


def _describe(name: str) -> Device:
    listed = read_property(name, "SUPPORTED_PROPERTIES", default=())
    properties = {key: read_property(name, key) for key in listed if key != "SUPPORTED_PROPERTIES"}

    def shown(key: str) -> str:
        value = properties[key]
        return size(value) if key.endswith("MEM_SIZE") and isinstance(value, int) else cell(value)

    family = name.partition(".")[0]
    placement = str(read_property(name, "DEVICE_TYPE", default="")).lower()
    capabilities = read_property(name, "OPTIMIZATION_CAPABILITIES", default=())
    precisions = tuple(short for long, short in _PRECISIONS.items() if long in capabilities)
    choices: dict[str, tuple[Any, ...]] = {
        "hint": ("latency", "throughput"),
        "precision": precisions if "INFERENCE_PRECISION_HINT" in listed else (),
        "cache": (True, False) if "EXPORT_IMPORT" in capabilities else (False,),
    }
    if "NUM_STREAMS" in listed and family != "NPU":  # The NPU lists it, and cannot set it.
        most = read_property(name, "RANGE_FOR_STREAMS", default=(1, 1))[1]
        choices["streams"] = tuple(range(1, most + 1))
        if "INFERENCE_NUM_THREADS" in listed:
            choices["threads"] = choices["streams"]
    return Device(
        name=name,
        runtime="openvino",
        full_name=str(read_property(name, "FULL_DEVICE_NAME", default=name)).strip(),
        kind=f"{placement} GPU".strip() if family == "GPU" else family,
        precisions=precisions,
        choices=choices,
        properties=properties,
        explained=tuple(
            (key, shown(key), text) for key, text in _MEANINGS.items() if key in listed
        ),
    )
