"""A second model on each box. It names the colour of a bright square."""

import json
import subprocess
import sys
from numbers import Integral

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.requests import OpenVINORequests
from tests import makers

COLOURS = ("red", "green", "blue")
LINE = 64


def coloured(colours, step=2):
    """A square that moves to the right, in each of these colours."""
    frames = [makers.square((step * n, 16, 32 + step * n, 48)) for n in range(len(colours))]
    for frame, colour in zip(frames, colours, strict=True):
        for channel, name in enumerate(COLOURS[::-1]):
            if name != colour:
                frame[..., channel] = frame[..., channel] * 0.7
    return frames


def names(results):
    return [second.labels[0] for result in results for second in result.value.then]


def crossings(results) -> Integral:
    lefts = [result.value.xyxy[0, 0] for result in results if len(result.value)]
    return int(np.sum(np.diff(np.greater(lefts, LINE))))


@pytest.fixture
def namer():
    graph = makers.channel_means(gain=20.0)
    return pk.load_model(graph, color="rgb", mean=0, scale=255, labels=COLOURS)


@pytest.fixture
def pair(spotter, namer):
    return pk.load_model(spotter, then=namer)


@pytest.mark.parametrize(
    "more", [{}, {"then_batch": 4}, {"track": True}, {"tiles": (2, 1)}, {"requests": 1, "batch": 2}]
)
def test_each_box_gets_the_result_of_its_own_crop(spotter, namer, more):
    wanted = list(COLOURS) * 5
    assert names(pk.stream(coloured(wanted), spotter, then=namer, **more)) == wanted


def test_one_frame_takes_a_pair_too(spotter, namer, pair):
    frame, first = coloured(["blue"])[0], pk.load_model(spotter)
    for found in (pair(frame), first(frame, then=namer)):
        assert found.then[0].scores == pytest.approx(namer(frame[16:48, :32]).scores, abs=0.01)
        assert found.to_frame()["then"].tolist() == ["blue"] and "blue" in repr(found)


def test_one_frame_never_gets_the_second_model_of_an_earlier_call(spotter):
    """Each graph is freed after its call, so Python gives its address to a later one."""
    first, wanted = pk.load_model(spotter), [f"model {n}" for n in range(16)]
    usual = {"task": "classification", "color": "rgb", "mean": 0, "scale": 255}

    def label_from(name):
        graph = makers.recording(makers.channel_means(gain=20.0), labels=[name] * 3, **usual)
        return first(makers.square(), then=graph).then[0].labels[0]

    assert [label_from(name) for name in wanted] == wanted


def test_crops_of_several_frames_and_sources_share_a_batch(pair, monkeypatch):
    calls, submit = [], OpenVINORequests.submit

    def counted(pool, token):
        pixels = pool.inputs(token)[0]
        if len(pixels) == 8:
            calls.append(pixels.reshape(8, -1, 3).mean(axis=1).argmax(axis=1).tolist())
        submit(pool, token)

    sources = [coloured([name] * 8) for name in COLOURS[1:]]
    results = pk.stream(sources, pair, then_batch=8, batch_wait_ms=2000)
    monkeypatch.setattr(OpenVINORequests, "submit", counted)
    found = sorted((result.source, result.value.then[0].labels[0]) for result in results)
    assert found == [(0, "green")] * 8 + [(1, "blue")] * 8
    assert any(set(call) == {1, 2} for call in calls[-2:])


def test_a_stride_crops_only_inferred_frames_and_adaptive_looks_for_a_change(pair):
    wanted = ["red"] * 3 + ["blue"] * 14
    frames = coloured(wanted)
    assert [model.inferences for model in pk.run_video(frames, pair, stride=8).models] == [3, 3]
    assert names(pk.stream(frames, pair, stride=8)) == ["red"] * 5 + ["blue"] * 12
    assert names(pk.stream(frames, pair, stride=8, adaptive=True)) == wanted


@pytest.mark.parametrize("more", [{}, {"stride": 5}])
def test_a_tracks_result_is_used_again_for_so_long(pair, tmp_path, more):
    video = makers.write_video(tmp_path / "v.mp4", coloured(["red"] * 4 + ["blue"] * 21))
    settings = {"track": True, "then_every": 1, **more}
    assert names(pk.stream(video, pair, **settings)) == ["red"] * 10 + ["blue"] * 15
    assert pk.run_video(video, pair, **settings).models[1].inferences == 3


@pytest.mark.parametrize("more", [{}, {"stride": 4}, {"track": True, "then_every": 9}])
def test_landmarks_are_in_the_frames_pixels_and_move_with_their_box(spotter, more):
    marks = pk.load_model(makers.answering({"out": [[0.5, 0.25]]}), task="landmarks")
    results = pk.stream(makers.moving(9), spotter, then=marks, **more)
    points = np.array([result.value.then[0].xy[0] for result in results])
    first = next(pk.stream(makers.moving(1), spotter)).value.xyxy[0]
    expected = [[(first[0] + first[2]) / 2 + 4 * n, 24] for n in range(9)]
    assert points == pytest.approx(np.array(expected), abs=1.5)


def test_the_run_has_each_models_figures_and_the_files_each_result(pair, tmp_path):
    files = {"out": tmp_path / "o.mp4", "detections": tmp_path / "d.jsonl"}
    frames = coloured(["green"] * 20) + [makers.square((0, 0, 0, 0))] * 5
    run = pk.run_video(frames, pair, then_precision="f32", then_batch=2, **files)
    lines = [json.loads(line) for line in files["detections"].read_text().splitlines()]
    assert lines[0]["boxes"][0]["then"]["classes"][0]["label"] == "green"
    assert [(m.device, m.inferences) for m in run.models] == [("CPU", 25), ("CPU", 20)]
    assert all(0 < model.share <= 1 for model in run.models) and run.then.obtained.batch == 2
    assert "green (20)" in repr(run) and run.summary()["models"][1]["precision"] == "f32"
    spans = run.trace.to_frame().query("stage == 'then infer'")
    assert sorted(spans.frame.astype(int)) == list(range(20))
    rows = [label.get_text() for label in run.plot("timeline").get_yticklabels()]
    assert all(any(row.startswith(model.name) for row in rows) for model in run.models)
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    assert pk.report(run, tmp_path / "page.html").exists()
    pk.run_video(frames, pair._alone(), out=tmp_path / "plain.mp4")
    drawn, plain = (makers.read_video(tmp_path / name)[0][3] for name in ("o.mp4", "plain.mp4"))
    assert np.abs(drawn[:16].astype(int) - plain[:16]).mean() > 5  # The label is longer.


def test_an_embedding_and_a_task_of_ones_own_are_saved_as_their_tasks_say(spotter, namer, tmp_path):
    class Bright(pk.Task):
        def decode(self, outputs, view):
            return float(outputs[0].max())

        def to_dict(self, result):
            return {"bright": result > 0}

    for task, key in (("embedding", "embedding"), (Bright, "bright")):
        files = {"detections": tmp_path / f"{key}.jsonl", "out": tmp_path / f"{key}.mp4"}
        pk.run_video(makers.moving(2), spotter, then=namer.with_task(task), **files)
        first = json.loads(files["detections"].read_text().splitlines()[0])
        assert list(first["boxes"][0]["then"]) == [key]


def test_a_crowd_nothing_and_a_failure_do_not_hang_it(spotter, namer):
    crowd = makers.scripted(lambda frame: [[n, 0, n + 0.2, 999, 1, 0] for n in range(-5, 140)])
    results = pk.stream(makers.moving(3), spotter, task=crowd, then=namer, then_batch=4)
    assert len(names(results)) == 3 * 145
    run = pk.run_video([makers.square((0, 0, 0, 0))] * 3, spotter, then=namer)
    assert run.models[1].inferences == 0 and "By model" in repr(run)

    class Broken(pk.Task):
        def decode(self, outputs, view):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        pk.run_video(makers.moving(20), spotter, then=namer.with_task(Broken))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"then_every": 1}, "needs then and track"),
        ({"then_device": "GPU.9"}, "no GPU.9"),
        ({"task": "classification"}, "then needs a model that finds boxes"),
    ],
)
def test_what_cannot_work_is_refused(pair, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.run_video(makers.moving(2), pair, **settings)


def test_a_call_of_the_model_alone_says_that_it_leaves_the_second_out(pair, tmp_path):
    with pytest.warns(pk.PerfkitWarning, match="second model.*is left out"):
        pair.save(tmp_path / "first.xml")
    with pytest.raises(pk.PerfkitError, match="crops of a video"):
        pair(makers.square(), then_precision="int8")
    with pytest.warns(pk.PerfkitWarning, match="second model.*is left out"):
        pk.benchmark(pair, max_frames=5)


def test_int8_is_calibrated_on_crops_and_for_the_second_model_alone(spotter, clip):
    second = pk.load_model(makers.convolving(), mean=0, scale=255)
    run = pk.run_video(clip, spotter, then=second, then_precision="int8", precision="f32")
    assert [model.precision for model in run.models] == ["f32", "int8"]
    assert "crops from your footage" in " ".join(run.notes)


def test_a_folder_is_done_again_for_another_second_model(pair, clip, tmp_path):
    assert pk.run_folder(clip.parent, pair, detections=tmp_path / "d").frames == 20
    assert '"then"' in next((tmp_path / "d").glob("*.jsonl")).read_text()
    with pytest.raises(pk.PerfkitError, match="these settings"):
        pk.run_folder(clip.parent, pair._alone(), detections=tmp_path / "d")


def test_the_tuner_takes_no_stride_that_loses_the_second_result(pair, tmp_path):
    flickering = [COLOURS[n % 3] for n in range(45)]
    frames = [*coloured(flickering), *coloured(flickering)[::-1]] * 3
    video = makers.write_video(tmp_path / "v.mp4", frames)
    settings = {"precision": "f32", "then_precision": "f32", "budget": 1, "progress": False}
    tuned = pk.tune(pair, video, approximate=True, annotate=False, **settings)
    found, expected = (names(pk.stream(video, tuned.model, config=c)) for c in (tuned.best, None))
    assert np.mean(np.equal(found, expected)) >= 0.95 and "second result" in tuned.agreement.measure
    fixed = [p for p in tuned.approximation.curve if p.config.stride == 2 and not p.config.adaptive]
    assert fixed and max(point.agreement for point in fixed) < 0.6


def test_an_application_is_tuned_counted_diagnosed_and_exported(pair, tmp_path):
    there = coloured(["red"] * 45)
    video = makers.write_video(tmp_path / "v.mp4", [*there, *there[::-1]] * 3)
    settings = {"precision": "f32", "then_precision": "f32", "budget": 1, "progress": False}
    tuned = pk.tune(pair, video, approximate=True, track=True, metric=crossings, **settings)
    assert tuned.best._reuses_results and tuned.metric == (6, 6)
    assert any(point.config.then_every for point in tuned.approximation.curve)
    limits = {"fps": 5, "seconds": 0.6, "max_age_ms": 5000, "max_drop_rate": 0.9}
    fits = pk.capacity(tuned, video, max_cameras=2, **limits)
    assert fits.cameras == 2 and fits.trials[-1].run.models[1].inferences
    app = tuned.export(tmp_path / "app") / "app.py"
    command = [sys.executable, app, video, "--detections", tmp_path / "a.jsonl"]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "crossings of source 0: 6" in said
    pk.run_video(video, tuned.model, config=tuned.best, detections=tmp_path / "b.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "b.jsonl").read_text()


def test_diagnosis_names_the_model_that_takes_the_time(spotter, clip):
    slow = pk.load_model(makers.convolving(), task="classification", shape=(1, 3, 512, 512))
    found = pk.diagnose(spotter, clip, then=slow, causes=["model", "starved"], seconds=0.5)
    assert "crops in 20 frames" in found["model"].evidence
    assert found["starved"].status != "not checked"
    assert pk.diagnose(pk.run_video(clip, spotter, then=slow))["model"].status != "not checked"


def test_a_metric_that_cannot_be_written_out_is_named(spotter, tmp_path):
    state = object()

    def keeps_a_state(results):
        return len(results) * bool(state)

    for metric, message in ((keeps_a_state, "uses state"), (lambda _: 1, "with def")):
        with pytest.raises(pk.PerfkitError, match=message):
            pk.export(spotter, tmp_path / "app", metric=metric)
