import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.engine.encoder import Encoder
from perfkit.engine.predictor import Predictor
from perfkit.runtimes.openvino.runtime import OpenVINO
from tests import makers


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path):
    yield
    assert not [thread.name for thread in threading.enumerate() if "perfkit" in thread.name]
    assert not list(tmp_path.glob(".*"))


def test_every_stage_is_timed_for_every_frame(clip, spotter, tmp_path):
    run = pk.run_video(clip, spotter, out=tmp_path / "a.mp4", detections=tmp_path / "a.jsonl")
    names = ["decode", "preprocess", "infer", "postprocess", "draw", "encode", "write"]
    assert list(run.stages) == names and run.obtained.hint == "throughput"
    spans = [run.video.stages[name] for name in names]
    for earlier, later in zip(spans, spans[1:], strict=False):  # noqa: RUF007
        assert len(later.lane) == 20 and (earlier.end_ns <= later.start_ns).all()
    assert spans[0].start_ns[0] == 0 and run.seconds >= spans[-1].end_ns[-1] / 1e9
    assert run.fps == 20 / run.seconds and run.video.found == {"1": 20}
    assert "End-to-end FPS" in repr(run) and "Model-only FPS" in repr(run)


def test_limits(clip, spotter):
    assert pk.run_video(clip, spotter, max_frames=3).frames == 3
    assert len(list(pk.stream(clip, spotter, seconds=0.5))) == 5


def test_outputs_are_refused_before_any_work(clip, spotter, tmp_path):
    (tmp_path / "old.mp4").write_text("keep")
    os.link(clip, tmp_path / "link.mp4")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    cases = [
        ({"out": clip, "overwrite": True}, "already an input"),
        ({"out": tmp_path / "link.mp4", "overwrite": True}, "already an input"),
        ({"detections": spotter.with_suffix(".bin"), "overwrite": True}, "already an input"),
        ({"out": tmp_path / "a.mp4", "detections": tmp_path / "a.mp4"}, "another output"),
        ({"out": tmp_path / "old.mp4"}, "exists"),
        ({"out": tmp_path / "old.mp4" / "a.mp4"}, "Cannot write"),
        ({"out": tmp_path, "overwrite": True}, "folder"),
        ({"out": tmp_path / "a.webm"}, r"\.mp4"),
    ]
    for options, message in cases:
        with pytest.raises(pk.PerfkitError, match=message):
            pk.run_video(clip, spotter, **options)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("stage", ["prepare", "decode", "draw", "to_dict", "source"])
def test_an_error_in_user_code_comes_through_and_the_partial_video_plays(tmp_path, stage):
    drawn = []

    def fail(where):
        if where == stage and len(drawn) >= 5:
            raise LookupError(where)

    class Faulty(pk.Task):
        def prepare(self, view):
            return fail("prepare") or super().prepare(view)

        def decode(self, outputs, view):
            return fail("decode")

        def draw(self, canvas, result):
            drawn.append(fail("draw"))

        def to_dict(self, result):
            return fail("to_dict") or {}

    frames = (fail("source") or frame for frame in makers.moving(200))
    files = {"out": tmp_path / "a.mp4", "detections": tmp_path / "a.jsonl"}
    with pytest.raises(LookupError, match=stage):
        pk.run_video(frames, makers.channel_means(), task=Faulty(), requests=2, **files)
    assert len(makers.read_video(files["out"])[0]) == len(drawn) >= 5


def test_ctrl_c_keeps_the_frames_so_far_and_the_earlier_file(spotter, tmp_path):
    def interrupt(update):
        if update.done:
            assert update.jpeg.startswith(b"\xff\xd8")
            raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_text("earlier")
    options = {
        "out": tmp_path / "a.mp4",
        "overwrite": True,
        "progress": interrupt,
        "show": True,
    }
    with pytest.warns(pk.PerfkitWarning, match="was kept"):
        run = pk.run_video((makers.square() for _ in iter(int, 1)), spotter, **options)
    assert run.status == "interrupted" and (tmp_path / "a.mp4").read_text() == "earlier"
    assert len(makers.read_video(tmp_path / "a-partial.mp4")[0]) == run.frames


def test_a_full_disk_leaves_the_earlier_file_whole(clip, spotter, tmp_path, monkeypatch):
    mux = Encoder._mux

    def full(self, picture):
        if picture is None or picture.pts:
            raise OSError(errno.ENOSPC, "No space left on device")
        mux(self, picture)

    monkeypatch.setattr(Encoder, "_mux", full)
    (tmp_path / "a.mp4").write_text("earlier")
    with pytest.raises(pk.PerfkitError, match="No space"):
        pk.run_video(clip, spotter, out=tmp_path / "a.mp4", overwrite=True)
    assert (tmp_path / "a.mp4").read_text() == "earlier"


def test_leaving_a_stream_stops_it(spotter):
    for result in pk.stream((makers.square() for _ in iter(int, 1)), spotter):
        if result.index == 3:
            break
    assert not [thread for thread in threading.enumerate() if "perfkit" in thread.name]


def test_hardware_decoding_that_is_absent_goes_on_in_software(spotter, clip):
    with pytest.warns(pk.PerfkitWarning, match="decoded in software"):
        run = pk.run_video(clip, spotter, hwaccel="no-such-kind")
    assert run.frames == 20 and run.summary()["decoder"] == "in software"


def test_crops_of_any_size_compile_a_model_twice_at_most(monkeypatch):
    x = makers.image((1, 3, -1, -1))
    large = ops.depth_to_space(ops.tile(x, [1, 4, 1, 1]), "blocks_first", 2)
    model = pk.load_model(ov.Model([large], [x]), task="super-resolution")
    frame = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    model(frame, precision="f32")
    calls, compile_ = [], OpenVINO.compile
    monkeypatch.setattr(OpenVINO, "compile", lambda *a: calls.append(a) or compile_(*a))
    for side in range(1, 12):
        crop = frame[: side + 7, :side]
        np.testing.assert_array_equal(model(crop, precision="f32")[::2, ::2], crop)
    assert len(calls) == 1


def test_a_region_is_no_reason_to_compile_and_one_model_does_not_hold_up_another(
    spotter, monkeypatch
):
    first, second, frame = pk.load_model(spotter), pk.load_model(spotter), makers.square()
    first(frame), second(frame)
    monkeypatch.setattr(OpenVINO, "compile", pytest.fail)
    assert first(frame, region=(16, 0, 96, 64)).xyxy[0] == pytest.approx([32, 16, 64, 48], abs=2)
    both, infer = threading.Barrier(2, timeout=20), Predictor.infer
    monkeypatch.setattr(Predictor, "infer", lambda *a: (both.wait(), infer(*a))[1])
    with ThreadPoolExecutor(2) as threads:
        assert [len(each) for each in threads.map(lambda m: m(frame), (first, second))] == [1, 1]
