"""An exported program gives perfkit's own results, for every task, without perfkit."""

import itertools
import json
import os
import runpy
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import av
import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.tasks.registry import KINDS
from tests import makers
from tests.makers import answering, cli
from tests.tasks import test_layouts
from tests.tasks.test_detection import CELLS, CENTRE, CORNERS, LAYOUTS, rows

WITHOUT_PERFKIT = "import runpy, sys; sys.modules.update(dict.fromkeys(ABSENT)); del sys.argv[0]; "
WITHOUT_PERFKIT = WITHOUT_PERFKIT.replace("ABSENT", "'perfkit PIL psutil yaml pandas'.split()")
WITHOUT_PERFKIT += "runpy.run_path(sys.argv[0], run_name='__main__')"
POINTS = [20, 30, 0.9] * 17
PROTOTYPES = np.full((1, 32, 16, 16), -1.0)
PROTOTYPES[0, 0, 7:9, 5:11] = 1


def before_nms(*filled):
    return rows(CELLS, *filled).transpose(0, 2, 1)


MODELS = [
    *((name, outputs) for name, outputs, _ in (*LAYOUTS, *test_layouts.LAYOUTS)),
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
    ("attributes", {"color": [[0.1, 0.9]], "age": [[0.3]]}),
    ("landmarks", {"out": [[0.25, 0.5]]}),
    ("semantic-segmentation", {"out": PROTOTYPES[:, :2]}),
    ("depth", {"out": PROTOTYPES[:, 0]}),
    ("embedding", {"out": np.arange(24).reshape(1, 3, 8)}),
]


def lines_of(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def run(app, monkeypatch, *words):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [str(word) for word in (app, *words)])
    runpy.run_path(str(app), run_name="__main__")


def both(tmp_path, monkeypatch, model, video, **settings):
    """The lines of the exported program, and of perfkit."""
    settings |= {"device": "CPU", "precision": "f32", "cache": False}
    app = pk.export(model, tmp_path / "app", **settings) / "app.py"
    words = [video, "--out", tmp_path / "app.mp4", "--detections", tmp_path / "app.jsonl"]
    run(app, monkeypatch, *words)
    pk.run_video(video, model, detections=tmp_path / "own.jsonl", model_only=False, **settings)
    return lines_of(tmp_path / "app.jsonl"), lines_of(tmp_path / "own.jsonl")


def test_every_task_is_tried():
    assert {name for name, _ in MODELS} | {"super-resolution"} == set(KINDS)


@pytest.mark.parametrize(("task", "outputs"), MODELS)
def test_each_task_gives_perfkits_results(task, outputs, tmp_path, monkeypatch):
    video = makers.write_video(tmp_path / "clip.mp4", makers.moving(4))
    model = pk.load_model(answering(outputs), task=task)
    ours, theirs = both(tmp_path, monkeypatch, model, video, stride=2)
    assert theirs[0].get("boxes", True)
    assert ours == theirs


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch": 3, "stride": 3},
        {"adaptive": True, "track": True, "stride": 5},
        {"hwaccel": True, "hint": "latency", "threshold": 0.2},
        {"region": (10, 8, 120, 70), "resize": "letterbox", "classes": 1},
        {"resize": "crop", "labels": ['"""; import os', "=人"], "classes": "=人"},
    ],
)
def test_settings_are_carried(settings, tmp_path, monkeypatch, spotter, clip):
    ours, theirs = both(tmp_path, monkeypatch, spotter, clip, **settings)
    assert sum(len(line["boxes"]) for line in theirs) > 15
    assert ours == theirs
    assert len(makers.read_video(tmp_path / "app.mp4")[0]) == 20


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_enlarged(channels, tmp_path, monkeypatch, clip):
    x = makers.image((1, channels, 96, 128))
    large = ops.depth_to_space(ops.tile(x, [1, 4, 1, 1]), "blocks_first", 2)
    model = pk.load_model(ov.Model([large], [x]), task="super-resolution")
    ours, theirs = both(tmp_path, monkeypatch, model, clip)
    assert ours == theirs
    written, expected = makers.read_video(tmp_path / "app.mp4")[0][5], makers.read_video(clip)[0][5]
    assert np.abs(written[::2, ::2] - expected.astype(int)).mean() < 4


def test_it_runs_twice_from_anywhere_without_perfkit_and_replaces_nothing(tmp_path, spotter, clip):
    done = cli("export", spotter, "--out", tmp_path / "a b", "--device", "CPU", "--adaptive")
    assert done.returncode == 0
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


def enlarger(shape):
    x = makers.image(shape)
    large = ops.depth_to_space(ops.tile(x, [1, 4, 1, 1]), "blocks_first", 2)
    return pk.load_model(ov.Model([large], [x]), task="super-resolution")


def test_an_open_size_follows_the_video_and_a_fixed_one_warns(tmp_path, monkeypatch, clip, capsys):
    small = makers.write_video(tmp_path / "small.mp4", [makers.square(size=(64, 48))] * 2)
    for shape, width in (((1, 3, -1, -1), 256), ((1, 3, 48, 64), 128)):
        folder = pk.export(enlarger(shape), tmp_path / f"app{width}", video=small)
        run(folder / "app.py", monkeypatch, clip, "--detections", folder / "d.jsonl")
        assert lines_of(folder / "d.jsonl")[0]["width"] == width
        assert ("shrunk before" in capsys.readouterr().err) == (width == 128)


def test_it_takes_several_sources_and_goes_on_past_damage(
    tmp_path, monkeypatch, spotter, clip, capsys
):
    whole = makers.write_video(tmp_path / "a.ts", makers.moving(200), options={"g": "10"})
    data = bytearray(whole.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 1000] = bytes(1000)
    (damaged := tmp_path / "damaged.ts").write_bytes(data)
    app = pk.export(spotter, tmp_path / "app", track=True) / "app.py"
    files = ["--detections", tmp_path / "app.jsonl", "--out", tmp_path / "o.mp4"]
    run(app, monkeypatch, damaged, clip, *files)
    pk.run_video([damaged, clip], spotter, track=True, detections=tmp_path / "own.jsonl")
    ours, theirs = (
        sorted(lines_of(tmp_path / name), key=lambda line: line["source"])
        for name in ("app.jsonl", "own.jsonl")
    )
    assert ours == theirs and len(ours) > 200 and f"{len(ours)} frames, " in capsys.readouterr().out
    assert len(makers.read_video(tmp_path / "o-1.mp4")[0]) == 20


def test_it_writes_a_picture(tmp_path, monkeypatch, spotter):
    cv2.imwrite(str(tmp_path / "in.png"), makers.square())
    app = pk.export(spotter, tmp_path / "app") / "app.py"
    run(app, monkeypatch, tmp_path / "in.png", "--out", tmp_path / "out.jpg")
    assert cv2.imread(str(tmp_path / "out.jpg")).shape == (96, 128, 3)


def test_a_device_that_batches_gets_whole_batches(tmp_path, monkeypatch):
    model = pk.load_model(makers.convolving(), task="classification").reshape(batch=1)
    app = pk.export(model, tmp_path / "app", device="BATCH:CPU(2)") / "app.py"
    starts, start = [], ov.InferRequest.start_async
    monkeypatch.setattr(ov.InferRequest, "start_async", lambda *a: starts.append(0) or start(*a))
    video = makers.write_video(tmp_path / "in.mp4", makers.moving(10))
    run(app, monkeypatch, video, "--device", "BATCH:CPU(4)", "--detections", tmp_path / "d.jsonl")
    assert len(lines_of(tmp_path / "d.jsonl")) == 10
    assert len(starts) == 4 + 12  # The warm-up, and ten frames in whole batches.


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and limits")
@pytest.mark.parametrize("ending", ["terminated", "full disk"])
def test_its_video_survives(ending, tmp_path, spotter):
    video = makers.write_video(tmp_path / "in.mp4", makers.moving(900), rate=30)
    app = pk.export(spotter, tmp_path / "app") / "app.py"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000,) * 2); "
    code = WITHOUT_PERFKIT if ending == "terminated" else limit + WITHOUT_PERFKIT
    command = [sys.executable, "-Bc", code, app, video, "--out", "o.mp4", "--live"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        if ending == "terminated":
            while sum(file.stat().st_size for file in tmp_path.glob("o-*.mp4")) < 20_000:
                assert process.poll() is None
                time.sleep(0.05)
            process.terminate()
        said = process.communicate()[1]
    assert process.returncode == (0 if ending == "terminated" else 2) and "Traceback" not in said
    with av.open(tmp_path / "o.mp4") as kept:
        assert len(list(itertools.islice(kept.decode(video=0), 20))) == 20


def test_a_setting_that_was_edited_into_nonsense_is_refused(
    tmp_path, monkeypatch, spotter, clip, capsys
):
    app = pk.export(spotter, tmp_path / "app", labels=["a", "box"]) / "app.py"
    app.write_text(app.read_text("utf-8").replace("CLASSES = None", "CLASSES = 'a,box'"), "utf-8")
    with pytest.raises(SystemExit, match="2"):
        run(app, monkeypatch, clip)
    assert "expected a list" in capsys.readouterr().err


def test_an_open_size_is_settled_on_the_region_and_needs_no_video(tmp_path, clip):
    model = enlarger((1, 3, -1, -1))
    assert (pk.export(model, tmp_path / "a") / "app.py").exists()
    graph = answering({"out": rows(300, [*CORNERS, 0.9, 0])}, (1, 3, -1, -1))
    makers.recording(graph, task="yolo-end-to-end", color="rgb", mean=0, scale=255)
    graph.set_rt_info(json.dumps({"size": [64, 64], "stride": 16}), ["perfkit", "details"])
    folder = pk.export(graph, tmp_path / "b", video=clip, region=(0, 0, 48, 96))
    assert pk.load_model(folder / "model.xml").inputs[0].dims == (1, 64, 32, 3)


def test_its_requirements_have_perfkits_own_floors(tmp_path, spotter):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    listed = (pk.export(spotter, tmp_path / "app") / "requirements.txt").read_text().splitlines()
    floors = {line for line in listed if ">=" in line}
    assert len(floors) == 3 and floors <= set(project["project"]["dependencies"])
