"""OpenVINO's devices, why a GPU or an NPU is missing, and strings such as `AUTO:GPU.1,GPU.0`."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openvino as ov

from perfkit.engine.errors import DeviceError, short_message
from perfkit.engine.tables import cell, size
from perfkit.models.ir import core
from perfkit.runtimes.device import Absence, Device, Devices

MODES = ("AUTO", "MULTI", "HETERO", "BATCH")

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
_OTHER_VENDORS = {
    "0x10de": ("an NVIDIA card", "Use the runtime onnxruntime or torch, with the device CUDA"),
    "0x1002": ("an AMD GPU", "Use the runtime onnxruntime, with DirectML (DML) or MIGRAPHX"),
}
_PRECISIONS = {"FP32": "f32", "BF16": "bf16", "FP16": "f16", "INT8": "int8"}

_INTEL, _OTHER_MAKERS = "0x8086", {"0x10de": "NVIDIA", "0x1002": "AMD"}

_REASONS = {
    "unsupported-platform": (
        "OpenVINO has no {device} plugin for this platform.",
        "Use the CPU.",
    ),
    "no-opencl-loader": (
        "The GPU plugin cannot load the OpenCL loader, libOpenCL.so.1.",
        "Install it: on Debian or Ubuntu, `sudo apt install ocl-icd-libopencl1`.",
    ),
    "plugin-failed": (
        "The {device} plugin failed to load: {error}.",
        "Reinstall the openvino package, then update the driver.",
    ),
    "windows-driver": (
        "Windows offers no Intel {device} to OpenVINO: there is none, or its driver is missing.",
        "If Device Manager shows one, install the current {device} driver from intel.com.",
    ),
    "wsl-no-dxg": (
        "This is WSL, and /dev/dxg, its way to the GPU, is missing.",
        "Use WSL 2, run `wsl --update`, and update the graphics driver in Windows.",
    ),
    "other-maker": (
        "The graphics here are made by {makers}, and OpenVINO's GPU plugin is for Intel's.",
        "Use the CPU with OpenVINO, or that maker's own runtime.",
    ),
    "no-device-node": (
        "There is no {nodes}, so the system sees no {device}.",
        "If the machine has an Intel {device}, use a kernel that supports it; in a container, "
        "pass `--device {folder}`.",
    ),
    "no-permission": (
        "You may not open {nodes}.",
        "Run `sudo usermod -aG render $USER`, then log in again.",
    ),
    "no-driver": (
        "Intel's {device} driver is not installed.",
        "Install {package}.",
    ),
    "driver-found-nothing": (
        "The {device} driver is installed, but found no device that it supports.",
        "Update {package}, which may be older than the hardware.",
    ),
}
_DETAILS = {
    "GPU": {
        "folder": "/dev/dri",
        "nodes": "/dev/dri/renderD*",
        "package": "Intel's OpenCL driver (intel-opencl-icd)",
    },
    "NPU": {
        "folder": "/dev/accel",
        "nodes": "/dev/accel/accel*",
        "package": "the packages from github.com/intel/linux-npu-driver",
    },
}


def devices() -> Devices:
    names = core().available_devices
    absent = [kind for kind in ("GPU", "NPU") if not any(n.startswith(kind) for n in names)]
    reasons = (reason for kind in absent for reason in why_missing(kind))
    return Devices(tuple(map(_describe, names)), tuple(reasons))


def why_unsupported(name: str) -> str | None:
    """The GPU plugin lists any vendor's OpenCL device, and is made only for Intel's."""
    architecture = name.startswith("GPU") and read_property(name, "DEVICE_ARCHITECTURE", "")
    vendor = re.search(r"vendor=(0x\w+)", architecture or "")
    if not vendor or vendor[1] == _INTEL:
        return None
    maker, advice = _OTHER_VENDORS.get(vendor[1], ("not Intel's", "Use the CPU"))
    return f"{name} is {maker}, which OpenVINO's GPU plugin does not support. {advice}."


def preferred() -> list[str]:
    """The devices to try when none is named: discrete Intel GPUs, integrated ones, the CPU."""
    gpus = [n for n in core().available_devices if n.startswith("GPU") and not why_unsupported(n)]
    return [*sorted(gpus, key=lambda n: read_property(n, "DEVICE_TYPE", "") != "DISCRETE"), "CPU"]


def pci_address(name: str) -> str | None:
    with contextlib.suppress(RuntimeError, AttributeError):
        pci = core().get_property(name, "DEVICE_PCI_INFO")
        return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.{pci.function:x}"
    return None


def why_missing(kind: str) -> list[Absence]:
    try:
        core().get_property(kind, "AVAILABLE_DEVICES")
    except RuntimeError as error:
        # The end of the message names the library that is missing.
        return explain(kind, short_message(str(error).rpartition('": ')[2]))
    return explain(kind, "")


def read_property(device: str, name: str, default: Any = None) -> Any:
    try:
        return plain(core().get_property(device, name))
    except Exception as error:  # Some raise in the plugin, others on the way into Python.
        return f"not readable: {short_message(error)[:120]}" if default is None else default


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
    kind = f"{placement} GPU".strip() if family == "GPU" else family
    unsupported = why_unsupported(name)
    return Device(
        name=name,
        runtime="openvino",
        full_name=str(read_property(name, "FULL_DEVICE_NAME", default=name)).strip(),
        kind=f"{kind}, unsupported" if unsupported else kind,
        unsupported=unsupported,
        precisions=precisions,
        choices=choices,
        properties=properties,
        explained=tuple(
            (key, shown(key), text) for key, text in _MEANINGS.items() if key in listed
        ),
    )


@dataclass(frozen=True)
class Target:
    """The string to give OpenVINO, the real devices that it may use, and those left out."""

    device: str
    mode: str | None
    members: tuple[str, ...]
    dropped: tuple[str, ...] = ()


def same_device(a: str, b: str) -> bool:
    return a.removesuffix(".0") == b.removesuffix(".0")


def resolve(device: str, present: Sequence[str]) -> Target:
    """Match an upper-case device string with the devices that are present."""
    mode, colon, rest = device.partition(":")
    if mode not in MODES:
        if (colon and mode != "CUDA") or "," in device:
            raise DeviceError(
                f"The device {device} is not understood. A list needs one of "
                f"{', '.join(MODES)} before it, as in AUTO:GPU,CPU; a second GPU is GPU.1."
            )
        if not (found := _find(device, present)):
            raise _absent([device], present)
        return Target(found, None, (found,))
    if mode == "AUTO" and not rest:  # It leaves out the NPU, and other vendors' GPUs.
        usable = (n for n in present if not n.startswith("NPU") and not why_unsupported(n))
        return Target(mode, mode, tuple(usable))
    items = [re.fullmatch(r"(-?)([A-Z]\w*(?:\.\w+)?)(\([1-9]\d*\))?", i) for i in rest.split(",")]
    if not all(items):
        raise DeviceError(
            f"The device {device} is not understood. Expected a list after the colon, such as "
            f"{mode}:{'GPU(4)' if mode == 'BATCH' else 'GPU,CPU'}."
        )
    wanted = [(item[2], item[3] or "") for item in items if item and not item[1]]
    banned = [item[2] for item in items if item and item[1]]
    kept = {
        found: suffix
        for name, suffix in wanted or [(name, "") for name in reversed(present)]
        if (found := _find(name, present)) and not {found, found.partition(".")[0]} & {*banned}
    }
    dropped = tuple(name for name, _ in wanted if not _find(name, present))
    if not kept:
        raise _absent(dropped or [device], present)
    members = ",".join(name + suffix for name, suffix in kept.items())
    return Target(f"{mode}:{members}", mode, tuple(kept), dropped)


def _find(name: str, present: Sequence[str]) -> str | None:
    return next((device for device in present if same_device(device, name)), None)


def _absent(names: Sequence[str], present: Sequence[str]) -> DeviceError:
    advice = []
    for family in dict.fromkeys(re.split(r"[.:]", name)[0] for name in names):
        if family in ("CUDA", "NVIDIA", "TENSORRT", "MPS"):
            advice.append("OpenVINO does not run on CUDA or Metal; its GPU means an Intel one.")
        elif family in ("GPU", "NPU") and not any(name.startswith(family) for name in present):
            advice += map(str, why_missing(family))
        elif family == "GPU":
            advice.append("GPUs are numbered from 0, and a single one is called GPU.")
    found = f"There is no {' or '.join(names)} here; the devices are {', '.join(present)}."
    advice.append("Choose one that is present, or leave the device out.")
    return DeviceError(" ".join([found, *advice]))


@dataclass(frozen=True)
class System:
    """What the reasons depend on. Tests describe other machines with it."""

    os_name: str = sys.platform
    machine: str = field(default_factory=platform.machine)
    release: str = field(default_factory=platform.release)
    root: Path = Path("/")
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)


def explain(device: str, plugin_error: str, system: System | None = None) -> list[Absence]:
    """Every obstacle between OpenVINO and a `GPU` or an `NPU`; at least one."""
    system = system or System()
    makers = " and ".join(sorted(_OTHER_MAKERS.get(m, m) for m in _graphics_makers(system.root)))
    details = {"device": device, "error": plugin_error, "makers": makers, **_DETAILS[device]}
    causes = list(_causes(device, plugin_error, system)) or ["driver-found-nothing"]
    return [
        Absence(device, cause, *(text.format(**details) for text in _REASONS[cause]))
        for cause in causes
    ]


def _causes(device: str, plugin_error: str, system: System) -> Iterator[str]:
    if system.os_name == "darwin" or system.machine.lower() not in ("x86_64", "amd64"):
        yield "unsupported-platform"
        return
    if system.os_name == "win32":
        yield "windows-driver"
        return
    makers = _graphics_makers(system.root) if device == "GPU" else set()
    if makers and _INTEL not in makers:
        yield "other-maker"
        return
    if plugin_error:
        yield "no-opencl-loader" if "libOpenCL" in plugin_error else "plugin-failed"
    nodes = list(system.root.glob(_DETAILS[device]["nodes"].lstrip("/")))
    if device == "GPU" and "microsoft" in system.release.lower():
        if not (system.root / "dev/dxg").exists():
            yield "wsl-no-dxg"
    elif not nodes:
        yield "no-device-node"
        if device == "NPU":  # Most machines have none, and need no driver for it.
            return
    elif not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        yield "no-permission"
    if not _has_driver(device, system):
        yield "no-driver"


def _graphics_makers(root: Path) -> set[str]:
    makers = set()
    for folder in root.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError):
            if (folder / "class").read_text().startswith("0x03"):
                makers.add((folder / "vendor").read_text().strip())
    return makers & {_INTEL, *_OTHER_MAKERS}


def _has_driver(device: str, system: System) -> bool:
    if device == "NPU":
        patterns = ("usr/lib*/libze_intel_[nv]pu*", "usr/lib/*/libze_intel_[nv]pu*")
        return any(any(system.root.glob(pattern)) for pattern in patterns)
    vendors = Path(system.environ.get("OCL_ICD_VENDORS") or system.root / "etc/OpenCL/vendors")
    return any(vendors.glob("intel*.icd"))
