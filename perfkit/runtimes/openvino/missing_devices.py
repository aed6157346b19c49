"""Why OpenVINO lists no GPU or NPU on this machine."""

import contextlib
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from perfkit.runtimes.device import Absence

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
