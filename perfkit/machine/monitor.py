"""Reading the machine's sensors beside a run, for less than 1% of a core."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from perfkit.machine import cpu
from perfkit.machine.readings import Readings

Values = dict[str, float]

_UNREADABLE = (
    OSError,
    ValueError,
    KeyError,
    AttributeError,
    NotImplementedError,
    SystemError,
    psutil.Error,
)
_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "cpu-thermal")
# NVML's bits for why clocks are held down. Being idle is no such reason.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "temperature (driver)",
    0x40: "temperature (hardware)",
    0x80: "power brake",
}

EVERY_S = 0.25
MAX_COST = 0.005  # Where sensors are slow to read, they are read less often.
MAX_READINGS = 4000


@dataclass(frozen=True)
class Accelerator:
    """A device that a run used: `GPU`, `NPU` or `CUDA`, with its PCI address if that is known."""

    kind: str
    pci: str | None = None


class Load:
    """Who used the cores since the last reading."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self._process = root, psutil.Process()
        self._last, self._times = self._counters(), cpu.CpuTimes.now()

    def _counters(self) -> Values:
        found = {"wall": time.perf_counter()}
        for name in ("sys/fs/cgroup/cpu.stat", "sys/fs/cgroup/cpu/cpu.stat"):
            with contextlib.suppress(*_UNREADABLE):
                stat = dict(line.split() for line in (self._root / name).read_text().splitlines())
                found |= {key: float(stat[key]) for key in ("nr_periods", "nr_throttled")}
        with contextlib.suppress(*_UNREADABLE):
            if files := list(self._root.glob("proc/self/task/*/schedstat")):
                # Nanoseconds on a core, and waiting for one.
                found["ready"] = sum(sum(map(int, f.read_bytes().split()[:2])) for f in files) / 1e9
        return found

    def __call__(self) -> Values:
        now, before = self._counters(), self._last
        self._last = now
        since = {key: value - before[key] for key, value in now.items() if key in before}
        earlier, self._times = self._times, cpu.CpuTimes.now()
        values = self._times.shares_since(earlier) | {"reference_ms": cpu.reference_ms()}
        if since.get("nr_periods"):
            values["cpu_throttled"] = 100 * since["nr_throttled"] / since["nr_periods"]
        if since.get("ready", 0) > 0:  # It falls when a thread ends.
            values["threads_ready"] = since["ready"] / since["wall"]
        values["memory_mib"] = self._process.memory_info().rss / 2**20
        return values


def clock_and_temperature() -> Values:
    values = {}
    with contextlib.suppress(*_UNREADABLE):
        # With no range, as in a virtual machine, the figure is the nominal clock and no reading.
        # Apple Silicon raises SystemError, or gives a few MHz.
        if (clock := psutil.cpu_freq()) and clock.current >= 100 and clock.min:
            values["cpu_mhz"] = float(clock.current)
    with contextlib.suppress(*_UNREADABLE):
        chips = psutil.sensors_temperatures()  # type: ignore[attr-defined]
        values["cpu_celsius"] = max(probe.current for c in _CHIPS for probe in chips.get(c, ()))
    return values


class _TimeCounter:
    """A file in which a driver adds up time, in units of which `per_second` make a second."""

    def __init__(self, file: Path | None, per_second: float) -> None:
        self._file, self._per_second = file, per_second
        self._last: tuple[float, float] | None = None
        self.percent()

    def percent(self) -> float | None:
        """How much of the time since the last reading it has counted."""
        if not self._file:
            return None
        try:
            now, counted = time.perf_counter(), int(self._file.read_text()) / self._per_second
        except _UNREADABLE:
            return None
        before, self._last = self._last, (now, counted)
        if not before:
            return None
        return 100 * min(1.0, max(0.0, (counted - before[1]) / (now - before[0])))


class SysfsGPU:
    """The load of a Jetson's GPU, and the load and clock of an Intel one, under Linux."""

    def __init__(self, root: Path = Path("/"), pci: str | None = None) -> None:
        def first(*patterns: str) -> Path | None:
            return next((file for p in patterns for file in sorted(root.glob(p))), None)

        card = f"sys/bus/pci/devices/{pci}/drm/card[0-9]" if pci else "sys/class/drm/card[0-9]"
        self._load = first("sys/devices/platform/gpu.0/load", "sys/devices/gpu.0/load")
        self._clock = first(f"{card}/gt_act_freq_mhz", f"{card}/device/tile0/gt0/freq0/act_freq")
        asleep = first(
            f"{card}/power/rc6_residency_ms", f"{card}/device/tile0/gt0/gtidle/idle_residency_ms"
        )
        self._asleep = _TimeCounter(asleep, per_second=1e3)

    def __call__(self) -> Values:
        values = {}
        with contextlib.suppress(*_UNREADABLE):
            if self._load:
                values["gpu_busy"] = int(self._load.read_text()) / 10  # It counts thousandths.
            if self._clock:
                values["gpu_mhz"] = float(self._clock.read_text())
        asleep = self._asleep.percent()  # Intel's driver tells any user only that.
        if asleep is not None:
            values["gpu_busy"] = 100 - asleep
        return values


class SysfsNPU:
    """The load of an Intel NPU, under Linux."""

    def __init__(self, root: Path = Path("/")) -> None:
        file = next(root.glob("sys/class/accel/accel*/device/npu_busy_time_us"), None)
        self._busy = _TimeCounter(file, per_second=1e6)

    def __call__(self) -> Values:
        busy = self._busy.percent()
        return {} if busy is None else {"npu_busy": busy}


class NvidiaGPU:
    """An NVIDIA GPU, through NVML: the one that a run `used`, or else the busiest."""

    def __init__(self, used: Accelerator | None = None) -> None:
        self.reasons: dict[str, None] = {}
        self._handles: Iterable[Any] = ()
        with contextlib.suppress(ImportError):
            import pynvml

            self._nvml = pynvml
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                count = pynvml.nvmlDeviceGetCount()
                found = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(count)]
                self._handles = [g for g in found if count == 1 or not used or self._is(g, used)]

    def _is(self, gpu: Any, used: Accelerator) -> bool:
        """CUDA and NVML number their devices differently, so an index would not do."""
        if used.pci:
            return self._nvml.nvmlDeviceGetPciInfo(gpu).busId.lower().endswith(used.pci)
        return any(
            p.pid == os.getpid() for p in self._nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        )

    def __call__(self) -> Values:
        found = [self._read(handle) for handle in self._handles]
        values = max(found, key=lambda values: values.get("gpu_busy", 0), default={})
        bits = int(values.pop("held", 0))
        self.reasons |= {reason: None for bit, reason in _THROTTLES.items() if bits & bit}
        return values

    def _read(self, gpu: Any) -> Values:
        nvml, values = self._nvml, {}
        for name, read in {
            "gpu_busy": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "gpu_mhz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
            "gpu_celsius": lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
            "gpu_watts": lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1e3,
            "held": lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
        }.items():
            with contextlib.suppress(nvml.NVMLError):  # Each model of GPU lacks some.
                values[name] = float(read())
        return values

    def close(self) -> None:
        if self._handles:
            self._handles = ()
            self._nvml.nvmlShutdown()


class Monitor:
    """Reads the sensors while its block runs. If it is not `wanted`, it does nothing.

    Only the sensors of the accelerators that are `used` are read; of several GPUs, the first's. If
    those are not known, as for a callable, any GPU's are.
    """

    def __init__(self, wanted: bool = True, used: Sequence[Accelerator] | None = None) -> None:
        self._wanted, self._used = wanted, used
        self._nvidia: NvidiaGPU | None = None
        self._readers: list[Callable[[], Values]] = []
        self._rows: list[tuple[float, Values]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="perfkit-monitor", daemon=True)

    def __enter__(self) -> Self:
        if self._wanted:
            self._readers = [*self._of_devices(), clock_and_temperature, Load()]
            self._thread.start()
        return self

    def _of_devices(self) -> Iterator[Callable[[], Values]]:
        first = {device.kind: device for device in reversed(self._used or ())}
        if "GPU" in first:
            yield SysfsGPU(pci=first["GPU"].pci)
        elif self._used is None:
            yield SysfsGPU()
        elif "CUDA" in first:
            yield SysfsGPU(pci="none")  # Only a Jetson's, which is on no PCI bus.
        if "NPU" in first:
            yield SysfsNPU()
        if self._used is None or "CUDA" in first:
            self._nvidia = NvidiaGPU(first.get("CUDA"))
            yield self._nvidia

    def _watch(self) -> None:
        least = pause = EVERY_S
        while not self._done.wait(pause):
            start = time.thread_time()
            values = {name: value for read in self._readers for name, value in read().items()}
            self._rows.append((time.perf_counter(), values))
            if len(self._rows) >= MAX_READINGS:
                self._rows, least = self._rows[1::2], 2 * least
            # The first reading pays for imports and cold caches.
            cost_s = time.thread_time() - start if len(self._rows) > 1 else 0
            pause = max(least, cost_s / MAX_COST)

    def __exit__(self, *_: object) -> None:
        if self._wanted:
            self._done.set()
            self._thread.join()
            if self._nvidia:
                self._nvidia.close()

    def readings(self, origin: float) -> Readings | None:
        """With times since `origin`, a value of `time.perf_counter`."""
        if not self._wanted:
            return None
        rows = list(self._rows)  # The thread may still be adding to them.
        reasons = tuple(self._nvidia.reasons) if self._nvidia else ()
        return dataclasses.replace(Readings.of(rows, origin), throttle_reasons=reasons)
