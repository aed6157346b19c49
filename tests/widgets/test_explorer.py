"""The widgets, driven from Python, with the real worker behind them."""

import csv
import dataclasses
import subprocess
import sys

import psutil
import pytest

import perfkit as pk
from perfkit.runtimes.device import Devices
from perfkit.widgets.settings_form import SettingsForm
from tests import makers


@pytest.fixture
def explorer(spotter, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.1")
    opened = pk.explore(spotter, clip, device="CPU", folder=tmp_path / "out")
    yield opened
    opened.close()


def press(explorer, name):
    explorer._buttons[name].click()
    explorer._runner.wait()
    return explorer._status.value


def test_only_what_the_device_supports_is_offered():
    cpu = pk.devices()["CPU"]
    bare = dataclasses.replace(
        cpu, name="NPU", choices={"hint": ("latency",), "precision": ("f16",)}
    )
    form = SettingsForm("resnet-18", None, "CPU", Devices((cpu, bare), ()))
    offered = lambda name: [value for _, value in form.settings[name].options]  # noqa: E731
    assert offered("precision") == [None, *cpu.precisions]
    form.settings["streams"].value = 1
    form.device.value = ("openvino", "NPU")
    assert (offered("precision"), offered("streams")) == ([None, "f16"], [None])
    assert form.order().config == pk.Config(device="NPU", hint="latency", cache=False)
    form.device.value = ("openvino", "AUTO")
    assert "cumulative_throughput" in offered("hint") and form.order().config.cache


def test_runs_are_compared_and_their_code_runs(explorer, tmp_path):
    explorer._form.mode.value = "model"
    press(explorer, "Run")
    explorer._form.settings["batch"].value = 2
    assert "Run 2" in press(explorer, "Run")
    panes = explorer._table.panes
    assert "<img" in panes["Trade-offs"].value and ">batch<" in panes["Selected"].value
    code = explorer._table.entries[1].code
    assert "import perfkit" not in code and "reshape({0: [2, 3, 64, 64]})" in code
    assert b"FPS" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    still = explorer._repr_mimebundle_()["text/html"]
    assert "<table" in still and "<img" in still


def test_stop_at_once_and_an_error_leave_it_working(explorer, clip):
    explorer._buttons["Run"].click()
    assert explorer._buttons["Run"].disabled and not explorer._buttons["Stop"].disabled
    assert press(explorer, "Stop") == "Stopped."
    explorer._form.video.field.value = "<script>.mp4"
    assert "Cannot read &lt;script&gt;.mp4" in press(explorer, "Run")
    explorer._form.video.field.value = f' "{clip}" '
    assert "Run 1" in press(explorer, "Run") and len(explorer.runs) == 1


def test_tune_and_why_answer_and_join_the_report(explorer, tmp_path):
    explorer._form.mode.value = "model"
    assert "default" in press(explorer, "Tune") or "plain hint" in explorer._status.value
    assert "found" in press(explorer, "Why?").lower()
    press(explorer, "Report")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Tuning spotter" in page and "cold-compile" in page and len(explorer.runs) == 2


def test_names_stay_text_and_exports_replace_nothing(spotter, tmp_path):
    runs = [makers.run_of([5] * 9, name=name) for name in ("=SUM(A1)", "<script>$x$")]
    explorer = pk.explore(spotter, runs=runs, folder=tmp_path)
    press(explorer, "CSV")
    press(explorer, "CSV")
    with (tmp_path / "runs-2.csv").open(encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=SUM(A1)", "<script>$x$"]
    assert "&lt;script&gt;" in explorer._table._rows[1].children[1].value
    assert "<script>" not in explorer._repr_mimebundle_()["text/html"]


def test_the_chooser_follows_its_controls(spotter, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.5")
    model = pk.load_model(spotter, color="rgb")
    my = pk.choose(model, device="cpu")
    assert (my.model, my.device, my.video, my.seconds) == (model, "CPU", str(pk.SAMPLE_VIDEO), 0.5)
    my._model._menu.value = "resnet-18"
    assert my.model == "resnet-18"
    monkeypatch.setenv("PERFKIT_SECONDS", "soon")
    with pytest.raises(pk.PerfkitError, match="PERFKIT_SECONDS"):
        pk.choose()


def test_a_new_explorer_ends_the_idle_worker_of_an_old_one(explorer, spotter):
    press(explorer, "Run")
    assert psutil.Process().children()
    pk.explore(spotter).close()
    assert not psutil.Process().children()
    press(explorer, "Run")
    assert len(explorer.runs) == 2


def test_a_cameras_password_is_not_in_what_a_notebook_saves(spotter):
    for make in (pk.choose, pk.explore):
        saved = make(spotter, "rtsp://admin:hunter2@cam")._repr_mimebundle_()
        assert "rtsp://cam" in saved["text/plain"] and "hunter2" not in str(saved)
