"""Frames from all over a video, without decoding all of it."""

import av
import numpy as np
import pytest

import perfkit as pk
from perfkit.bench import quantize
from perfkit.engine.decoder import Decoder
from perfkit.engine.sources import Source
from perfkit.footage import Recording, sample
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


@pytest.mark.parametrize(
    ("name", "codec", "uneven"),
    [
        ("a.mp4", "libx264", False),
        ("a.mkv", "libx264", True),
        ("a.ts", "libx264", False),
        ("a.ts", "mpeg2video", False),
        ("a.avi", "libx264", False),
        ("a.avi", "mpeg4", False),
        ("a.h264", "libx264", False),
    ],
)
def test_a_frame_that_is_read_by_its_number_is_that_frame(tmp_path, name, codec, uneven):
    noise = np.random.default_rng(0).integers(0, 256, (8, 632, 3), np.uint8).repeat(4, axis=0)
    frames = [noise[:, index : index + 32].copy() for index in range(600)]
    timing = {"pts": [5000 + 40 * index + 30 * (index // 7) for index in range(600)]}
    options = {"g": "50", "bf": "2", "sc_threshold": "0" if codec == "libx264" else "1000000000"}
    video = makers.write_video(
        tmp_path / name, frames, codec, rate=25, options=options, **(timing if uneven else {})
    )
    with Source(video) as source:
        every = [(frame.time, frame.planes[0].tobytes()) for frame in source.frames()]
    recording, wanted = Recording.of(video), [0, 1, 149, 150, 151, 333, 598, 599]
    found = {f.index: (f.time, f.planes[0].tobytes()) for f in recording.read(wanted)}
    assert recording.length == 600 and list(found) == wanted
    assert [pixels for _, pixels in found.values()] == [every[number][1] for number in wanted]
    assert [time for time, _ in found.values()] == pytest.approx([every[n][0] for n in wanted])


def test_reading_far_apart_frames_decodes_few_others(tmp_path, decoded):
    recording = Recording.of(brightening(tmp_path / "a.mp4", 2000, g="20"))
    assert len(list(recording.read([500, 1000, 1999]))) == 3 and len(decoded) < 100


def test_a_sample_of_most_frames_still_reaches_the_end(tmp_path):
    assert [frame.index for frame in sample(brightening(tmp_path / "a.mp4", 19), 10)][-1] == 17


def test_a_frame_of_a_damaged_video_has_one_number_however_it_is_reached(tmp_path):
    video = brightening(tmp_path / "a.mp4", 240, g="30")
    with av.open(video) as container:
        lost = [(packet.pos, packet.size) for packet in container.demux()][10:20]
    with video.open("r+b") as file:
        for place, size in lost:
            file.seek(place)
            file.write(bytes(size))
    recording = Recording.of(video)
    in_turn = {frame.index: frame.time for frame in recording.read(range(240))}
    assert len(in_turn) < 240 and [frame.time for frame in recording.read([100])] == [in_turn[100]]
