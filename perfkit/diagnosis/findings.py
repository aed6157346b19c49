"""What `diagnose` returns."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from perfkit import stats
from perfkit.errors import ConfigError, did_you_mean
from perfkit.results.charts import Chart
from perfkit.results.run import Run
from perfkit.tables import Table, Tabular, interval_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CAUSES = (
    *("warmup", "cold-compile", "starved", "serial", "idle", "drift"),
    *("transfer", "device", "fallback", "contention", "reshape"),
)
LEAST_COST = 0.15  # A smaller share of the time is not worth a finding, nor told from noise.
LEAST_GAIN = 1.05


@dataclass(frozen=True, repr=False)
class Finding(Tabular):
    """One cause, and what checking it showed.

    `cost` is its share of the time named in `cost_of`. Once the remedy has been tried, `verdict`
    is `confirmed`, `refuted` or `inconclusive`, and `gain` is the speed-up measured. Until then it
    is `untested`, and `gain` is the most that the remedy could give.
    """

    cause: str
    status: Literal["found", "clear", "not checked"]
    evidence: str
    advice: str = ""
    stage: str | None = None
    cost: float | None = None
    remedy: str | None = None
    verdict: Literal["confirmed", "refuted", "inconclusive", "untested"] = "untested"
    gain: float | None = None
    interval: stats.Interval | None = None
    cost_of: str = "the running time"
    intermittent: bool = False  # It came and went, so it is not what holds the subject back.
    picture: Chart | Run | None = field(default=None, compare=False)

    @property
    def found(self) -> bool:
        return self.status == "found"

    def tried(self, remedy: str, gain: float, interval: stats.Interval | None) -> "Finding":
        """With the result of applying a remedy and measuring again."""
        low, high = interval or (0, math.inf)
        verdict: Any = "refuted" if high < LEAST_GAIN else "inconclusive"
        verdict = "confirmed" if gain >= LEAST_GAIN and low > 1 else verdict
        return dataclasses.replace(
            self, remedy=remedy, verdict=verdict, gain=gain, interval=interval
        )

    def raced(self, remedy: str, before: Run, after: Run) -> "Finding":
        """`tried`, from two runs that took turns."""
        return self.tried(remedy, *stats.paired_ratio(after.round_rates, before.round_rates))

    @property
    def result(self) -> str:
        if self.verdict == "untested":
            return f"Not tried. It could gain {self.gain:.2f}× at most." if self.gain else ""
        span = interval_note(self.interval)
        gain = f" gave {self.gain:.2f}× the speed{span}" if self.gain else ""
        return f"{self.verdict.title()}: {self.remedy}{gain}."

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "picture"}

    def _tables(self) -> list[Table]:
        cost = "not known" if self.cost is None else f"{self.cost:.0%} of {self.cost_of}"
        rows = [("Evidence", self.evidence), ("Cost", self.found and cost)]
        rows += [("Remedy", self.advice), ("Test of the remedy", self.result)]
        title = self.cause + f", by {self.stage}" * bool(self.stage)
        return [Table(title + f": {self.status}" * (not self.found), [r for r in rows if r[1]])]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence."""
        if isinstance(self.picture, Run):
            return self.picture.plot("monitor" if self.picture.readings else "latency", ax)
        if self.picture is None:
            raise ConfigError(f"There is no picture for {self.cause}: {self.evidence}")
        return self.picture.plot(ax)


def unchecked(cause: str, why: str) -> Finding:
    return Finding(cause, "not checked", why)


def check_cause(cause: object) -> str:
    name = str(cause).strip().lower().replace("_", "-")
    if name not in CAUSES:
        raise ConfigError(
            f"There is no cause {cause!r}.{did_you_mean(name, CAUSES)} "
            f"Expected one of {', '.join(CAUSES)}."
        )
    return name


@dataclass(frozen=True, repr=False)
class Diagnosis(Tabular):
    """`findings` holds what was found, the costliest first. `diagnosis["idle"]` is any check."""

    subject: str
    checks: Sequence[Finding]
    run: Run | None = None
    status: str = "ok"
    notes: Sequence[str] = ()

    @property
    def findings(self) -> list[Finding]:
        found = (check for check in self.checks if check.found)
        return sorted(found, key=lambda finding: (finding.intermittent, -(finding.cost or 0)))

    @property
    def verdict(self) -> str:
        causes = ", ".join(finding.cause for finding in self.findings)
        stopped = " Stopped early." * (self.status != "ok")
        made = sum(check.status != "not checked" for check in self.checks)
        if causes or not made:
            return (f"Found: {causes}." if causes else "Nothing could be checked.") + stopped
        if left := len(self.checks) - made:
            checks = f"{made} check{'s' * (made > 1)}"
            return f"Nothing found in {checks}; {left} could not be made.{stopped}"
        return f"Nothing found.{stopped}"

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, cause: str) -> Finding:
        name = check_cause(cause)
        missing = unchecked(name, "It was not asked for.")
        return next((check for check in self.checks if check.cause == name), missing)

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "subject": self.subject,
            "status": self.status,
            "verdict": self.verdict,
            "fps": self.run and self.run.fps,
            "findings": [finding.summary() for finding in self.findings],
            "checked": [check.summary() for check in self.checks if not check.found],
            "notes": self.notes,
        }

    def _tables(self) -> list[Table]:
        rest = sorted((c for c in self.checks if not c.found), key=lambda check: check.status)
        rows = [(c.cause, c.status, f"{c.evidence} {c.result}".strip()) for c in rest]
        tables = [Table(f"{self.subject}: {self.verdict}", notes=self.notes)]
        tables += [table for finding in self.findings for table in finding._tables()]
        title = "Also checked" if self.findings else "What was checked"
        return tables + [Table(title, rows, ("Cause", "Result", "Evidence"))] * bool(rows)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence for the costliest finding, or for the first check that has any."""
        drawn = [check for check in (*self.findings, *self.checks) if check.picture]
        if not drawn:
            raise ConfigError("None of these checks has a picture.")
        return drawn[0].plot(ax)
