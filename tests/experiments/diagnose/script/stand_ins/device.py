"""A device with one queue, whose work only takes time."""

import time
from threading import Lock

COPY_S, INFER_S = 0.02, 0.06
busy_until, capturing = 0.0, False
_never = Lock()
_never.acquire()


def enqueue(seconds):
    """Gives the time at which the work will be done."""
    global busy_until
    busy_until = max(busy_until, time.perf_counter()) + seconds
    return busy_until


def wait(until=None):
    assert not capturing, "CUDA forbids waiting while a graph is captured"
    _never.acquire(timeout=max(0.0, (until or busy_until) - time.perf_counter()))
