"""What a reader of a script's diagnosis should know beside its findings, and what to try next."""

import contextlib
import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfkit import runtimes
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine.errors import ModelError, PerfkitError
from perfkit.engine.tables import number
from perfkit.experiments.diagnose.diagnosis import MIN_COST
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.findings import changes_of_size
from perfkit.experiments.diagnose.script.ledger import Entry
from perfkit.experiments.diagnose.script.parts import ORDINARY, main_line
from perfkit.experiments.interleave import SessionPool, for_seconds
from perfkit.models.load import load_model
from perfkit.models.model import Model
from perfkit.results.run import Run

PILES_UP = "Work piles up in a queue, so the speed is that of the threads which take it from there."
_UNSEEN = (
    "perfkit knows the calls of OpenVINO, ONNX Runtime, OpenCV, PyTorch, Ultralytics, TensorFlow, "
    "TFLite, MediaPipe, TensorRT, Paddle and ncnn."
)

SECONDS_EACH = 1.0


def notes_of(seen: Attribution) -> Iterator[str]:
    recording = seen.recording
    yield from recording.notes
    if recording.contention and recording.contention.warning:
        yield recording.contention.warning
    if not recording.has_clocks:
        yield "Threads have no fine CPU clock here, so a line that waits may seem to work."
    if not seen.calls and recording.status != "error":
        yield _UNSEEN
    if seen.frames and not seen.can_be_judged:
        yield "Its loop did not run for long enough to judge its lines. Give it more frames."
    if seen.done < 1:
        yield PILES_UP
    if seen.counted == "read" and seen.videos > 1:
        yield f"It reads {seen.videos} videos side by side, and the FPS is that of one of them."
    yield from _beside(seen)
    for name, spent in recording.programs.items():
        if spent >= MIN_COST * recording.seconds:
            yield f"It started {name}, which used {number(spent)} s of CPU time."
    for key, facts in recording.models.items():
        if facts.get("unsynchronized"):
            yield f"No wait for {facts['name']} was seen, so a later line has its time."
        changes = changes_of_size(seen.calls_of(key))
        if len(changes) > 1 and all(changed for _, changed in changes):
            yield (
                f"The input of {facts['name']} has another size on each call. A runtime may plan "
                "again for each, which this run cannot show. If you can, use one size."
            )
    if seen.frames and seen.unit == "input":
        name = recording.models[seen.calls[0].model]["name"]
        yield f"The inputs of {name} are counted. That is the FPS only if each is one frame."
    if recording.status == "limit":
        yield "The script was stopped at the time limit, as if by Ctrl-C."


def _unwaited(seen: Attribution) -> dict[Entry, float]:
    """The work that the model's threads did not wait for."""
    ledger, waiting = seen.ledger, ("idle", "sleep", "camera", "user", "infer", "wait")
    return {
        entry: seconds - ledger.blamed.get(entry, 0)
        for entry, seconds in ledger.spent.items()
        if entry.stack.places and entry.activity not in waiting
    }


def _beside(seen: Attribution) -> Iterator[str]:
    unwaited = _unwaited(seen)
    share = seen.ledger.share(sum(unwaited.values()))
    if seen.frames and share >= 0.5:
        place, _ = main_line(seen, unwaited)
        yield (
            f"Other work runs beside the model {min(share, 1):.0%} of the time, most of all at "
            f"{place}. It is not in the shares, but it takes the processor from the rest."
        )


def gil_warning(seen: Attribution) -> str:
    """Plain Python on another thread makes every call of its process slower."""
    inferring = {call.thread for call in seen.calls}
    processes = {process for process, _ in inferring}
    rows = (row for rows in seen.recording.slots.values() for row in rows)
    theirs = {r.stack for r in rows if r.thread[0] in processes and r.thread not in inferring}
    plain = {
        entry: seconds
        for entry, seconds in _unwaited(seen).items()
        if entry.stack in theirs and not entry.activity and not entry.stack.call
    }
    share = seen.ledger.share(sum(plain.values()))
    if not seen.frames or share < ORDINARY:
        return ""
    place, _ = main_line(seen, plain)
    return (
        f"Another thread runs plain Python {min(share, 1):.0%} of the time, at {place}. It holds "
        "the GIL, so the shares include waiting for it, and without perfkit that wait is longer."
    )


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
    if video and has_task:
        options = ["--video", near(video), *options]
    lines.append(["perfkit", "tune", str(file), *options])
    if has_task:
        lines.append(["perfkit", "export", str(file), "--out", f"{file.stem}-app", *options])
    return [shlex.join(words) for words in lines]


def _has_a_task(model: Model) -> bool:
    with contextlib.suppress(PerfkitError):
        return model.task is not None
    return False


def near(path: str) -> str:
    """As it would be typed in this folder."""
    inside = path and Path(path).is_relative_to(Path.cwd())
    return os.path.relpath(path) if inside else path
