"""Tiles, with a real model that gives one box around whatever is bright."""

import json
import subprocess
import sys

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.tiles import joined, tiles_of
from perfkit.engine.yolo import YOLOv8
from tests import makers

SIZE = (384, 256)


def scene(*boxes):
    return np.max([makers.square(box, SIZE) for box in boxes or [(0, 0, 0, 0)]], axis=0)


@pytest.mark.parametrize(
    "box",
    [
        (20, 20, 50, 50),
        (120, 20, 136, 50),
        (100, 20, 160, 50),
        (90, 90, 170, 170),
        (9, 30, 370, 60),
    ],
)
def test_an_object_has_one_box_wherever_the_seams_are(spotter, box):
    (result,) = pk.stream(scene(box), spotter, tiles=(3, 2))
    assert result.value.xyxy == pytest.approx(np.array([box]), abs=3)
    assert pk.load_model(spotter)(scene(box), tiles="3x2").xyxy == pytest.approx(result.value.xyxy)


@pytest.mark.parametrize(
    "more", [{}, {"batch": 4}, {"stride": 3}, {"tiles": "auto"}, {"live": True}]
)
def test_each_tile_finds_its_own_and_the_run_counts_frames(spotter, more, tmp_path):
    boxes = [(20, 20, 50, 50), (300, 200, 330, 230)]
    settings = {"tiles": (3, 2), "detections": tmp_path / "d.jsonl", **more}
    run = pk.run_video([scene(*boxes)] * 7, spotter, **settings)
    for line in settings["detections"].read_text().splitlines():
        found = sorted(box["xyxy"] for box in json.loads(line)["boxes"])
        assert np.array(found) == pytest.approx(np.array(boxes), abs=3)
    assert run.inferred == (3 if "stride" in more else run.frames)
    assert run.models[0].inferences == 6 * run.inferred == len(run.to_frame())
    assert run.trace.flow.frames == run.frames
    assert pk.load_run(run.save(tmp_path / "run.json")) == run


@pytest.mark.parametrize("stride", [1, 4])
def test_adaptive_passes_over_tiles_in_which_nothing_moves(spotter, stride):
    frames = [scene((20 + n, 20, 50 + n, 50), (300, 200, 330, 230)) for n in range(0, 51, 2)]
    settings = {"tiles": (3, 2), "adaptive": True, "stride": stride}
    run = pk.run_video(frames, spotter, **settings)
    assert run.models[0].inferences == run.inferred + 5
    lefts = [sorted(result.value.xyxy[:, 0]) for result in pk.stream(frames, spotter, **settings)]
    assert np.array(lefts) == pytest.approx(
        np.array([[20 + n, 300] for n in range(0, 51, 2)]), abs=3
    )


def test_tiles_cover_their_region_and_neighbours_in_an_overlap_stay_apart():
    covered = np.zeros((101, 333), int)
    for x0, y0, x1, y1 in tiles_of((10, 4, 333, 101), (7, 3)):
        covered[y0:y1, x0:x1] += 1
    assert covered[4:, 10:].all() and not covered[:4].any() and not covered[:, :10].any()
    close = [[92, 10, 102, 40], [96, 10, 106, 40]]
    both = pk.Detections(close, [0.9, 0.8], [0, 0], keypoints=[[[1, 1, 1]], [[2, 2, 1]]])
    whole = joined([both, both[::-1]], tiles_of((0, 0, 200, 100), (2, 1)), YOLOv8())
    assert whole.xyxy.tolist() == close and whole.keypoints[:, 0, 0].tolist() == [1, 2]


def test_weak_boxes_do_not_change_how_sure_ones_are_joined():
    tiles, task = tiles_of((0, 0, 200, 100), (2, 1)), YOLOv8()
    left = pk.Detections([[90, 10, 110, 50], [92, 10, 112, 50]], [0.9, 0.45], [0, 0])
    right = pk.Detections([[92, 10, 112, 50], [150, 0, 160, 9]], [0.8, 0.2], [0, 0])
    for each in (task, task._lenient()):
        assert joined([left, right], tiles, each).scores.tolist() == [0.9, 0.2]


@pytest.mark.timeout(60)
def test_a_batch_does_not_wait_for_tiles_that_smaller_frames_lack(spotter):
    frames = [makers.square(size=(800, 600))] + [makers.square()] * 20
    assert pk.run_video(frames, spotter, tiles="auto", batch=4).frames == 21


@pytest.mark.parametrize("more", [{}, {"adaptive": True, "stride": 1, "batch": 4}])
def test_the_program_has_the_same_tiles(spotter, tmp_path, more):
    video = makers.write_video(
        tmp_path / "v.mp4", [scene((100, 20, 160, 50), (300, 200, 330, 230))] * 20
    )
    pk.export(spotter, tmp_path / "app", tiles="3x2", **more)
    command = [sys.executable, tmp_path / "app/app.py", video, "--detections", tmp_path / "a.jsonl"]
    subprocess.run(command, check=True, timeout=60)
    pk.run_video(video, spotter, tiles=(3, 2), detections=tmp_path / "b.jsonl", **more)
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "b.jsonl").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tiles": 4}, "columns and rows"),
        ({"tiles": (640, 640)}, "at most 1,024 tiles"),
        ({"tiles": "30x2"}, "under 16 pixels"),
        ({"tiles": "2x2", "task": "classification"}, "finds boxes"),
    ],
)
def test_tiles_that_cannot_work_are_refused(spotter, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.run_video(scene(), spotter, **settings)
