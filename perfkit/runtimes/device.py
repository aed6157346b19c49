"""The devices of a machine, and the reasons for those that it lacks."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from perfkit.engine.errors import DeviceError
from perfkit.engine.tables import Table
from perfkit.results.page import Block, Fold, Reportable


@dataclass(frozen=True, repr=False)
class Device(Reportable):
    """One device of a runtime.

    Attributes:
        name: What to pass as `device`.
        runtime: The runtime that lists it.
        full_name: The product's name.
        kind: Such as a CPU, or an integrated or a discrete GPU.
        precisions: Those that it computes in.
        unsupported: Why the runtime lists it but should not use it, or `None`.
        properties: Everything that the runtime tells about it.

    Example:
        >>> "f32" in pk.devices()["CPU"].precisions
        True
    """

    name: str
    runtime: str
    full_name: str
    kind: str
    precisions: tuple[str, ...]
    properties: Mapping[str, Any]
    explained: tuple[tuple[str, str, str], ...]
    choices: Mapping[str, tuple[Any, ...]]  # The settings that it has, with their values.
    unsupported: str | None = None  # Why the runtime should not use it, and what does.

    def answers_to(self, name: object) -> bool:
        ours, theirs = (re.sub(r"[.:]0$", "", each) for each in (self.name, str(name).upper()))
        return ours == theirs

    def _tables(self) -> list[Table]:
        title = f"{self.name}: {self.full_name}"
        if not self.properties:  # Only OpenVINO describes its devices.
            return [Table(title, list(self.choices.items()), ("Setting", "Values"))]
        everything = f"All {len(self.properties)} properties of {self.name}"
        return [
            Table(title, self.explained, ("Property", "Value", "What it means")),
            Table(everything, list(self.properties.items()), folded=True),
        ]


@dataclass(frozen=True)
class Absence:
    """One reason why no device of a kind is listed."""

    device: str
    cause: str
    reason: str
    advice: str

    def __str__(self) -> str:
        return f"{self.reason} {self.advice}"


@dataclass(frozen=True, repr=False)
class Devices(Reportable):
    """The devices of a machine, as `devices` returns them. Index it by position or name.

    Attributes:
        names: The name of each device.
        missing: The reasons why no GPU or NPU is listed.

    Example:
        >>> pk.devices()["CPU"].runtime
        'openvino'
    """

    present: tuple[Device, ...]
    missing: tuple[Absence, ...]

    @property
    def names(self) -> list[str]:
        return [device.name for device in self.present]

    @property
    def _supported(self) -> list[Device]:
        return [device for device in self.present if not device.unsupported]

    def __iter__(self) -> Iterator[Device]:
        return iter(self.present)

    def __len__(self) -> int:
        return len(self.present)

    def __contains__(self, name: object) -> bool:
        return any(name is device or device.answers_to(name) for device in self.present)

    def __getitem__(self, key: int | str) -> Device:
        if isinstance(key, int):
            return self.present[key]
        for device in self.present:
            if device.answers_to(key):
                return device
        raise DeviceError(f"There is no {key} here. The devices are {', '.join(self.names)}.")

    def summary(self) -> dict[str, Any]:
        """The facts as plain data, as `--json` prints them."""
        return {
            "devices": [dataclasses.asdict(device) for device in self.present],
            "missing": [dataclasses.asdict(absence) for absence in self.missing],
        }

    def _tables(self) -> list[Table]:
        rows = [(d.name, d.runtime, d.kind, d.precisions, d.full_name) for d in self.present]
        notes = [
            f"No {kind} is listed. " + " ".join(str(a) for a in self.missing if a.device == kind)
            for kind in dict.fromkeys(absence.device for absence in self.missing)
        ]
        notes += [device.unsupported for device in self.present if device.unsupported]
        if any(name.startswith("GPU") for name in self.names):
            notes.append(
                "Several GPUs are named GPU.0, GPU.1 and so on, with an integrated one first. "
                "GPU alone means GPU.0."
            )
        return [
            Table("Devices", rows, ("Name", "Runtime", "Kind", "Precisions", "Full name"), notes)
        ]

    @property
    def _heading(self) -> str:
        return "This machine"

    def _blocks(self) -> list[Block]:
        return [*self._tables(), *(Fold(f"{d.name} in detail", d._tables()) for d in self)]
