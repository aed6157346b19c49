"""Against a real RTSP server on loopback, which is killed and started again in mid-run."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

import perfkit as pk
from scripts.rtsp_camera import PASSWORD, Camera
from tests import makers


@pytest.fixture
def camera(need, tmp_path):
    need(shutil.which("mediamtx"), "mediamtx on PATH")
    video = makers.write_video(tmp_path / "show.mp4", makers.moving(20), rate=20)
    with Camera(video, tmp_path) as running:
        yield running


def test_a_killed_server_is_a_gap_and_the_password_is_kept_nowhere(camera, spotter, tmp_path):
    marks = {}

    def meddle(update):
        if update.done >= 10 and "killed" not in marks:
            camera.stop()
            marks["killed"] = time.monotonic()
        elif "killed" in marks and "back" not in marks:
            if time.monotonic() > marks["killed"] + 1:
                camera.start()
                marks["back"] = update.done
        elif update.done > marks.get("back", 1e9) + 10:
            raise KeyboardInterrupt

    files = {"out": tmp_path / "a.mp4", "detections": tmp_path / "a.jsonl"}
    with pytest.warns(pk.PerfkitWarning, match="was lost") as warned:
        run = pk.run_video(camera.address, spotter, progress=meddle, seconds=90, **files)
    (gap,) = run.video.sources[0].gaps
    assert run.status == "interrupted" and gap.end_s - gap.start_s >= 1
    lines = [json.loads(line) for line in files["detections"].read_text().splitlines()]
    times = [line["time"] for line in lines]
    assert len(lines) == run.frames and times == sorted(times) and all(x["boxes"] for x in lines)
    assert times[0] < gap.start_s and times[-1] > gap.end_s
    assert not [t for t in times if gap.start_s + 0.001 < t < gap.end_s - 0.001]
    shown = makers.read_video(files["out"])[1]
    assert [t - shown[0] for t in shown] == pytest.approx([t - times[0] for t in times], abs=0.002)
    kept = [run.save(tmp_path / "run.json"), pk.report(run, tmp_path / "r.html"), *files.values()]
    said = repr(run) + str(run.summary()) + str([str(w.message) for w in warned])
    assert PASSWORD in camera.address and PASSWORD not in said
    assert not any(PASSWORD.encode() in path.read_bytes() for path in kept)


def test_the_command_ends_by_the_clock_beside_a_camera_that_is_refused(camera, spotter):
    wrong = camera.address.replace(PASSWORD, "not-this-one")
    done = makers.cli("video", camera.address, wrong, "--model", spotter, "--seconds", 1, "--json")
    good, bad = json.loads(done.stdout)["sources"]
    assert good["live"] and good["frames"] and not good["gaps"] and not good["error"]
    assert not bad["frames"] and "401" in bad["error"]
    assert PASSWORD not in done.stdout + done.stderr and "not-this" not in done.stdout + done.stderr
    alone = makers.cli("video", wrong, "--model", spotter)
    assert alone.returncode == 2 and "password" in alone.stderr and "not-this" not in alone.stderr


def test_ctrl_c_keeps_the_results_while_the_camera_hangs(camera, spotter, tmp_path):
    words = ["video", camera.address, "--model", spotter, "--json", "--preview", tmp_path / "p.jpg"]
    reset = "import signal, runpy; signal.signal(2, signal.default_int_handler); "
    # A thread that is still inside FFmpeg when Python shuts down crashes it now and then.
    reset += "import atexit, os, threading; "
    reset += (
        "atexit.register(lambda: 'perfkit-decode' in str(threading.enumerate()) and os._exit(9)); "
    )
    command = [sys.executable, "-c", reset + "runpy.run_module('perfkit', run_name='__main__')"]
    with subprocess.Popen([*command, *words], stdout=subprocess.PIPE) as process:
        while not (tmp_path / "p.jpg").exists():
            assert process.poll() is None
            time.sleep(0.05)
        camera.server.send_signal(signal.SIGSTOP)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate(timeout=60)[0])["frames"]
    assert process.returncode == 130


def test_a_stall_at_the_end_is_a_gap_and_ctrl_c_is_a_cameras_proper_end(camera, spotter, tmp_path):
    stalled = []

    def meddle(update):
        if update.done > 5 and not stalled:
            camera.server.send_signal(signal.SIGSTOP)
            stalled.append(time.monotonic())
        elif stalled and time.monotonic() > stalled[0] + 2.5:
            raise KeyboardInterrupt

    (out := tmp_path / "a.mp4").write_text("earlier")
    run = pk.run_video(camera.address, spotter, out=out, overwrite=True, progress=meddle)
    assert run.video.sources[0].gaps[-1].end_s == pytest.approx(run.seconds)
    assert len(makers.read_video(out)[0]) == run.frames


def test_a_freeze_is_a_gap_of_its_length_and_its_backlog_is_not_dropped_frames(camera, spotter):
    marks = []

    def meddle(update):
        if update.done > 20 and not marks:
            camera.server.send_signal(signal.SIGSTOP)
            marks.append(time.monotonic())
        elif len(marks) == 1 and time.monotonic() > marks[0] + 6:
            camera.server.send_signal(signal.SIGCONT)
            marks.extend([time.monotonic(), update.done])
        elif marks[2:] and update.done > marks[2] + 20:
            raise KeyboardInterrupt

    (source,) = pk.run_video(camera.address, spotter, progress=meddle).sources
    gap = max(source.gaps, key=lambda gap: gap.end_s - gap.start_s)
    assert gap.end_s - gap.start_s == pytest.approx(marks[1] - marks[0], abs=1)
    assert source.dropped < 20  # The freeze held back 120 frames.
