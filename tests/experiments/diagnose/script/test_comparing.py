"""`compare` of two scripts."""

import json

import numpy as np
import pytest

import perfkit as pk
from perfkit.experiments import compare_scripts
from perfkit.experiments.diagnose.script.recording import Call, Recording, Stack
from perfkit.experiments.script_answers import same_answers
from tests.makers import cli

LOOP = """
    import cv2
    video = cv2.VideoCapture(sys.argv[1])
    while (frame := video.read()[1]) is not None:
        x = cv2.resize(frame, (64, 64)).transpose(2, 0, 1)[None].astype(np.float32)
        {}
        infer(5)
"""


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(compare_scripts, "MAX_ROUNDS", 3)


def test_a_remedy_has_a_gain_its_lines_and_the_same_answers(write, clip):
    write(LOOP.format("time.sleep(0.04)"), name="before.py")
    write("# Fixed.\n" + LOOP.format("pass").replace("\n    ", "\n"), name="after.py")
    done = cli("compare", "before.py", "after.py", "--json", "--report", "r.html", "--", clip)
    facts = json.loads(done.stdout)
    assert (facts["verdict"], facts["same_answers"], facts["counted"]) == ("faster", True, "frames")
    assert facts["interval"][0] < facts["ratio"] < facts["interval"][1]
    changed = facts["lines"][0]
    assert (changed["code"], changed["b"], changed["b_ms"]) == ("time.sleep(0.04)", None, 0)
    assert "Each script ran" in facts["method"] and "20 inputs" in facts["results"]


def test_a_remedy_that_changes_the_answers_is_caught(write, clip, few_rounds):
    write(LOOP.format("pass"), name="before.py")
    write(LOOP.format("x = x[..., ::-1].copy()"), name="after.py")
    result = pk.compare("before.py", "after.py", args=[clip])
    assert result.same_answers is False and "answers differ" in result.headline


def test_a_few_spoilt_frames_are_not_passed_over(write, clip, few_rounds):
    write(LOOP.format("pass"), name="before.py")
    write(LOOP.format("x *= video.get(cv2.CAP_PROP_POS_FRAMES) != 7"), name="after.py")
    assert "same outputs" not in pk.compare("before.py", "after.py", args=[clip]).results


def test_answers_that_come_a_frame_late_are_told_of(write, clip, few_rounds):
    write(LOOP.format("pass"), name="before.py")
    write(LOOP.format("x, last = globals().get('last', x), x"), name="after.py")
    assert "another frame" in pk.compare("before.py", "after.py", args=[clip]).results


def test_skipped_frames_are_paired_by_what_they_were(write, clip, few_rounds):
    write(LOOP.format("pass"), name="before.py")
    write(LOOP.format("if video.get(cv2.CAP_PROP_POS_FRAMES) % 2: continue"), name="after.py")
    result = pk.compare("before.py", "after.py", args=[clip])
    assert result.same_answers and "A inferred 20, and B 10" in result.results


def test_scripts_that_fail_at_their_videos_end_are_compared_with_a_note(write, clip, few_rounds):
    careless = LOOP.replace("(frame := video.read()[1]) is not None", "[frame := video.read()[1]]")
    write(careless.format("time.sleep(0.04)"), name="before.py")
    write(careless.format("pass"), name="after.py")
    result = pk.compare("before.py", "after.py", args=[clip])
    assert result.ratio > 1 and "after its video had ended" in " ".join(result.summary()["notes"])
    assert "stopped" not in result.method
    write(careless.format("1 / (video.get(cv2.CAP_PROP_POS_FRAMES) - 15)"), name="after.py")
    with pytest.raises(pk.PerfkitError, match="ZeroDivisionError"):
        pk.compare("before.py", "after.py", args=[clip])


def test_a_cascades_boxes_are_the_same_in_any_order(tmp_path):
    def recording(name, boxes):
        np.savez(tmp_path / name, boxes)
        call = Call("m", 0, 1, (0, 0), Stack(), answer=[None, "input", tmp_path / f"{name}.npz"])
        return Recording(models={"m": {"name": "m", "file": None, "classical": True}}, calls=[call])

    boxes = np.array([[5, 80, 24, 24], [60, 9, 40, 40]])
    before = recording("a", boxes)
    assert same_answers(before, recording("b", boxes[::-1])).same
    assert same_answers(before, recording("c", boxes * 2)).same is False


def test_scripts_that_cannot_be_compared_say_why(write, spotter):
    write("pass", "", "before.py")
    for other, keywords, reason in (
        (write("1 / 0", "", "after.py"), {}, "after.py: The script ended with ZeroDivisionError"),
        ("absent.py", {}, "no script"),
        (spotter, {}, "with another script"),
        ("before.py", {"hint": "latency"}, "their own settings"),
    ):
        with pytest.raises(pk.PerfkitError, match=reason):
            pk.compare("before.py", other, **keywords)
