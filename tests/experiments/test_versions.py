"""Real environments, built by uv from small local packages."""

import dataclasses
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import perfkit as pk
from perfkit.experiments.venvs import PROBE, Environment
from perfkit.ipython import was_interrupted
from tests import makers

RELEASES = {
    # The planted release sleeps for thirty times as long: no noise can hide that, or mimic it.
    ("engine", "1.0"): "import time\ndef work(): time.sleep(0.001)",
    ("engine", "2.0"): "import time\ndef work(): time.sleep(0.03)",
    ("engine", "3.0"): "import os\ndef work(): os.abort()",
    ("engine", "4.0"): "import time\ndef work(): time.sleep(3600)",
    ("engine", "5.0"): "print('{noise')\nraise ImportError('no such symbol')",
    **{(name, version): "" for name in ("helper", "unused") for version in ("1.0", "2.0")},
}


@pytest.fixture
def spec(tmp_path):
    for (name, version), code in RELEASES.items():
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
    return lambda pins: ["--no-index", "--find-links", str(tmp_path), *pins.split()]


def workload():
    import engine
    import helper  # noqa: F401

    engine.work()


def test_the_search_finds_the_planted_release(spec, home, tmp_path):
    good, bad = (spec(f"engine=={v} helper=={v} unused=={v}") for v in ("1.0", "2.0"))
    result = pk.versions(workload, [good, bad], blame=True, seconds=0.5)
    assert result.culprits == ["engine"] and "engine 1.0 → 2.0" in repr(result)
    tried = [(swap.package, bool(swap.comparison)) for swap in result.swaps]
    assert tried == [("engine", True), ("helper", True), ("unused", False)]
    assert result.runs[1].environment["versions"] == dict.fromkeys(
        ("engine", "helper", "unused"), "2.0"
    )
    assert "<img" in pk.report(result, tmp_path / "a.html").read_text(encoding="utf-8")
    for wheel in tmp_path.glob("*.whl"):  # Built once, an environment needs them no more.
        wheel.unlink()
    assert pk.versions(workload, [good], seconds=0.01).runs[0].fps


def test_each_failure_is_a_row_with_its_reason(spec):
    specs = [spec(f"engine=={version}.0 helper") for version in (9, 3, 4, 5, 1)]
    absent, crashed, hung, broken, fine = pk.versions(workload, specs, seconds=0.05, timeout=4).runs
    assert "did not install" in absent.error and "engine==9.0" in absent.error
    assert (crashed.status, hung.status, fine.status) == ("crashed", "timeout", "ok")
    assert "no such symbol" in broken.error


def test_an_existing_interpreter_times_a_model_from_the_command_line(spotter):
    words = ("--hint", "throughput", "--batch", 2, "--precision", "f32", "--seconds", 0.1, "--json")
    result = makers.cli("versions", spotter, sys.executable, sys.prefix, *words)
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    assert [(run["batch"], run["precision"]) for run in answer["runs"]] == [(2, "f32")] * 2
    assert "openvino" in answer["runs"][0]["versions"] and answer["comparisons"][0]["interval"]


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime", "opencv"])
def test_the_probe_works_alone_and_writes_a_run(tmp_path, runtime):
    from tests.runtimes.test_contract import as_onnx

    shutil.copy(PROBE, tmp_path)
    assert "import perfkit" not in PROBE.read_text() and "from perfkit" not in PROBE.read_text()
    words = [as_onnx(tmp_path), "--runtime", runtime, "--shape", "2,3,16,16", "--seconds", "0.05"]
    subprocess.run(
        [sys.executable, "probe.py", *words, "--save", "a.json"], cwd=tmp_path, check=True
    )
    run = pk.load_run(tmp_path / "a.json")
    assert run.fps and (run.obtained.batch, run.config.runtime) == (2, runtime)


def test_specs_as_people_write_them(tmp_path):
    assert Environment.of("openvino == 2025.4.1  numpy < 2").words == (
        "openvino==2025.4.1",
        "numpy<2",
    )
    assert Environment.of("-i https://me:secret@127.0.0.1/simple a==1").label == "a==1"


@pytest.mark.parametrize(
    ("subject", "specs", "settings", "message"),
    [
        (lambda: None, ["a"], {}, "plain def"),
        (test_specs_as_people_write_them, ["a"], {}, "needs arguments"),
        ("missing.py:run", ["a"], {}, "no file missing.py"),
        (workload, ["a"], {"blame": True}, "two environments"),
        (workload, [""], {}, "is empty"),
    ],
)
def test_bad_input_is_named(subject, specs, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.versions(subject, specs, **settings)


def test_a_requirements_file_is_read_as_pip_reads_it(spec, tmp_path):
    (tmp_path / "more").mkdir()
    outer = tmp_path / "frozen"
    outer.write_text("# old\r\nhelper==1.0  # why\r\n\r\n-r more/a.lock\r\n", "utf-16")
    (tmp_path / "more/a.lock").write_text(f"--no-index\n--find-links {tmp_path.as_posix()}\n-r b\n")
    for version in ("1.0", "2.0"):
        (tmp_path / "more/b").write_text(f"engine=={version}")
        (run,) = pk.versions(workload, [outer], seconds=0.01).runs
        assert run.environment["versions"] == {"engine": version, "helper": "1.0"}
    assert Environment.of(outer).sources == ["--find-links", tmp_path.as_posix()]


def test_ctrl_c_during_the_swaps_clears_no_package(monkeypatch):
    def measured(starts, *_):
        good, bad = (
            dataclasses.replace(
                makers.run_of(*[[ms] * 5] * 4),
                name=name,
                series="one",
                environment={"versions": {"engine": str(ms)}},
            )
            for name, ms in zip(starts, (1, 30), strict=True)
        )
        return [good, bad], {"engine"}

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("perfkit.experiments.versions._measure", measured)
    monkeypatch.setattr("perfkit.experiments.venvs.overlay", interrupted)
    result = pk.versions(workload, [sys.executable] * 2, blame=True)
    assert [swap.note for swap in result.swaps] == ["stopped first"]
    assert "No one package" not in repr(result) and was_interrupted(result)
