"""Reading another thread's CPU clock, which stands still while that thread waits."""

from __future__ import annotations

import ctypes
import sys
import time
from threading import get_ident

# Each keeps hold of the GIL, so that the thread cannot end meanwhile.
if sys.platform == "win32":
    _kernel = ctypes.PyDLL("kernel32")
    _kernel.OpenThread.restype = ctypes.c_void_p
    _MAY_QUERY = 0x0800

    def read(thread: int) -> float | None:
        """Cycles, and not seconds, since Windows counts those in steps of 16 ms."""
        handle = ctypes.c_void_p(_kernel.OpenThread(_MAY_QUERY, False, thread))
        cycles = ctypes.c_uint64()
        _kernel.QueryThreadCycleTime(handle, ctypes.byref(cycles))
        _kernel.CloseHandle(handle)
        return cycles.value or None

elif sys.platform == "darwin":
    _system = ctypes.PyDLL(None)
    _BASIC_INFO, _FIELDS = 3, 10

    def read(thread: int) -> float | None:
        info, count = (ctypes.c_int * _FIELDS)(), ctypes.c_uint(_FIELDS)
        port = _system.pthread_mach_thread_np(ctypes.c_void_p(thread))
        if _system.thread_info(port, _BASIC_INFO, info, ctypes.byref(count)):
            return None
        return info[0] + info[2] + (info[1] + info[3]) / 1e6

else:

    def read(thread: int) -> float | None:
        try:
            return time.clock_gettime(time.pthread_getcpuclockid(thread))
        except OSError:
            return None


def is_fine() -> bool:
    """Whether it moves within microseconds. Wine has none, and a sandbox's may move in ticks."""
    return len({read(get_ident()) for _ in range(50)}) > 5
