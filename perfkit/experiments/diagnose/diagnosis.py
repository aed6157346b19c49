"""`Diagnosis`: what `diagnose` returns."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import Table, plural
from perfkit.experiments.diagnose.checks import check_cause
from perfkit.experiments.diagnose.finding import Finding, unchecked
from perfkit.results.page import Block
from perfkit.results.page import Reportable as Tabular
from perfkit.results.run import Run
from perfkit.results.run_tables import machine_tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Diagnosis(Tabular):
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
        found = (check for check in self.checks if check.found)
        return sorted(found, key=lambda finding: (finding.intermittent, -(finding.cost or 0)))

    @property
    def verdict(self) -> str:
        causes = ", ".join(finding.cause for finding in self.findings)
        stopped = " Stopped early." if self.status != "ok" else ""
        made = sum(check.status != "not checked" for check in self.checks)
        if causes or not made:
            return (f"Found: {causes}." if causes else "Nothing could be checked.") + stopped
        if left := len(self.checks) - made:
            checks = f"{plural(made, 'check')}"
            return f"Nothing found in {checks}; {left} could not be made.{stopped}"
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

    def _tables(self) -> list[Table]:
        rest = sorted((c for c in self.checks if not c.found), key=lambda check: check.status)
        rows = [(c.cause, c.status, f"{c.evidence} {c.result}".strip()) for c in rest]
        tables = [Table(f"{self.subject}: {self.verdict}", notes=self.notes)]
        tables += [table for finding in self.findings for table in finding._tables()]
        title = "Also checked" if self.findings else "What was checked"
        return tables + ([Table(title, rows, ("Cause", "Result", "Evidence"))] if rows else [])

    @property
    def _heading(self) -> str:
        return "Why it is not faster"

    def _blocks(self) -> list[Block]:
        title, *rest = self._tables()
        found = [block for finding in self.findings for block in finding._blocks()]
        others = [dataclasses.replace(table, folded=True) for table in rest[len(self.findings) :]]
        return [title, *found, *others, *machine_tables(self.run)]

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
