"""Trying readings of a detector's outputs on real frames, in a process of its own.

A compile in the caller's process would flatter the time of the next one.
"""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from perfkit import artifacts
from perfkit.engine.errors import PerfkitError
from perfkit.engine.frame import Frame
from perfkit.engine.predictor import split
from perfkit.engine.task import BuiltIn, View, inputs_of
from perfkit.engine.tensors import Array, Port, image_of
from perfkit.footage import sample_frame
from perfkit.models import ir
from perfkit.tasks import proof
from perfkit.tasks.proof import Evidence
from perfkit.worker import Worker

RECIPE = 4  # Part of the key: raise it when the rules of `proof` change.
TIMEOUT_S = 120
OWN_FRAMES = 6

Readings = Sequence[Sequence[BuiltIn]]


def evidence(
    path: Path, model_hash: str, ports: Sequence[Port], own: Sequence[Frame], readings: Readings
) -> list[list[Evidence]] | None:
    """What the sample clip shows, or unless that is strong, what the user's `own` frames do.

    It is `None` if the model did not run on the CPU in time. That is tried again the next time.
    """

    def on(frames: Sequence[Frame]) -> list[list[Evidence]]:
        def run() -> Any:
            with Worker() as worker:
                return worker.call(_gathered, path, ports, frames, readings, timeout=TIMEOUT_S)

        pictures = artifacts.digest_of_arrays(plane for frame in frames for plane in frame.planes)
        key = RECIPE, model_hash, readings, pictures
        found = json.loads(artifacts.cached_text("trials", key, lambda: json.dumps(run())))
        return [
            [Evidence(**each | {"on_own_frames": bool(frames)}) for each in group]
            for group in found
        ]

    try:
        found = on(())
        if not own or any(each.strong for group in found for each in group):
            return found
        theirs = on(own)
        shows = any(
            each.boxes or each.weight or each.impossible for group in theirs for each in group
        )
        return theirs if shows else found
    except PerfkitError:
        return None


def _gathered(path: Path, ports: Sequence[Port], own: Sequence[Frame], readings: Readings) -> Any:
    graph = ir.read(path)
    ir.reshape(graph, ports, path.stem)
    image = image_of(ports)
    compiled = ir.core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    answers: dict[object, list[Array]] = {}  # Several layouts prepare a frame alike.

    def infer(task: BuiltIn, frame: Frame) -> tuple[list[Array], View]:
        view, scaling = task._view(frame, image), task._pixel_input(image)
        key = frame, task.color, task.resize, task._padding, scaling
        if key not in answers:
            values = inputs_of(task, view, scaling.apply(task.prepare(view)), ports)
            outputs = compiled([np.resize(v, p.dims) for v, p in zip(values, ports, strict=True)])
            answers[key] = split(outputs.to_tuple(), image.dims[0])[0]
        return answers[key], view

    found = proof.gather(readings, own or [sample_frame()], infer)
    return [[dataclasses.asdict(each) for each in group] for group in found]
