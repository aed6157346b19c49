"""INT8, agreement and the tuner, with the real NNCF and OpenVINO."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit import artifacts
from perfkit.engine import errors
from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.whole_image import Classes
from perfkit.experiments.tune import evaluator, racing
from perfkit.experiments.tune.tuning import Tuning
from perfkit.models import inputs
from perfkit.tasks.agreement import Picture, RawOutputs, agreement
from tests import makers


@pytest.fixture
def classifier(tmp_path):
    ov.save_model(makers.convolving(), tmp_path / "tiny.xml")
    return tmp_path / "tiny.xml"


def test_int8_works_everywhere_and_is_cached_by_its_frames(classifier, clip, home):
    with pytest.warns(pk.PerfkitWarning, match="sample clip"):
        default = pk.benchmark(classifier, precision="int8", batch=2, max_frames=4, profile=True)
    assert default.obtained.precision == "int8" and "int8" in default.profile.by("precision")
    own = pk.run_video(clip, classifier, precision="int8")
    assert "frames of clip.mp4" in own.notes[0] and own.model_hash != default.model_hash
    made = {file: file.stat().st_mtime_ns for file in home.glob("models/int8/*/*.bin")}
    (again,) = pk.sweep(classifier, precision="int8", inputs=clip, seconds=0.05, rounds=1)
    assert again.model_hash == own.model_hash
    assert len(made) == 2 and made == {file: file.stat().st_mtime_ns for file in made}


def test_without_nncf_the_error_gives_the_command(classifier, monkeypatch):
    monkeypatch.setattr(errors, "installed", lambda name: name != "nncf")
    with pytest.raises(pk.PerfkitError, match='pip install "nncf"'):
        pk.benchmark(classifier, precision="int8")


def test_no_frame_both_calibrates_and_checks(classifier, tmp_path):
    greys = [np.full((32, 32, 3), 5 * level, np.uint8) for level in range(40)]
    video = makers.write_video(tmp_path / "a.mkv", greys, "ffv1")
    one, other = (
        {int(f.mean()) for f in part} for part in inputs.spread(pk.load_model(classifier), video)
    )
    assert len(one) == len(other) == 20 and not one & other


def test_the_command_gives_a_config_a_model_and_code_that_all_run(classifier, clip, tmp_path):
    files = ("--out", tmp_path / "fast.xml", "--code", tmp_path / "fast.py")
    words = ("--video", clip, "--budget", 2, "--precision", "int8", "--device", "CPU", "--batch", 2)
    result = makers.cli("tune", classifier, *words, *files, "--json")
    assert result.returncode == 0, result.stderr
    tuned = json.loads(result.stdout)
    # The figure is held against both models' own answers. So short a clip is checked whole.
    exact, rounded = (
        [r.value.class_ids[0] for r in pk.stream(clip, model, device="CPU", precision=precision)]
        for model, precision in ((classifier, "f32"), (tuned["model"], "int8"))
    )
    assert tuned["agreement_detail"]["strict"] == np.mean(np.equal(exact, rounded))
    assert pk.load_model(tuned["model"]).quantized
    (tmp_path / "best.json").write_text(json.dumps(tuned["best"]))
    words = ("--config", tmp_path / "best.json", "--max-frames", 4, "--json")
    again = json.loads(makers.cli("bench", tuned["model"], *words).stdout)
    assert (again["precision"], again["batch"]) == ("int8", 2)

    # With perfkit barred, the program must give perfkit's own answer for its input of ones.
    code = (tmp_path / "fast.py").read_text()
    program = f"import sys; sys.modules['perfkit'] = None\n{code}\nprint(results[0][0][0].tolist())"
    lines = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).splitlines()
    task = pk.load_model(classifier).task
    raw = makers.Raw(mean=task.mean, scale=task.scale)
    (ours,) = pk.stream(np.ones((32, 32, 3), np.uint8), tuned["model"], task=raw, device="CPU")
    assert b"FPS" in lines[0] and json.loads(lines[1]) == pytest.approx(
        ours.value, rel=0.02, abs=1e-3
    )


@pytest.mark.parametrize("goal", ["latency", "end-to-end"])
def test_the_other_goals_run(classifier, clip, goal, monkeypatch):
    monkeypatch.setattr(racing, "time_spent", lambda _: 0.25)  # The budget's clock.
    result = pk.tune(classifier, clip, goal, budget=12, precision="f32", progress=False)
    assert all(bool(run.video) == (goal == "end-to-end") for run in result.runs)
    assert len(result.to_frame()) == len(result.runs) > 1 and result.plot().get_title("left")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal": "fast"}, "latency, throughput, end-to-end"),
        ({"budget": 0}, "budget"),
        ({"min_agreement": 95}, "from 0 to 1"),
        ({"max_latency_ms": -1}, "above 0"),
        ({"video": "missing.mp4"}, "missing.mp4"),
        ({"device": "GPU.7"}, "no GPU.7"),
    ],
)
def test_bad_input_is_named(classifier, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.tune(classifier, **settings)


def boxes(*rows):
    return pk.Detections([[x, 0, x + 10, 10] for x, _, _ in rows], *np.reshape(rows, (-1, 3)).T[1:])


def test_boxes_match_by_place_and_class_once_each():
    truth = boxes((0, 0.9, 1), (50, 0.9, 1))
    for found, share in (
        (boxes((1, 0.8, 1), (51, 0.6, 1)), 1),
        (boxes((0, 0.9, 1), (50, 0.9, 2)), 0.5),
        (boxes((0, 0.9, 1), (1, 0.9, 1)), 0.5),
        (boxes(), 0),
    ):
        assert agreement([found], [truth], 0.5).value == share
    near = agreement([boxes((0, 0.49, 1))], [boxes((0, 0.51, 1))], 0.5)
    assert (near.value, near.strict) == (1, 0)
    assert agreement([boxes()], [boxes()], 0.5).value is None


def test_images_and_raw_outputs():
    dark = np.zeros((4, 4, 3), np.uint8)
    assert agreement([Picture(dark)], [Picture(dark + 1)], 0).value == pytest.approx(
        48.13, abs=0.01
    )
    found = [RawOutputs([np.full(3, value)]) for value in (1.01, 2)]
    assert agreement(found, [RawOutputs([np.ones(3)])] * 2, 0).value == 0.5


def test_the_best_config_carries_a_size_that_came_from_the_video(clip):
    x = makers.image((1, 3, -1, -1))
    doubled = ov.Model([ops.tile(x, [1, 1, 2, 2])], [x])
    tuned = pk.tune(doubled, clip, "latency", budget=0.2, precision="f32", progress=False)
    run = pk.benchmark(doubled, config=tuned.best, max_frames=1)
    assert run.obtained.inputs == ("image [1,96,128,3] u8",)


def top(*scores):
    ids = np.argsort(scores)[::-1][:5]
    return Classes(np.array(scores)[ids], ids, ())


@pytest.mark.parametrize("classes", [2, 3, 10, 1000])
@pytest.mark.parametrize("lead", [0.9, 0.55])
def test_a_classifier_that_picks_the_runner_up_fails_at_any_class_count(classes, lead):
    rest = [0.0] * (classes - 2)
    right, wrong = top(lead, 1 - lead, *rest), top(1 - lead, lead, *rest)
    assert agreement([wrong] * 8, [right] * 8, 0).value == 0
    assert agreement([right] * 8, [right] * 8, 0).value == 1


def test_near_ties_are_forgiven_and_hide_no_sure_mistake():
    sure, tie, flipped = top(0.9, 0.1, 0), top(0.5, 0.45, 0.05), top(0.45, 0.5, 0.05)
    found = agreement([sure] * 2 + [flipped] * 2, [sure] * 2 + [tie] * 2, 0)
    assert (found.value, found.strict) == (1, 0.5) and str(found).startswith("top-1 50.0%")
    assert agreement([top(0, 0, 1)] * 2 + [sure] * 2, [tie] * 2 + [sure] * 2, 0).value == 0.5
    assert agreement([flipped] * 30 + [tie] * 70, [sure] * 30 + [tie] * 70, 0).value == 0


def test_with_no_candidate_that_counts_nothing_is_written_or_recommended(
    classifier, clip, tmp_path
):
    files = ("--out", "fast.xml", "--best", "best.json", "--code", "fast.py", "--save", "runs.json")
    words = ("--budget", 0.1, "--precision", "f32", "--max-latency-ms", 1e-6)
    done = makers.cli("tune", classifier, clip, *words, *files, cwd=tmp_path)
    assert done.returncode == 2 and "Nothing stayed under" in done.stderr
    assert "To use it" not in done.stdout and (tmp_path / "runs.json").exists()
    assert not [*tmp_path.glob("fast.*"), *tmp_path.glob("best.*")]


def test_two_thousand_boxes_are_matched_in_one_pass_over_the_overlaps():
    corners = 20.0 * np.indices((40, 50)).reshape(2, -1).T
    boxes = np.hstack([corners, corners + 10])

    class Counting(np.ndarray):
        def argmax(self):
            pytest.fail("Searching the whole table for each pair is cubic.")

    assert len(pair_up(iou(boxes.view(Counting), boxes[::-1] + 1))) == 2000


def test_tuned_models_are_trimmed_aloud_and_never_from_under_a_saved_tuning(
    classifier, home, tmp_path, monkeypatch
):
    def tuning(name):
        model = evaluator.stored(dataclasses.replace(pk.load_model(classifier), name=name))
        rows = {"runs": pk.Runs([run]), "outcomes": ((None, "the winner"),), "tails_ms": (1.0,)}
        rest = {"untried": (), "seconds": {}, "status": "ok", "notes": ()}
        return Tuning("latency", "", run.config, model, 1, None, None, **rows, **rest)

    run = pk.benchmark(classifier, max_frames=3, cache=False)
    of_an_older_release = pk.load_model(classifier).save(home / "models/tuned/0123456789ab/m.xml")
    monkeypatch.setattr(artifacts, "MAX_BYTES", 1)
    saved, returned = tuning("saved"), tuning("returned")
    text = saved.save(tmp_path / "tuning.json").read_text().replace("\\\\", "/")
    named = Path(re.search(r"""[^'"]+/saved-int8\.xml""", text)[0])
    assert saved.model.path.exists()  # It was used within the hour.
    assert "To keep it, use --out" in " ".join(repr(returned).split())

    monkeypatch.setattr(artifacts, "IN_USE_S", -60)
    with pytest.warns(pk.PerfkitWarning, match="returned-int8.xml was removed"):
        newest = tuning("newest")
    assert [*home.glob("models/tuned/recent/*/*.xml")] == [newest.model.path]
    assert pk.load_model(named).task and of_an_older_release.exists() and saved.code()
    with pytest.raises(pk.PerfkitError, match="Tune again"):
        returned.code()
    with pytest.raises(pk.PerfkitError, match=r"returned-int8"):
        pk.benchmark(returned.model, max_frames=1)
