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
        passes: list[list[Layer]] = []
        until = clock() + ENOUGH_S
        while len(passes) < LEAST_PASSES or (len(passes) < MOST_PASSES and clock() < until):
            session.infer()
            passes.append(session.layers())
    times: dict[str, list[float]] = {}
    for layer in (layer for layers in passes for layer in layers):
        times.setdefault(layer.name, []).append(layer.ms)
    return Profile(
        tuple(dataclasses.replace(x, ms=statistics.median(times[x.name])) for x in passes[-1])
    )
