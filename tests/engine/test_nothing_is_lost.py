"""A run's work survives a failing request, a killed process, and a disk that changes under it."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest

import perfkit as pk
from perfkit.engine import threads
from tests import makers
from tests.runtimes.test_contract import as_onnx

posix = pytest.mark.skipif(os.name == "nt", reason="Windows cannot move a folder that is in use")
GREY, WHITE = (np.full((32, 32, 3), level, np.uint8) for level in (90, 255))


@pytest.mark.timeout(60)
@pytest.mark.parametrize("layout", [{}, {"requests": 1}, {"requests": 8}])
def test_a_failing_request_ends_the_run_and_keeps_what_came_before(tmp_path, layout):
    files = {"out": tmp_path / "a.mp4", "detections": tmp_path / "a.jsonl"}
    frames = [GREY] * 24 + [WHITE] + [GREY] * 40
    with pytest.raises(pk.PerfkitError, match="Frame 24 .* Inference failed"):  # noqa: RUF043
        pk.run_video(frames, makers.failing(), task=makers.Raw, device="CPU", **files, **layout)
    assert len(files["detections"].read_text().splitlines()) == 24
    assert len(makers.read_video(files["out"])[0]) == 24


@pytest.mark.timeout(60)
def test_a_failing_request_of_another_runtime_ends_a_silent_stream(tmp_path, monkeypatch):
    over = threading.Event()

    def camera():
        yield GREY
        over.wait(50)

    def fail(*_):
        raise OSError("the device is gone")

    monkeypatch.setattr("perfkit.runtimes.onnxruntime._Session.run", fail)
    with pytest.raises(pk.PerfkitError, match="the device is gone"):
        list(pk.stream(camera(), as_onnx(tmp_path), runtime="onnxruntime"))
    over.set()


def meddled(spotter, meddle, **files):
    """A run of 60 frames, in which `meddle` is called once the outputs are being written."""

    class Meddling(makers.Raw):
        def draw(self, canvas, result):
            if result == 30:
                meddle()

        def decode(self, outputs, view):
            return view.frame.index

    return pk.run_video(makers.moving(60), spotter, task=Meddling(), model_only=False, **files)


@posix
@pytest.mark.parametrize("change", ["moved", "deleted"])
def test_a_folder_that_goes_in_mid_run_loses_nothing(spotter, tmp_path, change):
    folder = tmp_path / "out"
    meddle = {
        "moved": lambda: folder.rename(tmp_path / "b"),
        "deleted": lambda: shutil.rmtree(folder),
    }
    with pytest.warns(pk.PerfkitWarning, match="folder was moved or deleted") as warned:
        run = meddled(spotter, meddle[change], out=folder / "a.mp4", detections=folder / "a.jsonl")
    kept = run.sources[0].video
    assert len(makers.read_video(kept)[0]) == 60 and kept in str([w.message for w in warned])
    with open(run.video.detections) as lines:
        assert len(list(lines)) == 60


def test_a_name_that_is_taken_in_mid_run_is_not_replaced(spotter, tmp_path):
    out = tmp_path / "a.mp4"
    with pytest.warns(pk.PerfkitWarning, match="a-2.mp4"):
        run = meddled(spotter, lambda: out.write_text("someone else's"), out=out)
    assert out.read_text() == "someone else's"
    assert len(makers.read_video(run.sources[0].video)[0]) == 60


def test_an_output_that_a_player_holds_is_kept_under_another_name(spotter, tmp_path, monkeypatch):
    (out := tmp_path / "a.mp4").write_text("playing")
    replace = os.replace

    def refuse(source, target):  # As Windows does.
        if str(target) == str(out):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.warns(pk.PerfkitWarning, match="Access is denied"):
        run = meddled(spotter, lambda: None, out=out, overwrite=True)
    assert out.read_text() == "playing"
    assert len(makers.read_video(run.sources[0].video)[0]) == 60


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")
@pytest.mark.parametrize(("name", "how"), [("a.mp4", "KILL"), ("a.mkv", "KILL"), ("a.mp4", "HUP")])
def test_a_recording_that_is_killed_leaves_a_visible_file_that_plays(spotter, tmp_path, name, how):
    video = makers.write_video(tmp_path / "in.mp4", makers.moving(900), rate=30, audio="aac")
    (folder := tmp_path / "out").mkdir()
    words = ["video", video, "--model", spotter, "--live", "--out", name, "--detections", "a.jsonl"]

    def lines():
        with contextlib.suppress(FileNotFoundError):  # It is renamed at the end.
            texts = [file.read_text() for file in folder.glob("a*.jsonl")]
            return [line for text in texts for line in text.split("\n")[:-1]]  # Whole lines only.

    with subprocess.Popen([sys.executable, "-m", "perfkit", *words], cwd=folder) as process:
        while not lines() or json.loads(lines()[-1])["time"] < 3:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(getattr(signal, f"SIG{how}"))
    (kept,) = (file for file in folder.iterdir() if file.suffix != ".jsonl")
    assert kept.name == (name if how == "HUP" else name.replace("a.", "a-partial."))
    assert makers.read_video(kept)[1][-1] >= json.loads(lines()[-1])["time"] - 1.5


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX limits")
def test_a_video_opens_wherever_the_disk_fills(spotter, tmp_path):
    makers.write_video(tmp_path / "in.mp4", makers.moving(120), rate=30)
    script = f"""
import contextlib, resource, perfkit as pk
model = pk.load_model({str(spotter)!r})
pk.run_video("in.mp4", model, out="whole.mp4", model_only=False)
for room in range(8000, 11000, 70):  # Over a whole fragment, and several times in its index.
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, 11000))
    with contextlib.suppress(pk.PerfkitError):
        pk.run_video("in.mp4", model, out=f"full-{{room}}.mp4", model_only=False)
"""
    subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "whole.mp4").stat().st_size > 11000
    for room in range(8000, 11000, 70):
        with av.open(tmp_path / f"full-{room}.mp4") as kept:
            assert len(list(itertools.islice(kept.decode(video=0), 20))) == 20


def test_the_saved_run_survives_its_name_being_taken(spotter, tmp_path, monkeypatch):
    from click.testing import CliRunner

    from perfkit.cli import commands

    def benchmark(*_, **__):
        (tmp_path / "run.json").write_text("someone else's")
        return makers.run_of([1, 2])

    monkeypatch.setattr(pk, "benchmark", benchmark, raising=False)
    with pytest.warns(pk.PerfkitWarning, match="run-2.json"):
        CliRunner().invoke(commands, ["bench", str(spotter), "--save", str(tmp_path / "run.json")])
    assert (tmp_path / "run.json").read_text() == "someone else's"
    assert pk.load_run(tmp_path / "run-2.json").frames == 2


def test_nan_is_written_as_null(spotter, tmp_path):
    class Odd(pk.Task):
        def decode(self, outputs, view):
            return {"a": np.float32([1, np.nan]), "b": [float("inf")], "c": "NaN"}

    pk.run_video(GREY, spotter, task=Odd(), detections=tmp_path / "a.jsonl")
    line = json.loads((tmp_path / "a.jsonl").read_text(), parse_constant=pytest.fail)
    assert (line["a"], line["b"], line["c"]) == ([1, None], [None], "NaN")


def test_a_second_ctrl_c_does_not_cost_the_files(spotter, tmp_path, monkeypatch):
    def camera():
        yield from makers.moving(5)
        over.wait(30)

    def interrupt(update):
        if update.done == 5:
            monkeypatch.setattr(threads.time, "monotonic", again)
            raise KeyboardInterrupt

    def again():
        if threading.current_thread() is not threading.main_thread():
            return monotonic()
        monkeypatch.setattr(threads.time, "monotonic", monotonic)
        raise KeyboardInterrupt

    over, monotonic = threading.Event(), time.monotonic
    run = pk.run_video(camera(), spotter, out=tmp_path / "a.mp4", progress=interrupt)
    over.set()
    assert run.status == "interrupted" and len(makers.read_video(tmp_path / "a.mp4")[0]) == 5
