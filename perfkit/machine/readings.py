"""What the machine's sensors showed during a run."""

import bisect
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfkit.engine.tables import Table

# Each sensor's label and unit. Shares of the CPU are of all the cores that the process may use.
SENSORS = {
    "cpu_own": ("CPU, this process", "%"),
    "cpu_others": ("CPU, other processes", "%"),
    "cpu_stolen": ("CPU, taken by the host", "%"),
    "cpu_throttled": ("CPU quota, periods throttled", "%"),
    "threads_ready": ("Threads wanting a core", "threads"),
    "reference_ms": ("A fixed reference workload", "ms"),
    "cpu_mhz": ("CPU clock", "MHz"),
    "cpu_celsius": ("CPU temperature", "°C"),
    "memory_mib": ("Memory of this process", "MiB"),
    "gpu_busy": ("GPU busy", "%"),
    "gpu_mhz": ("GPU clock", "MHz"),
    "gpu_celsius": ("GPU temperature", "°C"),
    "gpu_watts": ("GPU power", "W"),
    "npu_busy": ("NPU busy", "%"),
}


@dataclass(frozen=True)
class Readings:
    """Sensor readings: one for each of `time_s`. A sensor that cannot be read is absent."""

    time_s: tuple[float, ...]
    values: Mapping[str, tuple[float | None, ...]]
    throttle_reasons: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(len(series) != len(self.time_s) for series in self.values.values()):
            raise ValueError("a sensor's readings and their times differ in number")

    def known(self, sensor: str) -> list[float]:
        return [value for value in self.values.get(sensor, ()) if value is not None]

    def mean(self, sensor: str) -> float | None:
        known = self.known(sensor)
        return statistics.fmean(known) if known else None

    def during(self, sensor: str, start_s: float, end_s: float) -> list[float]:
        """The readings that cover a span of time. Each covers the time since the one before."""
        first, last = (bisect.bisect_left(self.time_s, at) for at in (start_s, end_s))
        chosen = self.values.get(sensor, ())[min(first, len(self.time_s) - 1) : last + 1]
        return [value for value in chosen if value is not None]

    def followed_by(self, later: "Readings", offset_s: float) -> "Readings":
        """With the readings of a run that began `offset_s` later."""
        values = {
            name: self.values.get(name, (None,) * len(self.time_s))
            + later.values.get(name, (None,) * len(later.time_s))
            for name in {**self.values, **later.values}
        }
        return Readings(self.time_s + tuple(at + offset_s for at in later.time_s), values)

    @classmethod
    def of(cls, rows: Sequence[tuple[float, Mapping[str, float]]], origin: float) -> "Readings":
        """From each reading's time and values, with times counted from `origin`."""
        names = dict.fromkeys(name for _, values in rows for name in values)
        return cls(
            tuple(round(at - origin, 4) for at, _ in rows),
            {name: tuple(values.get(name) for _, values in rows) for name in names},
        )

    def table(self) -> Table:
        rows: list[tuple[object, ...]] = []
        for sensor, (label, unit) in SENSORS.items():
            known = self.known(sensor)
            figures = (
                (min(known), self.mean(sensor), max(known)) if known else ("not available", "", "")
            )
            rows.append((f"{label} ({unit})", *figures))
        notes = [f"The GPU was held back by: {', '.join(self.throttle_reasons)}."]
        header = ("Sensor", "Least", "Mean", "Most")
        return Table("Sensors", rows, header, notes if self.throttle_reasons else [], folded=True)
