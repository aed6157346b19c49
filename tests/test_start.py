"""start.py's decisions. CI runs it for real, from a clean clone."""

import sys

import pytest

import start


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("")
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


def test_a_failed_install_is_explained_and_not_remembered(launcher, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(start, "succeeds", lambda *words, **_: "install" not in words)
    assert start.main(["demo"]) == 2
    assert "pip could not install" in capsys.readouterr().err
    assert not list((tmp_path / ".venv").iterdir())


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
