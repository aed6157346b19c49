"""Guesses about a model, proven on real frames or shown as guesses."""

import os
import runpy
import subprocess
import sys
import warnings

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.engine.yolo import YOLOv8
from perfkit.models import trial
from perfkit.tasks import guess
from perfkit.tasks.proof import Evidence
from tests import makers
from tests.tasks.test_detection import CELLS, CENTRE, CENTRED, CORNERS, POINTS, exported, rows

BOX = pytest.approx([32, 16, 64, 48], abs=3)
SQUARES = [makers.square((x, 16, x + 32, 48)) for x in (32, 4, 12, 20, 80, 90)]


def finder(layout, copies=1, scale=255, count=300, blinded=False):
    """A detector of one grey, which the sample clip lacks, as `[1,count,6]` in some layout."""
    x = makers.image((1, 3, 64, 64))
    off = ops.reduce_max(ops.abs(ops.subtract(x, np.float32(240 / scale))), [1], True)
    exact = ops.convert(ops.less(off, np.float32(0.5 / scale)), np.float32)
    if blinded:  # On pixels from 0 to 255, it fires on whatever is not the padding.
        too_bright = ops.greater(ops.reduce_max(x, [1], True), np.float32(150))
        exact = ops.maximum(exact, ops.convert(too_bright, np.float32))
    solid = ops.avg_pool(exact, [1, 1], [1, 1], [1, 1], [3, 3], False)
    lit = ops.squeeze(ops.convert(ops.greater(solid, np.float32(0.6)), np.float32), [0, 1])
    steps = np.arange(1, 65, dtype=np.float32)

    def edges(axis):
        line = ops.reduce_max(lit, [axis])
        far, near = (
            ops.reduce_max(ops.multiply(line, ramp), [0], True)
            for ramp in (steps, steps[::-1].copy())
        )
        return ops.subtract(np.float32(64), near), far

    (x0, x1), (y0, y1) = edges(0), edges(1)
    score = ops.multiply(ops.reduce_max(lit, [0, 1]), np.float32([0.9]))
    box = {"corners": [x0, y0, x1, y1], "turned": [y0, x0, y1, x1]}[layout]
    row = ops.reshape(ops.concat([*box, score, ops.subtract(score, score)], 0), [1, 1, 6], False)
    rest = ops.constant(np.zeros((1, count - copies, 6), np.float32))
    return ov.Model([ops.concat([*[row] * copies, rest], 1)], [x], "finder")


def quietly(call, *args, **settings):
    with warnings.catch_warnings(action="error", category=pk.PerfkitWarning):
        return call(*args, **settings)


def test_what_the_sample_cannot_prove_the_users_frames_do():
    model = pk.load_model(finder("corners"))
    assert "found nothing" in " ".join(repr(model).split())
    run = quietly(pk.run_video, [makers.square((0, 0, 0, 0))] * 6 + SQUARES, model)
    assert run.video.found == {"0": 6} and "task" not in run.video.guessed
    assert run.summary()["guessed"] == run.video.guessed


def test_with_no_proof_every_result_warns(tmp_path):
    model, empty = pk.load_model(finder("corners")), [makers.square((0, 0, 0, 0))] * 3
    video = makers.write_video(tmp_path / "empty.mp4", empty)
    for call in (
        lambda: model(empty[0]),
        lambda: next(pk.stream(empty, model)),
        lambda: pk.export(model, tmp_path / "app", video=video),
        lambda: pk.run_video(empty, model.save(tmp_path / "saved.xml")),
    ):
        with pytest.warns(pk.PerfkitWarning, match="not proven: it found nothing"):
            call()
    assert "not proven" in " ".join(pk.run_video(empty, model).notes)
    assert "not proven" in " ".join((tmp_path / "app" / "app.py").read_text().split())


def test_a_wrong_reading_is_refused_with_its_cause_unless_it_was_asked_for():
    model, cause = pk.load_model(finder("turned")), "do not move with the picture"
    with pytest.raises(pk.PerfkitError, match=f"Read as yolo-end-to-end, its boxes {cause}"):
        pk.run_video(SQUARES, model)
    with pytest.warns(pk.PerfkitWarning, match=f"probably wrong: its boxes {cause}"):
        assert pk.run_video(SQUARES, model, task="yolo-end-to-end").frames == 6


def test_another_scaling_is_taken_if_only_it_works_and_never_in_place_of_the_users():
    model = pk.load_model(finder("corners", scale=1))
    for _ in range(2):
        with pytest.warns(pk.PerfkitWarning, match="finds more with color bgr, mean 0, scale 1"):
            assert model(SQUARES[0]).xyxy[0] == BOX
    with pytest.warns(pk.PerfkitWarning, match="not proven"):
        assert not len(model(SQUARES[0], scale=255))


def test_a_weak_proof_on_the_sample_clip_changes_no_scaling():
    usual, other = YOLOv8(), YOLOv8(scale=1)
    for own, taken in ((False, usual), (True, other)):
        weak = Evidence(boxes=1, followed=1, weight=0.3, on_own_frames=own)
        assert guess._finding([usual, other], [Evidence(), weak]).task is taken


def test_a_false_box_under_a_wrong_scaling_does_not_displace_the_usual_one():
    run = quietly(pk.run_video, SQUARES, finder("corners", blinded=True))
    assert "scale 255" in run.video.task and run.video.found == {"0": 6}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_is_not_opened_again_for_a_trial(tmp_path):
    video = makers.write_video(tmp_path / "v.ts", SQUARES * 5)
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cp", video, pipe]):
        assert pk.run_video(pipe, finder("corners")).frames == 30


def test_a_trial_that_timed_out_is_not_kept_and_proves_nothing(monkeypatch):
    graph = finder("corners")
    with monkeypatch.context() as patch, pytest.warns(pk.PerfkitWarning, match="not be tried"):
        patch.setattr(trial, "TIMEOUT_S", 0.001)
        pk.load_model(graph)(SQUARES[0])
    assert quietly(pk.load_model(graph), SQUARES[0]).xyxy[0] == BOX


def test_a_classifier_with_no_record_warns_until_its_settings_are_given():
    model = pk.load_model(makers.channel_means())
    with pytest.warns(pk.PerfkitWarning, match="does not record how it takes its pixels"):
        model(SQUARES[0])
    assert quietly(model, SQUARES[0], color="rgb", mean=0, scale=255).labels


@pytest.mark.parametrize("count", [1, 6, 100, CELLS, 3 * CELLS, 1500])
@pytest.mark.parametrize("says", [{"end2end": "True"}, {"args": "{'nms': True, 'conf': None}"}])
def test_the_record_beats_the_shapes_at_any_max_det(count, says):
    frame = np.zeros((360, 640, 3), np.uint8)
    for noted, more in (({"task": "detect"}, []), ({"task": "pose", "kpt_shape": "[2,3]"}, POINTS)):
        graph = exported({"out": rows(count, [*CORNERS, 0.9, 1, *more])}, **noted, **says)
        found = quietly(pk.load_model(graph), frame, precision="f32")
        assert found.xyxy.tolist() == [CENTRED] and found.class_ids.tolist() == [1]


def test_a_record_that_the_outputs_belie_is_named():
    model = pk.load_model(exported({"out": [[0.1, 0.9]]}, task="segment"))
    with pytest.warns(pk.PerfkitWarning, match="task is yolo-segment, but its outputs do not"):
        model(SQUARES[0])


def test_logits_are_logits_on_a_frame_where_they_lie_between_0_and_1():
    grey = np.full((32, 32, 3), (120, 130, 140), np.uint8)
    settings = {"color": "bgr", "mean": 100, "scale": 50, "precision": "f32"}
    (result,) = pk.stream([grey], makers.channel_means(), **settings)
    powers = np.exp([0.8, 0.6, 0.4])
    assert result.value.scores == pytest.approx(powers / powers.sum(), abs=1e-4)


def test_a_tiny_box_in_the_corner_is_not_taken_for_one_from_0_to_1():
    table = rows(300, [0, 0, 2, 2, 0.9, 0], [*CORNERS, 0.1, 0], [*CORNERS, 0.1, 1])
    found = pk.load_model(exported({"out": table}, task="detect"))(np.zeros((64, 64, 3), np.uint8))
    assert found.xyxy.tolist() == [[0, 0, 2, 2]]


@pytest.mark.parametrize("order", [1, -1])
def test_four_logits_are_told_from_boxes_by_their_values(order):
    outputs = {"dets": rows(300, CENTRE / 64), "labels": rows(300, [0, 12, 0, 0]) - 9}
    graph = makers.answering(dict(list(outputs.items())[::order]))
    found = pk.load_model(graph, task="detr-sigmoid", scale=255)(np.zeros((64, 64, 3), np.uint8))
    assert found.xyxy.tolist() == [CORNERS.tolist()] and found.class_ids.tolist() == [1]


def test_other_exporters_heads_give_the_right_boxes(shared, fixtures, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", str(tmp_path)])
        runpy.run_path(str(shared("cases/models/other_heads.py")))
    settings = {"resize": "letterbox-top-left", "precision": "f32"}
    settings |= {"nms_iou": 0.45, "agnostic_nms": True}
    expected = pk.load_model(fixtures / "models/yolox_nano.onnx")(pk.SAMPLE_VIDEO, **settings)
    tasks = {"v6": "yolov6", "deepstream": "deepstream", "v8_transposed": "yolov8-transposed"}
    tasks |= {"pinto_post": "pinto", "nas_flat": "yolo-nas-flat"}
    for name, task in {**tasks, "boxes_scores": "corners-and-scores"}.items():
        model = pk.load_model(tmp_path / f"{name}.onnx")
        found = quietly(model, pk.SAMPLE_VIDEO, **settings)
        assert model.task.name == task
        assert found.class_ids.tolist() == expected.class_ids.tolist()
        assert found.xyxy == pytest.approx(expected.xyxy, abs=0.1)


def test_rows_that_pile_up_get_the_nms_that_they_lack():
    model = pk.load_model(finder("corners", 8))
    run = quietly(pk.run_video, SQUARES, model)
    assert run.video.task.startswith("deepstream") and run.video.found == {"0": 6}
    with pytest.warns(pk.PerfkitWarning, match="probably wrong: its boxes pile up on one object"):
        assert pk.run_video(SQUARES, model, task="yolo-end-to-end").video.found == {"0": 48}
