"""Files that the second release saved, with the keys that it added. Never make them again."""

import json
from pathlib import Path

import pytest

import perfkit as pk
from tests import makers
from tests.frozen.test_format_1 import SAVED as FIRST
from tests.frozen.test_format_1 import holds

SAVED = Path(__file__).with_name("format-1-additions")


@pytest.mark.parametrize("name", ["tracked.json", "sizes.json", "tuning.json"])
def test_every_saved_run_opens_whole(name, tmp_path):
    then = json.loads((SAVED / name).read_text("utf-8"))
    now = json.loads(pk.load_run(SAVED / name).save(tmp_path / name).read_text("utf-8"))
    key = "run" if "run" in then else "runs"
    assert holds(now[key], then[key])


def test_a_saved_tuning_still_gives_its_answer(tmp_path):
    verdict = json.loads((SAVED / "tuning.json").read_text("utf-8"))["answer"]["verdict"]
    makers.cli("report", SAVED / "tuning.json", "--out", tmp_path / "page.html")
    assert verdict[:16] in (tmp_path / "page.html").read_text("utf-8")


def test_a_config_with_a_stride_still_gives_the_same_lines(tmp_path):
    words = ["--config", SAVED / "config.json", "--detections", tmp_path / "again.jsonl"]
    makers.cli("video", FIRST / "in/clip.mp4", "--model", FIRST / "model.xml", *words)
    now, then = (
        [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        for path in (tmp_path / "again.jsonl", SAVED / "tracked.jsonl")
    )
    assert holds(now, then) and not all(line["inferred"] for line in then)
