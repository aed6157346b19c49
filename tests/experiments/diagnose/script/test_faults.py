"""Planted faults, each in several spellings. Each takes nearly all of the time, on any machine."""

import sys
import textwrap

import numpy as np
import pytest

import perfkit as pk
from tests import makers

BEFORE = """\
import os, cv2
noise = np.random.default_rng(0).integers(0, 255, (700, 900, 3), np.uint8)
rows = np.random.default_rng(0).random((12000, 85), np.float32)
video = cv2.VideoCapture("long.mp4")
"""
# By stage: what stands before the loop, and the loop's body.
SPELLINGS = {
    "a pause": [
        ("", "time.sleep(0.04)  # here"),
        ("from time import sleep as rest", "rest(0.04)  # here"),
        ("def get():\n    time.sleep(0.04)  # here", "{}.get(get())"),
    ],
    "a lossless write": [
        ("", "cv2.imwrite(os.path.join('.', 'out.png'), noise)  # here"),
        ("keep, name = cv2.imwrite, 'a.' + 'PNG'", "keep(name, noise)  # here"),
        ("from PIL import Image", "Image.fromarray(noise).save('a', 'png')  # here"),
        ("", "np.savez_compressed('a', noise)  # here"),
    ],
    "seeking": [
        ("", "video.set(cv2.CAP_PROP_POS_FRAMES, 200 + i)  # here\nvideo.read()"),
        ("go, where = video.set, 1", "go(where, 200 + i)  # here\nvideo.read()"),
    ],
    "opening in the loop": [
        ("", "ov.Core().compile_model('spotter.xml', 'CPU')  # here"),
        ("make = ov.Core().compile_model", "[make('spotter.xml', 'CPU') for _ in 'abc']  # here"),
    ],
    "arithmetic before resizing": [
        ("", "big = (noise - np.ones(3)) / np.ones(3) ** 2  # here\ncv2.resize(big, (8, 8))"),
        (
            "def fit(a):\n    a = np.divide(np.subtract(a, [1.0, 2, 3]), [1.0, 2, 3])  # here\n"
            "    b = a\n    return cv2.resize(b, (8, 8))",
            "fit(noise)",
        ),
    ],
    "a Python loop": [
        ("", "for row in rows:  # here\n    best = row[5:].argmax()\n    score = row[4] * best"),
        ("", "for row in rows:  # here\n    cv2.minMaxLoc(row)\n    a = [row[0] - row[2] / 2]"),
        ("", "for row in rows[:, :8].tolist() * 9:  # here\n    if row[4] > 2:\n        print()"),
        ("", "kept = [row for row in rows if max(row[:20]) > 2]  # here"),
        (
            "def score(row):\n    return row[5:].max()",
            "n = 0\nwhile n < len(rows):  # here\n    score(rows[n])\n    n += 1",
        ),
    ],
    "a slow line": [
        ("", "cv2.bilateralFilter(noise, 15, 50, 50)  # here"),
        ("", "for _ in 'ab':\n    ''.join(map(str, np.sort(noise, None, 'heap')[:2]))  # here"),
    ],
    "imports in the loop": [
        ("", "sys.modules.pop('_pydecimal', None)\nimport _pydecimal  # here"),
    ],
    "a call into zlib": [("from zlib import compress as get", "get(noise, 9)  # here")],
    "a call into yaml": [("import yaml", "for n in range(900):\n    yaml.safe_dump(n)  # here")],
}


@pytest.mark.parametrize(
    ("stage", "before", "body"),
    [(stage, *spelling) for stage, spellings in SPELLINGS.items() for spelling in spellings],
)
def test_a_planted_fault_is_named(stage, before, body, write, marked):
    if stage == "seeking":
        frames = [np.full((480, 640, 3), n, np.uint8) for n in range(240)]
        makers.write_video("long.mp4", frames, "mpeg4", gop_size=300)
    loop = f"for i in [*range(30)] * 999:\n    infer(0)\n{textwrap.indent(body, '    ')}"
    found = pk.diagnose(write(f"{BEFORE}{before}\n{loop}"), seconds=1.5)
    assert found.findings, str(found)
    first = found.findings[0]
    assert (first.stage, first.line) == (stage, marked()), found
    assert bool(first.advice) != stage.startswith("a call into")
    assert sum(part["share"] for part in found.shares) == pytest.approx(1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who waits for a core")
def test_a_line_that_waits_for_a_core_is_not_said_to_wait(write, marked):
    script = write("""
        import os, subprocess
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        subprocess.Popen(["sh", "-c", "while :; do :; done"])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # Waking gives it no core.
        rows = np.zeros((12000, 85), np.float32)
        while True:
            infer(0)
            for row in rows:  # here
                row[5:].max()
    """)
    found = pk.diagnose(script, seconds=2)
    assert found.findings[0].stage in ("a Python loop", "a slow line"), found
    assert found.findings[0].line in (marked(), marked() + 1)


def test_a_function_with_many_slow_lines_is_named_as_one(write, marked):
    script = write("""
        import cv2
        noise = np.random.default_rng(0).integers(0, 255, (500, 500, 3), np.uint8)
        def clean():
            cv2.bilateralFilter(noise, 15, 50, 50)
            cv2.bilateralFilter(noise, 15, 50, 50)
            cv2.bilateralFilter(noise, 15, 50, 50)
        while True:
            clean()  # here
            infer(0)
    """)
    found = pk.diagnose(script, seconds=1.5)
    assert [(each.stage, each.line) for each in found] == [("a slow function", marked())], found
    (row,) = [row for row in found.lines if row["line"] == marked()]
    assert row["called_ms_per_frame"] > 0.7e3 / found.fps


def test_the_scripts_own_class_is_no_library(write):
    script = write("""
        import dataclasses
        Box = dataclasses.make_dataclass("Box", [f"f{n}" for n in range(90)], frozen=True)
        values = range(90)
        while True:
            list(map(Box, *[list(values) * 20] * 90))
            infer(0)
    """)
    assert [each.stage for each in pk.diagnose(script, seconds=1.5)] == ["a slow line"]


def test_a_slow_callback_is_blamed_and_not_the_line_that_waits_for_it(write, marked):
    script = write("""
        queue = ov.AsyncInferQueue(compiled, 1)
        def done(request, _):
            time.sleep(0.03)  # here
        queue.set_callback(done)
        for _ in range(25):
            queue.start_async(x)
        queue.wait_all()
    """)
    found = pk.diagnose(script)
    assert found.frames == 25 and [each.line for each in found] == [marked()]


def test_a_blocking_call_under_throughput(write):
    script = write("""
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": "2"}
        wide = ov.Core().compile_model("spotter.xml", "CPU", settings)
        for _ in range(20): infer(30, wide)
    """)
    assert [each.stage for each in pk.diagnose(script)] == ["a blocking call under THROUGHPUT"]


@pytest.mark.parametrize(("extra_ms", "stages"), [(40, ["a shape that keeps changing"]), (0, [])])
def test_a_changing_shape_is_named_if_it_costs(extra_ms, stages, write):
    script = write(f"""
        import openvino.opset13 as ops
        port = ops.parameter([1, 3, -1, -1], np.float32)
        model = ov.Core().compile_model(ov.Model([ops.relu(port)], [port]), "CPU")
        for size in [8, 8, 16, 16] * 8:
            changed, x = size != x.shape[2], np.zeros((1, 3, size, 8), np.float32)
            infer(20 + {extra_ms} * changed, model)
    """)
    assert [each.stage for each in pk.diagnose(script)] == stages


@pytest.mark.parametrize(("first_ms", "stages"), [(600, ["timing a first call"]), (150, [])])
def test_timing_an_only_call_is_named_if_a_second_is_quicker(first_ms, stages, write):
    script = write(f"""
        class Cold:
            waits = [{first_ms}]
            def __array__(self, *args, **keywords):
                time.sleep((self.waits.pop() if self.waits else 200) / 1e3)
                return x
        start = time.time()
        compiled(Cold())
        print(time.time() - start)
    """)
    found = pk.diagnose(script)
    assert [each.stage for each in found] == stages and (found.frames, found.fps) == (1, None)


def test_work_before_the_loop(write, marked):
    script = write("""
        import cv2
        noise, until = np.zeros((500, 500, 3), np.uint8), time.time() + 3 * time.process_time() + 2
        while time.time() < until: cv2.bilateralFilter(noise, 15, 50, 50)  # here
        for _ in range(10): infer()
    """)
    found = pk.diagnose(script)
    assert [(each.stage, each.line) for each in found] == [("work outside the loop", marked())]
    assert "the loop lasts only" in found.verdict
