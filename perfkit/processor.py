"""How much of the processor this process may use."""

import contextlib
import math
import os
import sys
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


def codec_threads() -> int:
    """The most for a decoder or an encoder. More than eight would only hold more frames."""
    return min(8, usable_cores())


def cores() -> int:
    """Usable cores, not counting a core's second hardware thread, which gains little."""
    return min(usable_cores(), psutil.cpu_count(logical=False) or usable_cores())
