"""Faults that the check has never heard of are planted below it, in the real runtime's graph."""

import json
import subprocess
import sys

import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.bench import answers, session_check
from perfkit.engine.frame import Frame
from perfkit.experiments.interleave import SessionPool
from perfkit.experiments.tune import clips
from perfkit.models import ir
from perfkit.runtimes.openvino import preprocess, shares
from perfkit.runtimes.openvino.session import OpenVINOSession
from tests import makers

BOX = pytest.approx([0, 16, 32, 48], abs=2)  # In the clip's first frame.
F32 = {"precision": "f32", "device": "CPU"}
FELL_BACK = "other results than one plain f32 request"


@pytest.fixture
def fault(monkeypatch):
    """The compiler mirrors the model's picture wherever a condition on its properties holds."""
    compile_model = shares.compile_model

    def plant(condition):
        def faulty(graph, target, properties):
            if condition(properties):
                steps = ov.preprocess.PrePostProcessor(graph.clone())
                steps.input().preprocess().custom(
                    lambda x: ops.slice(x, [-1], [-(2**31)], [-1], [2]).output(0)
                )
                graph = steps.build()
            return compile_model(graph, target, properties)

        monkeypatch.setattr(shares, "compile_model", faulty)

    return plant


def under_throughput(properties):
    return properties["PERFORMANCE_HINT"] == "THROUGHPUT"


def test_a_sound_session_passes_and_the_check_is_not_among_its_frames(spotter, clip):
    run = pk.run_video(clip, spotter, model_only=False)
    assert run.obtained.session_check == "passed" and run.obtained.hint == "throughput"
    assert run.frames == len(run.video.stages["infer"].lane) == 20
    assert run.first_inference_ms == run.video.warm_up.durations_ms[0]


def test_a_model_that_answers_all_pictures_alike_is_not_said_to_pass(clip):
    model = makers.answering({"out": [[1, 2, 3]]})
    assert pk.run_video(clip, model, task=makers.Raw).obtained.session_check == "inconclusive"


def test_frames_that_show_nothing_are_no_pass_and_later_ones_are_tried(fault, monkeypatch):
    empty = makers.square((0, 0, 0, 0))
    monkeypatch.setattr(session_check, "sample_frame", lambda: Frame((empty,)))
    run = pk.run_video([empty] * 6, makers.spotter(), **F32)
    assert run.obtained.session_check == "inconclusive" and "inconclusive" in " ".join(run.notes)
    fault(under_throughput)
    run = pk.run_video([empty, *makers.moving(5)], makers.spotter(), cache=False, **F32)
    assert run.obtained.hint == "latency"


def test_every_call_falls_back_from_a_faulty_setting(fault, spotter, clip, tmp_path):
    fault(under_throughput)
    with pytest.warns(pk.PerfkitWarning, match=FELL_BACK):
        assert next(pk.stream(clip, spotter, **F32)).value.xyxy[0] == BOX
    with pytest.warns(pk.PerfkitWarning, match=FELL_BACK):
        assert pk.load_model(spotter)(clip, hint="throughput", **F32).xyxy[0] == BOX
    run = pk.run_video(clip, spotter, **F32)
    assert (run.config.hint, run.obtained.hint) == ("throughput", "latency")
    assert "with the hint latency" in " ".join(run.notes)
    scored = pk.evaluate(spotter, makers.yolo_data(tmp_path / "data"), labels=["", "square"], **F32)
    assert scored.map50 == 1 and FELL_BACK in " ".join(scored.notes)
    app = pk.export(spotter, tmp_path / "app", video=clip, **F32) / "app.py"
    assert "'LATENCY'" in app.read_text() and "other results than" in app.read_text()
    subprocess.run([sys.executable, app, clip, "--detections", tmp_path / "a.jsonl"], check=True)
    first = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    assert first["boxes"][0]["xyxy"] == BOX


@pytest.mark.parametrize("labelled", [False, True])
def test_tune_recommends_no_faulty_setting(fault, spotter, clip, tmp_path, monkeypatch, labelled):
    fault(under_throughput)
    monkeypatch.setattr(SessionPool, "call", lambda _, call, *args, **more: call(*args, **more))
    data = makers.yolo_data(tmp_path / "data") if labelled else None
    tuned = pk.tune(
        spotter, clip, budget=0.3, data=data, labels=["", "square"], batch=1, progress=False, **F32
    )
    clips._until_exit.close()  # A worker's end would have.
    assert tuned.best.hint != "throughput" and "Keep the default" not in tuned.verdict
    assert "It gives the same with the hint latency" in str(tuned.outcomes)


def test_one_wrong_request_among_many_is_caught(spotter, clip, monkeypatch):
    outputs = OpenVINOSession.outputs

    def stale(session, request):
        return [0 * each if request == 1 else each for each in outputs(session, request)]

    monkeypatch.setattr(OpenVINOSession, "outputs", stale)
    run = pk.run_video(clip, spotter, requests=4, **F32)
    assert run.obtained.requests == 1 and run.video.found == {"1": 20}


def test_a_cache_that_goes_wrong_after_its_own_check_is_caught(spotter, clip, monkeypatch):
    pk.run_video(clip, spotter, **F32)
    assert pk.run_video(clip, spotter, **F32).from_cache
    outputs = OpenVINOSession.outputs

    def damaged(session, request):
        return [
            each * (not session._read("LOADED_FROM_CACHE")) for each in outputs(session, request)
        ]

    monkeypatch.setattr(OpenVINOSession, "outputs", damaged)
    run = pk.run_video(clip, spotter, **F32)
    assert not run.from_cache and run.obtained.hint == "throughput"
    assert "without the cache" in " ".join(run.notes) and run.video.found == {"1": 20}


def test_scaling_that_is_compiled_in_wrongly_is_refused(clip, monkeypatch):
    take_pixels = preprocess.take_pixels

    def forgetful(steps, pixel, *rest):
        take_pixels(steps, type(pixel)(pixel.port), *rest)

    monkeypatch.setattr(preprocess, "take_pixels", forgetful)
    with pytest.raises(pk.PerfkitError, match="With its scaling compiled in"):
        pk.run_video(clip, makers.channel_means(), task=makers.Raw(scale=255))


def test_a_second_launch_compiles_no_plain_request(spotter, clip, monkeypatch, home):
    plain, asked = answers.of_plain_request, []
    monkeypatch.setattr(answers, "of_plain_request", lambda *a: asked.append(1) or plain(*a))
    for _ in range(2):
        assert pk.run_video(clip, spotter, **F32).obtained.session_check == "passed"
    assert len(asked) == 1
    (kept,) = (home / "models" / "checks").iterdir()
    kept.write_bytes(kept.read_bytes()[:99])
    assert pk.run_video(clip, spotter, **F32).obtained.session_check == "passed"


def packed():
    """INT8 weights before 1×1 convolutions. OpenVINO gets them wrong in some of its compiles."""
    random, x = np.random.default_rng(0), makers.image()
    y = x
    for before in (3, 64, 64, 64):
        levels = ops.constant(random.integers(-127, 127, (64, before, 1, 1)).astype(np.int8))
        scales = np.float32(random.random((64, 1, 1, 1)) / 100)
        weights = ops.multiply(ops.convert(levels, np.float32), scales)
        y = ops.swish(ops.convolution(y, weights, [1, 1], [0, 0], [0, 0], [1, 1]))
    return ov.Model([ops.reduce_mean(y, [2, 3])], [x], "packed")


@pytest.mark.parametrize("real", [False, True])
def test_with_the_workaround_off_the_answers_are_still_right(real, shared, monkeypatch):
    path = shared("field/models/yolo26n-cls_int8.tflite") if real else pk.load_model(packed()).path

    def launch():
        settings = {"task": makers.Raw(scale=255), "cache": False, "max_frames": 1}
        return next(pk.stream(pk.SAMPLE_VIDEO, path, **settings, **F32)).value

    assert "restated" in pk.load_model(path)._metadata
    expected = launch()
    monkeypatch.setattr(ir, "restate", lambda *_: None)
    # With VNNI, OpenVINO rounds the inputs of a packed last layer to bytes. The fault is near 1.
    rounding = 1e-2 if real else 1e-3
    for _ in range(6):
        assert launch() == pytest.approx(expected, abs=rounding, rel=1e-3)


def quantised(values, low, high, levels):
    return ops.fake_quantize(values, *map(np.float32, (low, high, low, high)), levels)


def test_a_quantised_model_gives_its_true_sums_where_int8_kernels_overflow():
    """Without VNNI, two products of bytes are summed in 16 bits."""
    x = makers.image()
    weights = quantised(ops.constant(np.ones((16, 3, 3, 3), np.float32)), -1, 1, 255)
    sums = ops.convolution(quantised(x, 0, 1, 256), weights, [1, 1], [0, 0], [0, 0], [1, 1])
    graph = ov.Model([ops.reduce_mean(sums, [2, 3])], [x])
    white = np.full((32, 32, 3), 255, np.uint8)
    (result,) = pk.stream(white, graph, task=makers.Raw(scale=255), device="CPU")
    assert result.value == pytest.approx([27] * 16, rel=0.01)


def test_int8_says_what_it_cost_wherever_it_is_asked_for(clip, tmp_path):
    model = pk.load_model(makers.convolving(), task="classification", mean=0, scale=255)
    cost = r"On \d+ frames, int8 agrees with f32 by the top class"
    with pytest.warns(pk.PerfkitWarning, match=cost):
        app = pk.export(model, tmp_path / "app", video=clip, precision="int8") / "app.py"
    assert "int8 agrees with f32" in " ".join(app.read_text().split())
    with pytest.warns(pk.PerfkitWarning, match=cost):
        run = pk.benchmark(model, inputs=clip, precision="int8", max_frames=5)
    assert "int8 agrees with f32" in " ".join(run.notes)


def test_int8_that_holds_on_the_sample_clip_is_not_taken_as_sound(tmp_path):
    model = pk.load_model(makers.convolving(), task="classification", mean=0, scale=255)
    with pytest.warns(pk.PerfkitWarning, match="sample clip.*may lose far more"):
        pk.export(model, tmp_path / "app", precision="int8")


@pytest.fixture
def bf16_by_default(monkeypatch):
    """Few processors have bf16. This one reports what was asked for, or else bf16."""
    read = OpenVINOSession._read

    def as_asked(session, name):
        if "PRECISION" not in name:
            return read(session, name)
        return "f32" if session._config.precision == "f32" else "bf16"

    monkeypatch.setattr(OpenVINOSession, "_read", as_asked)


def test_an_accuracy_in_the_devices_own_lower_precision_says_so(bf16_by_default, tmp_path):
    (tmp_path / "set/red").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "set/red/a.png"), np.full((32, 32, 3), (0, 0, 255), np.uint8))
    model = pk.load_model(makers.channel_means(), labels=["red", "green", "blue"])
    assert "computed in bf16" in " ".join(pk.evaluate(model, tmp_path / "set").notes)
    assert "computed in" not in " ".join(pk.evaluate(model, tmp_path / "set", **F32).notes)


def test_a_quantised_model_that_falls_back_is_not_said_to_run_in_f32(bf16_by_default, fault, clip):
    x = makers.image()
    columns = ops.reduce_mean(quantised(x, 0, 1, 256), [1, 2])
    model = pk.load_model(ov.Model([columns], [x]), task=makers.Raw(scale=255))
    fault(lambda properties: properties.get("INFERENCE_PRECISION_HINT") != "f32")
    with pytest.warns(pk.PerfkitWarning, match="the same with its float layers in f32"):
        pk.run_video(clip, model, precision="int8", device="CPU", cache=False)


def test_a_lower_precision_that_was_asked_for_is_kept_and_says_its_cost(
    bf16_by_default, fault, spotter, clip
):
    fault(lambda properties: properties.get("INFERENCE_PRECISION_HINT") == "bf16")
    for call in (
        pk.run_video,
        lambda video, model, **more: pk.benchmark(model, inputs=video, **more),
    ):
        with pytest.warns(pk.PerfkitWarning, match="bf16 changes this model's results"):
            run = call(clip, spotter, precision="bf16", device="CPU", max_frames=5)
        assert run.obtained.precision == "bf16"
