"""Every setting, given to every call: it is obeyed, or it is refused by name."""

import inspect
import warnings

import av
import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.config import FIELDS, THEN_FIELDS, VIDEO_FIELDS
from perfkit.experiments.tune.budget import Costs
from perfkit.experiments.tune.stages import Stages
from perfkit.runtimes.openvino.runtime import OpenVINO
from perfkit.settings import KEYWORDS, keywords_of
from perfkit.worker import Worker
from tests import makers

VALUES = {
    "runtime": "onnxruntime",
    "device": "AUTO",
    "hint": "cumulative_throughput",
    "precision": "f32",
    "shape": (1, 3, 32, 32),
    "batch": 3,
    "streams": 1,
    "threads": 1,
    "requests": 3,
    "cache": False,
    "properties": {"ENABLE_CPU_PINNING": False},
    "hwaccel": True,
    "stride": 2,
    "adaptive": True,
    "track": True,
    "classes": [1],
    "region": (0, 0, 64, 64),
    "tiles": (2, 1),
    "then_every": 1,
    "then_device": "CPU",
    "then_precision": "f32",
    "then_batch": 2,
    "task": "ssd",
    "color": "rgb",
    "mean": 1,
    "scale": 2,
    "resize": "letterbox",
    "labels": ["", "square", "more"],
    "threshold": 0.3,
    "nms_iou": 0.3,
    "agnostic_nms": True,
    "then": "classifier.xml",
}
BOTH = ("classes", "region")


def in_folder(model, video, **settings):
    return pk.run_folder(video.parent, model, out=video.parent / "out", **settings)


# Each call, and the settings of a video that it obeys.
CALLS = {
    "benchmark": (lambda m, v, d, **s: pk.benchmark(m, **s), ()),
    "profile": (lambda m, v, d, **s: pk.profile(m, **s), ()),
    "compile_times": (lambda m, v, d, **s: pk.compile_times(m, **s), ()),
    "sweep": (lambda m, v, d, **s: pk.sweep(m, **s), ()),
    "sweep data": (lambda m, v, d, **s: pk.sweep(m, data=d, **s), BOTH),
    "compare": (lambda m, v, d, **s: pk.compare(m, m, **s), ()),
    "compare data": (lambda m, v, d, **s: pk.compare(m, m, data=d, **s), BOTH),
    "diagnose": (lambda m, v, d, **s: pk.diagnose(m, **s), ()),
    "diagnose video": (lambda m, v, d, **s: pk.diagnose(m, v, **s), VIDEO_FIELDS),
    "tune": (lambda m, v, d, **s: pk.tune(m, v, **s), ()),
    "tune video": (lambda m, v, d, **s: pk.tune(m, v, "end-to-end", **s), VIDEO_FIELDS),
    "evaluate": (lambda m, v, d, **s: pk.evaluate(m, d, **s), BOTH),
    "model": (lambda m, v, d, **s: m(makers.square(), **s), (*BOTH, "tiles")),
    "stream": (lambda m, v, d, **s: next(pk.stream(v, m, **s)), VIDEO_FIELDS),
    "run_video": (lambda m, v, d, **s: pk.run_video(v, m, **s), VIDEO_FIELDS),
    "run_folder": (lambda m, v, d, **s: in_folder(m, v, **s), VIDEO_FIELDS),
    "capacity": (lambda m, v, d, **s: pk.capacity(m, v, **s), VIDEO_FIELDS),
    "export": (lambda m, v, d, **s: pk.export(m, d.parent / "app", **s), VIDEO_FIELDS),
}  # fmt: skip
TAKE_A_PAIR = {call for call, (_, obeyed) in CALLS.items() if "tiles" in obeyed} | {"tune"}


class Reached(BaseException):
    """The call has come as far as compiling, with this model and config."""


@pytest.fixture
def stop_at_compiling(monkeypatch):
    def check(_, config):
        frame = inspect.currentframe().f_back
        if frame.f_code.co_name == "open_session":
            raise Reached(frame.f_locals["model"], config)

    def in_this_process(_, call, *args, timeout=None, **keywords):
        return call(*args, **keywords)

    monkeypatch.setattr(OpenVINO, "check", check)
    monkeypatch.setattr(type(pk.runtimes.adapter("onnxruntime")), "check", check)
    monkeypatch.setattr(Worker, "call", in_this_process)
    # The tuner begins with its reference, which is always in f32 on the CPU.
    monkeypatch.setattr(Stages, "_timed", lambda *_: Costs(1, 1, 1, 1))
    monkeypatch.setattr(Stages, "_survey", lambda _: None)


def test_the_tables_here_are_whole():
    assert list(VALUES) == list(KEYWORDS)
    takers = {name for name in pk.__all__ if "device" in keywords_of(getattr(pk, name))}
    assert takers - {name.split()[0] for name in CALLS} == {"versions"}  # Its own tests hold it.


@pytest.mark.parametrize("call", CALLS)
def test_each_setting_is_obeyed_or_refused(call, spotter, clip, tmp_path, stop_at_compiling):
    run, obeyed = CALLS[call]
    model = pk.load_model(makers.spotter(), labels=["", "square"])
    data = makers.yolo_data(tmp_path / "data")
    for name, value in VALUES.items():
        if name == "shape":  # The spotter has one size.
            value = (2, 3, 64, 64)
        if name == "then":
            value = pk.load_model(makers.channel_means())
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            pytest.raises((Reached, pk.PerfkitError)) as stopped,
        ):
            run(model, clip, data, **{name: value})
        if stopped.type is not Reached:
            # Those of a second model are refused without one, and have tests of their own.
            assert name in str(stopped.value) and (name not in obeyed or name in THEN_FIELDS)
            continue
        assert name in obeyed or name not in VIDEO_FIELDS, name
        used, config = stopped.value.args
        if name == "then":
            assert call in TAKE_A_PAIR
        elif name not in FIELDS:
            asked = model.with_task(**{name: value}).task
            scored_widely = (call, name) == ("evaluate", "threshold")
            assert scored_widely or vars(used.task).get(name) == vars(asked).get(name), name
        elif getattr(config, name) != getattr(pk.Config(**{name: value}), name):
            # The scorer keeps classes, and an export says what its program lacks.
            said = any("leaves out" in str(each.message) for each in caught)
            assert said or (call, name) == ("evaluate", "classes"), name


def test_a_video_setting_inside_a_config_is_left_out_with_a_warning(spotter):
    with pytest.warns(pk.PerfkitWarning, match="stride cannot apply"):
        run = pk.benchmark(spotter, config=pk.Config(stride=4, requests=1), max_frames=5)
    assert (run.config.stride, run.config.requests) == (None, 1)


def test_a_list_of_frames_gives_a_list(spotter):
    model, frames = pk.load_model(spotter), makers.moving(3)
    for given in (frames, tuple(frames), np.stack(frames)):
        assert [found.xyxy[0, 0] for found in model(given)] == pytest.approx([0, 4, 8], abs=2)


def test_a_class_that_the_model_lacks_is_named(spotter, clip):
    graph = makers.recording(
        makers.answering({"o": np.zeros((1, 7, 84))}), task="yolov8", scale=255
    )
    with pytest.raises(pk.PerfkitError, match=r"no class 99\. Its ids run from 0 to 2"):
        pk.run_video(clip, graph, classes=[99])
    with pytest.warns(pk.PerfkitWarning, match="class 99 will probably never be found"):
        pk.load_model(spotter, labels=["", "square"])(makers.square(), classes=[99])
    with pytest.raises(pk.PerfkitError, match="needs a model that finds boxes"):
        pk.load_model(makers.channel_means())(makers.square(), classes=[1])


def test_hardware_decoding_of_images_says_that_it_does_nothing(spotter):
    assert "hwaccel decodes" in " ".join(
        pk.run_video(makers.moving(2), spotter, hwaccel=True).notes
    )


def test_frames_that_were_shrunk_to_nothing_say_so(spotter):
    large = makers.square((101, 101, 103, 103), (1280, 720))
    shown = " ".join(repr(pk.run_video([large], spotter)).split())
    assert "shrunk 20 times" in shown and "shape=" in shown and "lower threshold" not in shown


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_a_cut_off_file_is_told_from_one_whose_sound_outlasts_it(suffix, spotter, tmp_path):
    path = tmp_path / f"whole.{suffix}"
    with av.open(str(path), "w") as out:
        video, sound = (
            out.add_stream("mpeg2video", 25),
            out.add_stream("aac", 48_000, layout="mono"),
        )
        video.width, video.height = 128, 96
        noise = np.random.default_rng(0).integers(0, 99, (100, 96, 128, 3), np.uint8)
        for step in range(150):  # Four seconds of picture, and six of sound.
            if step < 100:
                out.mux(video.encode(av.VideoFrame.from_ndarray(noise[step], "bgr24")))
            chunk = av.AudioFrame.from_ndarray(np.zeros((1, 1920), np.float32), "fltp", "mono")
            chunk.sample_rate, chunk.pts = 48_000, 1920 * step
            out.mux(sound.encode(chunk))
        out.mux(video.encode(None) + sound.encode(None))
    whole = pk.run_video(path, spotter, model_only=False)
    assert whole.frames == 100 and "cut off" not in " ".join(whole.notes)
    if suffix == "mkv":  # A transport stream declares no length.
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.warns(pk.PerfkitWarning, match="cut off"):
            pk.run_video(path, spotter, model_only=False)


@pytest.mark.parametrize(("gain", "noted"), [(16, True), (257, False)])
def test_a_deep_picture_is_not_seen_as_black(gain, noted, spotter, tmp_path):
    cv2.imwrite(str(tmp_path / "deep.png"), makers.square().astype(np.uint16) * gain)
    run = pk.run_video(tmp_path / "deep.png", spotter)
    assert run.video.found == {"1": 1} and ("12 bits" in " ".join(run.notes)) == noted
