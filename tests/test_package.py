import os
import pkgutil
import subprocess
import sys

import pytest

import perfkit as pk
from perfkit.engine import storage, tables
from perfkit.machine import cpu
from perfkit.paths import MAX_TEXT_BYTES, read_text


def python(code, **env):
    base = {k: v for k, v in os.environ.items() if k != "OPENVINO_TELEMETRY_OPTOUT"}
    return subprocess.check_output([sys.executable, "-c", code], env=base | env, text=True).strip()


def test_importing_loads_nothing_heavy():
    heavy = "{'openvino', 'pandas', 'matplotlib', 'cv2', 'av', 'numpy'}"
    assert python(f"import sys, perfkit, perfkit.cli; print({heavy} & set(sys.modules))") == "set()"


def test_no_public_name_loads_a_library_that_takes_seconds():
    slow = "{'nbformat', 'nncf', 'torch', 'pandas', 'distributed'}"
    assert python(f"import sys; from perfkit import *; print({slow} & set(sys.modules))") == "set()"


def test_telemetry_is_off_unless_the_user_chose():
    code = "import os, perfkit; print(os.environ['OPENVINO_TELEMETRY_OPTOUT'])"
    assert python(code) == "1"
    assert python(code, OPENVINO_TELEMETRY_OPTOUT="0") == "0"


def test_every_public_name_resolves_and_no_module_hides_one():
    assert all(getattr(pk, name) is not None for name in pk.__all__)
    assert not {module.name for module in pkgutil.iter_modules(pk.__path__)} & set(pk.__all__)


def test_configs_are_normalised_and_hashable():
    a = pk.Config(device=" gpu.1", hint="THROUGHPUT", precision="FP32", shape="1x3x8x8")
    b = pk.Config(device="GPU.1", hint="tput", precision="f32", shape=[1, 3, 8, 8])
    assert len({a, b, pk.Config(**a.to_dict())}) == 1
    assert pk.Config(shape=["b=1,2", "a:0=3"]) == pk.Config(shape={"a:0": (3,), "b": "1,2"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hint": "fast"}, "latency, throughput"),
        ({"batch": 0}, "from 1 up"),
        ({"streams": 1.5}, "whole number"),
        ({"requests": 10**6}, "at most"),
        ({"shape": "1,-3"}, "1,3,416,416"),
        ({"shape": [1, 2.5]}, "whole numbers"),
        ({"runtime": "magic"}, "openvino"),
        ({"properties": {"A": object()}}, "Property 'A'"),
        ({"stream": 2}, "Did you mean 'streams'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.Config().replace(**settings)


def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path):
    target = tmp_path / "run.json"
    target.write_text("earlier")
    with pytest.raises(pk.PerfkitError, match="No space"), storage.writing(target) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "text", ["", "\x1b[32m[ INFO ]\x1b[0m 25 FPS\n", '<?xml version="1.0" encoding="utf-16"?><a/>']
)
def test_utf_8_that_misleads_a_detector_is_read(text, tmp_path):
    (tmp_path / "file").write_bytes(text.encode())
    assert read_text(tmp_path / "file", "file") == text


def test_oversized_text_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(pk.PerfkitError, match="limit is 256 MiB"):
        pk.load_run(tmp_path / "big.json")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cpu_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cpu.cpu_quota(tmp_path) == cores


def test_a_quota_below_the_cores_is_recorded_and_reported(monkeypatch):
    monkeypatch.setattr(cpu, "cpu_quota", lambda: 0.5)
    run = pk.benchmark(lambda: None, max_frames=5)
    assert run.environment["cpu_quota"] == 0.5
    assert "quota allows 0.5" in repr(run)


def test_numbers_show_three_digits():
    shown = [tables.number(value) for value in (0.012345, 9.999, 209.4, 12345.6, 0, None)]
    assert shown == ["0.0123", "10.0", "209", "12,346", "0", "–"]


def test_a_progress_bar_leaves_no_thread_or_process_without_fork():
    code = """
import multiprocessing, threading, psutil, perfkit as pk
multiprocessing.set_start_method("spawn")
pk.benchmark(lambda: None, max_frames=3, progress=True)
print(psutil.Process().children(), threading.active_count())
"""
    assert python(code) == "[] 1"


def test_two_builds_of_one_module_are_warned_of_once(tmp_path):
    (tmp_path / "opencv_python-4.9.dist-info").mkdir()
    (tmp_path / "opencv_python-4.9.dist-info/METADATA").write_text(
        "Name: opencv-python\nVersion: 4.9"
    )
    code = """
import warnings, perfkit as pk
with warnings.catch_warnings(record=True, action="always") as caught:
    pk.devices(), pk.benchmark(lambda: None, max_frames=2)
print([str(each.message) for each in caught if "together" in str(each.message)])
"""
    assert python(code) == "[]"
    said = python(code, PYTHONPATH=str(tmp_path))
    assert said.count("opencv-python-headless and opencv-python are installed together") == 1
