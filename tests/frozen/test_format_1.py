"""Files that the first release saved. Every later one must open them; never make them again."""

import json
import shutil
from pathlib import Path

import pytest

import perfkit as pk
from tests import makers

SAVED = Path(__file__).with_name("format-1")


def holds(now, then):
    """A later version may add keys, and must keep every value."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def test_runs_open_whole(tmp_path):
    runs = pk.load_run(SAVED / "runs.json")
    figures = json.loads((SAVED / "figures.json").read_text())
    assert holds(json.loads(json.dumps(runs.summary()))["runs"], figures)
    assert pk.load_run(SAVED / "run.json") == runs[1]
    again = json.loads(runs.save(tmp_path / "again.json").read_text())
    assert holds(again["runs"], json.loads((SAVED / "runs.json").read_text())["runs"])
    assert "no frames for" in pk.report(runs, tmp_path / "page.html").read_text("utf-8")


def test_a_saved_model_keeps_its_task_and_a_config_still_applies():
    task = pk.load_model(SAVED / "model.xml").task
    kept = (task.name, task.resize, task.labels, task.threshold)
    assert kept == ("ssd", "letterbox", ("nothing", "bright é"), 0.25)
    words = ["--config", SAVED / "config.json", "--max-frames", 4, "--json"]
    run = json.loads(makers.cli("bench", SAVED / "model.xml", *words).stdout)
    assert (run["hint"], run["batch"]) == ("throughput", 2)


def test_a_stage_csv_opens():
    rows = pk.load_trace(SAVED / "stages.csv").to_frame().values.tolist()
    assert rows[:2] == [[0, "=decode", 0, 0.25], [0, "infer", 0.25, 1]] and len(rows) == 4


def test_a_finished_folder_is_still_finished(tmp_path):
    shutil.copytree(SAVED / "out", tmp_path / "out")
    (file,) = pk.run_folder(SAVED / "in", SAVED / "model.xml", detections=tmp_path / "out").files
    assert (file.status, file.earlier, file.frames) == ("done", True, 12)
