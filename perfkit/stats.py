"""The statistics behind every figure."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from perfkit.engine.tensors import Array

# A figure has settled when its 95% interval lies within this share of it.
SETTLED_WITHIN = 0.05
# Two speeds are the same when the interval of their ratio lies within this of 1.
SAME_WITHIN = 0.05

# Two-sided 95% points of Student's t, by degrees of freedom from 1.
_T95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
_BINS_PER_E = 100

Interval = tuple[float, float]


class Ratio(NamedTuple):
    """One speed over another, with its 95% interval. Every "is B faster?" is answered here."""

    value: float
    interval: Interval | None = None

    def outcome(self, worth: float = 1) -> Literal["confirmed", "refuted", "inconclusive"]:
        """Whether there is a gain, where one under the factor `worth` does not count.

        It is confirmed if it is that large and its interval is above 1, and refuted if its interval
        is below `worth`. Without an interval it is neither.
        """
        low, high = self.interval or (0, math.inf)
        if low > 1 and self.value >= worth:
            return "confirmed"
        return "refuted" if high < worth else "inconclusive"

    def surely_gains(self, worth: float = 1) -> bool:
        return self.outcome(worth) == "confirmed"

    @property
    def verdict(self) -> str:
        """`same`, `faster`, `slower` or `inconclusive`."""
        low, high = self.interval or (0, math.inf)
        if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
            return "same"
        return {"confirmed": "faster", "refuted": "slower"}.get(self.outcome(), "inconclusive")

    @property
    def margin(self) -> float:
        """Half the interval's width, as a logarithm. Without an interval it is infinite."""
        return math.log(self.interval[1] / self.value) if self.interval else math.inf

    @classmethod
    def with_margins(cls, value: float, *margins: float) -> "Ratio":
        """Independent uncertainties, as logarithms, add in quadrature."""
        factor = math.exp(math.hypot(*margins))
        return cls(value, (value / factor, value * factor))

    def widened(self, down: float = 1, up: float = 1) -> "Ratio":
        """With the ends of its interval moved outwards by these factors."""
        bounds = self.interval and (self.interval[0] / down, self.interval[1] * up)
        return Ratio(self.value, bounds)

    def times(self, what: str = "") -> str:
        """In a sentence: `1.20× the FPS (95% interval 1.10 to 1.31)`."""
        words = f"{self.value:.2f}× {what}".rstrip()
        if not self.interval:
            return words
        return f"{words} (95% interval {self.interval[0]:.2f} to {self.interval[1]:.2f})"


def percentile(values: Array, q: float, weights: Array | None = None) -> float | None:
    """The `q`th percentile, or `None` unless at least one sample can lie beyond it."""
    count = len(values) if weights is None else int(weights.sum())
    if count * min(q, 100 - q) < 100 - 1e-9:
        return None
    if weights is None:
        return float(np.percentile(values, q))
    order = np.argsort(values)  # NumPy 1 has no weighted percentile.
    return float(values[order][np.cumsum(weights[order]).searchsorted(count * q / 100)])


def interval(centre: float, rates: Sequence[float]) -> Interval | None:
    """The 95% interval of a rate, from repeats of it. Rates vary by factors, hence the logs."""
    freedom = len(rates) - 1
    if freedom < 1:
        return None
    factor = math.exp(_t95(freedom) * float(np.std(np.log(rates), ddof=1)) / math.sqrt(len(rates)))
    return centre / factor, centre * factor


def _t95(freedom: int) -> float:
    return _T95[freedom - 1] if freedom <= len(_T95) else 1.96 + 2.7 / freedom


def share_interval(hits: Array, totals: Array, most: float) -> Interval:
    """The 95% interval of a share, from its counts in clusters whose members are alike.

    It is Wilson's, with the correction for continuity, for as many independent trials as would
    vary as the clusters do (Korn and Graubard). They count as no more than `most`.
    """
    hits, totals = hits[totals > 0], totals[totals > 0]
    count, z = len(totals), 1.96
    if count < 2:
        return 0.0, 1.0
    share = hits.sum() / totals.sum()
    variance = count / (count - 1) * np.sum((hits - share * totals) ** 2) / totals.sum() ** 2
    trials = most
    if variance > 1e-12:
        trials = min(most, share * (1 - share) / variance * (z / _t95(count - 1)) ** 2)

    def lower_end(of: float) -> float:
        of = max(0.0, of - 0.5 / trials)
        spread = z * math.sqrt(of * (1 - of) / trials + (z / trials / 2) ** 2)
        return max(0.0, float(of + z * z / trials / 2 - spread) / (1 + z * z / trials))

    return float(lower_end(share)), float(1 - lower_end(1 - share))


def stratified(sizes: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """About `count` places, spread over all, each with a chance that follows its size.

    Also gives how many places each one stands for. The steps between them are random, so that they
    cannot keep time with a stride.
    """
    if count >= len(sizes):
        return np.arange(len(sizes)), np.ones(len(sizes))
    certain = np.zeros(len(sizes), bool)
    while True:
        left = count - int(certain.sum())
        chances = np.where(certain, 0, sizes) * left / sizes[~certain].sum()
        if chances.max() < 1:
            break
        certain |= chances >= 1
    drawn = np.searchsorted(np.cumsum(chances), np.arange(left) + rng.random(left))
    weights = certain.astype(float)
    np.add.at(weights, drawn, 1 / chances[drawn])
    return np.flatnonzero(weights), weights[weights > 0]


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Ratio:
    """Ours over theirs, with a 95% interval, from rates that were measured in the same rounds."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    centre = geometric_mean(ratios)
    return Ratio(centre, interval(centre, ratios))


def unpaired_ratio(
    ours: float, our_bounds: Interval | None, theirs: float, their_bounds: Interval | None
) -> Ratio:
    """Ours over theirs. Its interval is clear of 1 only if their two intervals do not overlap."""
    if not our_bounds or not their_bounds:
        return Ratio(ours / theirs)
    return Ratio(ours / theirs, (our_bounds[0] / their_bounds[1], our_bounds[1] / their_bounds[0]))


def settled(centre: float, bounds: Interval | None) -> bool:
    return bounds is not None and bounds[1] <= centre * (1 + SETTLED_WITHIN)


def block_rates(counts: Array, times: Array, group: int, blocks: int = 8) -> list[float]:
    """Rates in consecutive blocks of a curve of work done against time.

    Neighbouring samples are correlated, so an interval needs long blocks. Each holds whole
    `group`s, because requests that run side by side finish in bursts.
    """
    groups = int(counts[-1]) // group
    if groups < 3:
        return []
    edges = np.linspace(0, groups, min(blocks, groups) + 1).round() * group
    spans = np.diff(np.interp(edges, counts, times))
    return list(np.diff(edges) / spans) if spans.min() > 0 else []


def to_bin(nanoseconds: float) -> int:
    """The histogram bin of a duration. Bins are 1% wide."""
    return round(math.log(max(nanoseconds, 1.0)) * _BINS_PER_E)


def from_bins(bins: Array) -> Array:
    return np.exp(bins / _BINS_PER_E)
