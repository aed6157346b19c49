"""Models, folders and explorer runs that the second release saved. Never make them again."""

import json
import shutil
from pathlib import Path

import pytest

import perfkit as pk
from perfkit import ipython
from tests.frozen.test_format_1 import SAVED as FIRST
from tests.frozen.test_format_1 import holds

SAVED = Path(__file__).with_name("second-release")


@pytest.mark.parametrize("name", ["pose", "classifier", "guessed"])
def test_a_saved_model_gives_the_same_answer(name):
    then = json.loads((SAVED / "answers.json").read_text("utf-8"))[name]
    found = pk.load_model(SAVED / f"{name}.xml")(FIRST / "in/clip.mp4", precision="f32")
    assert holds(found.to_dict(), then)


def test_a_saved_capacity_opens_whole(tmp_path):
    then = json.loads((SAVED / "capacity.json").read_text("utf-8"))
    again = pk.load_run(SAVED / "capacity.json").save(tmp_path / "again.json")
    assert holds(json.loads(again.read_text("utf-8"))["runs"], then["runs"])


def test_a_folder_that_was_finished_with_a_stride_is_still_finished(tmp_path):
    shutil.copytree(SAVED / "out", tmp_path / "out")
    settings = {"stride": 3, "track": True, "classes": [1], "region": (0, 0, 100, 90)}
    done = pk.run_folder(FIRST / "in", FIRST / "model.xml", detections=tmp_path / "out", **settings)
    assert [(file.status, file.earlier) for file in done.files] == [("done", True)]


def test_an_explorer_brings_its_runs_back(home, monkeypatch):
    shutil.copytree(SAVED / "notebooks", home / "notebooks")
    monkeypatch.setattr(ipython, "current_cell", lambda: ("course/05-explore.ipynb", "cell-1"))
    explorer = pk.explore(FIRST / "model.xml", FIRST / "in/clip.mp4")
    assert [run.frames for run in explorer.runs] == [12]
    explorer.close()
