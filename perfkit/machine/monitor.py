"""A thread that reads the sensors beside a run, for less than 1% of a core."""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from perfkit.machine import sensors
from perfkit.machine.readings import Readings
from perfkit.machine.sensors import Accelerator

EVERY_S = 0.25
MAX_COST = 0.005  # Where sensors are slow to read, they are read less often.
MAX_READINGS = 4000


class Monitor:
    """Reads the sensors while its block runs. If it is not `wanted`, it does nothing.

    Only the sensors of the accelerators that are `used` are read; of several GPUs, the first's. If
    those are not known, as for a callable, any GPU's are.
    """

    def __init__(self, wanted: bool = True, used: Sequence[Accelerator] | None = None) -> None:
        self._wanted, self._used = wanted, used
        self._nvidia: sensors.NvidiaGPU | None = None
        self._rows: list[tuple[float, sensors.Values]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="perfkit-monitor", daemon=True)

    def __enter__(self) -> Self:
        if self._wanted:
            self._readers = [*self._of_devices(), sensors.clock_and_temperature]
            self._readers.append(sensors.Load())
            self._thread.start()
        return self

    def _of_devices(self) -> Iterator[Callable[[], sensors.Values]]:
        first = {device.kind: device for device in reversed(self._used or ())}
        if "GPU" in first:
            yield sensors.SysfsGPU(pci=first["GPU"].pci)
        elif self._used is None:
            yield sensors.SysfsGPU()
        elif "CUDA" in first:
            yield sensors.SysfsGPU(pci="none")  # Only a Jetson's, which is on no PCI bus.
        if "NPU" in first:
            yield sensors.SysfsNPU()
        if self._used is None or "CUDA" in first:
            self._nvidia = sensors.NvidiaGPU(first.get("CUDA"))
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
