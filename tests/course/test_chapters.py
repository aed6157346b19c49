"""Every chapter runs as it is committed, and what is committed is fit to be read."""

import json
import re

import pytest
from nbconvert import HTMLExporter

import perfkit as pk
from perfkit.reporting.redact import scrub
from scripts.run_chapters import CHAPTERS, execute

each_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def shown(notebook):
    return [o.get("data", {}) for cell in notebook["cells"] for o in cell.get("outputs", ())]


@each_chapter
@pytest.mark.usefixtures("catalog_home")
def test_it_runs_unedited_in_an_empty_folder(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.3")
    monkeypatch.delenv("MPLBACKEND")
    assert "image/png" in str(shown(execute(path, tmp_path)))


@each_chapter
def test_it_is_committed_small_whole_and_private(path, tmp_path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert len(text.encode()) < 1_000_000
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert "pk.choose(" in "".join(code[0]["source"]) and "Device" in str(code[0]["outputs"])
    assert "widget" not in str([notebook["metadata"], *map(list, shown(notebook))])
    assert scrub(text) == text
    assert "<table" in HTMLExporter().from_filename(path)[0]
    assert "<table" in pk.report(path, tmp_path / "page.html").read_text(encoding="utf-8")
    for link in re.findall(r"\]\((\d\d-[\w-]+\.ipynb)\)", text):
        assert path.with_name(link).exists()
