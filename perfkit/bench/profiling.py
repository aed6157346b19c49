"""The per-layer profile. It is a pass of its own, since timing layers slows them."""

import dataclasses
import statistics
import time
import warnings
from typing import Any

from perfkit.bench.filling import open_filled
from perfkit.config import Config
from perfkit.errors import PerfkitWarning
from perfkit.models.loading import ModelLike, load_with
from perfkit.results.layers import Layer, Profile

LEAST_PASSES, MOST_PASSES, ENOUGH_S = 3, 30, 1.0


def profile(
    model: ModelLike, *, config: Config | None = None, inputs: Any = None, **settings: Any
) -> Profile:
    """Each layer's time, device, precision and kernel. The arguments are those of `benchmark`."""
    loaded, asked = load_with(model, config, settings)
    clock = time.perf_counter
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PerfkitWarning)  # The profile itself shows what ran.
        opened = open_filled(loaded, asked, inputs, False, lambda _: None, clock, layers=True)
    with opened.session as session:
        session.infer()
        start = clock()
        session.infer()
        passes = min(MOST_PASSES, max(LEAST_PASSES, round(ENOUGH_S / (clock() - start))))
        seen: dict[str, list[Layer]] = {}
        for layer in session.layers(passes):
            seen.setdefault(layer.name, []).append(layer)
    return Profile(
        tuple(
            dataclasses.replace(same[-1], ms=statistics.median(layer.ms for layer in same))
            for same in seen.values()
        )
    )
