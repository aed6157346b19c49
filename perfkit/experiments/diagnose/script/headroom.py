"""What could be had from a script's model: its speed alone, and the commands to try next."""

import contextlib
import math
import os
import shlex
from pathlib import Path
from typing import Any

from perfkit import runtimes
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.errors import ModelError, PerfkitError
from perfkit.experiments.diagnose.finding import MIN_COST
from perfkit.experiments.interleave import for_seconds
from perfkit.experiments.session_pool import SessionPool
from perfkit.models.load import load_model
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.tables import number

SECONDS_EACH = 1.0


def model_at(file: str, shape: list[int]) -> Model:
    """The model's file, at the shape that the script gave it."""
    model = load_model(file)
    if len(shape) == 4:
        for dims in (shape, [shape[0], shape[3], *shape[1:3]]):  # It may take pixels as they come.
            with contextlib.suppress(ModelError):
                return model.reshape(dims)
    return model.fixed(frame_size=(shape[1], shape[0]) if len(shape) in (2, 3) else None)


def best_alone(model: Model, pool: SessionPool) -> Run:
    """The model's fastest run in OpenVINO, on each device and under each hint."""
    devices = [each.name for each in runtimes.devices()._supported if "NPU" not in each.name]
    configs = [Config(device=d, hint=h) for d in devices for h in ("latency", "throughput")]
    measures = [pool.model_only(Workload.of(model, config)) for config in configs]
    outcome = for_seconds(measures, SECONDS_EACH * len(configs))
    outcome.check()
    return max(outcome.paired(), key=lambda run: run.fps or 0)


def in_words(model: dict[str, Any], rate: float, alone: Run | None) -> str:
    """Whether a faster model would help. `rate` is its inputs for each second of its share."""
    share, limit = model["share"], model["ceiling"] or math.inf
    most = f"about {limit:.2f}× at most" if limit < 20 else "nearly in step"
    beside = ", with other work beside it" if share > 1.05 - 1 / limit else ""
    words = (
        f"{model['name']} takes {share:.0%} of the time{beside}, so a faster model or device would "
        f"gain {most}."
    )
    if not alone or not alone.fps:
        return words
    precision = "int8" if model["precision"] == "int8" else alone.obtained.precision
    words += (
        f" Alone, its file does {number(alone.fps)} FPS in OpenVINO on {alone.obtained.device}, "
        f"under {(alone.config.hint or '').upper()} in {precision}."
    )
    gain = min(limit, 1 / (1 - share + share * rate / alone.fps))
    if gain < 1 + MIN_COST:
        return f"{words} That speed would gain this program little."
    needs = ", with several frames in flight," if alone.obtained.requests > 1 else ""
    return f"{words} At that speed{needs} the program would be up to {gain:.2f}× as fast."


def commands(facts: dict[str, Any], model: Model | None, video: str | None) -> list[str]:
    """`tune` and `export`, as far as they can take this model."""
    file, lines = Path(near(facts.get("file") or "")), []
    options, has_task = [], True
    if model:
        has_task = _has_a_task(model)
        if len(model.inputs) == 1 and model.inputs != load_model(facts["file"]).inputs:
            options = ["--shape", ",".join(map(str, model.inputs[0].dims))]
    elif facts.get("library") == "ultralytics" and file.suffix == ".pt":
        lines.append(["yolo", "export", f"model={file}", "format=onnx"])
        file = file.with_suffix(".onnx")
    else:
        return []
    footage = ["--video", near(video)] if video and has_task else []
    lines.append(["perfkit", "tune", str(file), *footage, *options])
    if has_task:
        lines.append(
            ["perfkit", "export", str(file), "--out", f"{file.stem}-app", *footage, *options]
        )
    return [shlex.join(words) for words in lines]


def _has_a_task(model: Model) -> bool:
    with contextlib.suppress(PerfkitError):
        return model.task is not None
    return False


def near(path: str) -> str:
    """As it would be typed in this folder."""
    inside = path and Path(path).is_relative_to(Path.cwd())
    return os.path.relpath(path) if inside else path
