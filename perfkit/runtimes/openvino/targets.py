"""Device strings, from `gpu` to `AUTO:GPU.1,GPU.0` and `BATCH:CPU(4)`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from perfkit.errors import DeviceError
from perfkit.runtimes.openvino import listing

MODES = ("AUTO", "MULTI", "HETERO", "BATCH")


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
    if mode == "AUTO" and not rest:  # OpenVINO leaves the NPU out unless it is named.
        return Target(mode, mode, tuple(name for name in present if not name.startswith("NPU")))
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
            advice += map(str, listing.why_missing(family))
        elif family == "GPU":
            advice.append("GPUs are numbered from 0, and a single one is called GPU.")
    return DeviceError(
        f"There is no {' or '.join(names)} here; the devices are {', '.join(present)}. "
        f"{' '.join(advice)} Choose one that is present, or leave the device out.".replace(
            "  ", " "
        )
    )
