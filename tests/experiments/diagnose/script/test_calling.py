"""The ways to diagnose a script, and what its result holds."""

import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.experiments.diagnose.script import diagnose
from tests import makers
from tests.makers import cli


def test_the_line_is_named_with_what_ran_and_what_the_model_could_do(write, alone, tmp_path):
    write("import time\ndef pause():\n    time.sleep(0.02)  # <b>é", "", "helper.py", "utf-8-sig")
    script = write("""
        import helper
        for _ in range(int(sys.argv[1])):
            helper.pause()
            infer()
        open("done.txt", "w").write(__name__)
    """)
    found = pk.diagnose(script, args=[30])
    (finding,) = found.findings
    assert (finding.cause, finding.file) == ("slow-line", str(tmp_path / "helper.py"))
    assert (finding.line, finding.stage) == (3, "a pause")
    assert finding.gain > 2 and found["slow-line"] is finding
    assert shlex.split(finding.command)[2:] == ["app.py", str(Path("MENDED/app.py")), "--", "30"]
    assert "perfkit compare" in finding.result and finding.command in repr(found)
    facts = found.summary()
    ran = [facts[key] for key in ("frames", "device", "hint", "precision")]
    assert ran == [30, "CPU", "latency", "f32"]
    assert found.fps < 50 < found.model_fps and found.alone.fps and "at most" in facts["headroom"]
    assert (tmp_path / "done.txt").read_text() == "__main__"
    page = pk.report(found, "page.html").read_text("utf-8")
    assert ">   3      time.sleep" in repr(found) and "From the model" in page
    assert all("&lt;b&gt;é" in html and "<b>é" not in html for html in (page, found._repr_html_()))


def test_the_command_that_compares_can_be_typed_where_the_diagnosis_was(write):
    text = "for _ in range(20): infer(); time.sleep(0.03)"
    (finding,) = pk.diagnose(write(text, name="app/app.py")).findings
    paths = [Path(word) for word in shlex.split(finding.command)[2:]]
    assert paths == [Path("app/app.py"), Path("app/MENDED.py")]
    (finding,) = diagnose.diagnose_cell("", Path("app/app.py").read_text()).findings
    assert finding.command == "perfkit compare BEFORE.py MENDED.py"


def test_a_model_that_is_the_limit_gets_commands_that_work(write, clip, tmp_path):
    script = write("""
        import cv2
        video = cv2.VideoCapture("clip.mp4")
        while video.read()[0]:
            infer(30)
    """)
    found = pk.diagnose(script)
    assert found.model_is_the_limit and not found.findings
    assert "The model is the limit: spotter.xml takes" in found.verdict
    tune, export = found.models[0]["commands"]
    assert tune == "perfkit tune spotter.xml --video clip.mp4" and tune in repr(found)
    assert cli(*shlex.split(export)[1:]).returncode == 0
    assert (tmp_path / "spotter-app" / "app.py").exists()


def test_an_int8_model_is_not_called_f32(write, alone):
    x, ends = makers.image(), [ops.constant(np.float32(value)) for value in (0.0, 255.0) * 2]
    ov.save_model(ov.Model([ops.relu(ops.fake_quantize(x, *ends, 256))], [x]), "small.xml")
    script = write("""
        small = ov.Core().compile_model("small.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        x = x[..., :32, :32].copy()
        for _ in range(20): infer(20, small)
    """)
    facts = pk.diagnose(script).summary()
    assert facts["precision"] == "int8" and "in int8" in facts["headroom"]


def test_an_interpreter_without_perfkit_and_an_endless_loop(write):
    venv.create("bare")
    script = write(
        "import time\ntry:\n  while 1:\n    time.sleep(0.01)\nfinally: print('closed')", ""
    )
    done = cli("diagnose", script, "--python", "bare", "--seconds", 0.7, "--json")
    facts = json.loads(done.stdout)
    assert done.returncode == 0 and "closed" in done.stderr and facts["shares"][0]["line"] == 4
    assert "No inference was seen" in facts["verdict"] and not facts["findings"]


@pytest.mark.parametrize("line", ["import absent_package", "import cv2; cv2.namedWindow('a')"])
def test_what_this_environment_lacks_is_answered_with_python(line, write):
    found = pk.diagnose(write(line, ""))
    assert found.status == "error" and "--python" in found.notes[0]


def test_a_function_gets_its_lines_and_the_checks_of_a_callable(write, marked):
    script = write("""
        def frame():
            infer()
            time.sleep(0.02)  # here
        assert __name__ != '__main__'
    """)
    found = pk.diagnose(f"{script}:frame", causes=["slow-line", "warmup"], seconds=0.6)
    assert found["slow-line"].line == marked() and found.fps < 50
    assert found["warmup"].status != "not checked"
    assert "no attribute 'absent'" in pk.diagnose(f"{script}:absent").verdict


def test_the_cell_magic(write):
    cell = "import sys, time\ntime.sleep(float(sys.argv[1]))"
    code = f"import perfkit; print(get_ipython().run_cell_magic('diagnose', '-- 0.8', {cell!r}))"
    assert "a pause at cell.py:3" in subprocess.check_output(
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


def test_a_busy_machine_is_told_of_in_a_script_and_in_a_profile(write, spotter):
    command = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(command) for _ in range(1 + os.cpu_count() // 3)]
    try:
        results = [pk.diagnose(write("time.sleep(1)")), pk.profile(spotter)]
    finally:
        for other in others:
            other.kill()
            other.wait()
    assert all("Other programs used" in repr(result) for result in results)
