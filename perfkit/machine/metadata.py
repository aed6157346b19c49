"""The machine that a measurement runs on."""

import contextlib
import datetime
import math
import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

import psutil

from perfkit._version import __version__
from perfkit.engine.errors import warn
from perfkit.machine import builds, cpu

_PACKAGES = (
    "openvino",
    "numpy",
    "av",
    *builds.BUILDS["cv2"],
    *builds.BUILDS["onnxruntime"],
    "torch",
)


@cache
def warn_of_clashes() -> None:
    for clash in builds.clashes():
        warn(clash)


@cache
def _versions() -> dict[str, str]:
    versions = {"perfkit": __version__}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def environment(
    device_names: Mapping[str, str], drivers: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """What it takes to repeat a run. No host or user name is recorded."""
    warn_of_clashes()
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": dict(_versions()),
        "devices": dict(device_names),
        "drivers": dict(drivers or {}),
        "cores": cpu.visible_cores(),
        "physical_cores": psutil.cpu_count(logical=False),
        "cpu_quota": cpu.cpu_quota(),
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
