"""From two sets of runs to a verdict."""

import dataclasses
import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit import stats
from perfkit.engine.tables import Table, cell, number
from perfkit.experiments.layer_errors import NOT_COMPARED, LayerErrors
from perfkit.results import in_words, metrics
from perfkit.results.contention import contention_margin
from perfkit.results.in_words import Facts
from perfkit.results.page import Chart, Plot, Reportable
from perfkit.results.profile import Layer, Profile
from perfkit.results.run import Run
from perfkit.results.run_diff import Difference, differences
from perfkit.results.run_tables import is_paced
from perfkit.stats import Ratio
from perfkit.tasks.agreement import Agreement

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Rounds show the drift of the machine, but not the luck of one compile's place in memory.
COMPILE_NOISE = 0.02
MAX_LAYERS = 10
MAX_LOSS = 0.01  # Of mAP or top-1, before it leads the headline.

LayerChange = tuple[Layer | None, Layer | None]


@dataclass(frozen=True, repr=False)
class Comparison(Reportable):
    """B against A, as `compare` returns it.

    Attributes:
        verdict: `same` (within ±5%), `faster`, `slower` or `inconclusive`.
        ratio: B's FPS over A's.
        interval: The ratio's 95% interval.
        headline: Any loss of accuracy, and then the verdict and the ratio.
        differences: Each setting or version that differs, with its two values.
        layers: Each layer in A and in B, the biggest change of time first.
        layer_errors: If one side is quantised, where its error enters. It has a `plot()`.
        agreement: How closely B's predictions follow A's, if both were measured now.
        results: How the results differ, or why that is not known, in words.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> pk.compare(run, run).ratio
        1.0
    """

    a: tuple[Run, ...]
    b: tuple[Run, ...]
    ratio: float
    interval: stats.Interval | None
    method: str
    agreement: Agreement | None = None
    busier: str | None = None  # A or B, if the machine alone could explain that side's loss.
    status: str = "ok"
    unchecked: str = "they were not looked at"  # Why there is no agreement.
    layer_errors: LayerErrors = NOT_COMPARED

    _if_stopped = "Stopped early. The verdict covers the rounds that had finished."

    @property
    def verdict(self) -> str:
        """`same` (within ±5%), `faster`, `slower` or `inconclusive`."""
        return Ratio(self.ratio, self.interval).verdict

    @property
    def differences(self) -> list[Difference]:
        return differences([self.a[0], self.b[0]])

    @property
    def layers(self) -> list[LayerChange]:
        """Each layer in A and in B, the biggest change of time first. Both need a profile."""
        before, after = self.a[0].profile, self.b[0].profile
        if before and after and before.total_ms and after.total_ms:
            return _layer_changes(before, after)
        return []

    @property
    def headline(self) -> str:
        a, b = (runs[0].quality for runs in (self.a, self.b))
        if a and b and a.scope and a.scope == b.scope and a.value - b.value > MAX_LOSS:
            return f"B loses accuracy: {b}, down from {a.value:.3f}. {self._speed}"
        return self._speed

    @property
    def _measure(self) -> str:
        return "the FPS"

    @property
    def _speed(self) -> str:
        words = {"same": "B is the same as A", "inconclusive": "Inconclusive"}
        start = words.get(self.verdict, f"B is {self.verdict} than A")
        if self.busier and self.verdict == "inconclusive":
            seen = f"B gave {self.ratio:.2f}× the FPS"
            return f"{start}: the machine was busier for {self.busier}. {seen}"
        return f"{start}: {Ratio(self.ratio, self.interval).times(self._measure)}{self._catch}"

    @property
    def _catch(self) -> str:
        """What a reader of the speed alone must not miss."""
        found = self.agreement
        if not found or found.is_enough:
            return ""
        if (found.lost or 0) >= 0.05:
            return f", but {found.lost:.0%} of A's boxes are gone"
        return ", but its results differ"

    @property
    def results(self) -> str:
        """How B's results differ from A's, or why that is not known."""
        found, (a, b) = self.agreement, (runs[0].quality for runs in (self.a, self.b))
        scored = f"A has {a}, and B {b}. " if a and b else ""
        if a and b and a.scope != b.scope:
            scored += "Those are over different images or classes, and cannot be compared. "
        if not found or found.value is None:
            return f"{scored}The results were not compared: {found or self.unchecked}."
        gone = f" {found.lost:.0%} of A's boxes are gone." if found.lost else ""
        return f"{scored}B agrees with A: {found}, by {found.measure}.{gone}"

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "verdict": self.verdict,
            "ratio": self.ratio,
            "interval": self.interval,
            "method": self.method,
            "busier": self.busier,
            "status": self.status,
            "agreement": self.agreement and self.agreement.value,
            "results": self.results,
            "quality": [runs[0].quality and vars(runs[0].quality) for runs in (self.a, self.b)],
            "differences": [{"what": what, "a": a, "b": b} for what, (a, b) in self.differences],
            "layers": [{"a": a and vars(a), "b": b and vars(b)} for a, b in self.layers],
            "layer_errors": [vars(layer) for layer in self.layer_errors],
        }

    def _tables(self) -> list[Table]:
        sides = [metrics.values(runs[0], metrics.SPEED) for runs in (self.a, self.b)]
        rows = list(zip(metrics.headings(metrics.SPEED), *sides, strict=True))
        rows[0] = (rows[0][0], mean_fps(self.a), mean_fps(self.b))  # Over all of a side's runs.
        notes = [self.method, *self._stop_notes, self.results]
        facts = [(what, *values) for what, values in self.differences]
        nothing = [] if facts else ["Nothing that was recorded."]
        tables = [
            Table(self.headline, rows, ("", "A", "B"), notes),
            Table("What differs", facts, ("", "A", "B"), nothing),
        ]
        if changes := self.layers[:MAX_LAYERS]:
            lines = [(_name(a, b), a and a.ms, b and b.ms, _change(a, b)) for a, b in changes]
            header = ("Layer", "A ms", "B ms", "Also")
            noise = self.verdict not in ("faster", "slower")
            tables.append(Table("Layers that changed most", lines, header, folded=noise))
        return tables + ([] if self.layer_errors is NOT_COMPARED else self.layer_errors._tables())

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot), *self.layer_errors._plots()]

    @property
    def _verdict(self) -> str:
        a, b = self.a[0], self.b[0]
        said = [self.headline]
        if a.quality and b.quality and a.quality.scope == b.quality.scope:
            said.append(f"A has {a.quality}, and B {b.quality}")
        elif self.agreement and self.agreement.value is not None:
            said.append(f"Agreement of B's results with A's: {self.agreement.in_brief}")
        else:
            said.append(self.results.rstrip("."))
        return ". ".join(said) + "."

    def _facts(self) -> Facts:
        a, b = (in_words.facts(side) for side in (self.a, self.b))
        return {
            name: a[name]
            if a.get(name) == b.get(name)
            else f"A: {cell(a.get(name))}. B: {cell(b.get(name))}."
            for name in a | b
        }

    def _measured_by(self) -> list[Run]:
        return [self.a[0], self.b[0]]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the FPS of each round, or of each run.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        series = {}
        for name, runs in (("A", self.a), ("B", self.b)):
            rates = runs[0].round_rates if len(runs) == 1 else [run.fps or 0.0 for run in runs]
            series[f"{name}: {number(mean_fps(runs))} FPS"] = (range(1, len(rates) + 1), rates)
        across = "round" if len(self.a) == len(self.b) == 1 else "run"
        return Chart("lines", self.headline, across, "frames a second", series).plot(ax)


def mean_fps(runs: Sequence[Run]) -> float:
    return stats.geometric_mean([run.fps or 0.0 for run in runs])


def judge(
    a: Sequence[Run], b: Sequence[Run], noise: float, agreement: Agreement | None = None
) -> Comparison:
    """Compare by the soundest method that the runs allow."""
    together = bool(a[0].series) and a[0].series == b[0].series and len(a) == len(b) == 1
    ratio, method = _speed_ratio(a, b, noise, together)
    busier = None
    if ratio.interval and not together:
        (down, for_a), (up, for_b) = contention_margin(a, b), contention_margin(b, a)
        ratio = ratio.widened(down, up)
        for side, evidence, lost in (("A", for_a, ratio.value > 1), ("B", for_b, ratio.value < 1)):
            if evidence:
                method += f" For {side}, {evidence}; the interval allows for that."
                busier = side if lost else busier
    result = Comparison(tuple(a), tuple(b), ratio.value, ratio.interval, method, agreement, busier)
    if agreement and not agreement.frames and agreement.value is None:
        return dataclasses.replace(result, agreement=None, unchecked=agreement.text)
    return result


def _speed_ratio(
    a: Sequence[Run], b: Sequence[Run], noise: float, together: bool
) -> tuple[Ratio, str]:
    """B's FPS over A's, and the method in words."""
    value = mean_fps(b) / mean_fps(a)
    ours, theirs = b[0].round_rates, a[0].round_rates
    if any(map(is_paced, (*a, *b))):
        method = "A live or paced run's FPS is set by its source. Compare runs on a file instead."
        return Ratio(value), method
    if together and len(ours) == len(theirs) > 1:
        paired = stats.paired_ratio(ours, theirs)
        ratio = Ratio.with_margins(paired.value, paired.margin, math.log1p(COMPILE_NOISE))
        return ratio, f"The two were interleaved, in {len(ours)} shuffled rounds."
    if min(len(a), len(b)) >= 3:
        sides = [[run.fps or 0.0 for run in runs] for runs in (a, b)]
        margins = [Ratio(1, stats.interval(1, rates)).margin for rates in sides]
        method = f"From {len(a)} runs of A and {len(b)} of B, whose spread stands for the drift."
        return Ratio.with_margins(value, *margins), method
    if all(run.fps_interval for run in (*a, *b)):
        margins = [
            statistics.fmean(Ratio(run.fps or 1, run.fps_interval).margin for run in runs)
            for runs in (a, b)
        ]
        method = (
            f"The two were measured at different times, so {noise:.0%} is allowed for the "
            "machine's drift. To see less, compare the models now, or give three runs a side."
        )
        return Ratio.with_margins(value, *margins, math.log1p(noise)), method
    return Ratio(value), "A side has too few samples, or none, so there is no interval."


def _layer_changes(before: Profile, after: Profile) -> list[LayerChange]:
    shared = {layer.name for layer in before.layers} & {layer.name for layer in after.layers}

    def keyed(profile: Profile) -> dict[tuple[str, int], Layer]:
        """A layer that the runtime made up gets a new number in its name at each compile."""
        seen: Counter[str] = Counter()
        layers = {}
        for layer in profile.layers:
            name = layer.name if layer.name in shared else re.sub(r"_\d+", "", layer.name)
            seen[name] += 1
            layers[name, seen[name]] = layer
        return layers

    old, new = keyed(before), keyed(after)
    pairs = [(old.get(key), new.get(key)) for key in old | new]
    return sorted(pairs, key=lambda p: -abs((p[0].ms if p[0] else 0) - (p[1].ms if p[1] else 0)))


def _name(a: Layer | None, b: Layer | None) -> str:
    return next(layer.name for layer in (a, b) if layer)


def _change(a: Layer | None, b: Layer | None) -> str:
    if not a or not b:
        return f"only in {'A' if a else 'B'}"
    fields = ((getattr(a, name), getattr(b, name)) for name in ("device", "precision", "kernel"))
    return ", ".join(f"{cell(old)} → {cell(new)}" for old, new in fields if old != new)
