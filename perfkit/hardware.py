"""The machine that a measurement runs on."""

import contextlib
import datetime
import math
import os
import platform
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import perfkit
from perfkit import runtimes
from perfkit.config import RUNTIMES
from perfkit.results.inventory import Devices


def devices() -> Devices:
    """Every device with its properties, and the reason if there is no GPU or NPU."""
    found = [runtimes.adapter(name).devices() for name in RUNTIMES]
    return Devices(
        tuple(device for each in found for device in each.present),
        tuple(absence for each in found for absence in each.missing),
    )


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> float | None:
    """The cores' worth of time that a container may use, if it is limited."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # "max" means no limit.
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return None


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cores() -> int:
    return min(visible_cores(), math.ceil(cpu_quota() or visible_cores()))


def codec_threads() -> int:
    """The most for a decoder or an encoder. More than eight would only hold more frames."""
    return min(8, usable_cores())


@cache
def _versions() -> dict[str, str]:
    versions = {"perfkit": perfkit.__version__}
    for package in ("openvino", "numpy", "av", "opencv-python-headless", "opencv-python"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def environment(device_names: dict[str, str]) -> dict[str, Any]:
    """What it takes to repeat a run. No host or user name is recorded."""
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": dict(_versions()),
        "devices": device_names,
        "cores": visible_cores(),
        "physical_cores": psutil.cpu_count(logical=False),
        "cpu_quota": cpu_quota(),
        "memory_bytes": psutil.virtual_memory().total,
        "power": _power(),
    }


def caveats(facts: dict[str, Any]) -> list[str]:
    """What a reader of the figures should know about this environment."""
    notes = []
    if (quota := facts["cpu_quota"]) and quota < facts["cores"]:
        notes.append(
            f"A CPU quota allows {quota:g} of the {facts['cores']} cores. Threads beyond it are "
            f"throttled; try threads={math.ceil(quota)}."
        )
    if facts["power"] == "battery":
        notes.append("The machine was on battery, which usually lowers its clocks.")
    return notes


def _power() -> str | None:
    with contextlib.suppress(AttributeError, OSError, NotImplementedError):
        battery = psutil.sensors_battery()
        if battery and battery.power_plugged is not None:
            return "mains" if battery.power_plugged else "battery"
    return None
