"""How much of the processor this process may use, and how much of it others take."""

import contextlib
import hashlib
import math
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> float | None:
    """The cores' worth of time that a container may use, if it is limited."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # "max" means no limit.
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if int(quota) > 0:
                return int(quota) / int(period)
    return None


def visible_cores() -> int:
    count = os.cpu_count() or 1
    if sys.platform == "linux":
        count = len(os.sched_getaffinity(0))
    return count


def usable_cores() -> int:
    return min(visible_cores(), math.ceil(cpu_quota() or visible_cores()))


def cores() -> int:
    """Usable cores, not counting a core's second hardware thread, which gains little."""
    return min(usable_cores(), psutil.cpu_count(logical=False) or usable_cores())


_BLOCK = bytes(2**16)


def reference_ms(repeats: int = 3) -> float:
    """The time of a fixed, short computation on this core. It rises when the machine slows.

    The median leaves out the repeats that were interrupted, so busy programs hardly move it.
    """
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for offset in range(0, len(_BLOCK), 2000):  # Pieces this small keep hold of the GIL.
            hashlib.blake2b(_BLOCK[offset : offset + 2000])
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@dataclass(frozen=True)
class CpuTimes:
    """Seconds so far: the clock, and the CPU time of this process, of all, and of the host."""

    wall: float
    own: float
    busy: float
    stolen: float | None

    @classmethod
    def now(cls) -> "CpuTimes":
        busy, stolen = 0.0, None
        with contextlib.suppress(OSError, psutil.Error):
            times = psutil.cpu_times(percpu=True)
            if sys.platform == "linux":
                mine = os.sched_getaffinity(0)
                times = [each for index, each in enumerate(times) if index in mine]
                stolen = sum(each.steal for each in times)
            busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in times)
        own = time.process_time() + sum(os.times()[2:4])  # With the children that have ended.
        return cls(time.perf_counter(), own, busy, stolen)

    def shares_since(self, before: "CpuTimes") -> dict[str, float]:
        """Percent of the visible cores: `cpu_own`, and `cpu_others` and `cpu_stolen` if known."""
        whole = max(self.wall - before.wall, 1e-9) * visible_cores() / 100
        own, busy = self.own - before.own, self.busy - before.busy
        shares = {"cpu_own": own / whole}
        if self.busy:  # Some sandboxes show counters that never leave 0.
            # The system counts in ticks of 10 ms, so that much may be rounding.
            shares["cpu_others"] = min(100.0, max(0.0, busy - own - 0.01) / whole)
            if self.stolen is not None and before.stolen is not None:
                shares["cpu_stolen"] = (self.stolen - before.stolen) / whole
        return shares
