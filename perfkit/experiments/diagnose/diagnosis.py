"""What `diagnose` returns: a `Diagnosis`, with a `Finding` for each cause."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, did_you_mean
from perfkit.engine.tables import Table, plural
from perfkit.results.page import Block, Chart, Plot, Reportable
from perfkit.results.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIN_COST = 0.15  # A smaller share of the time is not worth a finding, nor told from noise.
MIN_GAIN = 1.05
SLOWER = 1 / (1 - MIN_COST)  # The same share, as a factor.
CAUSES = (
    "warmup",
    "cold-compile",
    "starved",
    "serial",
    "idle",
    "drift",
    "transfer",
    "device",
    "fallback",
    "contention",
    "reshape",
)
MODEL = "model"  # Checked only where there are two: which of them takes the time.
SLOW_LINE = "slow-line"  # The cause of a script's findings, but for a device that did not run.


@dataclass(frozen=True, repr=False)
class Finding(Reportable):
    """One cause of slowness, and what checking it showed.

    Attributes:
        cause: Its name, such as `warmup`.
        status: `found`, `clear` or `not checked`.
        evidence: What was measured.
        advice: What to do about it.
        stage: The stage at fault, if it is one.
        cost: Its share of the time named in `cost_of`.
        verdict: `confirmed`, `refuted` or `inconclusive` if the remedy was tried, else `untested`.
        gain: The speed-up that the remedy gave. If it is untested, the most that it could give.
        file: For a script, the file that holds the line to fix.
        line: That line's number.
        command: For a script, the `perfkit compare` that tests a fixed copy of it.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> pk.diagnose(run)["reshape"].status
        'not checked'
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
    config: Config | None = None  # The settings of the remedy, if it is a change of settings.
    picture: Chart | Run | None = field(default=None, compare=False)
    file: str | None = None
    line: int | None = None
    command: str | None = None

    @property
    def found(self) -> bool:
        return self.status == "found"

    def tried(self, remedy: str, gain: stats.Ratio) -> "Finding":
        """With the result of applying a remedy and measuring again."""
        verdict = gain.outcome(MIN_GAIN)
        return dataclasses.replace(
            self, remedy=remedy, verdict=verdict, gain=gain.value, interval=gain.interval
        )

    def raced(self, remedy: str, before: Run, after: Run) -> "Finding":
        """As `tried`, from two interleaved runs."""
        return self.tried(remedy, stats.paired_ratio(after.round_rates, before.round_rates))

    @property
    def result(self) -> str:
        if self.verdict == "untested":
            hope = "It could gain {:.2f}× at most."
            if self.file:  # Fixing one line can make others quicker too.
                hope = "Without this cost, and with the rest as it is, the gain would be {:.2f}×."
            words = [f"Not tried. {hope.format(self.gain)}"] if self.gain else []
            if self.command:
                words.append("Mend a copy, and test it with perfkit compare.")
            return " ".join(words)
        tried = f"{self.verdict.title()}: {self.remedy}"
        if not self.gain:
            return f"{tried}."
        return f"{tried} gave {stats.Ratio(self.gain, self.interval).times('the speed')}."

    def summary(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name != "picture"}
        return facts | {"config": self.config and self.config.to_dict()}

    def _tables(self) -> list[Table]:
        cost = "not known" if self.cost is None else f"{self.cost:.0%} of {self.cost_of}"
        rows = [("Evidence", self.evidence), ("Cost", self.found and cost)]
        rows += [("Remedy", self.advice), ("Test of the remedy", self.result)]
        title = self.cause + (f", by {self.stage}" if self.stage else "")
        if self.file:
            title = f"{os.path.basename(self.file)}, line {self.line}: {self.stage}"
        if not self.found:
            title += f": {self.status}"
        return [Table(title, [row for row in rows if row[1]])]

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot)] if self.picture else []

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        if isinstance(self.picture, Run):
            return self.picture.plot("monitor" if self.picture.readings else "latency", ax)
        if self.picture is None:
            raise ConfigError(f"There is no picture for {self.cause}: {self.evidence}")
        return self.picture.plot(ax)


def unchecked(cause: str, why: str) -> Finding:
    return Finding(cause, "not checked", why)


def clear(cause: str, evidence: str, picture: Chart | Run | None = None) -> Finding:
    return Finding(cause, "clear", evidence, picture=picture)


def found(check: Finding, advice: str, cost: float | None = None, **fields: Any) -> Finding:
    """The check as a finding. Unless `fields` has a `gain`, it is that of losing the whole cost."""
    fields.setdefault("gain", 1 / (1 - min(cost, 0.999)) if cost else None)
    return dataclasses.replace(check, status="found", advice=advice, cost=cost, **fields)


def passed(finding: Finding) -> Finding:
    """The finding as clear, since it could not be reproduced."""
    evidence = f"{finding.evidence} It had passed when it was measured again."
    return dataclasses.replace(
        finding, status="clear", evidence=evidence, advice="", cost=None, gain=None
    )


def tables_of(findings: Iterable[Finding]) -> list[Table]:
    return [table for finding in findings for table in finding._tables()]


def check_cause(cause: object) -> str:
    name = str(cause).strip().lower().replace("_", "-")
    causes = [*CAUSES, MODEL, SLOW_LINE]
    if name not in causes:
        raise ConfigError(
            f"There is no cause {cause!r}.{did_you_mean(name, causes)} "
            f"Expected one of {', '.join(causes)}."
        )
    return name


@dataclass(frozen=True, repr=False)
class Diagnosis(Reportable):
    """Why something is slow, as `diagnose` returns it. Index it by cause for any one check.

    Attributes:
        verdict: The answer in words.
        findings: The causes that were found, the costliest first.
        checks: A `Finding` for every cause, found or not.
        run: The run that was examined.
        status: `ok` or `interrupted`.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> [check.cause for check in pk.diagnose(run, causes=["warmup", "drift"]).checks]
        ['warmup', 'drift']
    """

    subject: str
    checks: Sequence[Finding]
    run: Run | None = None
    status: str = "ok"
    notes: Sequence[str] = ()

    @property
    def findings(self) -> list[Finding]:
        findings = (check for check in self.checks if check.found)
        return sorted(findings, key=lambda finding: (finding.intermittent, -(finding.cost or 0)))

    @property
    def verdict(self) -> str:
        causes = ", ".join(finding.cause for finding in self.findings)
        stopped = " Stopped early." if self.status != "ok" else ""
        made = sum(check.status != "not checked" for check in self.checks)
        left = len(self.checks) - made
        if causes:
            return f"Found: {causes}.{stopped}"
        if not made:
            return f"Nothing could be checked.{stopped}"
        if left:
            return f"Nothing found in {plural(made, 'check')}; {left} could not be made.{stopped}"
        return f"Nothing found.{stopped}"

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, cause: str) -> Finding:
        name = check_cause(cause)
        missing = unchecked(name, "It was not asked for.")
        return next((c for c in (*self.findings, *self.checks) if c.cause == name), missing)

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

    def _title(self) -> Table:
        return Table(f"{self.subject}: {self.verdict}", notes=self.notes)

    def _other_checks(self, folded: bool = False) -> list[Table]:
        rest = sorted((c for c in self.checks if not c.found), key=lambda check: check.status)
        rows = [(c.cause, c.status, f"{c.evidence} {c.result}".strip()) for c in rest]
        title = "Also checked" if self.findings else "What was checked"
        return [Table(title, rows, ("Cause", "Result", "Evidence"), folded=folded)] if rows else []

    def _tables(self) -> list[Table]:
        return [self._title(), *tables_of(self.findings), *self._other_checks()]

    @property
    def _heading(self) -> str:
        return "Why it is not faster"

    @property
    def _verdict(self) -> str:
        """A cause's name says little, so the costliest comes with its remedy."""
        remedies = (each.advice for each in self.findings[:1] if each.verdict != "refuted")
        return " ".join([self.verdict, *remedies])

    def _measured_by(self) -> list[Run | None]:
        return [self.run]

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        """Each finding is followed by its own picture."""
        blocks = [block for finding in self.findings for block in finding._blocks()]
        return [self._title(), *blocks, *self._other_checks(folded=True)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence for the costliest finding, or for the first check that has any.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        drawn = [check for check in (*self.findings, *self.checks) if check.picture]
        if not drawn:
            raise ConfigError("None of these checks has a picture.")
        return drawn[0].plot(ax)
