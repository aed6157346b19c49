"""Another program's answers for `field.py`: `field_peer.py MODEL FOLDER`. It needs no perfkit.

With frames in the folder, Ultralytics reads the model by itself. With inputs.npy, ONNX Runtime or
LiteRT gives the raw outputs.
"""

import json
import sys
from pathlib import Path

import numpy as np


def ultralytics(model, frames):
    from ultralytics import YOLO

    network = YOLO(model.parent if model.suffix == ".xml" else model)
    for frame in frames:
        (result,) = network.predict(frame, conf=0.25, device="cpu", verbose=False)
        if result.probs is None:
            boxes = result.obb if result.boxes is None else result.boxes
            yield [boxes.xyxy.tolist(), boxes.conf.tolist(), boxes.cls.tolist()]
        else:
            yield [result.probs.top5conf.tolist(), result.probs.top5]


def onnx_runtime(model, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for values in inputs:
        yield [each.tolist() for each in session.run(None, {session.get_inputs()[0].name: values})]


def lite_rt(model, inputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    for values in inputs:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values)
        interpreter.invoke()
        ends = interpreter.get_output_details()
        yield [interpreter.get_tensor(end["index"]).tolist() for end in ends]


if __name__ == "__main__":
    model, folder = map(Path, sys.argv[1:])
    if (folder / "inputs.npy").exists():
        runtime = onnx_runtime if model.suffix == ".onnx" else lite_rt
        answers = runtime(model, np.load(folder / "inputs.npy"))
    else:
        answers = ultralytics(model, sorted(folder.glob("*.png")))
    (folder / "answers.json").write_text(json.dumps(list(answers)))
