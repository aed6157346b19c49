"""What the machine's sensors showed during a run."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from perfkit.tables import Table

# Each sensor's label and unit. Shares of the CPU are of all the cores that the process may use.
SENSORS = {
    "cpu_own": ("CPU, this process", "%"),
    "cpu_others": ("CPU, other processes", "%"),
    "cpu_stolen": ("CPU, taken by the host", "%"),
    "cpu_throttled": ("CPU quota, periods throttled", "%"),
    "threads_ready": ("Threads wanting a core", "threads"),
    "cpu_mhz": ("CPU clock", "MHz"),
    "cpu_celsius": ("CPU temperature", "°C"),
    "memory_mib": ("Memory of this process", "MiB"),
    "gpu_busy": ("GPU busy", "%"),
    "gpu_mhz": ("GPU clock", "MHz"),
    "gpu_celsius": ("GPU temperature", "°C"),
    "gpu_watts": ("GPU power", "W"),
}


@dataclass(frozen=True)
class Readings:
    """`values` holds one reading for each of `time_s`. A sensor that cannot be read is absent."""

    time_s: tuple[float, ...]
    values: Mapping[str, tuple[float | None, ...]]
    throttle_reasons: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if any(len(series) != len(self.time_s) for series in self.values.values()):
            raise ValueError("a sensor's readings and their times differ in number")

    def known(self, sensor: str) -> list[float]:
        return [value for value in self.values.get(sensor, ()) if value is not None]

    def mean(self, sensor: str) -> float | None:
        return statistics.fmean(known) if (known := self.known(sensor)) else None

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
        return Table("Sensors", rows, header, notes * bool(self.throttle_reasons), folded=True)
