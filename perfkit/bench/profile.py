"""The per-layer profile. It is a pass of its own, since timing layers slows them."""

import dataclasses
import statistics
import time
import warnings
from typing import Any, Unpack

from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.errors import PerfkitWarning
from perfkit.ipython import stoppable
from perfkit.machine import cpu
from perfkit.models.load import ModelLike, load_for_model_only
from perfkit.results.contention import WARNS_AFTER_S, Contention
from perfkit.results.profile import Layer, Profile
from perfkit.settings import Settings, lists_settings

MIN_PASSES, MAX_PASSES, ENOUGH_S = 3, 30, 1.0


@stoppable
@lists_settings
def profile(
    model: ModelLike,
    *,
    config: Config | None = None,
    inputs: Any = None,
    **settings: Unpack[Settings],
) -> Profile:
    """Time each layer of a model.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        config: Settings as one `Config`. Keywords override it.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Profile`, with each layer's time, device, precision and kernel.

    Example:
        >>> layers = pk.profile("model.xml", device="CPU")
        >>> list(layers.by("device"))
        ['CPU']
    """
    return time_layers(Workload.of(*load_for_model_only(model, config, settings), inputs))


def time_layers(workload: Workload) -> Profile:
    """`profile`, for arguments that are already checked."""
    clock = time.perf_counter
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PerfkitWarning)  # The profile itself shows what ran.
        compiled = workload.compile(layers=True)
    with compiled.session as session:
        session.infer()
        before, start = cpu.CpuTimes.now(), clock()
        session.infer()
        passes = min(MAX_PASSES, max(MIN_PASSES, round(ENOUGH_S / (clock() - start))))
        seen: dict[str, list[Layer]] = {}
        for layer in session.layers(passes):
            seen.setdefault(layer.name, []).append(layer)
        while clock() - start < WARNS_AFTER_S:  # Or a busy machine could not be told.
            session.infer()
        warning = Contention.since(before).warning
    layers = tuple(
        dataclasses.replace(same[-1], ms=statistics.median(layer.ms for layer in same))
        for same in seen.values()
    )
    return Profile(layers, (warning,) if warning else ())
