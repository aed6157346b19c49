"""What a script's model does alone, on each device and under each hint."""

import contextlib
from typing import Any

from perfkit import runtimes
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.errors import ModelError
from perfkit.experiments.interleave import for_seconds
from perfkit.experiments.session_pool import SessionPool
from perfkit.models.load import load_model
from perfkit.models.model import Model
from perfkit.results.run import Run

SECONDS_EACH = 1.0


def best_alone(facts: dict[str, Any], shape: list[int] | None, pool: SessionPool) -> Run:
    """The fastest run of the model's file in OpenVINO, at the shape that the script gave it."""
    model = _at(load_model(facts["file"]), shape or [])
    devices = [each.name for each in runtimes.devices()._supported if "NPU" not in each.name]
    configs = [Config(device=d, hint=h) for d in devices for h in ("latency", "throughput")]
    measures = [pool.model_only(Workload.of(model, config)) for config in configs]
    outcome = for_seconds(measures, SECONDS_EACH * len(configs))
    outcome.check()
    return max(outcome.paired(), key=lambda run: run.fps or 0)


def _at(model: Model, shape: list[int]) -> Model:
    if len(shape) == 4:
        for dims in (shape, [shape[0], shape[3], *shape[1:3]]):  # It may take pixels as they come.
            with contextlib.suppress(ModelError):
                return model.reshape(dims)
    return model.fixed(frame_size=(shape[1], shape[0]) if len(shape) in (2, 3) else None)
