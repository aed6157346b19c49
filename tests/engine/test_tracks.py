"""Tracks, through the real pipeline, on boxes that a script gives."""

import json
from fractions import Fraction

import numpy as np
import pytest
import supervision as sv

import perfkit as pk
from perfkit.engine.boxes import neighbours
from tests import makers

BLANK = np.zeros((180, 320, 3), np.uint8)


def box(x, score=0.9, kind=0, y=60):
    return [x, y, x + 30, y + 40, score, kind]


@pytest.fixture
def ids_of(spotter, tmp_path):
    def run(script, count, rate=10, pts=None, **settings):
        video = makers.write_video(tmp_path / "blank.mp4", [BLANK] * count, rate=rate, pts=pts)
        task = makers.scripted(lambda frame: script(frame.index))
        results = pk.stream(video, spotter, task=task, **{"track": True, **settings})
        return [result.value.track_ids.tolist() for result in results]

    return run


@pytest.mark.parametrize("stride", [None, 5])
def test_a_box_of_one_frame_is_no_track_and_a_real_ones_first_boxes_have_its_id(ids_of, stride):
    ids = ids_of(lambda n: [box(10 + 5 * n)] + [box(280, y=0)] * (n in (0, 20)), 40, stride=stride)
    assert {each[0] for each in ids} == {1} and ids[0] == ids[20] == [1, -1]


def test_a_low_score_keeps_a_track_alive_and_starts_none(ids_of):
    ids = ids_of(lambda n: [box(99, 0.2 if n // 30 % 2 else 0.55), box(200, 0.45)], 90)
    assert ids == [[1]] * 30 + [[]] * 30 + [[1]] * 30
    assert ids_of(lambda n: [box(99)] * (n // 30 != 1), 90)[-1] == [2]


def test_one_object_with_two_classes_is_one_track(ids_of):
    at_once = ids_of(lambda n: [box(5 * n, 0.8, 2), box(5 * n + 1, 0.6, 7)], 20)
    assert at_once == [[1, 1]] * 20
    assert ids_of(lambda n: [box(5 * n, kind=n % 2)], 20) == [[1]] * 20


@pytest.mark.parametrize(("rate", "step"), [(2, 25), (Fraction(1, 3), 10), (25, 10)])
def test_ids_survive_a_crossing_at_any_frame_rate(ids_of, rate, step):
    def script(n):
        return [box(60 + step * n, y=20), box(230 - step * n, y=70)] * (n != 5 or rate < 1)

    assert {tuple(each) for each in ids_of(script, 9, rate) if each} == {(1, 2)}


@pytest.mark.parametrize("more", [{}, {"stride": 4}, {"adaptive": True}])
def test_no_id_survives_a_gap(ids_of, more):
    pts = [100 * n + 600_000 * (n >= 21) for n in range(42)]
    assert ids_of(lambda _: [box(99)], 42, pts=pts, **more) == [[1]] * 21 + [[2]] * 21


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("adaptive", [False, True])
def test_the_first_frame_of_another_size_is_inferred(spotter, live, adaptive):
    frames = [makers.square()] * 3 + [makers.square((0, 0, 0, 0), (160, 96))] * 5
    results = list(pk.stream(frames, spotter, stride=16, adaptive=adaptive, live=live))
    later = [result for result in results if result.index >= 3]
    assert later[0].inferred and not any(len(result.value) for result in later)


def test_a_task_that_pays_no_heed_to_its_threshold_keeps_its_boxes_and_its_state(spotter, tmp_path):
    class Own(pk.Task):
        calls = 0

        def decode(self, outputs, view):
            self.calls += 1
            return pk.Detections([[0, 0, 9, 9]], [0.3], [0])

        def to_dict(self, result):
            return {"calls": self.calls, **result.to_dict()}

    path = tmp_path / "d.jsonl"
    assert pk.run_video([BLANK] * 5, spotter, task=Own, track=True, detections=path).tracks == 1
    assert json.loads(path.read_text().splitlines()[-1])["calls"] == 5


def test_a_box_without_a_track_has_no_id_in_the_file_and_the_figure_is_tracks(spotter, tmp_path):
    run = pk.run_video(makers.moving(1), spotter, track=True, detections=tmp_path / "d.jsonl")
    assert "track_id" not in (tmp_path / "d.jsonl").read_text()
    assert run.tracks == 0 and "Tracks" in repr(run)


def test_a_crowd_keeps_its_ids(ids_of):
    places = [(8 * x, 7 * y) for x in range(39) for y in range(25)]
    ids = ids_of(lambda n: [[x + n, y, x + n + 6, y + 6, 0.9, 0] for x, y in places], 6)
    assert ids[0] == ids[-1] == list(range(1, 976))


def test_neighbours_are_all_that_lie_within_reach():
    a, b, reach = np.random.default_rng(0).random((3, 200, 2)) * [[[1]], [[1]], [[0.2]]]
    near = (np.abs(a[:, None] - b) <= reach[:, None]).all(axis=2)
    assert set(zip(*neighbours(a, b, reach), strict=True)) == set(zip(*near.nonzero(), strict=True))


def test_a_tracker_of_ones_own_is_made_for_each_scene_and_may_reorder(
    ids_of, spotter, tmp_path, need
):
    class ByPlace:
        def update(self, detections):
            kept = detections[np.flatnonzero(detections.xyxy[:, 0] < 200)[::-1]]
            kept.tracker_id = (kept.xyxy[:, 0] // 50).astype(int)
            return kept

    pts = [0, 100, 600_000, 600_100]
    ids = ids_of(lambda _: [box(0), box(250), box(100)], 4, pts=pts, track=ByPlace)
    assert ids == [[0, -1, 2]] * 2 + [[3, -1, 5]] * 2
    run = pk.run_video(makers.moving(3), spotter, track=lambda: ByPlace())
    assert run.tracks == 1 and pk.load_run(run.save(tmp_path / "r.json")).config.track is True
    for track, message in ((ByPlace(), "a function that makes one"), (list, "has no update")):
        with pytest.raises(pk.PerfkitError, match=message):
            pk.run_video(makers.moving(3), spotter, track=track)
    with pytest.raises(pk.PerfkitError, match="tracker is your own"):
        pk.export(spotter, tmp_path / "app", track=ByPlace)


@pytest.mark.filterwarnings("error")
def test_supervisions_line_and_zone_count_tracks_and_not_flickers(spotter):
    def script(frame):
        n = frame.index
        flicker = [box((110, 280, 0, 200)[n % 4], y=130)]
        return [box(8 * n)] * (2 < n < 36) + flicker

    line = sv.LineZone(sv.Point(160, 0), sv.Point(160, 180))
    zone, inside = sv.PolygonZone(np.array([[0, 0], [99, 0], [99, 110], [0, 110]])), 0
    task = makers.scripted(script)
    for result in pk.stream([BLANK] * 40, spotter, task=task, track=True):
        found = result.value.to_supervision()
        line.trigger(found)
        inside += len(result.value[zone.trigger(found)])
    assert (line.in_count + line.out_count, inside) == (1, 8)


def test_each_source_has_its_own_region(spotter, tmp_path):
    frame = np.maximum(makers.square((70, 40, 90, 60)), makers.square((0, 0, 20, 20)))
    sources, regions = [[frame], [frame], [frame]], [(64, 32, 128, 96), "0,0,64,32", None]
    found = {r.source: r.value.xyxy[0] for r in pk.stream(sources, spotter, region=regions)}
    expected = [[70, 40, 90, 60], [0, 0, 20, 20], [0, 0, 90, 60]]
    assert np.array([found[n] for n in range(3)]) == pytest.approx(np.array(expected), abs=2)
    run = pk.run_video(sources, spotter, region="64,32,128,96;0,0,64,32;", out=tmp_path / "o.mp4")
    assert pk.load_run(run.save(tmp_path / "r.json")).config == pk.Config(
        hint="throughput", region=regions
    )
    with pytest.raises(pk.PerfkitError, match="3 regions, for 2 source"):
        pk.run_video(sources[:2], spotter, region=regions)
    with pytest.raises(pk.PerfkitError, match="give one region"):
        pk.load_model(spotter)(frame, region=regions)


def test_frames_that_wait_for_a_new_track_are_not_lost_to_the_sources_error(spotter):
    def failing():
        yield from makers.moving(2)
        raise ZeroDivisionError

    seen = []
    with pytest.raises(ZeroDivisionError):
        for result in pk.stream(failing(), spotter, track=True):
            seen.append(result.index)
    assert seen == [0, 1]


def test_an_object_that_speeds_up_in_jerks_keeps_its_id(ids_of):
    def nearer(n):  # As a car that comes towards the camera, in a video that repeats frames.
        return [box(5, y=0.8 * 1.09 ** (n // 2 * 2))]

    assert {each[0] for each in ids_of(nearer, 60, 30)} == {1}
