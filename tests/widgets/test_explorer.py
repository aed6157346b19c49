"""The widgets, driven from Python, with the real worker behind them."""

import csv
import dataclasses
import html
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import openvino as ov
import psutil
import pytest

import perfkit as pk
from perfkit import ipython
from perfkit.runtimes.device import Devices
from perfkit.widgets import actions, advice, cell_state
from perfkit.widgets.settings_form import SettingsForm
from tests import makers


@pytest.fixture
def explorer(spotter, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.1")
    opened = pk.explore(spotter, clip, device="CPU", folder=tmp_path / "out")
    yield opened
    opened.close()


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """The running cell of a notebook, in a kernel that has kept nothing yet."""
    place = str(tmp_path / "n.ipynb"), "cell-1"
    monkeypatch.setattr(ipython, "current_cell", lambda: place)
    monkeypatch.setattr(cell_state, "_UNSAVED", {})
    return place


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
    assert offered("precision") == ["", *cpu.precisions]
    form.settings["streams"].value = 1
    form.device.value = ("openvino", "NPU")
    assert (offered("precision"), offered("streams")) == (["", "f16"], [""])
    assert form.order().config == pk.Config(device="NPU", hint="latency", cache=False)
    form.device.value = ("openvino", "AUTO")
    assert "cumulative_throughput" in offered("hint") and form.order().config.cache


def test_a_videos_settings_go_into_the_form_and_come_back(explorer):
    form = explorer._form
    plain = form.order().config
    full = plain.replace(stride=3, adaptive=True, track=True, classes=["car", 2], shape="1,3,8,8")
    for config in (full.replace(region=(0, 0, 40, 30)), plain):
        form.apply(config)
        assert form.order().config == config


def test_a_second_model_is_measured_and_exported(explorer, tmp_path):
    form, second = explorer._form, pk.load_model(makers.channel_means()).save(tmp_path / "c.xml")
    form.then.value, form.mode.value = str(second), "video"
    config = form.order().config.replace(track=True, then_every=0.5, then_batch=2, tiles=(2, 1))
    form.apply(config)
    assert form.order().config == config
    press(explorer, "Run")
    assert explorer.runs[-1].then.obtained.batch == 2
    explorer._export_program()
    explorer._runner.wait()
    assert len(list(tmp_path.rglob("program/then.xml"))) == 1
    form.then.value = ""
    assert form.order().config.then_every is None


def test_runs_are_compared_and_their_code_runs(explorer, tmp_path):
    explorer._form.mode.value = "model"
    press(explorer, "Run")
    explorer._form.settings["batch"].value = 2
    assert "Run 2" in press(explorer, "Run")
    panes = explorer._tabs.panes
    assert "<img" in panes["Trade-offs"].value and ">batch<" in panes["Selected"].value
    code = explorer._table.entries[1].code
    assert "import perfkit" not in code and "reshape({0: [2, 3, 64, 64]})" in code
    assert b"FPS" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    tables, plot = explorer._snapshot_bundles()
    assert "Batch" in tables["text/html"] and "ticked-2" in plot["image/svg+xml"]
    explorer._table.ticks[0].value = False
    assert "ticked-1" not in explorer._snapshot_bundles()[1]["image/svg+xml"]
    explorer._table.ticks[0].value = True
    assert "Run 1, without perfkit" in panes["Code"].value
    assert "program/app.py" in press(explorer, "Export a program")
    assert "BATCH = 1 " in (tmp_path / "out/program/app.py").read_text("utf-8")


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
    assert "settings" in press(explorer, "Tune")
    assert "found" in press(explorer, "Why?").lower()
    assert set(explorer._tabs.answers) == {"Tune", "Why?"}
    best = explorer._tabs.answers["Tune"].config
    explorer._tabs.apply["Tune"].click()
    assert explorer._form.order().config == best and best.device == "CPU"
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
    assert "<script>" not in explorer._snapshot_bundles()[0]["text/html"]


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


def test_a_cameras_password_is_not_in_what_a_notebook_saves(spotter, cell):
    for make in (pk.choose, pk.explore):
        made = make(spotter, "rtsp://admin:hunter2@cam")
        saved = str([made._snapshot_bundles(), made._state.metadata])
        assert "rtsp://cam" in saved and "hunter2" not in saved


@pytest.mark.parametrize(("mode", "saves"), [("video", False), ("save", True)])
def test_tune_measures_what_the_form_says(explorer, mode, saves):
    explorer._form.mode.value, explorer._form.budget.value = mode, 0.3
    explorer._form.settings["hint"].value = "latency"
    press(explorer, "Tune")
    assert ("encode" in explorer.runs[0].stages) == saves and explorer.runs[0].video


def test_a_config_that_the_menus_lack_is_still_applied_and_none_goes_blank():
    form = SettingsForm("resnet-18", None, "CPU", pk.devices())
    config = pk.Config(device="CPU", hint="latency", requests=5, threads=1, cache=False)
    form.apply(config)
    assert form.order().config == config
    form.apply(pk.Config(device="CPU", hint="latency"))
    assert form.settings["requests"].label == "the device's choice"


def test_the_columns_that_differ_are_shown(spotter, clip, tmp_path):
    plain = pk.run_video(clip, spotter, model_only=False)
    other = pk.run_video(clip, spotter, model_only=False, cache=False, out=tmp_path / "o.mp4")
    explorer = pk.explore(spotter, runs=[plain, other])
    assert explorer._table.snapshot().header[1:] == ("FPS", "p50 ms", "p99 ms", "Saved", "Cache")
    differs = explorer._tabs.panes["Selected"].value
    assert "saves the video" in differs and "compile cache" in differs


def test_a_run_that_finds_nothing_says_how_much_it_saw(explorer, tmp_path):
    dark = makers.write_video(tmp_path / "dark.mp4", [makers.square((0, 0, 0, 0))] * 20)
    explorer._form.video.field.value, explorer._form.frames.value = str(dark), 5
    assert "Nothing was found in the first 5 of about 20 frames" in press(explorer, "Run")


def test_a_choice_is_checked_when_it_is_made(spotter, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(clip.parent))
    monkeypatch.setenv("USERPROFILE", str(clip.parent))
    my = pk.choose(spotter)
    assert my._video.field.layout.display == "none"
    my._video.field.value = "~/clip.mp4"
    assert Path(my.video) == clip and my._video.field.layout.display is None
    for box, name in ((my._video, "video"), (my._model, "model")):
        box.field.value = "mistyped.mp4"
        assert "mistyped" in box.problem.value
        with pytest.raises(pk.PerfkitError, match="mistyped"):
            getattr(my, name)
    ov.save_model(makers.channel_means((1, 3, -1, -1)), tmp_path / "open.xml")
    my._model.field.value = str(tmp_path / "open.xml")
    assert my._model.shape.value == "1,3,224,224" and not my._model.problem.value
    my._model.shape.value = "1,3,96,128"
    assert my.model.inputs[0].shape == (1, 3, 96, 128)


@pytest.mark.parametrize("suffixes", [(".xml", ".bin"), (".bin", ".xml")])
def test_an_ir_can_be_uploaded_a_file_at_a_time(spotter, suffixes):
    box = pk.choose()._model
    for step, file in enumerate(map(spotter.with_suffix, suffixes)):
        box._uploaded(SimpleNamespace(new=[{"name": file.name, "content": file.read_bytes()}]))
        assert ("Now upload" in box.problem.value) == (step == 0)
    assert box.field.value == "spotter.xml (uploaded)"
    assert pk.load_model(box.value).hash == pk.load_model(spotter).hash


def two_called_best(tmp_path):
    for folder, side in (("v1", 64), ("v2", 32)):
        pk.load_model(makers.spotter(side)).save(tmp_path / folder / "best.xml")
    return [str(tmp_path / folder / "best.xml") for folder in ("v1", "v2")]


def test_a_run_is_known_by_its_models_content(explorer, tmp_path):
    v1, v2 = two_called_best(tmp_path)
    for path in (v1, v2):
        explorer._form.model.field.value = path
        press(explorer, "Run")
    assert [run.name for run in explorer.runs] == ["v1/best", "v2/best"]
    explorer._form.model.field.value = "resnet-18"
    saved = explorer._snapshot_bundles()[0]["text/plain"]
    assert "v1/best at 64×64, v2/best at 32×32" in saved and "resnet" not in saved

    explorer._form.model.field.value, explorer._table.ticks[1].value = v2, False
    press(explorer, "Export a program")
    assert "64,64" in str(ov.Core().read_model(tmp_path / "out/program/model.xml").input().shape)
    pk.load_model(makers.spotter(16)).save(v1, overwrite=True)
    assert "has since been changed" in press(explorer, "Export a program")
    assert not (tmp_path / "out/program-2").exists()


def test_skipped_frames_show_and_do_not_take_a_star_from_the_rest(spotter, clip):
    skipping = pk.run_video(clip, spotter, stride=4, model_only=False)
    assert "Inferred" in pk.explore(spotter, runs=[skipping])._table.snapshot().header
    fast, slow = makers.run_of([1] * 20), makers.run_of([9] * 20)
    cheaper = dataclasses.replace(fast, config=pk.Config(stride=4))
    assert pk.Runs([fast, slow]).best_tradeoffs == [True, False]
    assert pk.Runs([cheaper, slow]).best_tradeoffs == [True, True]


def test_clear_can_be_undone_after_more_runs(spotter):
    explorer = pk.explore(spotter, runs=lambda: [makers.run_of([1] * 9, name="first")])
    press(explorer, "Clear")
    assert not explorer.runs
    explorer._take("Run", actions.Entry(makers.run_of([2] * 9, name="second"), ""))
    press(explorer, "Undo clear")
    assert [run.name for run in explorer.runs] == ["first", "second"]


def test_running_the_cell_again_keeps_the_form_and_measures_nothing(cell, spotter, tmp_path):
    measured = []

    def measure(model=spotter):
        measured.append(pk.benchmark(model, max_frames=5))
        return measured[-1:]

    pk.explore(spotter, runs=measure)._form.set({"hint": "latency", "stride": 3, "requests": 5})
    again = pk.explore(spotter, runs=measure)
    config = again._form.order().config
    assert list(again.runs) == measured and len(measured) == 1
    assert (config.hint, config.stride, config.requests) == ("latency", 3, 5)
    other = two_called_best(tmp_path)[1]
    edited = pk.explore(other, runs=lambda: measure(other))
    assert edited._form.model.source == other and len(edited.runs) == 2


def test_without_the_extension_runs_come_back_from_the_saved_file(cell, spotter, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: spotter.parent)
    run = pk.benchmark(spotter, max_frames=5)
    metadata = pk.explore(spotter, runs=lambda: [run])._state.metadata
    assert spotter.parent.name not in str(metadata)
    notebook = {"cells": [{"outputs": [{"metadata": metadata}]}]}
    Path(cell[0]).write_text(json.dumps(notebook))
    cell_state._UNSAVED.clear()
    assert list(pk.explore(spotter).runs) == [run]

    metadata["perfkit_state"]["text"] = '{"revision": 99, "runs": [{}]}'
    Path(cell[0]).write_text(json.dumps(notebook))
    with pytest.raises(pk.PerfkitError, match=r"damaged .* left as it is"):
        pk.explore(spotter)


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "AUTO:GPU,CPU", "hint": "cumulative_throughput"},
        {"properties": {"ENABLE_CPU_PINNING": False}, "hwaccel": "cuda", "cache": "a folder"},
        {"shape": {"image": (1, 3, 32, 32)}},
        {"shape": {"image": (1, 3, 32, 32), "sizes": (1, 2)}},
        {"stride": 4, "adaptive": True},
    ],
)
def test_apply_leaves_no_setting_out(settings):
    form = SettingsForm("resnet-18", None, "CPU", pk.devices())
    form.set({"mode": "model", "more": "threshold=0.3, hwaccel=True"})
    config = pk.Config(device="CPU", hint="latency").replace(**settings)
    form.apply(config)
    assert form.order().config == config and form.order().subject.task == {"threshold": 0.3}


def test_every_confirmed_remedy_is_applied():
    slow = pk.Config(hint="latency", cache=False)
    remedies = [slow.replace(hint="throughput"), slow.replace(cache=True)]
    assert actions.together(slow, remedies) == pk.Config(hint="throughput")


@pytest.mark.parametrize(
    "more", ["0.3", "color=bgr", "stride=2", "threshold=print(1)", "a=1) + (2"]
)
def test_more_takes_only_settings(more):
    form = SettingsForm("resnet-18", None, "CPU", pk.devices())
    form.more.value = more
    with pytest.raises(pk.PerfkitError, match="More"):
        form.order()


def test_advice_names_only_controls_that_exist(explorer, tmp_path):
    labels = explorer._form.labels
    sources = Path(pk.__file__).parent.glob("[btrem]*/**/*.py")
    lines = [
        line
        for path in sources
        for line in re.findall(r'"(.* --[a-z].*)"', path.read_text("utf-8"))
    ]
    assert len(lines) > 15
    for line in lines:
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", advice.in_form_terms(line, labels)):
            assert " --" not in sentence.replace(" -- ", "") or sentence.startswith(
                advice.ELSEWHERE
            )
    said = advice.in_form_terms("Use --shape (shape=), or threads=2. Try approximate=True.", labels)
    assert said == "Use “Input shape”, or “Threads” at 2. Try “Tune may skip”."

    explorer._form.more.value = "threshold=1"
    dark = makers.write_video(tmp_path / "dark.mp4", [makers.square((0, 0, 0, 0))] * 5)
    explorer._form.video.field.value = str(dark)
    assert "a lower threshold= under “More”" in html.unescape(press(explorer, "Run"))
    assert explorer.runs[0].name == "spotter (threshold=1)"


def test_a_run_from_elsewhere_is_not_exported_with_another_reading(spotter, clip, tmp_path):
    run = pk.run_video(clip, spotter, color="rgb", model_only=False)
    explorer = pk.explore(spotter, clip, runs=[run], folder=tmp_path)
    assert "color rgb" in press(explorer, "Export a program")
    explorer._form.more.value = "color='rgb'"
    assert "app.py" in press(explorer, "Export a program")
    explorer.close()


def test_two_videos_of_one_name_are_told_apart(explorer, tmp_path):
    for camera in ("gate", "yard"):
        (tmp_path / camera).mkdir()
        video = makers.write_video(tmp_path / camera / "day.mp4", makers.moving(3))
        explorer._form.video.field.value = str(video)
        press(explorer, "Run")
    assert explorer.runs.labels == ["gate/day.mp4", "yard/day.mp4"]


def test_a_path_is_not_taken_for_advice():
    said = "Cannot read /data/lr=0.01/run--best.xml?channel=1."
    assert advice.in_form_terms(said, {}) == said
