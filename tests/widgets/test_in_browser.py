"""JupyterLab, the explorer and an exported page, in real Chromium."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import perfkit as pk
from scripts import lab_driver
from tests import makers

expect.set_options(timeout=90_000)


@pytest.fixture
def lab(tmp_path):
    with lab_driver.jupyterlab(tmp_path / "course") as server:
        yield server


def test_lab_opens_on_the_first_chapter_behind_a_token(browser, lab):
    assert lab["token"] and lab["hostname"] in ("localhost", "127.0.0.1")
    page = browser.new_page()
    assert page.request.get(f"{lab['url']}api/contents").status == 403
    page.goto(f"{lab['url']}?token={lab['token']}")
    expect(page.get_by_role("heading", name="A five-minute tour")).to_be_visible()


def test_run_stop_upload_export_and_play(browser, lab, spotter, tmp_path):
    once = makers.write_video(tmp_path / "long.h264", makers.moving(100)).read_bytes()
    (tmp_path / "long.h264").write_bytes(once * 2000)
    first = f"import perfkit as pk\npk.explore({str(spotter)!r}, {str(tmp_path / 'long.h264')!r})"
    page = lab_driver.run_cells(browser, lab, tmp_path / "course", first, "print(6 * 7, 'free')")
    box = page.locator(".perfkit-explorer")
    rows, status = box.locator(".perfkit-run"), box.locator(".perfkit-status")

    def press(name):
        box.get_by_role("button", name=name, exact=True).click()

    box.get_by_label("Hint").select_option("LATENCY")
    box.get_by_label("Measure").select_option("video, and save it")
    press("Run")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("latency")
    box.get_by_label("Streams").select_option("1")
    box.get_by_label("Streams").select_option("the device's choice")

    box.get_by_label("Frames").fill("200000")
    press("Run")
    expect(box.locator("img.widget-image")).to_be_visible()
    lab_driver.run_cell(page, 1)
    expect(page.get_by_text("42 free")).to_be_visible()
    expect(status).to_contain_text("Running")
    press("Stop")
    expect(status).to_have_text("Stopped.")
    expect(rows).to_have_count(1)
    kept = sorted(file.name for file in (tmp_path / "course/output").iterdir())
    assert kept == ["annotated-2-partial.mp4", "annotated.mp4"]

    box.get_by_label("Model", exact=True).fill("<b>missing</b>.onnx")
    press("Run")
    expect(status).to_contain_text("no file <b>missing</b>.onnx")

    # Larger than a Jupyter server takes by default.
    weights = spotter.with_suffix(".bin")
    weights.write_bytes(weights.read_bytes() + bytes(12 * 2**20))
    with page.expect_file_chooser() as chooser:
        box.get_by_role("button", name="Upload").click()
    chooser.value.set_files([spotter, weights])
    expect(box.get_by_label("Model", exact=True)).to_have_value("spotter.xml (uploaded)")
    box.get_by_label("Hint").select_option("THROUGHPUT")
    box.get_by_label("Frames").fill("30")
    press("Run")
    expect(rows).to_have_count(2)
    expect(box.get_by_label("Streams")).to_have_value("the device's choice")
    assert box.get_by_role("button", name="p99 ms").bounding_box()["x"] < 1366 / 2
    press("Hint")
    press("Hint ▲")
    expect(rows.first).to_contain_text("throughput")

    press("JSON")
    expect(box).to_contain_text("Wrote output/runs.json")
    assert [run.frames for run in pk.load_run(tmp_path / "course/output/runs.json")] == [48, 30]
    press("Report")
    expect(box).to_contain_text(re.compile("Drawing the report: \\d+%"))
    box.get_by_role("link", name="output/report.html").first.click()
    expect(page.locator(".jp-HTMLViewer")).to_be_visible()

    offline = browser.new_context(offline=True).new_page()
    offline.goto((tmp_path / "course/output/report.html").as_uri())
    video = offline.locator("video").first
    video.evaluate("video => video.play()")
    moved = (
        "v => new Promise(done => v.ontimeupdate = () => v.currentTime > 0.2 && done(v.videoWidth))"
    )
    assert video.evaluate(moved) == 128


def outputs_of(path, cell):
    return str(nbformat.read(path, as_version=4).cells[cell].outputs)


def test_choices_survive_and_stop_stops_the_queued_cells(browser, lab, spotter, clip, tmp_path):
    folder, first = (
        tmp_path / "course",
        "import perfkit as pk\nmy = pk.choose(video=pk.SAMPLE_VIDEO)",
    )
    use = "import os\nprint(os.getpid(), *map(os.path.basename, (my.model, my.video)), sep='|')"
    page = lab_driver.run_cells(browser, lab, folder, f"{first}\nmy", use)
    page.get_by_label("Model", exact=True).fill(str(spotter))
    page.get_by_label("Video").fill(str(clip))
    expect(page.get_by_text("Your own model, video")).to_be_visible()
    lab_driver.menu(page, "Run", "Run All Cells")
    used = page.get_by_text(re.compile(r"\d+\|spotter.xml\|clip.mp4"))
    before = used.inner_text()
    lab_driver.menu(page, "Run", "Restart Kernel and Run All Cells…")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(used).not_to_have_text(before)
    expect(used).to_be_visible()
    lab_driver.save(page)
    assert "spotter.xml" in outputs_of(folder / "try.ipynb", 0)
    page.get_by_role("button", name="Reset").click()
    expect(page.get_by_label("Model", exact=True)).to_have_value("resnet-18")
    lab_driver.save(page)
    assert "resnet-18" not in outputs_of(folder / "try.ipynb", 0)  # No cell has used that yet.

    earlier = f"pk.run_video({str(clip)!r}, my.model, out='o.mp4', overwrite=True);"
    long = (
        "import itertools, numpy\n"
        "frames = itertools.repeat(numpy.zeros((96, 128, 3), 'u1'))\n"
        "run = pk.run_video(frames, my.model, out='o.mp4', overwrite=True, progress=True)\n"
        "print('kept', run.status)\npk.preview('o.mp4')"
    )
    wrong = "pk.Task(scale=1 / 255)\npk.benchmark('missing.onnx')"
    sweep = "print('sweep', 'ing')\npk.sweep(my.model, requests=[1, 2], seconds=99).plot()"
    cells = (f"{first}\nmy", earlier, long, "print('went', 'on')", wrong, sweep)
    page = lab_driver.run_cells(browser, lab, folder, *cells, name="next.ipynb")
    page.get_by_role("button", name="Use your last: spotter.xml, clip.mp4").click()
    expect(page.get_by_text("Your own model, video")).to_be_visible()
    lab_driver.menu(page, "Run", "Run All Cells")
    page.get_by_text(re.compile(r"Running .* FPS")).wait_for(state="attached")
    lab_driver.menu(page, "Kernel", "Interrupt Kernel")
    page.get_by_text("no later cell was run").wait_for(state="attached")
    lab_driver.run_cell(page, 4)
    page.get_by_text("ModelError: There is no file").wait_for(state="attached")
    lab_driver.run_cell(page, 5)
    page.get_by_text("sweep ing").wait_for(state="attached")
    page.wait_for_timeout(1000)
    lab_driver.menu(page, "Kernel", "Interrupt Kernel")
    page.get_by_text("Stopped.", exact=True).wait_for(state="attached")
    lab_driver.save(page)
    assert nbformat.read(folder / "next.ipynb", 4).cells[5].outputs[-1].traceback == ["Stopped."]
    stopped, queued, failed = (outputs_of(folder / "next.ipynb", cell) for cell in (2, 3, 4))
    assert "kept interrupted" in stopped and "preview of o-partial.mp4" in stopped
    assert "Running" not in stopped and queued == "[]"
    assert "Warning: " in failed and ".py" not in failed and "Traceback" not in failed


def test_the_explorer_is_kept_in_the_notebook_and_its_export(browser, lab, spotter, clip, tmp_path):
    cell = f"import perfkit as pk\npk.explore({str(spotter)!r}, {str(clip)!r})"
    folder = tmp_path / "course"
    page = lab_driver.run_cells(browser, lab, folder, cell)
    box, copy = page.locator(".perfkit-explorer"), page.locator(".perfkit-copy")
    rows = box.locator(".perfkit-run")

    def run(hint, count):
        box.get_by_label("Hint").select_option(hint)
        box.get_by_role("button", name="Run", exact=True).first.click()
        expect(box.locator(".perfkit-run")).to_have_count(count)

    run("LATENCY", 1)
    expect(copy).to_contain_text("latency")
    expect(copy).to_be_hidden()
    lab_driver.save(page)
    lab_driver.open_notebook(page, lab, "try.ipynb")
    run("THROUGHPUT", 2)
    for _ in range(30):  # The plot moves from under the pointer while the page is being laid out.
        box.locator(".perfkit-spot").first.hover()
        page.wait_for_timeout(500)
        if box.locator(".perfkit-spot > span").first.is_visible():
            break
    expect(box.locator(".perfkit-spot > span").first).to_be_visible()
    expect(box.locator(".perfkit-spot > span").first).to_contain_text("Hint: latency")
    box.get_by_role("button", name="Selected").click()
    expect(box.get_by_text("What differs")).to_be_visible()
    lab_driver.menu(page, "File", "Save and Export Notebook As", "HTML")
    with page.context.expect_event("page") as opened, page.expect_download() as download:
        page.locator(".jp-Dialog .jp-mod-accept").click()
    exported = Path(download.value.path()).read_text("utf-8")
    assert opened and "<table" in exported and "throughput" in exported and "&lt;" not in exported
    assert "data:image/svg+xml" in exported
    lab_driver.save(page)

    lab_driver.menu(page, "Kernel", "Shut Down Kernel")
    expect(copy).to_be_visible()
    lab_driver.open_notebook(page, lab, "try.ipynb")
    expect(copy).to_be_visible()
    expect(copy).to_contain_text("throughput")
    expect(page.locator(".jp-RenderedSVG img")).to_be_visible()
    expect(page.get_by_text(re.compile("Error displaying widget|Loading widget"))).to_be_hidden()

    lab_driver.run_cell(page, 0)
    expect(rows).to_have_count(2)
    expect(box.get_by_label("Hint")).to_have_value("THROUGHPUT")
    box.get_by_role("button", name="Clear", exact=True).click()
    expect(rows).to_have_count(0)
    box.get_by_role("button", name="Undo clear").click()
    expect(rows).to_have_count(2)
    lab_driver.save(page)

    # A duplicate has its own runs, from the file alone, and keeps them through Run All.
    shutil.copy(folder / "try.ipynb", folder / "copy.ipynb")
    original, page = page, browser.new_page(viewport={"width": 1366, "height": 768})
    box = page.locator(".perfkit-explorer")
    lab_driver.open_notebook(page, lab, "copy.ipynb", workspace="copy")
    original.get_by_role("button", name="Clear", exact=True).click()
    expect(original.locator(".perfkit-run")).to_have_count(0)
    lab_driver.save(original)
    lab_driver.save(page)
    assert (runs_in(folder / "try.ipynb"), runs_in(folder / "copy.ipynb")) == (0, 2)
    lab_driver.menu(page, "Run", "Run All Cells")
    expect(box.locator(".perfkit-run")).to_have_count(2)
    lab_driver.save(page)
    assert runs_in(folder / "copy.ipynb") == 2

    # A run that was never saved is still there after a reload.
    run("LATENCY", 3)
    page.on("dialog", lambda dialog: dialog.accept())
    lab_driver.open_notebook(page, lab, "copy.ipynb", workspace="copy")
    expect(page.locator(".perfkit-copy table").last.locator("tr")).to_have_count(4)
    lab_driver.save(page)
    assert runs_in(folder / "copy.ipynb") == 3


def runs_in(path):
    assert path.read_text("utf-8").count("perfkit-run") == 1
    return len(json.loads(nbformat.read(path, 4).cells[0].metadata.perfkit_explorer)["runs"])
