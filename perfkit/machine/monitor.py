"""A thread that reads the sensors beside a run, for less than 1% of a core."""

import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

from perfkit.machine import sensors
from perfkit.machine.readings import Readings

EVERY_S = 0.25
MAX_COST = 0.005  # Where sensors are slow to read, they are read less often.
MAX_READINGS = 4000


class Monitor:
    """Reads the sensors while its block runs. If it is not `wanted`, it does nothing."""

    def __init__(self, wanted: bool = True) -> None:
        self._wanted = wanted
        self._rows: list[tuple[float, sensors.Values]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="perfkit-monitor", daemon=True)

    def __enter__(self) -> Self:
        if self._wanted:
            self._nvidia = sensors.NvidiaGPU()
            self._readers: Sequence[Callable[[], sensors.Values]] = (
                *(sensors.clock_and_temperature, sensors.SysfsGPU(), self._nvidia, sensors.Load()),
            )
            self._thread.start()
        return self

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
            self._nvidia.close()

    def readings(self, origin: float) -> Readings | None:
        """With times since `origin`, a value of `time.perf_counter`."""
        if not self._wanted:
            return None
        rows = list(self._rows)  # The thread may still be adding to them.
        reasons = tuple(self._nvidia.reasons)
        return dataclasses.replace(Readings.of(rows, origin), throttle_reasons=reasons)
