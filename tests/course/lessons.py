"""What each chapter teaches, as checks on what its cells leave in the kernel.

Each runs as one more cell at the end of its chapter, after `START`. None asserts a speed.
"""

START = """
import re
from pathlib import Path

import cv2
import numpy as np

NAME = pk.load_model(my.model).name


def first_frame(path):
    return cv2.VideoCapture(str(path)).read()[1]


def plays_like_the_source(path):
    ours, theirs = (cv2.VideoCapture(str(each)).get(cv2.CAP_PROP_FPS) for each in (path, my.video))
    return abs(ours - theirs) < 0.1


def has_a_box(path):
    '''Whether its first frame differs from the clip's along the foot of the model's first box.'''
    plain = first_frame(my.clip)
    x0, _, x1, y1 = pk.load_model(my.model)(plain).xyxy[0].astype(int)
    change = abs(first_frame(path).astype(int) - plain).max(axis=2)
    return np.median(change[max(0, y1 - 4) : y1 + 4, x0:x1].max(axis=0)) > 40
"""

LESSONS = {
    0: """
assert run.name == NAME and run.video.found and has_a_box(run.video.outs[0])
assert why.frames and any("capture.set" in Path("output/app.py").read_text().splitlines()[row["line"] - 1] for row in why.lines)
assert tuned.status == "ok" and (tuned.approximation or "too little" in tuned.verdict) and Path(app).exists()
assert "The fastest configuration" in Path(page).read_text("utf-8")
""",
    1: """
assert [run.execution_devices[0] for run in runs] == devices.names and runs[0].fps
""",
    2: """
assert 1.5 < xml.with_suffix(".bin").stat().st_size / model.parameters < 2.6 or model.parameters < 1e4
assert hit and launches.cached[0].from_cache and not launches.cold[0].from_cache
""",
    3: """
assert set(meanings) == {"faster", "slower", "same", "inconclusive"} and list(rows) == ["LATENCY", "THROUGHPUT"]
assert [text.get_text() for text in curve.plot("tradeoff").texts] == [f"requests {n}" for n in counts]
assert (table["their product, in frames"] < 1.5 * np.array(counts)).all()
""",
    4: """
for path in ("output/blocking.mp4", "output/async.mp4", "output/detected.mp4"):
    assert has_a_box(path) and plays_like_the_source(path), path
assert not waiting and not done and run.name == NAME
assert len(blocking.to_frame()) == len(overlapped.to_frame()) == 3 * run.frames
""",
    5: """
assert [(run.name, run.obtained.hint) for run in explorer.runs] == [(NAME, "latency"), (NAME, "throughput")]
assert any(explorer.runs.best_tradeoffs)
""",
    6: """
opening = Path(page).read_text("utf-8").partition("<details")[0]
assert loaded == before and "We have to choose" in opening and NAME in opening and "<video" in opening
assert len(Path(sheet).read_text("utf-8").splitlines()) == 3
""",
    7: """
right, tiny = (scored[name].map for name in ("as it is read now", "255 times too small"))
assert right == accuracy.map > 0.2 and tiny < right / 2
assert len(found["as it is read now"]) and sizes[0].quality.value == 1
assert pk.load_model(corrected).task.labels == model.task.labels
""",
    8: """
assert int8.quantized and repaired.quantized and len(results["f32"]) and len(race.layer_errors)
assert tuned.status == "ok" and has_a_box(out) and plays_like_the_source(out)
""",
    9: """
assert 0 < agreement(held) <= 1 == agreement(full) and plays_like_the_source(path)
assert fewer.inferred < every.inferred == every.frames
assert tuned.metric[0] == tuned.metric[1] > 0
""",
    10: """
assert all(np.allclose(answer, answers["opencv"], atol=0.3) for answer in answers.values())
assert all(run.fps and run.name == NAME for run in race) and len(race) == 6
""",
    11: """
assert all(ms > 0 for ms in steps.values()) and diagnosis["warmup"].status != "not checked"
assert estimate > 1 / run.fps
""",
    12: """
assert slow.frames and slow.shares and slow.model_fps > slow.fps
assert gain.lines and gain.ratio > 0
""",
    13: """
assert {check.cause for check in diagnosis.checks} == {"idle", "drift", "transfer"}
assert len(history) == 500 and leaky.run.frames and copies["transfer"].status != "not checked"
""",
    14: """
assert [run.environment["versions"]["openvino"] for run in releases.runs][:2] == ["2024.6.0", "2025.4.1"]
assert set(search.culprits) <= {names[guilty]} and len(search.swaps) == 3
""",
    15: """
assert all(watched.values()) and len(curve) == 8 and len(run.sources) == 4 and run.video.found
assert found.trials and all(trial.passed for trial in found.trials if trial.cameras <= found.cameras)
""",
    16: """
assert len(runs) == 2 and not again.failed
assert [file.name for file in again.files if not file.earlier] == ["tuesday.mp4"]
""",
    17: """
assert len(boxes) and once.models[1].inferences < every.models[1].inferences
ours, exact = tuned.metric
assert ours == exact and sum(exact.values()) > 0
assert all(re.search(rf"{name}\\W+{count:g}\\b", said) for name, count in exact.items()), said
""",
}


def lesson_of(path):
    return START + LESSONS[int(path.name[:2])]
