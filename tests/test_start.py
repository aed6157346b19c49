"""start.py's decisions. CI runs it for real, from a clean clone."""

import ast
import sys
from pathlib import Path

import pytest

import start

PROJECT = """
[project]
dependencies = ["av>=15", "numpy"]
optional-dependencies.course = ["nncf", "onnxruntime>=1"]
"""


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / ".venv").mkdir()
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(start, "ROOT", tmp_path)
    monkeypatch.setattr(start, "VENV", tmp_path / ".venv")
    monkeypatch.setattr(start, "succeeds", lambda *words, **_: not calls.append(words))
    monkeypatch.setattr(start, "PYTHON", sys.executable)
    monkeypatch.setattr(start, "hand_over", lambda words: words)
    return lambda: [words[-1].rpartition("[")[2] for words in calls if "--editable" in words]


def test_installs_once_and_again_when_requirements_change(launcher, tmp_path):
    assert start.main([]) == ["perfkit", "lab"]
    assert start.main(["bench", "a b"]) == ["perfkit", "bench", "a b"]
    assert launcher() == ["course]"]
    (tmp_path / "pyproject.toml").write_text("numpy")
    assert start.main(["test", "-q"]) == ["pytest", "--numprocesses=2", "--dist=worksteal", "-q"]
    assert launcher() == ["course]", "course]", "dev]"]


@pytest.mark.parametrize(
    ("failing", "message"),
    [
        (("install", "index"), "cannot reach its index"),
        (("--editable", "av>=15"), "no wheel of av>=15 for Python 3"),
        (("--editable",), "free disk space"),
    ],
)
def test_a_failed_install_is_explained_and_not_remembered(
    launcher, monkeypatch, capsys, tmp_path, failing, message
):
    monkeypatch.setattr(start, "succeeds", lambda *words, **_: not set(failing) & set(words))
    assert start.main(["demo"]) == 2
    assert message in capsys.readouterr().err
    assert not list((tmp_path / ".venv").iterdir())


def test_it_goes_on_without_an_extra_that_has_no_wheel(launcher, monkeypatch, capsys, tmp_path):
    done = []

    def succeeds(*words, **_):
        works = not {"onnxruntime>=1", f"{tmp_path}[course]"} & set(words)
        done.extend([words] if works and "--editable" in words else [])
        return works

    monkeypatch.setattr(start, "succeeds", succeeds)
    assert start.main([]) == ["perfkit", "lab"]
    assert "Going on without onnxruntime>=1" in capsys.readouterr().err
    assert [words[-2:] for words in done] == [(str(tmp_path), "nncf")]


def test_uv_gets_pips_index_and_pip_takes_over_if_it_fails(launcher, monkeypatch):
    pytest.importorskip("pip")
    tried = []

    def succeeds(*words, env=None, **_):
        if "--editable" in words:
            tried.append((words[2], env and env["UV_DEFAULT_INDEX"]))
        return words[2] != "uv"

    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.invalid/simple")
    monkeypatch.delenv("UV_DEFAULT_INDEX", raising=False)
    monkeypatch.setattr(start, "succeeds", succeeds)
    assert start.main([]) == ["perfkit", "lab"]
    assert tried == [("uv", "https://mirror.invalid/simple"), ("pip", None)]


def test_an_old_python_is_told_so(launcher, monkeypatch, capsys):
    monkeypatch.setattr(sys, "version_info", (3, 9, 0))
    assert start.main([]) == 2
    assert "3.11 or later" in capsys.readouterr().err


def test_a_jetsons_owner_is_told_what_to_do(launcher, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "version_info", (3, 10, 12))
    monkeypatch.setattr(start, "JETSON", tmp_path)
    assert start.main([]) == 2
    assert "--python /usr/bin/python3" in capsys.readouterr().err


def test_an_old_python_can_read_the_file_that_tells_it_so():
    tree = ast.parse(Path(start.__file__).read_text("utf-8"), feature_version=(3, 6))
    assert tree.body
