"""From a wheel and from git, in a clean environment outside the checkout, as the README says."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from perfkit.engine.errors import installed
from perfkit.experiments import venvs
from perfkit.models.catalog import CLASSIFIER, SMALL_DETECTOR, first_at_hand
from scripts import lab_driver
from scripts.run_chapters import CHAPTERS

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.timeout(900)


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)


@pytest.fixture
def install(tmp_path, monkeypatch, request):
    """Install a requirement with the core dependencies only. Gives the folder of its programs."""
    pytest.importorskip("uv")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(tmp_path)

    def make(requirement):
        programs = venvs.Environment.of([str(requirement)]).build().parent
        request.getfixturevalue("catalog_home")
        return programs

    return make


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_lab(perfkit, folder):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with lab_driver.jupyterlab(folder, [perfkit]) as server:
        assert server["hostname"] in ("localhost", "127.0.0.1") and len(server["token"]) > 30
        with pytest.raises(urllib.error.HTTPError, match="403"):
            direct.open(f"{server['url']}api/contents")
        listed = json.load(direct.open(f"{server['url']}api/contents?token={server['token']}"))
    assert sorted(file["name"] for file in listed["content"]) == [path.name for path in CHAPTERS]


def test_the_readmes_examples_run_from_the_wheel(install, tmp_path):
    venvs._uv("build", "--out-dir", tmp_path / "dist", ROOT)  # The wheel is made from the sdist.
    programs = install(*tmp_path.glob("dist/*.whl"))
    shutil.copytree(ROOT / "data", tmp_path / "data")
    name = first_at_hand(SMALL_DETECTOR, CLASSIFIER)[0]  # Tuning DETR would take minutes.
    lines = (
        "".join(examples("sh"))
        .replace(SMALL_DETECTOR, name)
        .replace("python3 start.py", "perfkit")
        .splitlines()
    )
    commands = [shlex.split(line, comments=True) for line in lines]
    assert {words[0] for words in commands} == {"perfkit"} and ["perfkit", "demo"] in commands
    for _, *words in commands:
        words = [sys.executable if word == "my-env" else word for word in words]
        if words[:1] == ["lab"] or not words:  # start.py alone means lab.
            check_lab(programs / "perfkit", tmp_path / (words or ["course"])[-1])
        elif "faster.py" in words:
            (tmp_path / "faster.py").write_text("import time; time.sleep(0.1)")
            assert "B is faster" in run(programs / "perfkit", *words)
        elif "app.py" in words:
            (tmp_path / "app.py").write_text("import time; time.sleep(1)")
            assert "a pause at app.py:1" in run(programs / "perfkit", *words)
        elif words != ["test"]:  # That one is running now.
            assert "FPS" in run(
                programs / "perfkit", *words, "--max-frames", "4", "--seconds", "0.2"
            )
    assert "<video" in (tmp_path / "perfkit-demo/report.html").read_text("utf-8")
    # A server has no libGL, so nothing may have loaded it.
    checks = """
import os, psutil
assert "site-packages" in pk.__file__
if hasattr(psutil.Process, "memory_maps"):
    assert not [m.path for m in psutil.Process().memory_maps() if "libGL" in m.path]
"""
    brief = re.sub(r"(seconds|budget)=\d+", r"\1=0.3", "".join(examples("python")))
    brief = brief.replace(SMALL_DETECTOR, name)
    said = run(programs / "python", "-c", brief + checks)
    assert all(word in said for word in ("Found", "Agreement", "camera"))
    assert "person" in said or name == CLASSIFIER
    assert "100 frames" in run(programs / "python", "my-app/app.py", "data/sample.mp4")


def test_it_installs_from_a_git_url_on_a_new_python(install, tmp_path, need, monkeypatch):
    """A newer Python gets newer libraries, whose API may differ."""
    need(newest := shutil.which("python3.14"), "python3.14 on PATH")
    monkeypatch.setattr(venvs.sys, "executable", newest)
    need((ROOT / ".git").exists(), "a git checkout")
    perfkit = install(f"perfkit @ git+{ROOT.as_uri()}") / "perfkit"
    quick = ["--model", "resnet-18", "--max-frames", "3", "--seconds", "0.2", "--json"]
    assert all(map(os.path.getsize, json.loads(run(perfkit, "demo", *quick)).values()))
    check_lab(perfkit, tmp_path / "course")


def test_pip_keeps_the_builds_and_major_versions_that_an_environment_has(tmp_path, need):
    """A dry run, in which pip builds perfkit's metadata as it does for an install."""
    need(installed("pip"), "pip")
    venv.create(tmp_path / "env", with_pip=False)
    python = next(tmp_path.glob("env/[bS]*/python*"))
    packages = next(tmp_path.glob("env/**/site-packages"))
    present = {"opencv_python": "4.7", "onnxruntime_gpu": "1.15", "numpy": "1.24", "pandas": "1.5"}
    for name, version in present.items():
        (info := packages / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}")
    words = ["--python", python, "install", "--quiet", "--dry-run", "--no-deps", "--report", "-"]
    report = json.loads(run(sys.executable, "-m", "pip", *words, ROOT))
    listed = map(Requirement, report["install"][0]["metadata"]["requires_dist"])
    asked = {each.name: each.specifier for each in listed}
    builds = {name for name in asked if re.match("opencv|onnxr", name)}
    assert builds == {"opencv-python", "onnxruntime-gpu"}
    assert list(asked["numpy"].filter(["1.24", "1.26.4", "2.0"])) == ["1.26.4"]
    assert list(asked["pandas"].filter(["1.5", "2.2", "3.0"])) == ["2.2"]
    assert "99" in asked["pillow"]
