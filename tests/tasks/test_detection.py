"""Each layout, through a real model that reports one box: (16, 24)-(48, 40) of its 64×64 input."""

import numpy as np
import pytest

import perfkit as pk
from tests.makers import answering

FRAME = np.zeros((360, 640, 3), np.uint8)
CELLS = 8 * 8 + 4 * 4 + 2 * 2
CORNERS, CENTRE = np.array([16, 24, 48, 40]), np.array([32, 32, 32, 16])
STRETCHED, CENTRED, TOP_LEFT = [160, 135, 480, 225], [160, 100, 480, 260], [160, 240, 480, 360]


def rows(count, *filled):
    table = np.zeros((1, count, len(filled[0])))
    table[0, : len(filled)] = filled
    return table


def yolox():
    table = np.zeros((1, CELLS, 8))
    table[0, 64 + 4 + 2] = [0, 1, np.log(2), 0, 0.9, 0, 0, 1]  # Stride 16, column 2, row 1.
    return table


def detr():
    logits = rows(10, [0, 0, np.log(9), 0]) - [99, 99, 0, 0]
    logits[0, 1:, 3] = 9
    return {"pred_boxes": rows(10, CENTRE / 64), "logits": logits}


def tensorflow(*order):
    outputs = {
        "boxes": rows(3, CORNERS[[1, 0, 3, 2]] / 64, [0, 0, 1, 1]),
        "b": [[2, 1, 0]],
        "a": [[0.9, 0.8, 0]],
        "count": [1],
    }
    return {name: outputs[name] for name in order}


JUNK = [0, 1, 0.99, 0, 0, 1, 1]
LAYOUTS = [
    ("ssd", {"out": rows(9, [0, 2, 0.9, *CORNERS / 64], [-1] + [0] * 6, JUNK)[None]}, STRETCHED),
    ("detr", detr(), STRETCHED),
    ("yolox", {"out": yolox()}, TOP_LEFT),
    (
        "yolov5",
        {"out": rows(3 * CELLS, [*CENTRE, 0.9, 0, 0, 1], [*CENTRE + 1, 0.8, 0, 0, 1])},
        CENTRED,
    ),
    ("yolov8", {"out": rows(CELLS, [*CENTRE, 0, 0, 0.9]).transpose(0, 2, 1)}, CENTRED),
    ("yolov8", {"out": rows(CELLS, [*CENTRE / 64, 0, 0, 0.9]).transpose(0, 2, 1)}, CENTRED),
    ("yolo-end-to-end", {"out": rows(300, [*CORNERS, 0.9, 2])}, CENTRED),
    ("yolov4", {"b": rows(50, CORNERS / 64)[:, :, None], "c": rows(50, [0, 0, 0.9])}, STRETCHED),
    ("tensorflow", tensorflow("boxes", "b", "a", "count"), STRETCHED),
    ("tensorflow", tensorflow("a", "boxes", "count", "b"), STRETCHED),
]


def detect(model, **settings):
    (result,) = pk.stream(FRAME, model, precision="f32", **settings)
    return result.value


@pytest.mark.parametrize(("name", "outputs", "box"), LAYOUTS)
def test_layouts_are_recognised_and_boxes_land_on_the_frame(name, outputs, box):
    model = pk.load_model(answering(outputs))
    assert model.task.name == name
    expected = {"xyxy": pytest.approx(box, abs=0.01), "score": 0.9, "class_id": 2, "label": "2"}
    assert detect(model).to_dict() == {"boxes": [expected]}
    assert detect(model, labels=["a", "b", "c"]).labels == ("c",)
    assert len(detect(model, threshold=0.95)) == 0


def test_overlaps_are_suppressed_within_a_class_only():
    table = rows(CELLS, [*CENTRE, 0.9, 0], [*CENTRE, 0.8, 0], [*CENTRE, 0, 0.7])
    assert detect(answering({"out": table.transpose(0, 2, 1)})).class_ids.tolist() == [0, 1]


def test_ultralytics_defaults_and_coco_names():
    task = pk.load_model(answering({"out": np.zeros((1, 84, CELLS))})).task
    assert (task.color, task.scale, task.resize, task.labels[0]) == (
        "rgb",
        255,
        "letterbox",
        "person",
    )


def test_an_ambiguous_layout_lists_the_choices_and_takes_one():
    model = pk.load_model(answering({"out": rows(77, [*CENTRE, 0.9, 0, 0, 1])}))
    assert model.task is None
    with pytest.raises(pk.PerfkitError, match="several ways.*yolox, yolov5, yolov8"):  # noqa: RUF043
        detect(model)
    assert len(detect(model, task="yolov5")) == 1
    with pytest.raises(pk.PerfkitError, match="ssd expects"):
        detect(model, task="ssd")


def test_sigmoid_detr_is_not_taken_for_detr():
    logits = rows(300, [0, 0, 20 + np.log(9)]) - 20
    model = answering({"logits": logits, "boxes": rows(300, CENTRE / 64)})
    with pytest.raises(pk.PerfkitError, match="detr, detr-sigmoid"):
        detect(model)
    assert detect(model, task="detr-sigmoid").scores == pytest.approx([0.9], abs=1e-4)


@pytest.mark.parametrize(
    ("shapes", "noted", "word"),
    [
        ([(1, 56, CELLS)], None, "pose"),
        ([(1, 116, CELLS), (1, 32, 16, 16)], None, "segmentation"),
        ([(1, 20, CELLS)], "obb", "oriented-box"),
    ],
)
def test_other_yolo_heads_benchmark_but_are_refused_for_drawing(shapes, noted, word):
    model = answering({f"out{i}": np.zeros(shape) for i, shape in enumerate(shapes)})
    if noted:
        model.set_rt_info(noted, ["framework", "task"])
    assert pk.benchmark(model, max_frames=2).frames == 2
    with pytest.raises(pk.PerfkitError, match=word):
        detect(model)


@pytest.mark.parametrize("name", ["yolox_nano.onnx", "yolox_nano_fp16.tflite"])
def test_real_yolox_finds_the_people_in_the_sample(fixtures, name):
    (result,) = pk.stream(pk.SAMPLE_VIDEO, fixtures / "models" / name, max_frames=1)
    people = result.value.xyxy[np.array(result.value.labels) == "person"]
    assert len(people) >= 5
    assert (
        np.abs(people - [170, 368, 225, 511]).max(axis=1).min() < 10
    )  # The man in the red jacket.
