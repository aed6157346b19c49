"""Frames from all over a video, without decoding all of it."""

import numpy as np
import pytest

import perfkit as pk
from perfkit.bench import quantize
from perfkit.engine.decoder import Decoder
from perfkit.footage import sample
from perfkit.progress import ignore_progress
from tests import makers


@pytest.fixture
def decoded(monkeypatch):
    counted, advance = [], Decoder._advance
    monkeypatch.setattr(Decoder, "_advance", lambda *a: counted.append(0) or advance(*a))
    return counted


def brightening(path, count, **options):
    frames = [np.full((32, 32, 3), 250 * index // count, np.uint8) for index in range(count)]
    return makers.write_video(path, frames, options=options)


def test_a_long_video_is_sampled_to_its_end_by_seeking(tmp_path, decoded):
    levels = [f.to_bgr().mean() for f in sample(brightening(tmp_path / "a.mp4", 2000, g="50"), 10)]
    assert levels == pytest.approx(range(0, 250, 25), abs=10) and len(decoded) < 50


def test_one_key_frame_still_gives_different_frames(tmp_path):
    video = brightening(tmp_path / "a.mp4", 240, g="999", sc_threshold="0")
    assert [frame.index for frame in sample(video, 4)] == [0, 30, 60, 90]


def test_an_int8_cache_hit_decodes_nothing_and_another_video_is_no_hit(tmp_path, decoded):
    model, video = pk.load_model(makers.convolving()).reshape(batch=1), tmp_path / "a.mp4"
    first = quantize.int8(model, brightening(video, 40), ignore_progress)
    decoded.clear()
    again = quantize.int8(model, video, ignore_progress)
    assert (again.path, again.notes, decoded) == (first.path, first.notes, [])
    assert quantize._identity(model, video) != quantize._identity(model, brightening(video, 41))


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_a_recording_whose_clock_starts_late_is_sampled_to_its_end(tmp_path, name):
    frames = [np.full((32, 32, 3), index // 4, np.uint8) for index in range(1000)]
    times = [3_600_000 + 40 * index for index in range(1000)]
    video = makers.write_video(tmp_path / name, frames, rate=25, pts=times, options={"g": "25"})
    assert [f.to_bgr().mean() for f in sample(video, 5)] == pytest.approx(range(0, 250, 50), abs=15)
