"""`Finding`: one cause, and what checking it showed."""

import dataclasses
import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import Table, interval_note
from perfkit.results.page import Block, Chart, Plot
from perfkit.results.page import Reportable as Tabular
from perfkit.results.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
MIN_COST = 0.15  # A smaller share of the time is not worth a finding, nor told from noise.
MIN_GAIN = 1.05
SLOW_LINE = "slow-line"  # The cause of a script's findings, but for a device that did not run.


@dataclass(frozen=True, repr=False)
class Finding(Tabular):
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
        file: For a script, the file that holds the line to mend.
        line: That line's number.
        command: For a script, the `perfkit compare` that tests a mended copy of it.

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

    def tried(self, remedy: str, gain: float, interval: stats.Interval | None) -> "Finding":
        """With the result of applying a remedy and measuring again."""
        low, high = interval or (0, math.inf)
        verdict: Any = "refuted" if high < MIN_GAIN else "inconclusive"
        verdict = "confirmed" if gain >= MIN_GAIN and low > 1 else verdict
        return dataclasses.replace(
            self, remedy=remedy, verdict=verdict, gain=gain, interval=interval
        )

    def raced(self, remedy: str, before: Run, after: Run) -> "Finding":
        """As `tried`, from two interleaved runs."""
        return self.tried(remedy, *stats.paired_ratio(after.round_rates, before.round_rates))

    @property
    def result(self) -> str:
        if self.verdict == "untested":
            hope = "It could gain {:.2f}× at most."
            if self.file:  # Mending one line can make others quicker too.
                hope = "Without this cost, and with the rest as it is, the gain would be {:.2f}×."
            words = [f"Not tried. {hope.format(self.gain)}"] if self.gain else []
            if self.command:
                words.append("Mend a copy, and test it with perfkit compare.")
            return " ".join(words)
        span = interval_note(self.interval)
        gain = f" gave {self.gain:.2f}× the speed{span}" if self.gain else ""
        return f"{self.verdict.title()}: {self.remedy}{gain}."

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
        return [
            Table(title + (f": {self.status}" if not self.found else ""), [r for r in rows if r[1]])
        ]

    def _blocks(self) -> list[Block]:
        return [*self._tables(), *([Plot(self.plot)] if self.picture else [])]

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


def passed(finding: Finding) -> Finding:
    """The finding as clear, since it could not be reproduced."""
    evidence = f"{finding.evidence} It had passed when it was measured again."
    return dataclasses.replace(
        finding, status="clear", evidence=evidence, advice="", cost=None, gain=None
    )
