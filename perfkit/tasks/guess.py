"""Guessing a task where nothing is recorded: from the shapes, and then from a real frame."""

import re
from collections.abc import Callable, Mapping, Sequence

from perfkit.errors import ModelError
from perfkit.tasks.base import BuiltIn, Fact
from perfkit.tasks.detection import Detection, Verdict
from perfkit.tasks.yolo import grid
from perfkit.tensors import Port

# Runs the model on a real frame for each detector, and judges its outputs. `None` if it cannot.
Trial = Callable[[Sequence[Detection]], Mapping[str, Verdict] | None]

EMBEDDING_LENGTHS = (128, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
_OTHER_VECTORS = re.compile(r"landmarks?|keypoints?|regression|head.?pose|gaze|(?<![a-z])ocr")
_EMBEDDINGS = re.compile(r"embed|re-?id|feature|arcface|facenet|pooler")
OWN_TASK = """class Mine(pk.Task):
    color, mean, scale, resize = "rgb", 0, 255, "stretch"  # As the model was trained.

    def decode(self, outputs, view):  # One frame's outputs, as arrays.
        rows = outputs[0][0]  # Here each row is x0, y0, x1, y1, a score and a class.
        rows = rows[rows[:, 4] >= self.threshold]
        boxes = view.to_frame(rows[:, :4])  # From the input's pixels to the frame's.
        return pk.Detections(boxes, rows[:, 4], rows[:, 5])


pk.run_video("video.mp4", "model.onnx", task=Mine, out="annotated.mp4")"""


def by_shapes(image: Port, shapes: list[tuple[int, ...]], fitting: Sequence[str]) -> list[str]:
    """The tasks that these shapes are typical of."""
    width, height, ranks = image.size_of("W"), image.size_of("H"), sorted(map(len, shapes))
    if "ssd" in fitting and ranks == [4]:
        return ["ssd"]
    for name in ("yolov4", "tensorflow", "classification", "boxes-and-labels", "yolov7"):
        if name in fitting:
            return [name]
    if "detr" in fitting:
        # Every softmax DETR has at most 100 queries; the sigmoid ones have 300 to 900.
        queries = shapes[0][1]
        return ["detr"] if 0 < queries < 300 else ["detr", "detr-sigmoid"] * (queries <= 1000)
    if "super-resolution" in fitting:
        sizes = [s[2:] if s[1] in (1, 3) else s[1:3] for s in shapes]
        return ["super-resolution"] * any(h > height and h * width == w * height for h, w in sizes)
    if "yolo-segment" in fitting:
        return ["yolo-segment"] * (32 in max(shapes, key=len))
    if len(shapes[0]) != 3:
        return []
    _, rows, columns = shapes[0]
    if "yolov8" in fitting and grid(width, height, columns) is not None:
        return ["yolo-pose" if rows == 56 else "yolov8"]
    if "yolo-end-to-end" in fitting and rows in (300, -1):
        return ["yolo-end-to-end"]
    if "yolov5" in fitting and rows % 3 == 0 and grid(width, height, rows // 3) is not None:
        return ["yolov5"]
    if "yolox" in fitting and grid(width, height, rows) is not None:
        return ["yolox"]
    return ["yolo-end-to-end"] * ("yolo-end-to-end" in fitting and rows <= 1000)


def guess(
    likely: Sequence[str],
    fitting: Mapping[str, BuiltIn],
    outputs: Sequence[Port],
    recorded: Mapping[str, Fact],
    trial: Trial,
) -> Fact:
    """The name of the one task that the evidence leaves. Otherwise an error gives the choices."""
    origin = "a guess from the outputs' shapes"
    if likely == ["classification"]:
        choices = _for_a_vector(outputs[0], fitting["classification"], recorded)
        origin = origin if choices == likely else ""
    elif likely == ["super-resolution"] or (likely == ["ssd"] and len(outputs[0].dims) == 4):
        choices = list(likely)
    else:
        detectors = [task for task in fitting.values() if isinstance(task, Detection)]
        choices = list(likely)
        if verdicts := trial(detectors) if detectors else None:
            # Shapes that are typical of nothing count only with boxes that make sense.
            choices = [name for name in likely if verdicts[name] != "impossible"] or [
                name for name, verdict in verdicts.items() if verdict == "possible"
            ]
            origin += ", tried on a real frame"
    if len(choices) == 1 and origin:
        return Fact(choices[0], origin)
    found = ", ".join(map(str, outputs))
    if choices:
        problem = "can be read in several ways" if len(choices) > 1 else "are not class scores"
        raise ModelError(
            f"The outputs ({found}) {problem}. Choose with --task (task=) from "
            f"{', '.join(choices)}, or pass a perfkit.Task of your own."
        )
    hint = _OTHER_VECTORS.search(_names(outputs[0], recorded))
    why = f" Its name says “{hint[0]}”, so they are not class scores." if hint else ""
    raise ModelError(
        f"The outputs ({found}) match no layout that perfkit knows.{why} The model can still be "
        f"benchmarked. To read its results, write a task of your own.\n\n{OWN_TASK}"
    )


def _names(output: Port, recorded: Mapping[str, Fact]) -> str:
    return f"{recorded['name'].value if 'name' in recorded else ''} {output.name}".lower()


def _for_a_vector(output: Port, classifier: BuiltIn, recorded: Mapping[str, Fact]) -> list[str]:
    """No frame tells class scores from other numbers, so the names and the last layer must."""
    if classifier.labels and "guess" not in classifier._origins["labels"]:
        return ["classification"]
    names = _names(output, recorded)
    last_layer = recorded["scores"].value if "scores" in recorded else None
    length = max(output.dims[1:])
    if _OTHER_VECTORS.search(names):
        return []
    if length == 1 and last_layer == "logits":  # As likely an age or an angle as a logit.
        return ["classification"] * bool(re.search("logit|class|binary", names))
    if last_layer != "probabilities" and "logit" not in names and length >= 64:
        if _EMBEDDINGS.search(names):
            return ["embedding"]
        if length in EMBEDDING_LENGTHS:
            return ["embedding", "classification"]
    return ["classification"]
