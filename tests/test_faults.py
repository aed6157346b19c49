"""Input past a limit, and a machine that lets perfkit down."""

import os
import signal
import subprocess
import sys
import traceback
import types

import psutil
import pytest

import perfkit as pk
from perfkit.engine import storage
from perfkit.experiments import sweep
from scripts import oversized
from tests import makers

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


@posix
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    for words, reason in oversized.cases(tmp_path).values():
        done = oversized.capped(words, tmp_path)
        assert done.returncode == 2 and reason in done.stderr, (words, done.stderr)


@posix
@pytest.mark.parametrize("what", ["run.json", "report.html", "table.csv"])
def test_kill_9_while_saving_leaves_the_earlier_file_whole(tmp_path, what):
    (tmp_path / what).write_text("earlier")
    saved = makers.run_of([1, 2]).save(tmp_path / "source.json")
    code = f"""
import os, perfkit as pk
run, path = pk.load_run({str(saved)!r}), {str(tmp_path / what)!r}
os.fsync = lambda _: os.kill(os.getpid(), 9)
ways = dict(json=run.save, csv=pk.Runs([run]).to_csv, html=lambda *a, **k: pk.report(run, *a, **k))
ways[path.rpartition(".")[2]](path, overwrite=True)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == -signal.SIGKILL
    assert (tmp_path / what).read_text() == "earlier"


@posix
def test_a_row_that_runs_out_of_memory_says_so(spotter, monkeypatch):
    real = sweep.measure_row

    def greedy(model, config, *args, **keywords):
        if config.requests == 2:
            os.kill(os.getpid(), signal.SIGKILL)  # As the kernel does.
        if config.requests == 3:
            bytearray(2**60)
        return real(model, config, *args, **keywords)

    monkeypatch.setattr(sweep, "measure_row", greedy)
    runs = pk.sweep(spotter, requests=[1, 2, 3], seconds=0.05, rounds=1)
    assert runs[0].fps and all("ran out of memory" in run.error for run in runs[1:])


def test_a_laptop_without_linuxs_sensors_on_battery(spotter, monkeypatch):
    def unreadable():
        raise NotImplementedError

    def measured(plugged):
        battery = types.SimpleNamespace(power_plugged=plugged)
        monkeypatch.setattr(psutil, "sensors_battery", lambda: battery)
        return pk.benchmark(spotter, seconds=0.6, monitor=True)

    monkeypatch.delattr(psutil, "sensors_temperatures", raising=False)
    monkeypatch.setattr(psutil, "cpu_freq", unreadable)
    mains, battery = measured(True), measured(False)
    assert {battery.summary()["sensors"][name] for name in ("cpu_mhz", "cpu_celsius")} == {None}
    assert "not available" in battery._repr_html_() and "on battery" in repr(battery)
    assert ("power", ("mains", "battery")) in pk.compare(mains, battery).differences


def test_a_folder_that_cannot_be_written_is_refused_before_the_model_is_touched(
    clip, tmp_path, monkeypatch
):
    def refuse(*_):  # The superuser, who runs CI, can write anywhere.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(storage.Path, "touch", refuse)
    with pytest.raises(pk.PerfkitError, match="Cannot write.*Permission denied"):  # noqa: RUF043
        pk.run_video(clip, "no-such-model", out=tmp_path / "out.mp4")


ADDRESS = "rtsp://admin:" + "hunter2@cam/main"


@pytest.mark.parametrize(
    "call",
    [
        lambda: pk.run_folder(ADDRESS, detections="out"),
        lambda: pk.import_log(ADDRESS),
        lambda: pk.report(ADDRESS, "page.html"),
        lambda: pk.report(ADDRESS + ".ipynb", "page.html"),
        lambda: pk.load_run(ADDRESS),
        lambda: pk.load_trace(ADDRESS),
        lambda: pk.load_model(ADDRESS),
        lambda: pk.load_model(makers.spotter(), labels=ADDRESS),
        lambda: pk.benchmark(makers.spotter(), inputs=ADDRESS + ".npy"),
        lambda: pk.compare(ADDRESS + ".json", ADDRESS + ".json"),
    ],
)
def test_no_traceback_shows_a_password(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pk.PerfkitError) as caught:
        call()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("depth", [200, 900, 5000])
def test_a_saved_run_with_deeply_nested_lists_is_refused(tmp_path, depth):
    text = makers.run_of([1]).save(tmp_path / "a.json").read_text()
    nested = '"environment":{"x":' + "[" * depth + "]" * depth + "}"
    (tmp_path / "a.json").write_text(text.replace('"environment":{}', nested))
    with pytest.raises(pk.PerfkitError, match=r"a\.json is"):
        repr(pk.load_run(tmp_path / "a.json"))
