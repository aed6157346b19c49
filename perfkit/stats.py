"""The statistics behind every figure."""

import math
from collections.abc import Sequence

import numpy as np

from perfkit.engine.tensors import Array

# A figure has settled when its 95% interval lies within this share of it.
SETTLED_WITHIN = 0.05

# Two-sided 95% points of Student's t, by degrees of freedom from 1.
_T95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
_BINS_PER_E = 100

Interval = tuple[float, float]


def percentile(values: Array, q: float, weights: Array | None = None) -> float | None:
    """The `q`th percentile, or `None` unless at least one sample can lie beyond it."""
    count = len(values) if weights is None else int(weights.sum())
    if count * min(q, 100 - q) < 100 - 1e-9:
        return None
    if weights is None:
        return float(np.percentile(values, q))
    return float(np.percentile(values, q, weights=weights, method="inverted_cdf"))


def interval(centre: float, rates: Sequence[float]) -> Interval | None:
    """The 95% interval of a rate, from repeats of it. Rates vary by factors, hence the logs."""
    freedom = len(rates) - 1
    if freedom < 1:
        return None
    t = _T95[freedom - 1] if freedom <= len(_T95) else 1.96 + 2.7 / freedom
    factor = math.exp(t * float(np.std(np.log(rates), ddof=1)) / math.sqrt(len(rates)))
    return centre / factor, centre * factor


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, Interval | None]:
    """Ours over theirs, with a 95% interval, from rates that were measured in the same rounds."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    centre = geometric_mean(ratios)
    return centre, interval(centre, ratios)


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
