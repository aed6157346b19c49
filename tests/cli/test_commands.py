import json
import signal
import subprocess
import sys
import time

import pytest

import perfkit as pk
from perfkit.cli import _show_warning
from perfkit.progress import Bar
from tests import makers
from tests.makers import cli


def answer(*words):
    result = cli(*words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_bench_keys_config_file_and_save(spotter, tmp_path):
    (tmp_path / "c.json").write_text('{"hint": "throughput", "requests": 2}', encoding="utf-16")
    words = ("--config", tmp_path / "c.json", "--requests", 3, "--property", "LOG_LEVEL=LOG_INFO")
    run = answer(
        "bench",
        spotter,
        "--device",
        "auto",
        *words,
        "--max-frames",
        100,
        "--save",
        tmp_path / "r.json",
    )
    assert {
        "first_inference_ms",
        "compile_s",
        "from_cache",
        "execution_devices",
        "precision",
    } < set(run)
    assert all(run["latency_ms"][name] > 0 for name in ("p50", "p90", "p99"))
    assert (run["hint"], run["requests"]) == ("throughput", 3)
    assert pk.load_run(tmp_path / "r.json").fps == run["fps"]


def test_video_keys_and_files(spotter, clip, tmp_path):
    (tmp_path / "labels.txt").write_text("nothing\n=SUM(A1)\n")
    files = ("--out", tmp_path / "o.mp4", "--detections", tmp_path / "o.jsonl")
    run = answer("video", clip, "--model", spotter, *files, "--labels", tmp_path / "labels.txt")
    assert (run["frames"], run["dropped"]) == (20, 0)
    assert run["fps"] > 0 and run["age_ms"]["p50"] > 0 and run["stages"]["encode"]["mean_ms"] > 0
    first = json.loads((tmp_path / "o.jsonl").read_text().splitlines()[0])
    box = {
        "xyxy": pytest.approx([0, 16, 32, 48], abs=1.5),
        "score": 1,
        "class_id": 1,
        "label": "=SUM(A1)",
    }
    assert first == {"frame": 0, "time": 0, "inferred": True, "boxes": [box]}


def test_sweep_convert_models_and_report(spotter, tmp_path):
    assert answer("convert", spotter, "--out", tmp_path / "ir.xml", "--batch", 2)["task"] == "ssd"
    words = ("--requests", 1, "--requests", 2, "--seconds", 0.1, "--rounds", 1)
    runs = answer("sweep", tmp_path / "ir.xml", *words, "--save", tmp_path / "s.json")["runs"]
    assert [(run["requests"], run["batch"]) for run in runs] == [(1, 2), (2, 2)]
    assert answer("report", tmp_path / "s.json", "--out", tmp_path / "r.html") == {
        "report": str(tmp_path / "r.html")
    }
    assert "yolox-nano" in cli("models").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bench missing.onnx", "no file missing.onnx"),
        ("bench spotter.xml --device cuda", "the devices are CPU"),
        ("bench spotter.xml --batch two", "not a valid integer"),
        ("bench spotter.xml --config spotter.xml", "not a config"),
        ("bench spotter.xml --property NONSENSE=1", "NONSENSE"),
        ("bench spotter.xml --save spotter.bin --overwrite", "already an input"),
        ("video clip.mp4 --model spotter.xml --save clip.mp4 --overwrite", "already an input"),
        ("video spotter.xml clip.mp4", "takes its model as --model"),
        ("capacity clip.mp4 spotter.xml", "Check the order"),
        ("bench spotter.xm", "Did you mean 'spotter.xml'"),
        ("sweep spotter.xml --scheduler http://127.0.0.1:1", "dashboard"),
        ("sweep spotter.xml --device GPU.7", "No row could be measured"),
        ("demo --video missing.mp4", "missing.mp4"),
    ],
)
def test_bad_input_exits_2_and_harms_nothing(spotter, clip, tmp_path, words, message):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = cli(*words.split(), cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_exits_130_with_a_video_that_plays(spotter, tmp_path):
    once = makers.write_video(tmp_path / "a.h264", makers.moving(100)).read_bytes()
    (tmp_path / "a.h264").write_bytes(once * 2000)
    words = ["video", "a.h264", "--model", spotter, "--out", "o.mp4", "--json"]
    command = [sys.executable, "-m", "perfkit", *words]

    def heed_ctrl_c():  # A shell's background job, such as CI, passes on that it is ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(command, **options) as process:
        while not _grown(tmp_path):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        run = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, run["status"]) == (130, "interrupted")
    assert len(makers.read_video(tmp_path / "o.mp4")[0]) == run["frames"]


def _grown(folder):
    return any(file.stat().st_size for file in folder.glob("o-partial.mp4"))


def test_what_tune_found_can_be_used_at_once(spotter, clip, tmp_path):
    words = ("--budget", 1, "--precision", "f32", "--streams", 1, "--best", tmp_path / "best.json")
    (tmp_path / "said.json").write_text(json.dumps(answer("tune", spotter, clip, *words)))
    for name in ("best.json", "said.json"):
        assert (
            answer("bench", spotter, "--config", tmp_path / name, "--max-frames", 4)["streams"] == 1
        )


def test_a_warning_does_not_share_a_line_with_the_progress_bar(capsys):
    with Bar(bar_format="Evaluating") as bar:
        bar.delay = 0
        bar.refresh()
        _show_warning("Look here.")
    assert "\rwarning: Look here." in capsys.readouterr().err
