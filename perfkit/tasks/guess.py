"""Guessing a task where nothing is recorded: from the shapes, and then from real frames."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ModelError
from perfkit.engine.maps import Dense
from perfkit.engine.task import BuiltIn
from perfkit.engine.tensors import Port
from perfkit.engine.yolo import grid
from perfkit.tasks.base import GUESS, Fact, guessed, other_scalings
from perfkit.tasks.proof import Evidence

# Runs the model on real frames for some groups of readings, in turn. `None` if it cannot.
Trial = Callable[[Sequence[Sequence[BuiltIn]]], list[list[Evidence]] | None]

FROM_SHAPES = f"{GUESS} from the outputs' shapes"
CLEARLY_BETTER = 1.5  # What another scaling must find, over the usual one, to take its place.
EMBEDDING_LENGTHS = (128, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
_OTHER_VECTORS = re.compile(r"landmarks?|keypoints?|regression|head.?pose|gaze|(?<![a-z])ocr")
COARSEST_MAP = 1 / 8.5  # Of the input's side. A detector's grids are coarser.
LANDMARK_COUNTS = (5, 35, 68, 98, 106)
_TOLD_BY_THEIR_SHAPES = (
    *("yolov4", "tensorflow", "classification", "boxes-and-labels", "yolov7"),
    *("yolo-nas", "labels-boxes-scores", "yunet", "scrfd", "attributes"),
)
# These give some boxes for nearly any table of numbers.
_ONLY_IF_PROVEN = (
    "yolov8-transposed",
    "deepstream",
    "corners-and-scores",
    "ssd-corners",
    "pinto",
    "yolo-nas-flat",
)
_LANDMARKS = re.compile(r"landmark|pfld|2d106")
_DEPTHS = re.compile(r"depth|disp(?!lay)|midas")
_MASKS = re.compile(r"seg|mask|matt(e|ing)|alpha|parsing|deeplab|u-?2-?net|bisenet|salien")
_EMBEDDINGS = re.compile(r"embed|re-?id|feature|arcface|facenet|pooler")
_IF_A_MASK = "If they score a class for each pixel, give --task semantic-segmentation (task=)."
OWN_TASK = """class Mine(pk.Task):
    color, mean, scale, resize = "rgb", 0, 255, "stretch"  # As the model was trained.

    def decode(self, outputs, view):  # One frame's outputs, as arrays.
        # An example, for rows of x0, y0, x1, y1, a score and a class. Yours may differ.
        rows = outputs[0].reshape(-1, outputs[0].shape[-1])
        rows = rows[rows[:, 4] >= self.threshold]
        boxes = view.to_frame(rows[:, :4])  # From the input's pixels to the frame's.
        return pk.Detections(boxes, rows[:, 4], rows[:, 5])


pk.run_video("video.mp4", "model.onnx", task=Mine, out="annotated.mp4")"""


def by_shapes(
    image: Port, shapes: list[tuple[int, ...]], fitting: Sequence[str], output_name: str
) -> list[str]:
    """The tasks that these shapes are typical of."""
    width, height, ranks = image.size_of("W"), image.size_of("H"), sorted(map(len, shapes))
    if "ssd" in fitting and ranks == [4]:
        return ["ssd"]
    for name in _TOLD_BY_THEIR_SHAPES:
        if name in fitting:
            return [name]
    if "corners-and-scores" in fitting and grid(width, height, max(shapes[0])) is not None:
        return ["corners-and-scores"]
    if "detr" in fitting:
        # Every softmax DETR has at most 100 queries; the sigmoid ones have 300 to 900.
        queries = shapes[0][1]
        if queries > 1000:
            return []
        return ["detr"] if 0 < queries < 300 else ["detr", "detr-sigmoid"]
    if "semantic-segmentation" in fitting and all(_is_a_map(image, shape) for shape in shapes):
        return [name for name in ("semantic-segmentation", "depth") if name in fitting]
    has_a_faces_points = any(math.prod(shape) / 2 in LANDMARK_COUNTS[2:] for shape in shapes)
    if "landmarks" in fitting and (has_a_faces_points or _LANDMARKS.search(output_name.lower())):
        return ["landmarks"]
    if "super-resolution" in fitting:
        sizes = [s[2:] if s[1] in (1, 3) else s[1:3] for s in shapes]
        enlarges = any(h > height and h * width == w * height for h, w in sizes)
        return ["super-resolution"] if enlarges else []
    if "yolo-segment" in fitting:
        return ["yolo-segment"] if 32 in max(shapes, key=len) else []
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
    return ["yolo-end-to-end"] if "yolo-end-to-end" in fitting and rows <= 1000 else []


def has_channels_last(image: Port, shape: tuple[int, ...]) -> bool:
    """For a map: whether its height and width come before its channels."""
    if len(shape) != 4:
        return False

    def skew(rows: int, columns: int) -> float:
        return abs(math.log(abs(rows / columns) * image.size_of("W") / image.size_of("H")))

    early, late = skew(*shape[1:3]), skew(*shape[2:])
    return early < late or (early == late and image.layout == "NHWC")


def _is_a_map(image: Port, shape: tuple[int, ...]) -> bool:
    """Whether it has the input's proportions, and is no coarser than a segmenter's."""
    if len(shape) not in (3, 4):
        return False
    rows, columns = shape[1:3] if has_channels_last(image, shape) else shape[-2:]
    down, across = rows / image.size_of("H"), columns / image.size_of("W")
    coarsest = COARSEST_MAP if len(shape) == 4 else 0.5
    return coarsest <= down <= 1 and abs(across / down - 1) < 0.05


class Finding(NamedTuple):
    """A layout at the scaling that worked best, with the evidence for it and against it."""

    task: Detection
    evidence: Evidence
    fault: str


def findings(groups: Sequence[Sequence[Detection]], trial: Trial) -> list[list[Finding]] | None:
    """Try each layout with each scaling that it may have."""
    layouts = [[[task, *other_scalings(task)] for task in group] for group in groups]
    found = trial([[reading for layout in group for reading in layout] for group in layouts])
    if found is None:
        return None
    return [
        [_finding(layout, list(itertools.islice(evidence, len(layout)))) for layout in group]
        for group, evidence in zip(layouts, map(iter, found), strict=True)
    ]


def _finding(readings: Sequence[Detection], evidence: Sequence[Evidence]) -> Finding:
    """The usual reading comes first."""
    weights = [each.weight if each.proven else 0.0 for each in evidence]
    # The sample clip may lack its objects. A false box or two there must not change the scaling.
    for place, each in enumerate(evidence):
        if place and not (each.strong or each.on_own_frames):
            weights[place] = 0.0
    weights[0] *= CLEARLY_BETTER
    best = weights.index(max(weights))
    task = readings[best]
    if best:
        _mark_as_best(task)
        task._doubts = (
            f"The model's file does not record how it takes its pixels. It finds more with "
            f"{task._shown('color', 'mean', 'scale')} than with what is usual for {task.name}, so "
            "it runs that way. Look at the boxes, and give its own with --color, --mean and "
            "--scale (or as keywords).",
        )
    if evidence[best].proven:
        task._proven, task._strongly = True, evidence[best].strong
        return Finding(task, evidence[best], "")
    faults = (evidence[0].fault, *(each.impossible for each in evidence))
    return Finding(task, evidence[0], next(filter(None, faults), ""))


def _mark_as_best(task: BuiltIn) -> None:
    tried = {name for name in ("color", "mean", "scale") if name in guessed(task)}
    task._origins = {**task._origins, **dict.fromkeys(tried, f"{GUESS}: it worked best")}


def detector(
    likely: Sequence[Detection], others: Sequence[Detection], outputs: Sequence[Port], trial: Trial
) -> Detection:
    """The one layout that the evidence leaves. Otherwise an error gives the reason or choices."""
    found = findings([likely, others], trial) if likely or others else None
    if found is None:
        left = [Finding(task, Evidence(), "") for task in likely]
    else:
        typical, unusual = ([each for each in group if not each.fault] for group in found)
        # Several unusual layouts can only be proven by giving the same boxes.
        proven = [each for each in unusual if each.task._proven]
        left = (
            [each for each in typical if each.task._proven]
            or sorted(proven, key=lambda each: -each.evidence.weight)[:1]
            or typical
            # Shapes that are typical of nothing count only with boxes that make sense.
            or [e for e in unusual if e.evidence.boxes and e.task.name not in _ONLY_IF_PROVEN]
        )
    if len(left) > 1:
        raise _choose(outputs, "can be read in several ways", [each.task.name for each in left])
    if not left:
        faults = [f" Read as {each.task.name}, {each.fault}." for each in found[0]] if found else []
        raise _unknown(outputs, "".join(faults))
    task = left[0].task
    origin = FROM_SHAPES if found is None else f"{FROM_SHAPES}, tried on real frames"
    if task._proven:
        origin = "the outputs' shapes, and a trial on real frames"
    task._origins = {"task": origin, **task._origins}
    return in_doubt(left[0], tried=found is not None)


def in_doubt(finding: Finding, tried: bool) -> Detection:
    """The finding's task. Unless it was proven, it warns with every result."""
    task, boxes = finding.task, finding.evidence.boxes
    if task._proven:
        return task
    if finding.fault:
        why = f"That is probably wrong: {finding.fault}."
    elif not tried:
        why = "That could not be tried, since the model did not run on the CPU in time."
    elif boxes:
        why = "That is not proven: too few of its boxes moved with the picture."
    else:
        why = "That is not proven: it found nothing in the frames that were tried."
    task._doubts = (
        f"The model is read as {task!r}, and of that perfkit guessed: "
        f"{', '.join(guessed(task))}. {why} Look at the boxes, and give the model's own settings "
        "with --task, --color, --mean and --scale (or as keywords).",
    )
    return task


def other_task(
    likely: Sequence[str],
    fitting: Mapping[str, BuiltIn],
    outputs: Sequence[Port],
    recorded: Mapping[str, Fact],
) -> BuiltIn:
    """For a model that is no detector: the task that its shapes and names leave."""
    choices = list(likely)
    if choices == ["classification"]:
        choices = _for_a_vector(outputs[0], fitting["classification"], recorded)
    elif "semantic-segmentation" in choices:
        choices = _for_a_map(outputs, fitting, recorded)
    if len(choices) == 1 and choices != ["embedding"]:
        task = fitting[choices[0]]
        task._origins = {"task": FROM_SHAPES, **task._origins}
        return task
    if choices:
        problem = "can be read in several ways" if len(choices) > 1 else "are not class scores"
        raise _choose(outputs, problem, choices)
    if "semantic-segmentation" in likely:
        raise _unknown(outputs, f" {_IF_A_MASK}")
    hint = _OTHER_VECTORS.search(_names(outputs[0], recorded))
    why = f" Its name says “{hint[0]}”, so they are not class scores." if hint else ""
    raise _unknown(outputs, why)


def unrecorded(task: BuiltIn) -> tuple[str, ...]:
    """The warning for a task that is no detector. Without labels, no frame proves its guesses."""
    names = [name for name in ("color", "mean", "scale") if name in guessed(task)]
    if not names:
        return ()
    kind = f"that its task is {task.name}, with " if "task" in guessed(task) else ""
    flags = ", ".join(f"--{name}" for name in names)
    return (
        f"The model's file does not record how it takes its pixels, so perfkit guessed {kind}"
        f"{task._shown(*names)}. A wrong guess gives wrong results that look right. Give the "
        f"model's own with {flags} (or as keywords).",
    )


def _choose(outputs: Sequence[Port], problem: str, choices: Sequence[str]) -> ModelError:
    return ModelError(
        f"The outputs ({', '.join(map(str, outputs))}) {problem}. Choose with --task (task=) from "
        f"{', '.join(choices)}, or pass a perfkit.Task of your own."
    )


def _unknown(outputs: Sequence[Port], why: str) -> ModelError:
    return ModelError(
        f"The outputs ({', '.join(map(str, outputs))}) match no layout that perfkit knows.{why} "
        "The model can still be benchmarked. To read its results, write a task of your own."
        f"\n\n{OWN_TASK}"
    )


def _names(output: Port, recorded: Mapping[str, Fact]) -> str:
    return f"{recorded['name'].value if 'name' in recorded else ''} {output.name}".lower()


def _for_a_map(
    outputs: Sequence[Port], fitting: Mapping[str, BuiltIn], recorded: Mapping[str, Fact]
) -> list[str]:
    """A map may also be a picture, a density or heat for keypoints, which are not read."""
    names = _names(outputs[0], recorded)
    last_layer = recorded["scores"].value if "scores" in recorded else None
    if "depth" in fitting and _DEPTHS.search(names):
        return ["depth"]
    if _MASKS.search(names) or outputs[0].dtype in ("i32", "i64"):
        return ["semantic-segmentation"]
    if "depth" in fitting:
        return ["depth", "semantic-segmentation"]
    is_picture = fitting["semantic-segmentation"]._class_count == 3
    is_picture &= last_layer != "probabilities"
    return [] if is_picture or len(outputs) > 1 else ["semantic-segmentation"]


def scaled(task: Dense, trial: Trial, outputs: Sequence[Port]) -> Dense:
    """The task, with pixels from 0 to 255 if its map then follows the picture clearly better.

    The other scalings lie too close together to be told apart this way.
    """
    readings = [task, *(each for each in other_scalings(task) if np.max(each.scale) == 1)]
    found = trial([readings]) if readings[1:] or "task" in guessed(task) else None
    if not found:
        return task
    if "task" in guessed(task) and all(each.impossible for each in found[0]):
        raise _unknown(outputs, f" Read as {task.name}, {found[0][0].impossible}.")
    misses = [1 - each.weight for each in found[0]]
    misses[0] /= CLEARLY_BETTER
    best = misses.index(min(misses))
    if best:
        _mark_as_best(readings[best])
    return readings[best]


def _for_a_vector(output: Port, classifier: BuiltIn, recorded: Mapping[str, Fact]) -> list[str]:
    """No frame tells class scores from other numbers, so the names and the last layer must."""
    if classifier.labels and "labels" not in guessed(classifier):
        return ["classification"]
    names = _names(output, recorded)
    last_layer = recorded["scores"].value if "scores" in recorded else None
    length = max(output.dims[1:])
    if _LANDMARKS.search(names) and length / 2 in LANDMARK_COUNTS:
        return ["landmarks"]
    if _OTHER_VECTORS.search(names):
        return []
    if length == 1 and last_layer == "logits":  # As likely an age or an angle as a logit.
        return ["classification"] if re.search("logit|class|binary", names) else []
    if last_layer != "probabilities" and "logit" not in names and length >= 64:
        if _EMBEDDINGS.search(names):
            return ["embedding"]
        if length in EMBEDDING_LENGTHS:
            return ["embedding", "classification"]
    return ["classification"]
