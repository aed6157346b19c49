"""Every chapter runs as it is committed, and what is committed is fit to be read."""

import ast
import itertools
import json
import re
import shutil
from pathlib import Path

import av
import nbformat
import pytest
from nbconvert import HTMLExporter

import perfkit as pk
from perfkit import paths
from perfkit.cli import course
from perfkit.experiments import venvs
from perfkit.models.catalog import DETECTOR, SMALL_DETECTOR, first_at_hand
from perfkit.redact import scrub
from scripts.run_chapters import CHAPTERS, ROOT, execute
from tests import makers
from tests.course.lessons import lesson_of

CORE = 7  # The tour, and chapters 1 to 6.
each_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def each_of(chapters, in_ci):
    """CI has time for only some runs of the chapters, which are named by their numbers."""
    cases = [
        pytest.param(path, marks=[] if int(path.name[:2]) in in_ci else pytest.mark.not_in_ci)
        for path in chapters
    ]
    return pytest.mark.parametrize("path", cases, ids=lambda path: path.stem)


def shown(notebook):
    return [o.get("data", {}) for cell in notebook["cells"] for o in cell.get("outputs", ())]


def run_with(path, folder, model=None, video=None, check=""):
    """Run a copy of the chapter, perhaps with another model and video, and check its lesson."""
    notebook = nbformat.read(path, as_version=4)
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    if model:
        first.source = re.sub(r'(?<=choose\()\s*"[\w-]+"', lambda _: repr(str(model)), first.source)
    if video:
        first.source = first.source.replace("pk.SAMPLE_VIDEO", repr(str(video)))
    nbformat.write(notebook, folder / path.name)
    execute(folder / path.name, folder, lesson_of(path) + check)


@pytest.fixture
def briefly(catalog_home, monkeypatch):
    monkeypatch.setenv("PERFKIT_SECONDS", "0.3")
    monkeypatch.delenv("MPLBACKEND")


@pytest.fixture
def cars(fixtures, tmp_path):
    """YOLOX, and the start of the video: an empty road, and then one car that drives up it."""
    video = tmp_path / "car-detection.mp4"
    with av.open(fixtures / "videos" / video.name) as whole, av.open(video, "w") as start:
        stream = start.add_stream_from_template(whole.streams.video[0])
        for packet in itertools.islice(whole.demux(video=0), 110):
            packet.stream = stream
            start.mux(packet)
    return fixtures / "models/yolox_nano.onnx", video


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """Kernels start in an environment that has perfkit beside Colab's versions."""
    pytest.importorskip("uv")
    pins = Path(__file__).with_name("colab.txt")
    python = venvs.Environment.of(["-r", str(pins), "--editable", str(ROOT)]).build()
    (tmp_path / "kernels/python3").mkdir(parents=True)
    spec = {
        "argv": [str(python), "-m", "ipykernel", "-f", "{connection_file}"],
        "display_name": "Colab",
    }
    (tmp_path / "kernels/python3/kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))


@each_of(CHAPTERS, in_ci=(0, 4, 8))
def test_its_lesson_holds_with_its_defaults(path, briefly, spotter, tmp_path):
    """Where the small detector is not at hand, DETR would take many minutes in its place."""
    choices = ()
    if first_at_hand(SMALL_DETECTOR, DETECTOR)[1] and SMALL_DETECTOR in path.read_text("utf-8"):
        frames = [makers.square((i, 16, i + 32, 48)) for i in range(90)]
        choices = spotter, makers.write_video(tmp_path / "clip.mp4", frames)
        if path.name.startswith("07"):
            pytest.skip("needs a detector of people")
    run_with(path, tmp_path, *choices)


@each_of(CHAPTERS[CORE:], in_ci=(7, 9, 10, 11, 12, 15, 17))
def test_its_lesson_holds_with_another_model_and_video(path, briefly, cars, tmp_path):
    run_with(path, tmp_path, *cars)


@pytest.mark.parametrize("path", CHAPTERS[:CORE], ids=lambda path: path.stem)
def test_the_core_does_that_on_colabs_versions(path, briefly, cars, colab, tmp_path):
    run_with(path, tmp_path, *cars, "import IPython\nassert IPython.__version__ == '7.34.0'")


def test_a_chapter_can_be_run_on_the_model_that_it_saved(briefly, spotter, tmp_path):
    saved = pk.load_model(spotter).save(tmp_path / "output/plain.xml")
    before = pk.load_model(saved).hash
    run_with(CHAPTERS[2], tmp_path, "output/plain.xml")
    assert pk.load_model(saved).hash == before


@each_chapter
def test_no_cell_is_a_guard_and_no_model_or_video_is_written_under_a_fixed_name(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code" and not cell.source.startswith("%%"):
            tree = ast.parse(cell.source)
            assert not [node for node in tree.body if isinstance(node, ast.If | ast.Try)], (
                cell.source
            )
            assert not re.search(r'"output/[\w-]+\.(xml|mp4)"', cell.source), cell.source


def test_without_the_small_detector_a_chapter_goes_on_with_detr(
    briefly, home, tmp_path, monkeypatch
):
    shutil.copytree(paths.home() / "models" / DETECTOR, home / "models" / DETECTOR)
    monkeypatch.setenv("PERFKIT_HOME", str(home))
    monkeypatch.delenv("PERFKIT_MODELS", raising=False)
    text = json.dumps(execute(CHAPTERS[1], tmp_path))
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
        "Warning|WARNING|ould not download|cannot be downloaded|machine was bus|Too noisy",
        str(outputs),
    )
    assert "<table" in HTMLExporter().from_filename(path)[0]
    assert "<table" in pk.report(path, tmp_path / "page.html").read_text(encoding="utf-8")
    for link in re.findall(r"\]\((\d\d-[\w-]+\.ipynb)\)", text):
        assert path.with_name(link).exists()
