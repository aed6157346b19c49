"""Other people's models against a second runtime: `field.py FOLDER… --python PYTHON`.

Each model runs as `stream` runs it by default. The target is that none is wrong without a warning.
PYTHON needs ultralytics, onnxruntime and ai-edge-litert. Ultralytics reads its own exports from
frame to boxes. For any other model the second runtime gives only raw outputs, so that checks the
runtime, and not how perfkit reads them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

import perfkit as pk
from perfkit.bench import session_check
from perfkit.engine.whole_image import Classes
from perfkit.footage import sample
from perfkit.tasks.agreement import agreement, comparable

RIGHT = 0.9  # Of agreement. Two runtimes round an INT8 model differently.


def perfkits(path, frames):
    """The results, their task and port, any warnings, and the seconds that the check took."""
    engines, seconds, check = [], [], session_check._Check.of

    def timed(self, compiled, *args):
        began = time.perf_counter()
        checked = check(self, compiled, *args)
        seconds.append(time.perf_counter() - began)
        engines.append(compiled.model)
        return checked

    with (
        warnings.catch_warnings(record=True, action="always", category=pk.PerfkitWarning) as caught,
        mock.patch.object(session_check._Check, "of", timed),
    ):
        model = pk.load_model(path)
        # A little under the threshold, so that 0.49 on one side is the box of 0.51 on the other.
        weaker = {} if model.task and not model.task.threshold else {"threshold": 0.4}
        found = [result.value for result in pk.stream(frames, model, **weaker)]
    said = [str(each.message) for each in caught if each.category is pk.PerfkitWarning]
    return found, engines[-1], said, sum(seconds)


def peers(python, path, model, frames):
    """The second runtime's name and results, or `None` if there is none for this file."""
    task, port = model.task, model.inputs[0]
    is_ultralytics = "metadata" in task._origins["task"]
    if not is_ultralytics and path.suffix not in (".onnx", ".tflite"):
        return None, None
    views = [task._view(frame, port) for frame in frames]
    with tempfile.TemporaryDirectory() as folder:
        if is_ultralytics:
            for index, frame in enumerate(frames):
                cv2.imwrite(f"{folder}/{index:04}.png", frame.to_bgr())
        else:
            inputs = [task._pixel_input(port).apply(task.prepare(view)) for view in views]
            np.save(f"{folder}/inputs.npy", np.array(inputs, port.numpy_type))
        script = Path(__file__).with_name("field_peer.py")
        subprocess.run([python, script, path, folder], check=True, capture_output=True, text=True)
        answers = json.loads(Path(folder, "answers.json").read_text())
    if not is_ultralytics:
        outputs = ([np.array(each) for each in answer] for answer in answers)
        results = list(map(task.decode, outputs, views))
        return "ONNX Runtime" if path.suffix == ".onnx" else "LiteRT", results
    if task.name == "classification":
        return "Ultralytics", [Classes(np.array(s), np.array(ids), ()) for s, ids in answers]
    return "Ultralytics", [pk.Detections(*answer) for answer in answers]


def outcome_of(path, frames, python):
    try:
        found, model, said, first_s = perfkits(path, frames)
    except pk.PerfkitError as error:
        return "refused", str(error).splitlines()[0][-170:]
    cost = f"The check took {first_s:.2f} s, and then {perfkits(path, frames)[3]:.2f} s."
    peer, expected = peers(python, path, model, frames)
    if not peer:
        return "warned" if said else "not compared", f"No second runtime reads it. {cost}"
    found, expected = (
        [comparable(model.task, each) for each in side] for side in (found, expected)
    )
    same = agreement(found, expected, 0.5)
    details = f"{peer}: {same}. {cost} {' '.join(said)[:120]}"
    if said:
        return "warned", details
    if same.value is None:
        return "not compared", details
    needed = RIGHT if same.value <= 1 else model.task._min_agreement
    return "right" if same.value >= needed else "WRONG IN SILENCE", details


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--video", default=pk.SAMPLE_VIDEO)
    parser.add_argument("--frames", type=int, default=16)
    options = parser.parse_args()
    frames, outcomes = list(sample(options.video, options.frames)), Counter()
    for folder in options.folders:
        for path in sorted(
            f for f in folder.rglob("*") if f.suffix in (".onnx", ".tflite", ".xml")
        ):
            outcome, details = outcome_of(path, frames, options.python)
            outcomes[outcome] += 1
            print(f"{path.relative_to(folder)}: {outcome}. {details}", flush=True)
    print(f"{dict(outcomes)}. The target is none wrong in silence.")
    return int("WRONG IN SILENCE" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
