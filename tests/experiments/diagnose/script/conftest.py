import textwrap

import pytest

from perfkit.experiments.diagnose.script import diagnose, notes

# `infer(ms)` is a real call of OpenVINO that lasts that long on any machine, and uses no core.
START = """\
import sys, time
import numpy as np, openvino as ov
compiled = ov.Core().compile_model("spotter.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
x = np.zeros((1, 3, 64, 64), np.float32)
class Slowly:
    def __init__(self, ms): self.ms, self.shape = ms, x.shape
    def __array__(self, *args, **keywords):
        time.sleep(self.ms / 1e3)
        return x
def infer(ms=2, model=compiled): return model(Slowly(ms))
"""


@pytest.fixture
def write(tmp_path, monkeypatch, spotter, request):
    """Writes a script. Its model is measured alone only if the test asks for `alone` too."""
    monkeypatch.chdir(tmp_path)
    if "alone" not in request.fixturenames:
        monkeypatch.setattr(diagnose, "_alone", lambda *_: None)

    def write(text, start=START, name="app.py", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(start + textwrap.dedent(text).lstrip("\n"), encoding)
        return name

    return write


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(notes, "SECONDS_EACH", 0.05)


@pytest.fixture
def marked(tmp_path):
    """The number of the line that ends in `# here`."""

    def marked(name="app.py"):
        lines = (tmp_path / name).read_text("utf-8").splitlines()
        return next(n for n, line in enumerate(lines, 1) if line.endswith("# here"))

    return marked
