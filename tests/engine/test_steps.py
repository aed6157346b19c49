"""Stride, adaptive, track, classes and region, through the real pipeline."""

import json
import threading

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine import interpolation
from perfkit.experiments.tune import clips
from perfkit.footage import Recording
from perfkit.video import launch
from tests import makers

EMPTY = makers.square((0, 0, 0, 0))


def boxes(results):
    return np.array([result.value.xyxy[0] for result in results])


@pytest.mark.parametrize("more", [{}, {"batch": 4}, {"requests": 1}, {"adaptive": True}])
def test_every_frame_gets_its_box_and_says_whether_it_was_inferred(spotter, more):
    frames = makers.moving(19)
    results = list(pk.stream(frames, spotter, stride=4, **more))
    assert [result.index for result in results] == list(range(19))
    assert [result.index for result in results if result.inferred] == [0, 4, 8, 12, 16, 18]
    assert boxes(results) == pytest.approx(boxes(pk.stream(frames, spotter)), abs=0.1)


def test_the_run_its_files_and_its_plots_cover_every_frame(spotter, clip, tmp_path):
    files = {"out": tmp_path / "o.mp4", "detections": tmp_path / "d.jsonl"}
    run = pk.run_video(clip, spotter, stride=5, track=True, **files)
    lines = [json.loads(line) for line in files["detections"].read_text().splitlines()]
    assert (run.frames, run.inferred, run.tracks) == (20, 5, 1) and "may be missed" in repr(run)
    assert [line["inferred"] for line in lines].count(True) == 5 == len(run.to_frame())
    assert {line["boxes"][0]["track_id"] for line in lines} == {1}
    assert len(makers.read_video(files["out"])[0]) == 20
    assert run.trace.to_frame().query("stage == 'infer'").frame.astype(int).tolist() == [
        0,
        5,
        10,
        15,
        19,
    ]
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    assert pk.report(run, tmp_path / "page.html").exists()


def test_adaptive_finds_what_crosses_between_two_strides_and_rests_on_a_still(spotter):
    frames = [EMPTY] * 19 + makers.moving(2) + [EMPTY] * 60
    plain, adaptive = (
        list(pk.stream(frames, spotter, stride=8, adaptive=a)) for a in (False, True)
    )
    assert not any(len(result.value) for result in plain)
    assert [result.index for result in adaptive if len(result.value)] == [19, 20]
    assert sum(result.inferred for result in adaptive[25:]) == 1


def test_boxes_are_not_drawn_across_a_cut(spotter):
    after = np.maximum(makers.square((40, 16, 72, 48)), 100)
    results = list(pk.stream([makers.square()] * 3 + [after] * 6, spotter, adaptive=True))
    assert boxes(results)[:, 0] == pytest.approx([32] * 3 + [40] * 6, abs=0.1)


def test_each_source_has_its_own_state_and_few_frames_are_held(spotter, monkeypatch):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 1)
    read = [0, 0]

    def source(place, frames):
        for frame in frames:
            read[place] += 1
            yield frame

    sources, done = [source(0, makers.moving(20)), source(1, [EMPTY] * 200)], [0, 0]
    for result in pk.stream(sources, spotter, stride=4, adaptive=True, track=True):
        assert result.index == done[result.source] and len(result.value) == 1 - result.source
        done[result.source] += 1
        assert (
            read[result.source] - done[result.source] <= 6 + 8
        )  # The tracker holds a new track's first frames.
    assert done == [20, 200]


def test_a_camera_never_waits_for_a_later_frame(spotter):
    taken, waited = threading.Semaphore(0), []

    def camera():
        while not taken.acquire(timeout=0.2):  # Frames are thrown away until the model is ready.
            yield makers.square()
        while True:
            yield makers.square()
            waited.append(not taken.acquire(timeout=10))

    results = []
    for result in pk.stream(camera(), spotter, stride=3, live=True, max_frames=12):
        results.append(result)
        taken.release()
    assert not any(waited) and all(len(result.value) == 1 for result in results)
    assert [result.inferred for result in results[-6:]] == [True, False, False] * 2


def test_prediction_follows_a_steady_walk_and_the_replay_is_the_pipeline(spotter, clip):
    model, video, part = pk.load_model(spotter), Recording.of(clip), [range(2, 19)]
    config = pk.Config(stride=4, adaptive=True)
    every, real = (
        list(clips.record(model, each, video, part, thumbnails=True).seen.values())
        for each in (pk.Config(), config)
    )
    assert [(s.inferred, s.value.to_dict()) for s in real] == [
        (s.inferred, s.value.to_dict()) for s in clips.replayed(every, config, 0.5)
    ]
    live = clips.replayed(every, pk.Config(stride=4), 0.5, live=True)
    assert boxes(live[4:]) == pytest.approx(boxes(every[4:]), abs=0.5)


def test_poses_move_with_their_boxes():
    a, b = (
        pk.Detections([[x, 0, x + 30, 30]], [1], [0], keypoints=[[[x + y, 5.0, 1]]])
        for x, y in ((0, 0), (10, 10))
    )
    assert interpolation.between(a, b, [0.25])[0].keypoints.tolist() == [[[5, 5, 1]]]


def test_a_region_and_classes_keep_boxes_in_the_sources_pixels(spotter):
    frame = np.maximum(makers.square((70, 40, 90, 60)), makers.square((0, 0, 20, 20)))
    (result,) = pk.stream(frame, spotter, region="64,32,128,96", labels=["a", "b"], classes="B")
    assert result.value.xyxy[0] == pytest.approx([70, 40, 90, 60], abs=1)
    assert len(next(pk.stream(frame, spotter, classes=[0])).value) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stride": 0}, "whole number"),
        ({"region": "5,5,1,1"}, "x0,y0,x1,y1"),
        ({"region": (500, 0, 600, 50)}, "outside a frame of 128×96"),
        ({"classes": "cars", "labels": ["car"]}, "Did you mean 'car'"),
        ({"track": True, "task": "classification"}, "finds boxes"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(spotter, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.run_video(EMPTY, spotter, **settings)


def test_a_folder_is_done_again_under_another_stride(spotter, clip, tmp_path):
    assert pk.run_folder(clip.parent, spotter, detections=tmp_path / "d", stride=4).frames == 20
    with pytest.raises(pk.PerfkitError, match="these settings"):
        pk.run_folder(clip.parent, spotter, detections=tmp_path / "d")
