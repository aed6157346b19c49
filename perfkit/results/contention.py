"""How much of the machine a run really had, and what that does to a comparison."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from perfkit.machine import cpu

if TYPE_CHECKING:
    from perfkit.results.run import Run

BUSY = 0.1  # A smaller share of the cores is the system's own upkeep.
WARNS_AFTER_S = 0.5  # A shorter span is too coarsely counted.
_WARNING = "Other programs used the processor meanwhile, so it may be faster on a quiet machine."


@dataclass(frozen=True)
class Contention:
    """What else the machine did during `seconds` of measuring.

    `others` is the share of the cores that other programs or the host took, from 0 to 1, or `None`
    if the system does not tell. `reference_ms` is the time of a fixed workload just afterwards.
    """

    seconds: float
    others: float | None = None
    reference_ms: float | None = None

    def __post_init__(self) -> None:
        if self.seconds <= 0 or not 0 <= (self.others or 0) <= 1 or (self.reference_ms or 0) < 0:
            raise ValueError(f"{self} is out of range")

    @classmethod
    def since(cls, start: cpu.CpuTimes) -> "Contention":
        now = cpu.CpuTimes.now()
        shares = now.shares_since(start)
        taken = shares.get("cpu_others", 0) + shares.get("cpu_stolen", 0)
        others = min(1.0, taken / 100) if "cpu_others" in shares else None
        return cls(max(now.wall - start.wall, 1e-9), others, cpu.reference_ms(15))

    @classmethod
    def mean(cls, parts: Iterable["Contention | None"]) -> "Contention | None":
        """Of several measurements, each weighted by its length."""
        known = [part for part in parts if part]

        def of(name: str) -> float | None:
            pairs = [(getattr(p, name), p.seconds) for p in known if getattr(p, name) is not None]
            return statistics.fmean(*zip(*pairs, strict=True)) if pairs else None

        if not known:
            return None
        others = of("others")
        return cls(sum(p.seconds for p in known), others and min(1.0, others), of("reference_ms"))

    @property
    def busy(self) -> bool:
        return (self.others or 0) >= BUSY

    @property
    def warning(self) -> str:
        """What to tell the reader, if anything."""
        return _WARNING if self.busy and self.seconds >= WARNS_AFTER_S else ""


def contention_margin(runs: Sequence["Run"], against: Sequence["Run"]) -> tuple[float, str]:
    """The most FPS that the machine may have cost `runs` and not the others, with the evidence.

    The first is a factor from 1 up. Threads that wait for one another lose far more than the share
    of the cores that is taken from them, so it is generous.
    """
    ours, theirs = (Contention.mean(run.contention for run in side) for side in (runs, against))
    factor, evidence = 1.0, []
    if not ours or not theirs:
        return factor, ""
    if ours.others is not None and theirs.others is not None and ours.others > theirs.others + 0.03:
        cores = runs[0].environment.get("cores") or 1
        left = (1 - theirs.others) / max(1 - ours.others, 0.01)
        factor = max(left**3, 1 + min(1.0, (ours.others - theirs.others) * cores))
        evidence.append(
            f"other programs took {ours.others:.0%} of the cores, against {theirs.others:.0%}"
        )
    slower = (
        ours.reference_ms / theirs.reference_ms if ours.reference_ms and theirs.reference_ms else 1
    )
    if slower > 1.1 and _machine_of(runs[0]) == _machine_of(against[0]):
        factor *= slower
        evidence.append(f"a fixed reference workload took {slower:.2f}× as long")
    return factor, " and ".join(evidence)


def _machine_of(run: "Run") -> list[object]:
    """What must be the same for the reference workload to be. A slower machine gets no margin."""
    facts = ("system", "python", "cores", "physical_cores", "memory_bytes", "power")
    return [
        run.machine,
        run.environment.get("devices", {}).get("CPU"),
        *map(run.environment.get, facts),
    ]
