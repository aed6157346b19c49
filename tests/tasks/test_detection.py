"""Each layout, through a real model that reports one box: (16, 24)-(48, 40) of its 64×64 input."""

import pickle

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.canvas import Canvas
from perfkit.engine.frame import Frame
from perfkit.tasks.agreement import agreement
from perfkit.tasks.guess import OWN_TASK
from tests.makers import answering, square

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
    ("yolov7", {"out": np.array([[0, *CORNERS, 2, 0.9], [0] * 7])}, CENTRED),
    ("boxes-and-labels", {"boxes": rows(5, [*CORNERS, 0.9])[0], "labels": [2] * 5}, STRETCHED),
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


def test_unusual_shapes_are_settled_by_a_real_frame():
    model = pk.load_model(answering({"out": rows(77, [*CENTRE, 0.9, 0, 0, 1])}))
    assert model.task.name == "yolov5" and "a guess" in repr(model) and "real frame" in repr(model)
    with pytest.raises(pk.PerfkitError, match="ssd expects"):
        detect(model, task="ssd")


def test_sigmoid_detr_is_not_taken_for_detr():
    logits = rows(300, [0, 0, 20 + np.log(9)]) - 20
    model = answering({"logits": logits, "boxes": rows(300, CENTRE / 64)})
    assert detect(model).scores == pytest.approx([0.9], abs=1e-4)
    either = answering(
        {"logits": np.add(logits, [0, 0, 2]), "boxes": rows(300, *[CENTRE / 64] * 300)}
    )
    with pytest.raises(pk.PerfkitError, match=r"several ways.*from detr, detr-sigmoid, or"):
        detect(either)


@pytest.mark.parametrize(
    "outputs",
    [
        {"anchors": np.full((1, 896, 16), 40), "logits": np.full((1, 896, 1), -3)},
        {"scores": np.full((1, 2000, 2), 0.5), "offsets": np.full((1, 2000, 4), -1)},
        {"characters": np.full((1, 25, 37), 1 / 37)},
        {"typical_but_raw_logits": np.full((1, 7, CELLS), 30)},
        {"landmarks": np.full((1, 63, 1, 1), 0.5)},
    ],
)
def test_what_makes_no_sense_gets_no_task_and_no_choice(outputs):
    with pytest.raises(pk.PerfkitError, match=r"(?s)match no layout.*class Mine") as error:
        detect(answering(outputs))
    assert "--task" not in str(error.value)


@pytest.mark.parametrize("shape", [(1, 3, 6), (3, 6)])
def test_the_task_in_that_message_runs(shape, tmp_path, clip, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = answering({"out": np.reshape(rows(3, [*CORNERS, 0.9, 2]), shape)})
    exec(
        OWN_TASK.replace('"model.onnx"', "model").replace("video.mp4", clip.name),
        {"pk": pk, "model": model},
    )
    assert (tmp_path / "annotated.mp4").exists()


def exported(outputs, **noted):
    model = answering(outputs)
    for key, value in {"author": "Ultralytics", **noted}.items():
        model.set_rt_info(value, ["framework", key])
    return model


def before_nms(*filled):
    return rows(CELLS, *filled).transpose(0, 2, 1)


POINTS = [20, 30, 0.9, 40, 34, 0.2]


@pytest.mark.parametrize(
    "table",
    [
        before_nms([*CENTRE, 0, 0.9, *POINTS], [*CENTRE, 0, 0.8, *POINTS]),
        before_nms([*CENTRE / 64, 0, 0.9, *np.divide(POINTS, [64, 64, 1] * 2)]),
        rows(300, [*CORNERS, 0.9, 1, *POINTS]),
    ],
)
def test_keypoints_land_on_the_frame(table):
    (box,) = detect(exported({"out": table}, task="pose", kpt_shape="[2, 3]")).to_dict()["boxes"]
    assert (box["xyxy"], box["class_id"]) == (CENTRED, 1)
    assert box["keypoints"] == [[200, 160, 0.9], [400, 200, 0.2]]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("after_nms", [False, True])
def test_a_mask_is_cut_to_its_box(channels_last, after_nms):
    prototypes, weights = np.full((1, 32, 16, 16), -1.0), np.eye(32)[3]
    prototypes[0, 3, :, :8] = 1  # The left half.
    table = (
        rows(300, [*CORNERS, 0.9, 0, *weights])
        if after_nms
        else before_nms([*CENTRE, 0.9, *weights])
    )
    masks = prototypes.transpose(0, 2, 3, 1) if channels_last else prototypes
    found = detect(answering({"masks": masks, "out": table}))
    (outline,) = found.polygons
    assert [*outline.min(axis=0), *outline.max(axis=0)] == pytest.approx(
        [160, 100, 320, 260], abs=11
    )
    assert found.to_supervision((640, 360)).mask[0, 200, [200, 400]].tolist() == [True, False]


def test_oriented_boxes_are_turned_and_suppressed_by_their_real_overlap():
    thin = [32, 32, 20, 2]
    table = before_nms(
        [*thin, 0.9, np.pi / 4], [*thin, 0.8, -np.pi / 4], [*thin, 0.7, np.pi / 4 + 0.01]
    )
    found = detect(exported({"out": table}, task="obb"))
    assert found.scores == pytest.approx([0.9, 0.8])
    far = 10 * np.array([9, 11]) / np.sqrt(2)
    assert found.corners[0, 0] == pytest.approx(np.add([320, 180], far))
    after = detect(exported({"out": rows(300, [*thin, 0.9, 0, np.pi / 4])}, task="obb"))
    assert after.corners[0] == pytest.approx(found.corners[0])


@pytest.mark.parametrize("row", [[*CENTRE / 64, 0.9, 2], [*CENTRE / 64, 0, 0, 0.9]])
def test_rtdetr_is_stretched_and_gives_centres(row):
    found = detect(exported({"out": rows(300, row)}, task="detect", head="RTDETRDecoder"))
    assert found.xyxy.tolist() == [STRETCHED] and found.class_ids.tolist() == [2]


def test_poses_that_differ_do_not_agree_and_each_kind_is_drawn():
    def pose(x):
        return pk.Detections([[0, 0, 50, 50]], [0.9], [0], keypoints=[[[x, 25, 1]]])

    assert agreement([pose(12)], [pose(10)], 0.5).value == 1
    assert agreement([pose(40)], [pose(10)], 0.5).value == 0
    diamond = [[25, 0], [50, 25], [25, 50], [0, 25]]
    for extra, x, y in (
        ({"keypoints": [[[30, 40, 1]]]}, 30, 40),
        ({"polygons": [diamond]}, 25, 35),
        ({"corners": [diamond]}, 37, 37),
    ):
        canvas = Canvas.blank(90)
        canvas.show(Frame((np.zeros((90, 160, 3), np.uint8),)))
        pk.Detections([[0, 0, 50, 50]], [0.9], [0], **extra)._draw(canvas)
        assert canvas.to_frame().to_bgr()[y, x].max() > 30


def test_results_travel(spotter, tmp_path):
    model = pk.load_model(spotter)
    assert model(square()).xyxy[0] == pytest.approx([32, 16, 64, 48], abs=2)
    assert pickle.loads(pickle.dumps(model)) == model
    found = pk.Detections(
        [[0, 0, 1, 1]] * 3, [0.9, 0.6, 0.3], [0, 1, 1], ["Traffic_light", "b", "b"]
    )
    assert [len(found[0]), len(found[1:]), len(list(found)), len(found[[]])] == [1, 2, 3, 0]
    assert found.filter("traffic light").scores.tolist() == [0.9]
    assert found.filter([1], 0.5).to_frame().score.tolist() == [0.6]
    assert list(found.to_supervision()["class_name"]) == list(found.labels)
    assert len(found[:0].to_supervision()) == len(found[:0].filter("b").to_frame()) == 0


@pytest.mark.parametrize("name", ["yolox_nano.onnx", "yolox_nano_fp16.tflite"])
def test_real_yolox_finds_the_people_in_the_sample(fixtures, name):
    (result,) = pk.stream(pk.SAMPLE_VIDEO, fixtures / "models" / name, max_frames=1)
    people = result.value.xyxy[np.array(result.value.labels) == "person"]
    assert len(people) >= 5
    assert (
        np.abs(people - [170, 368, 225, 511]).max(axis=1).min() < 10
    )  # The man in the red jacket.
