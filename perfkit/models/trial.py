"""Trying guesses at a detector's layout on a real frame."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from perfkit import artifacts
from perfkit.errors import PerfkitError
from perfkit.models import ir
from perfkit.tasks import raw_outputs
from perfkit.tasks.detection import Detection, Verdict
from perfkit.tensors import Port
from perfkit.video.source import SAMPLE_VIDEO, Source
from perfkit.worker import Worker

RECIPE = 1  # Part of the key: raise it when a verdict's rules change.
TIMEOUT_S = 120


def verdicts(
    path: Path, model_hash: str, image: Port, tasks: Sequence[Detection]
) -> Mapping[str, Verdict] | None:
    """Each task's verdict by its name, or `None` if the model does not run on the CPU.

    It is found once, in a process of its own: a compile here would flatter the next one's time.
    """

    def judge(folder: Path) -> None:
        try:
            with Worker() as worker:
                found = worker.call(_judged, path, image, tasks, timeout=TIMEOUT_S)
        except PerfkitError:
            found = None
        (folder / "verdicts.json").write_text(json.dumps(found))

    try:
        folder = artifacts.cached("trials", (RECIPE, model_hash, list(map(repr, tasks))), judge)
    except PerfkitError:  # perfkit's home cannot be written.
        return None
    return json.loads((folder / "verdicts.json").read_text())


def _judged(path: Path, image: Port, tasks: Sequence[Detection]) -> dict[str, Verdict]:
    graph = ir.read(path)
    ir.reshape(graph, [image], path.stem)
    compiled = ir.core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    with Source(SAMPLE_VIDEO) as source:
        frame = next(source.frames())
    found = {}
    for task in tasks:
        view = task._view(frame, image)
        outputs = compiled(task._pixel_input(image).apply(task.prepare(view))).to_tuple()
        found[task.name] = task.verdict(raw_outputs.split(outputs, image.dims[0])[0], view)
    return found
