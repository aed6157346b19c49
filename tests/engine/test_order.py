"""Each result belongs to its own frame."""

import itertools
import json
import random
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.predictor import Predictor
from perfkit.models.ir import core
from tests import makers


def plain_loop(path, frames, threshold=0.5):
    """The boxes of a blocking f32 loop that uses nothing of perfkit's."""
    compiled = core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    side = compiled.input().shape[2]
    for frame in frames:
        rows = compiled(cv2.resize(frame, (side, side)).transpose(2, 0, 1)[None])[0][0, 0]
        yield rows[rows[:, 2] >= threshold, 3:].clip(0, 1) * (frame.shape[1::-1] * 2)


@pytest.fixture
def finishing_order(monkeypatch):
    """Delay callbacks at random, and note which frames finish when."""
    order, delays, finished = [], random.Random(1), Predictor._finished

    def late(predictor, request):
        if name := predictor._running[request][0][0].name:  # The session's check names none.
            time.sleep(delays.random() * 0.004)
            order.append(name)
        finished(predictor, request)

    monkeypatch.setattr(Predictor, "_finished", late)
    return order


@pytest.mark.parametrize(
    "settings", [{"requests": 1}, {"requests": 5}, {"requests": 3, "batch": 4}]
)
def test_shuffled_frames_match_a_plain_f32_loop(spotter, tmp_path, finishing_order, settings):
    frames = [makers.square((x, y, x + 32, y + 24)) for x in range(0, 96, 8) for y in (0, 24, 48)]
    frames += [np.zeros_like(frames[0])] * 5
    random.Random(0).shuffle(frames)
    video = makers.write_video(tmp_path / "in.mp4", frames, options={"qp": "0"})
    out = tmp_path / "out.jsonl"
    pk.run_video(video, spotter, detections=out, precision="f32", model_only=False, **settings)
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == [(i, i / 10) for i in range(41)]
    for line, expected in zip(lines, plain_loop(spotter, frames), strict=True):
        assert [box["xyxy"] for box in line["boxes"]] == expected.round(2).tolist()
    assert len(finishing_order) == -(-41 // settings.get("batch", 1))


def test_results_keep_their_order_when_requests_finish_backwards(spotter, monkeypatch):
    held, finished, lock = [], Predictor._finished, threading.Lock()

    def backwards(predictor, request):
        calls = predictor._running[request][0]
        if not calls[0].name:
            finished(predictor, request)
            return
        with lock:
            held.append((calls[0].name, request))
            if len(held) == 4:
                for _, each in sorted(held, reverse=True):
                    finished(predictor, each)

    monkeypatch.setattr(Predictor, "_finished", backwards)
    # Each frame needs a request of its own while the callbacks are held back.
    results = list(pk.stream(makers.moving(4), spotter, requests=8))
    assert [(r.index, round(r.value.xyxy[0, 0])) for r in results] == [(i, 4 * i) for i in range(4)]


def test_shuffled_real_footage_matches_a_plain_f32_loop(fixtures, tmp_path):
    model = fixtures / "models/person-detection-0200.xml"
    capture = cv2.VideoCapture(str(fixtures / "videos/one-by-one-person-detection.mp4"))
    frames = list(itertools.islice(iter(lambda: capture.read()[1:], None), 0, 600, 15))
    random.Random(0).shuffle(frames)
    video = makers.write_video(tmp_path / "in.mp4", [frame for (frame,) in frames])
    pictures = makers.read_video(video)[0]
    expected = plain_loop(model, pictures)
    for result, boxes in zip(pk.stream(pictures, model, precision="f32"), expected, strict=True):
        np.testing.assert_allclose(result.value.xyxy, boxes, atol=0.05)
    # From YUV, perfkit resizes before it converts. The rounding differs, which moves a box a
    # little and can carry a doubtful one over the threshold.
    sure, doubtful = (list(plain_loop(model, pictures, t)) for t in (0.6, 0.4))
    assert sum(map(len, sure)) > 20
    results = pk.stream(video, model, precision="f32")
    for result, least, most in zip(results, sure, doubtful, strict=True):
        assert len(least) <= len(result.value) <= len(most)
        np.testing.assert_allclose(result.value.xyxy[: len(least)], least, atol=0.02 * 432)


def test_an_endless_source_is_read_only_a_little_ahead(spotter):
    count = itertools.count()
    results = pk.stream((makers.square() for _ in count), spotter, requests=2)
    next(results)
    time.sleep(0.3)
    assert next(count) < 16
    results.close()


def test_a_program_that_leaves_a_stream_half_read_still_exits(spotter):
    code = "import sys, perfkit as pk; kept = pk.stream(model=sys.argv[1]); next(kept)"
    subprocess.run([sys.executable, "-c", code, spotter], check=True, timeout=60)
