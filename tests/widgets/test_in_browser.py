"""JupyterLab, the explorer and an exported page, in real Chromium."""

import re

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
    expect(box.get_by_label("Model", exact=True)).to_have_value(re.compile("uploads"))
    box.get_by_label("Hint").select_option("THROUGHPUT")
    box.get_by_label("Frames").fill("30")
    press("Run")
    expect(rows).to_have_count(2)
    press("Hint")
    press("Hint ▲")
    expect(rows.first).to_contain_text("throughput")

    press("JSON")
    expect(box).to_contain_text("Wrote output/runs.json")
    assert [run.frames for run in pk.load_run(tmp_path / "course/output/runs.json")] == [48, 30]
    press("Report")
    expect(box).to_contain_text("Wrote output/report.html")

    offline = browser.new_context(offline=True).new_page()
    offline.goto((tmp_path / "course/output/report.html").as_uri())
    video = offline.locator("video").first
    video.evaluate("video => video.play()")
    moved = (
        "v => new Promise(done => v.ontimeupdate = () => v.currentTime > 0.2 && done(v.videoWidth))"
    )
    assert video.evaluate(moved) == 128
