"""Calls that come at a set rate, whether or not the last one has finished."""

import random
import time
from collections.abc import Callable
from typing import Any

from perfkit.config import amount
from perfkit.errors import ConfigError
from perfkit.results.run import Load


def load_of(rate: Any, arrivals: Any) -> Load | None:
    kind: Any = str(arrivals or "paced").lower()
    if kind not in ("paced", "poisson"):
        raise ConfigError(f"arrivals is {arrivals!r}; expected paced or poisson.")
    if (fps := amount("rate", rate, "of frames a second ")) is None and arrivals:
        raise ConfigError("arrivals needs a rate, in frames a second.")
    return Load(fps, kind) if fps else None


def usual_seconds(load: Load) -> float:
    """Long enough for a p99, within reason."""
    return min(20.0, max(5.0, 200 / load.rate))


def schedule(
    load: Load,
    batch: int,
    clock: Callable[[], float],
    sleep: Callable[[float], None] = time.sleep,
) -> Callable[[], float]:
    """A function that waits until a call's last frame is due, and gives when its first was.

    The times are fixed in advance. A slow call that put off the next would hide its wait.
    """
    due, dice = clock(), random.Random()

    def begin() -> float:
        nonlocal due
        first = due
        for _ in range(batch):
            last = due
            due += dice.expovariate(load.rate) if load.arrivals == "poisson" else 1 / load.rate
        if (wait := last - clock()) > 0:
            sleep(wait)
        return min(first, clock())

    return begin
