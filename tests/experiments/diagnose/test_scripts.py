"""Scripts, run for real. Each planted line takes nearly all of the time, on any machine."""

import json
import subprocess
import sys
import textwrap
import venv

import pytest

import perfkit as pk
from perfkit.experiments.diagnose.script import headroom
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.recording import Recording
from perfkit.experiments.diagnose.script.slow_lines import slow_lines
from tests.makers import cli

START = """\
import sys, time
import numpy as np, openvino as ov
compiled = ov.Core().compile_model("spotter.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
x = np.zeros((1, 3, 64, 64), np.float32)
"""


@pytest.fixture
def write(tmp_path, monkeypatch, spotter):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(headroom, "SECONDS_EACH", 0.05)

    def write(text, start=START, name="app.py", encoding="utf-8"):
        (tmp_path / name).write_text(start + textwrap.dedent(text).lstrip("\n"), encoding)
        return name

    return write


def test_the_line_is_named_with_what_ran_and_what_the_model_could_do(write, tmp_path):
    write("import time\ndef pause():\n    time.sleep(0.02)  # <b>é", "", "helper.py", "utf-8-sig")
    script = write("""
        import helper
        class Slow:  # Or the call is so short that no sample may fall in it.
            def __array__(self, *args, **keywords):
                time.sleep(0.004)
                return x
        for _ in range(int(sys.argv[1])):
            helper.pause()
            compiled(Slow())
        open("done.txt", "w").write(__name__)
    """)
    found = pk.diagnose(script, args=[30])
    (finding,) = found.findings
    assert (finding.cause, finding.file, finding.line) == (
        "slow-line",
        str(tmp_path / "helper.py"),
        3,
    )
    assert finding.stage == "a pause" and finding.gain > 2 and found["slow-line"] is finding
    facts = found.summary()
    assert [facts[k] for k in ("frames", "device", "hint", "precision")] == [
        30,
        "CPU",
        "latency",
        "f32",
    ]
    assert found.fps < 50 < found.model_fps and found.alone.fps and "at most" in facts["headroom"]
    assert (tmp_path / "done.txt").read_text() == "__main__"
    page = pk.report(found, "page.html").read_text("utf-8")
    assert ">   3      time.sleep" in repr(found) and "From the model" in repr(found)
    assert all("&lt;b&gt;é" in html and "<b>é" not in html for html in (page, found._repr_html_()))


def test_a_slow_callback_is_blamed_and_not_the_line_that_waits_for_it(write):
    script = write("""
        queue = ov.AsyncInferQueue(compiled, 1)
        def done(request, _):
            time.sleep(0.02)
        queue.set_callback(done)
        for _ in range(25):
            queue.start_async(x)
        queue.wait_all()
    """)
    found = pk.diagnose(script)
    assert found.frames == 25 and [each.line for each in found] == [7]


@pytest.mark.parametrize(
    ("runtime", "start"),
    [
        ("onnxruntime", "import onnxruntime; s = onnxruntime.InferenceSession('m.onnx')\n"
         "call = lambda: s.run(None, {'x': x})"),
        ("opencv", "import cv2; n = cv2.dnn.readNet('m.onnx')\n"
         "call = lambda: (n.setInput(x), n.forward())"),
        ("torch", "import torch; m = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1))\n"
         "call = lambda: m(torch.nn.Identity()(torch.from_numpy(x)))"),
    ],
)  # fmt: skip
def test_other_runtimes_count_their_frames(runtime, start, write):
    pytest.importorskip({"opencv": "cv2"}.get(runtime, runtime))
    from onnx import parser, save

    graph = "m (float[2,3,8,8] x) => (float[2,3,8,8] y) { y = Relu(x) }"
    save(parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {graph}'), "m.onnx")
    text = f"import numpy; x = numpy.ones((2, 3, 8, 8), 'f4')\n{start}\nfor _ in range(5): call()"
    facts = pk.diagnose(write(text, "")).summary()
    assert (facts["runtime"], facts["device"], facts["frames"]) == (runtime, "CPU", 10)


def test_timing_an_only_call_is_named(write):
    script = write("start = time.time()\ncompiled(x)\nprint(time.time() - start)")
    found = pk.diagnose(script)
    assert (found.findings[0].line, found.frames, found.fps) == (6, 1, None)
    assert "Made again" in found.findings[0].evidence


ENDLESS = (
    "import time\ntry:\n    while True:\n        time.sleep(0.01)\nfinally:\n    print('closed')"
)


def test_an_interpreter_without_perfkit_and_an_endless_loop(write):
    venv.create("bare")
    done = cli("diagnose", write(ENDLESS, ""), "--python", "bare", "--seconds", 0.7, "--json")
    facts = json.loads(done.stdout)
    assert done.returncode == 0 and "closed" in done.stderr and facts["findings"][0]["line"] == 4
    assert "No inference was seen" in facts["verdict"]


@pytest.mark.parametrize(
    ("ending", "status", "code"),
    [
        ("1 / 0", "error", 2),
        ("import os; os._exit(9)", "crashed", 2),
        ("raise KeyboardInterrupt", "interrupted", 130),
    ],
)
def test_a_bad_end_keeps_what_was_seen(ending, status, code, write):
    script = write(f"import time\ntime.sleep(1)\n{ending}", "")
    done = cli("diagnose", script, "--json", "--", "--flag", "value")
    facts = json.loads(done.stdout)
    assert (done.returncode, facts["status"], facts["findings"][0]["line"]) == (code, status, 2)


def test_a_function_gets_its_lines_and_the_checks_of_a_callable(write):
    script = write(
        "import time\ndef frame():\n    time.sleep(0.01)\nassert __name__ != '__main__'", ""
    )
    found = pk.diagnose(f"{script}:frame", causes=["slow-line", "warmup"], seconds=0.5)
    assert found.findings[0].line == 3 and found.fps < 100
    assert found["warmup"].status != "not checked"
    assert "no attribute 'absent'" in pk.diagnose(f"{script}:absent").verdict


def test_the_cell_magic(write):
    cell = "import sys, time\ntime.sleep(float(sys.argv[1]))"
    code = f"import perfkit; print(get_ipython().run_cell_magic('diagnose', '-- 0.8', {cell!r}))"
    assert "cell.py:3 (a pause)" in subprocess.check_output(
        [sys.executable, "-m", "IPython", "-c", code], text=True
    )


def test_bad_requests_name_the_cause(write):
    for subject, keywords, reason in (
        ("absent.py", {}, "no script"),
        (write(""), {"python": "absent"}, "expected an interpreter"),
        ("app.py", {"hint": "latency"}, "cannot apply to a script"),
        ("spotter.xml", {"args": ["x"]}, "are for a script"),
    ):
        with pytest.raises(pk.PerfkitError, match=reason):
            pk.diagnose(subject, **keywords)


def findings(tmp_path, body, ms, doing=None, lanes=0, facts=None, shapes=((1, 3, 8, 8),), more=()):
    """For a made-up record. A frame spends `ms` on the body's lines, and 10 in the model."""
    file = tmp_path / "app.py"
    lines = ["while True:", *(f"    {line}" for line in body), "    model(x)", "beat(); sleep(1)"]
    file.write_text("\n".join(lines))
    recording, now = Recording(), 0
    recording.add("model", "m", facts or {})
    for line in range(len(lines) + 1):
        recording.add("stack", line, [(str(file), line)], None, False)
    for frame in range(30):
        for line, count in enumerate([*ms, 10], 2):
            is_model, start = line == len(lines) - 1, now
            for now in range(start + 1, start + count + 1):
                state = ("wait" if lanes else "infer") if is_model else doing
                recording.add("sample", (now - 0.5) / 1e3, [(1, line, state), *more])
        recording.add(
            "call", "m", start / 1e3, now / 1e3, 1, line, shapes[frame % len(shapes)], lanes
        )
    return [(each.line, each.stage) for each in slow_lines(Attribution(recording))]


@pytest.mark.parametrize(
    ("body", "ms", "stage"),
    [
        (["cap.set(cv2.CAP_PROP_POS_FRAMES, i)"], [5], "seeking"),
        (["net = cv2.dnn.readNet(path)"], [5], "opening in the loop"),
        (["x = frame.astype(float)", "x = x / 255", "x = cv2.resize(x, s)"], [2, 1, 1],
         "arithmetic before resizing"),
        (["for row in rows:", "    a = row[4]", "    b = row[5:].max()"], [1, 1, 2],
         "a Python loop"),
        (["cv2.imwrite(f'{i}.png', frame)"], [5], "a lossless write"),
        (["if cv2.waitKey(30) == 27: break"], [5], "a pause"),
        (["denoise(frame)"], [5], "a slow line"),
        (["ok, frame = cap.read()"], [30], "decoding"),
    ],
)  # fmt: skip
def test_the_usual_faults_are_known(body, ms, stage, tmp_path):
    assert findings(tmp_path, body, ms) == [(2, stage)]


def test_what_is_no_fault(tmp_path):
    read = ["ok, frame = cap.read()", "writer.write(frame)"]
    assert not findings(tmp_path, read, [4, 4])
    assert not findings(tmp_path, read, [50, 0], doing="camera")
    assert not findings(tmp_path, read, [4, 4], more=[(2, 5, None)])  # A thread that sleeps.
    assert not findings(tmp_path, ["result.copy()"], [1], lanes=1)
    assert not findings(tmp_path, read, [1, 1], shapes=[(n, 3, 8, 8) for n in (1, 2, 3)])


def test_a_thread_that_takes_the_models_cores_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("perfkit.machine.cpu.usable_cores", lambda: 2)
    beside = {"body": ["denoise(frame)"], "ms": [0], "more": [(2, 2, None)]}
    assert findings(tmp_path, **beside, facts={"device": "CPU"}) == [(2, "a slow line")]
    assert not findings(tmp_path, **beside, facts={"device": "GPU"})


def test_faults_of_the_call_itself(tmp_path):
    wide = {"hint": "THROUGHPUT", "lanes": "4"}
    assert findings(tmp_path, [], [], facts=wide) == [(2, "a blocking call under THROUGHPUT")]
    shapes = [(1, 3, n, 8) for n in range(8, 16)]
    assert findings(tmp_path, [], [], shapes=shapes) == [(2, "a shape that keeps changing")]


def test_a_slow_first_call_does_not_use_up_the_time_limit(write):
    pytest.importorskip("torch")
    script = write(
        "import time, torch\n"
        "waits = [1.5]\n"
        "class Model(torch.nn.Conv2d):\n"
        "    def forward(self, x):\n"
        "        time.sleep(waits.pop() if waits else 0.01)\n"
        "        return x\n"
        "model = Model(3, 3, 1)\n"
        "while True:\n"
        "    model(torch.ones(1, 3, 8, 8))",
        "",
    )
    assert pk.diagnose(script, seconds=0.5).frames > 1
