"""How long a tuning will take, and how much of that time is left."""

import math
import time
from dataclasses import dataclass

from perfkit.engine.errors import warn
from perfkit.progress import Listener, Progress


@dataclass(frozen=True)
class Costs:
    """The seconds that one of each takes here. An inference is one of f32 on the CPU."""

    process: float
    compile: float
    inference: float
    decoding: float


class Budget:
    """`asked` is the user's budget. Work that cannot be left out may make the `total` longer.

    Each report tells that total. If it `warns`, so does a warning, where it is much longer.
    """

    def __init__(self, seconds: float, began: float, on_progress: Listener, warns: bool) -> None:
        self.asked = self.search_s = self.total = seconds
        self._began, self._on_progress = began, on_progress
        self._said, self._warns = False, warns

    @property
    def spent(self) -> float:
        return time.perf_counter() - self._began

    @property
    def left(self) -> float:
        return self.total - self.spent

    def announce(self, least_s: float, on_top: dict[str, float]) -> None:
        """Settle the total, from the least that the search needs and what is no part of it."""
        self.search_s = search_s = max(self.asked, self.spent + least_s)
        self.total, self._said = math.ceil(search_s + sum(on_top.values())), True
        if self._warns and self.total > 1.2 * self.asked + 10:
            parts = {"the search": search_s, **on_top}
            shares = " and ".join(f"{seconds:.0f} s for {what}" for what, seconds in parts.items())
            warn(
                f"This will take about {self.total:.0f} s, which is more than the budget of "
                f"{self.asked:g}: {shares}. Ctrl-C keeps what has been checked."
            )
        self.report("Planning")

    def report(self, phase: str) -> None:
        if self._said:
            told = f"about {self.total:.0f} s in all"
            phase = f"{phase} ({told})" if self.left > 0 else f"{phase} (longer than the {told})"
        self._on_progress(Progress(phase, self.spent, self.total if self._said else None))
