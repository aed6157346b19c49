"""Further inputs, lists of boxes, faces, maps, points, and the settings of NMS."""

import json
import subprocess
import sys

import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from tests import makers
from tests.tasks.test_detection import (
    CELLS,
    CENTRE,
    CENTRED,
    CORNERS,
    FRAME,
    STRETCHED,
    TOP_LEFT,
    detect,
    rows,
)


def yunet():
    outputs = {}
    for name, width in (("cls", 1), ("obj", 1), ("bbox", 4), ("kps", 10)):
        outputs |= {f"{name}_{s}": np.zeros((1, (64 // s) ** 2, width)) for s in (8, 16, 32)}
    for name, values in {"cls": 0.81, "obj": 1, "bbox": [0, 1, np.log(2), 0], "kps": 0.5}.items():
        outputs[f"{name}_16"][0, 6] = values  # Column 2, row 1.
    return outputs


def scrfd(widths):
    outputs = {f"{w}_{s}": np.zeros((2 * (64 // s) ** 2, w)) for s in (32, 8, 16) for w in widths}
    for width in widths:  # The second anchor of column 2, row 2.
        outputs[f"{width}_16"][21] = {1: 0.9, 4: [1, 0.5, 1, 0.5], 10: 0.25}[width]
    return outputs


LISTS = {"labels": [[2, 1]], "boxes": rows(2, CORNERS), "scores": [[0.9, 0.1]]}
COUNTED = {"n": [[1]], "b": rows(2, CORNERS, CORNERS + 9), "s": [[0.9, 0.8]], "c": [[2, 1]]}
TWICE = rows(CELLS, [*CORNERS, 0.9, 2], [*CORNERS + 1, 0.8, 2])
SCORES = rows(CELLS, [0, 0, 0.9])
CHANCES = rows(CELLS, [-0.9, 0, 0.9]) + np.eye(3)[0]
LAYOUTS = [
    ("labels-boxes-scores", LISTS, STRETCHED),
    ("yolo-nas", COUNTED, CENTRED),
    ("yolo-nas-flat", {"out": np.array([[0, *CORNERS, 0.9, 2], [0] * 7])}, CENTRED),
    ("corners-and-scores", {"s": SCORES, "b": rows(CELLS, CORNERS)}, CENTRED),
    ("corners-and-scores", {"b": rows(CELLS, CORNERS), "s": SCORES.transpose(0, 2, 1)}, CENTRED),
    ("corners-and-scores", {"s": rows(CELLS, [0, 0, 0.9, 0]), "b": rows(CELLS, CORNERS)}, CENTRED),
    ("ssd-corners", {"s": CHANCES, "b": rows(CELLS, CORNERS / 64)}, STRETCHED),
    ("deepstream", {"out": TWICE}, CENTRED),
    ("yolov6", {"out": rows(CELLS, [*CENTRE, 0, 0, 0, 0.9]) + np.eye(8)[4]}, CENTRED),
    ("yolov8-transposed", {"out": rows(CELLS, [*CENTRE, 0, 0, 0.9])}, CENTRED),
    ("pinto", {"batchno_classid_score_x1y1x2y2": [[0, 2, 0.9, *CORNERS], [0] * 7]}, TOP_LEFT),
    ("pinto", {"batchno_classid_y1x1y2x2_score": [[0, 2, 24, 16, 40, 48, 0.9]]}, TOP_LEFT),
    ("yunet", yunet(), TOP_LEFT),
    ("scrfd", scrfd((1, 4, 10)), TOP_LEFT),
    ("scrfd", scrfd((4, 1)), TOP_LEFT),
]


@pytest.mark.parametrize(("name", "outputs", "box"), LAYOUTS)
def test_each_layout_gives_its_one_box(name, outputs, box):
    found = detect(makers.answering(outputs), task=name, mean=0, scale=255)
    assert found.xyxy == pytest.approx(np.array([box]), abs=0.01)
    assert found.scores == pytest.approx([0.9])
    assert found.labels == (("face",) if name in ("yunet", "scrfd") else ("2",))
    assert (found.keypoints is not None) == (len(outputs) >= 9)


@pytest.mark.parametrize("classes", [1, 2, 4, 5, 91])
def test_rf_detr_is_read_with_any_count_of_classes(classes):
    logits = rows(300, [0] * (classes - 1) + [12]) - 9
    found = detect(makers.answering({"dets": rows(300, CENTRE / 64), "labels": logits}))
    assert found.xyxy.tolist() == [STRETCHED] and found.class_ids.tolist() == [classes - 1]


def sized(image_first=True, name="orig_target_sizes"):
    """As DEIM's export: its boxes are multiplied by the size that it is given."""
    x, size = makers.image((1, 3, 32, 64)), ops.parameter([1, 2], np.int64)
    makers.named(size, name)
    sides = ops.unsqueeze(ops.convert(ops.concat([size, size], 1), np.float32), [1])
    light = ops.unsqueeze(ops.reduce_max(x, [1, 2, 3]), [1])
    outputs = {
        "labels": ops.convert(ops.multiply(light, np.float32([[0, 0]])), np.int64),
        "boxes": ops.multiply(sides, np.float32([[CORNERS / 64, CORNERS / 64]])),
        "scores": ops.multiply(light, np.float32([[0.9, 0]])),
    }
    ends = [makers.named(node, name) for name, node in outputs.items()]
    return ov.Model(ends, [x, size] if image_first else [size, x], "sized")


@pytest.mark.parametrize("image_first", [True, False])
def test_a_model_that_takes_its_size_runs_everywhere(image_first, tmp_path):
    model = pk.load_model(sized(image_first), task="labels-boxes-scores", mean=0, scale=255)
    frames = [np.full_like(FRAME, 255), FRAME] * 3
    assert model(frames[0]).xyxy.tolist() == [STRETCHED]
    for more in ({}, {"batch": 4}):
        found = [result.value.xyxy.tolist() for result in pk.stream(frames, model, **more)]
        assert found == [[STRETCHED], []] * 3
    video = makers.write_video(tmp_path / "v.mp4", frames)
    assert pk.benchmark(model, inputs=video, max_frames=5).fps
    app = pk.export(model, tmp_path / "app", batch=2) / "app.py"
    subprocess.run([sys.executable, app, video, "--detections", tmp_path / "d.jsonl"], check=True)
    first = json.loads((tmp_path / "d.jsonl").read_text().splitlines()[0])
    assert first["boxes"][0]["xyxy"] == STRETCHED


def test_a_task_of_ones_own_feeds_further_inputs():
    class Mine(pk.Task):
        scale = 255

        def further_inputs(self, view):
            return {"frame_size": (view.frame.width, view.frame.height)}

        def decode(self, outputs, view):
            return outputs[1][0, 0].tolist()

    graph = sized(name="frame_size")
    assert detect(graph, task=Mine) == STRETCHED
    with pytest.raises(pk.PerfkitError, match=r"also takes frame_size .* further_inputs"):
        detect(graph)
    Mine.further_inputs = lambda *_: {"frame_size": (1, 2, 3)}
    with pytest.raises(pk.PerfkitError, match=r"gave \(1, 2, 3\) for frame_size"):
        detect(graph, task=Mine)


@pytest.mark.parametrize(("task", "own"), [("deepstream", 2), ("yolo-end-to-end", 3)])
def test_nms_is_set_to_match_a_script(task, own, tmp_path):
    table = rows(CELLS, [*CORNERS, 0.9, 2], [*CORNERS + 2, 0.8, 2], [*CORNERS + 1, 0.7, 1])
    model = pk.load_model(makers.answering({"out": table}), task=task, mean=0, scale=255)
    assert len(detect(model)) == own
    assert len(detect(model, nms_iou=0.9)) == 3
    assert len(detect(model, nms_iou=0.5)) == 2
    strict = model.with_task(nms_iou=0.5, agnostic_nms=True)
    assert len(detect(strict)) == len(detect(strict.save(tmp_path / "saved.xml"))) == 1
    with pytest.raises(pk.PerfkitError, match="nms_iou needs a task that does NMS"):
        detect(makers.channel_means(), nms_iou=0.5)


def test_a_mask_lies_on_the_frame_and_is_drawn_and_saved(tmp_path):
    frame, files = makers.square(), {"out": tmp_path / "o.png", "detections": tmp_path / "d.jsonl"}
    model = pk.load_model(makers.segmenter(), labels=["dark", "light"], mean=127, scale=127)
    for more in ({}, {"resize": "letterbox"}):
        assert np.mean(model(frame, **more).class_ids != (frame[..., 0] > 127)) < 0.01
    assert (model(frame, region=(0, 0, 64, 96)).class_ids[:, 64:] == -1).all()
    assert pk.run_video(frame, model, **files).video.found == {"dark": 1, "light": 1}
    saved = json.loads(files["detections"].read_text())["mask"]
    cells = np.repeat(saved["values"], saved["lengths"]).reshape(saved["shape"])
    assert cells.mean() == pytest.approx(32 * 32 / (128 * 96), abs=0.01)
    assert np.ptp(cv2.imread(str(files["out"]))[40, 48]) > 40  # The white square has a colour.


def test_one_map_is_depth_or_a_mask_only_if_something_says_so():
    frame = makers.square()
    depth = pk.load_model(makers.brightness("depth"), mean=0, scale=1)(frame)
    assert np.abs(depth.values - frame[..., 0]).mean() < 3
    mask = pk.load_model(makers.brightness("mask"), mean=0, scale=255)(frame)
    assert mask.shares["1"] == pytest.approx(1 / 12, abs=0.01)
    with pytest.raises(pk.PerfkitError, match="from depth, semantic-segmentation"):
        pk.load_model(makers.brightness("out"))(frame)


def test_with_a_sigmoid_for_each_class_a_pixel_may_have_none():
    chances = np.zeros((1, 2, 64, 64))
    chances[0, 0, :16], chances[0, 1, 16:32] = 0.9, 0.6
    model = pk.load_model(makers.answering({"mask": chances}), mean=0, scale=255)
    assert detect(model).shares == {"0": 0.25, "1": 0.25}
    assert detect(model, threshold=0.8).shares == {"0": 0.25}
    assert (detect(model).class_ids[200:] == -1).all()


def test_a_face_detector_with_open_sides_runs_at_its_usual_size(shared):
    graph = ov.Core().read_model(shared("field/models/scrfd_500m_kps.onnx"))
    graph.reshape([1, 3, -1, -1])
    assert pk.load_model(graph).fixed().inputs[0].shape == (1, 3, 640, 640)


def test_heat_maps_and_pictures_are_not_taken_for_masks():
    heat = np.zeros((1, 17, 16, 16))
    heat[0, :, 3, 4] = 0.9
    for values in (heat, np.ones((1, 3, 64, 64))):
        with pytest.raises(pk.PerfkitError, match="match no layout"):
            detect(makers.answering({"out": values}))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 64)])
def test_landmarks_come_in_the_frames_pixels(low, high):
    shares = np.array([[0.25, 0.25], [0.75, 0.25], [0.5, 0.5], [0.3, 0.7], [0.7, 0.7]])
    found = detect(makers.answering({"landmarks": (low + shares * (high - low)).reshape(1, 10)}))
    assert found.xy == pytest.approx(shares * (640, 360), abs=0.01)


def test_each_small_output_is_an_attribute_and_features_beside_points_are_passed_over():
    graph = makers.answering({"age": [[0.3]], "color": [[0.2, 0.8]], "type": [[0.9, 0.1]]})
    found = detect(graph, labels=["age", "red", "blue", "car", "bus"])
    assert found.labels == ("blue", "car") and found.outputs["age"] == pytest.approx([0.3])
    graph = makers.answering({"features": np.ones((1, 8, 5, 5)), "out": [[0.5] * 212]})
    assert detect(graph).xy.tolist() == [[320, 180]] * 106


def test_yunet_gives_what_opencv_gives(shared):
    path = shared("field/models/yunet_n_640_640.onnx")
    photo = cv2.imread(str(shared("fixtures/coco-val-50/val2017/000000252219.jpg")))
    frame = cv2.copyMakeBorder(photo, 0, 640 - len(photo), 0, 0, cv2.BORDER_CONSTANT)
    _, faces = cv2.FaceDetectorYN.create(str(path), "", (640, 640), 0.5).detect(frame)
    found = pk.load_model(path)(photo, precision="f32")
    assert found.scores == pytest.approx(faces[:, 14], abs=1e-3) and len(found) > 1
    assert found.xyxy[:, :2] == pytest.approx(faces[:, :2], abs=0.1)
    assert found.keypoints[..., :2].reshape(-1, 10) == pytest.approx(faces[:, 4:14], abs=0.1)


def test_real_models_of_each_new_kind(shared):
    photos = shared("fixtures/coco-val-50/val2017")

    def result(name, photo, **settings):
        model = pk.load_model(shared(f"field/models/{name}.onnx"))
        return model(photos / f"{photo:012}.jpg", precision="f32", **settings)

    hands = result("naruto_with_post", 303818)
    assert hands.class_ids[0] == 2 and hands.scores[0] == pytest.approx(0.9, abs=0.01)
    ours, theirs = (result(name, 252219) for name in ("scrfd_500m_kps", "yunet_n_640_640"))
    assert np.abs(theirs.keypoints - ours.keypoints[0]).max(axis=(1, 2)).min() < 4
    assert result("deimv2_atto", 252219).class_ids.tolist().count(0) == 3
    road = result("road_seg", 303818)
    assert road.shares == result("road_seg", 303818, color="bgr", mean=0, scale=1).shares
