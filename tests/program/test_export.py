"""An exported program gives perfkit's own results, for every task, without perfkit."""

import json
import runpy
import subprocess
import sys

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.tasks.registry import KINDS
from tests import makers
from tests.makers import answering, cli
from tests.tasks.test_detection import CELLS, CENTRE, CORNERS, LAYOUTS, rows

WITHOUT_PERFKIT = "import runpy, sys; sys.modules['perfkit'] = None; del sys.argv[0]; "
WITHOUT_PERFKIT += "runpy.run_path(sys.argv[0], run_name='__main__')"
POINTS = [20, 30, 0.9] * 17
PROTOTYPES = np.full((1, 32, 16, 16), -1.0)
PROTOTYPES[0, 0, 7:9, 5:11] = 1


def before_nms(*filled):
    return rows(CELLS, *filled).transpose(0, 2, 1)


MODELS = [
    *((name, outputs) for name, outputs, _ in LAYOUTS),
    ("detr-sigmoid", {"logits": rows(30, [0, 0, 23]) - 20, "boxes": rows(30, CENTRE / 64)}),
    ("rtdetr", {"out": rows(30, [*CENTRE / 64, 0, 0, 0.9])}),
    ("rtdetr", {"out": rows(30, [*CENTRE / 64, 0.9, 2])}),
    ("yolo-pose", {"out": before_nms([*CENTRE, 0.9, *POINTS], [*CENTRE + 1, 0.8, *POINTS])}),
    ("yolo-pose", {"out": rows(300, [*CORNERS, 0.9, 0, *POINTS])}),
    ("yolo-segment", {"out": before_nms([*CENTRE, 0, 0.9, 1, *[0] * 31]), "masks": PROTOTYPES}),
    ("yolo-obb", {"out": before_nms([*CENTRE, 0, 0.9, 0.3], [*CENTRE + 1, 0, 0.8, 0.3])}),
    ("yolo-obb", {"out": rows(300, [*CENTRE, 0.9, 1, 0.3])}),
    ("classification", {"out": [[1, 4, 2, 3, 0, -1]]}),
    ("classification", {"out": [[2.0, 1.0]]}),
    ("embedding", {"out": np.arange(24).reshape(1, 3, 8)}),
]


def lines_of(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def both(tmp_path, monkeypatch, model, video, **settings):
    """The lines of the exported program, and of perfkit."""
    settings |= {"device": "CPU", "precision": "f32", "cache": False}
    app = pk.export(model, tmp_path / "app", **settings) / "app.py"
    words = [video, "--out", tmp_path / "app.mp4", "--detections", tmp_path / "app.jsonl"]
    monkeypatch.setattr(sys, "argv", [str(word) for word in (app, *words)])
    runpy.run_path(str(app), run_name="__main__")
    pk.run_video(video, model, detections=tmp_path / "own.jsonl", model_only=False, **settings)
    return lines_of(tmp_path / "app.jsonl"), lines_of(tmp_path / "own.jsonl")


def assert_close(ours, theirs, key=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_close(ours[name], theirs[name], name)
    elif key == "polygon":
        assert_close(*([*np.min(each, 0), *np.max(each, 0)] for each in (ours, theirs)), "xyxy")
    elif isinstance(theirs, list):
        for a, b in zip(ours, theirs, strict=True):
            assert_close(a, b, key)
    else:
        assert ours == pytest.approx(theirs, abs=2.1 if key == "xyxy" else 0.02), key


def test_every_task_is_tried():
    assert {name for name, _ in MODELS} | {"super-resolution"} == set(KINDS)


@pytest.mark.parametrize(("task", "outputs"), MODELS)
def test_each_task_gives_perfkits_results(task, outputs, tmp_path, monkeypatch):
    video = makers.write_video(tmp_path / "clip.mp4", makers.moving(4))
    model = pk.load_model(answering(outputs), task=task)
    ours, theirs = both(tmp_path, monkeypatch, model, video, stride=2)
    assert theirs[0].get("boxes", True)
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch": 3, "stride": 3},
        {"region": (10, 8, 120, 70), "resize": "letterbox", "classes": 1},
        {"resize": "crop", "labels": ['"""; import os', "=人"], "classes": "=人"},
    ],
)
def test_settings_are_carried(settings, tmp_path, monkeypatch, spotter, clip):
    ours, theirs = both(tmp_path, monkeypatch, spotter, clip, **settings)
    assert sum(len(line["boxes"]) for line in theirs) > 15
    assert_close(ours, theirs)
    assert len(makers.read_video(tmp_path / "app.mp4")[0]) == 20


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_enlarged(channels, tmp_path, monkeypatch, clip):
    x = makers.image((1, channels, 96, 128))
    large = ops.depth_to_space(ops.tile(x, [1, 4, 1, 1]), "blocks_first", 2)
    model = pk.load_model(ov.Model([large], [x]), task="super-resolution")
    assert_close(*both(tmp_path, monkeypatch, model, clip))
    written, expected = makers.read_video(tmp_path / "app.mp4")[0][5], makers.read_video(clip)[0][5]
    assert np.abs(written[::2, ::2] - expected.astype(int)).mean() < 4


def test_it_runs_twice_from_anywhere_without_perfkit_and_replaces_nothing(tmp_path, spotter, clip):
    done = cli("export", spotter, "--out", tmp_path / "a b", "--device", "CPU", "--adaptive")
    assert done.returncode == 0 and "leaves out: Adaptive" in done.stderr
    moved = (tmp_path / "a b").rename(tmp_path / "moved é")
    command = [sys.executable, "-c", WITHOUT_PERFKIT, moved / "app.py", clip]
    for _ in range(2):
        subprocess.run([*command, "--detections", "d.jsonl"], cwd=tmp_path, check=True)
    assert lines_of(tmp_path / "d.jsonl") == lines_of(tmp_path / "d-2.jsonl")
    assert subprocess.run([*command[:-1], "absent.mp4"], capture_output=True).returncode == 2
    with pytest.raises(pk.PerfkitError, match="exists"):
        pk.export(spotter, moved)


def test_the_exported_model_is_not_scaled_twice(tmp_path, spotter, clip):
    model = pk.load_model(spotter, mean=100, scale=1.05)
    again = pk.load_model(pk.export(model, tmp_path / "app") / "model.xml")
    assert len(found := model(clip)) == 1 and again(clip).to_dict() == found.to_dict()


def test_a_tuning_exports_its_winner(tmp_path, spotter, clip):
    held = {"precision": "f32", "batch": 2, "requests": 3, "streams": 1, "device": "CPU"}
    tuned = pk.tune(spotter, clip, budget=0.2, progress=False, **held)
    text = (tuned.export(tmp_path / "app") / "app.py").read_text("utf-8")
    assert "BATCH = 2" in text and "REQUESTS = 3" in text and "'NUM_STREAMS': '1'" in text


def test_what_cannot_be_exported_says_why(tmp_path, spotter):
    for settings, reason in (
        ({"task": makers.Raw}, "your own"),
        ({"runtime": "opencv"}, "OpenVINO program"),
        ({"classes": "cat"}, "no class 'cat'"),
    ):
        with pytest.raises(pk.PerfkitError, match=reason):
            pk.export(spotter, tmp_path / "app", **settings)
    assert not (tmp_path / "app").exists()
