"""Every chapter runs as it is committed, and what is committed is fit to be read."""

import json
import re
import shutil

import nbformat
import pytest
from nbconvert import HTMLExporter

import perfkit as pk
from perfkit import paths
from perfkit.cli import course
from perfkit.models.catalog import DETECTOR, SMALL_DETECTOR, first_at_hand
from perfkit.redact import scrub
from scripts.run_chapters import CHAPTERS, execute
from tests import makers

each_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def shown(notebook):
    return [o.get("data", {}) for cell in notebook["cells"] for o in cell.get("outputs", ())]


def with_a_made_model_and_video(path, model):
    """A copy of the chapter, with other choices in its first cell."""
    video, copy = model.with_name("clip.mp4"), model.with_name(path.name)
    makers.write_video(video, [makers.square((i, 16, i + 32, 48)) for i in range(90)])
    notebook = nbformat.read(path, as_version=4)
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    first.source = first.source.replace(f'"{SMALL_DETECTOR}"', repr(str(model)))
    first.source = first.source.replace("pk.SAMPLE_VIDEO", repr(str(video)))
    nbformat.write(notebook, copy)
    return copy


@pytest.fixture
def briefly(catalog_home, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.3")
    monkeypatch.delenv("MPLBACKEND")


@each_chapter
def test_it_runs_in_an_empty_folder(path, briefly, spotter, tmp_path_factory):
    """Unedited, where the small detector is at hand. DETR would take many minutes in its place."""
    if first_at_hand(SMALL_DETECTOR, DETECTOR)[1]:
        path = with_a_made_model_and_video(path, spotter)
    assert "image/png" in str(shown(execute(path, tmp_path_factory.mktemp("empty"))))


def test_without_the_small_detector_a_chapter_goes_on_with_detr(
    briefly, home, tmp_path, monkeypatch
):
    shutil.copytree(paths.home() / "models" / DETECTOR, home / "models" / DETECTOR)
    monkeypatch.setenv("PERFKIT_HOME", str(home))
    monkeypatch.delenv("PERFKIT_MODELS", raising=False)
    text = json.dumps(execute(CHAPTERS[4], tmp_path))
    assert text.count("so detr-resnet-50 takes its place") == 1 and "stderr" not in text


def test_an_edited_copy_of_the_old_course_is_left_alone(tmp_path):
    old = {name: f"my {name}" for name in ("00-tour.ipynb", "07-tune.ipynb")}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    assert course._course(str(tmp_path)) == (tmp_path, "new-course/00-tour.ipynb")
    assert {path.name: path.read_text() for path in tmp_path.glob("*.ipynb")} == old
    assert len(list(tmp_path.glob("new-course/*"))) == len(CHAPTERS)


@each_chapter
def test_it_is_committed_small_whole_and_private(path, tmp_path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert len(text.encode()) < 1_000_000
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert "pk.choose(" in "".join(code[0]["source"]) and "Device" in str(code[0]["outputs"])
    assert "widget" not in str([notebook["metadata"], *map(list, shown(notebook))])
    assert scrub(text) == text and f"{path.parents[1].as_posix()}/" not in text
    outputs = [output for cell in code for output in cell["outputs"]]
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
    assert not re.search(
        "Warning|WARNING|ould not download|cannot be downloaded here", str(outputs)
    )
    assert "<table" in HTMLExporter().from_filename(path)[0]
    assert "<table" in pk.report(path, tmp_path / "page.html").read_text(encoding="utf-8")
    for link in re.findall(r"\]\((\d\d-[\w-]+\.ipynb)\)", text):
        assert path.with_name(link).exists()
