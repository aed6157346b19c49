import base64
import dataclasses
import getpass
import html
import json
import re
import shlex

import cv2
import nbformat
import numpy as np
import pytest
from nbconvert.filters.strings import clean_html as nbconvert_clean_html
from nbformat import v4

import perfkit as pk
from perfkit.config import FIELDS
from perfkit.redact import scrub
from perfkit.reporting.jupyter_server import clean_html
from perfkit.results import in_words, run_tables
from perfkit.results.run import Quality
from perfkit.tasks.agreement import Agreement
from tests import makers
from tests.makers import cli, run_of

HOSTILE = "<script>document.title='x'</script>$x$"


def test_a_report_plays_its_video_offline_and_keeps_text_as_text(browser, spotter, clip, tmp_path):
    run = pk.run_video(clip, spotter, out=tmp_path / "o.mp4", labels=["", HOSTILE])
    items = [dataclasses.replace(run, name=HOSTILE), run_of([5] * 20), pk.devices()]
    path = pk.report(items, tmp_path / "r.html", title="<b>Mine</b>")
    (tmp_path / "o.mp4").unlink()
    page = browser.new_context(offline=True).new_page()
    page.goto(path.as_uri())
    assert page.title() == "<b>Mine</b>" and page.locator("script").count() == 0
    assert HOSTILE in page.inner_text("body")
    page.evaluate("document.querySelector('video').play()")
    page.wait_for_timeout(600)
    assert page.evaluate("document.querySelector('video').currentTime") > 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert pk.__version__ in page.text_content("details")


def test_a_run_whose_video_is_gone_is_still_reported(spotter, clip, tmp_path):
    saved = pk.run_video(clip, spotter, out=tmp_path / "o.mp4").save(tmp_path / "r.json")
    (tmp_path / "o.mp4").unlink()
    assert "o.mp4 is no longer there" in pk.report(saved, tmp_path / "r.html").read_text("utf-8")


def test_the_command_in_a_report_repeats_the_run(spotter, tmp_path):
    model = spotter.rename(tmp_path / "a b;c.xml")
    spotter.with_suffix(".bin").rename(model.with_suffix(".bin"))
    run = pk.benchmark(model, hint="throughput", shape="2,3,64,64", cache=False, max_frames=2)
    words = shlex.split(run_tables.command(run))[1:]
    assert cli(*words, "--max-frames", 2, "--save", "again.json", cwd=tmp_path).returncode == 0
    again = pk.load_run(tmp_path / "again.json")
    assert (again.config, again.model_hash) == (run.config, run.model_hash)


def test_home_folders_and_user_names_are_left_out(monkeypatch):
    monkeypatch.setenv("HOME", "/data/ada")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    picture = "data:image/png;base64,AA/ada/+/home/x/AA"
    text = rf'/data/ada/a /home/bob/b C:\Users\Eve Lee\c /media/ada/d ada@box canada/x "{picture}"'
    assert scrub(text) == rf'~/a ~/b ~\c /media/user/d user@box canada/x "{picture}"'


def test_a_notebook_becomes_a_page_with_the_picture_saved_under_each_widget(tmp_path):
    picture = base64.b64encode(b"picture").decode()
    widget = {"application/vnd.jupyter.widget-view+json": {"model_id": "1"}, "image/png": picture}
    outputs = [
        v4.new_output("display_data", widget),
        v4.new_output("stream", text="/home/bob/x <b>"),
    ]
    cells = [
        v4.new_markdown_cell("# My title\n[video](out/a.mp4)"),
        v4.new_code_cell("1", outputs=outputs),
    ]
    (tmp_path / "course").mkdir()
    notebook = v4.new_notebook(cells=cells, metadata={"widgets": {"without": "state"}})
    nbformat.write(notebook, tmp_path / "course/n.ipynb")
    page = pk.report(tmp_path / "course/n.ipynb", tmp_path / "n.html").read_text("utf-8")
    assert "<title>My title</title>" in page and picture in page and "<script" not in page
    assert "~/x &lt;b&gt;" in page and 'href="course/out/a.mp4"' in page


@pytest.mark.parametrize(
    ("item", "name", "message"),
    [
        ([], "r.html", "nothing"),
        (3, "r.html", "int cannot"),
        (run_of([1]), "r.pdf", r"\.html"),
        ("bad.ipynb", "r.html", "not a readable notebook"),
    ],
)
def test_bad_requests(tmp_path, monkeypatch, item, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.ipynb").write_text('{"cells": ')
    with pytest.raises(pk.PerfkitError, match=message):
        pk.report(item, name)
    assert [file.name for file in tmp_path.iterdir()] == ["bad.ipynb"]


def test_a_report_opens_with_its_verdicts_and_video_and_explains_each_point(
    browser, spotter, clip, tmp_path
):
    video = pk.run_video(clip, spotter, out=tmp_path / "o.mp4")
    others = [run_of([5 + n] * 20, name=f"{'long' * 20}{n}", streams=n + 1) for n in range(29)]
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto(pk.report([*others, video], tmp_path / "r.html").as_uri())
    assert page.locator(".verdicts").bounding_box()["y"] < 200
    assert page.locator("video").bounding_box()["y"] < 400
    assert page.locator("details[open]").count() == 0 and page.get_by_text("Run 30: ").count() == 1
    page.locator(".verdicts a").click()
    bar = page.locator(".perfkit-spot").nth(2)
    assert "FPS" not in bar.inner_text()
    bar.hover()
    assert bar.inner_text().startswith("Run 3") and "FPS: 143" in bar.inner_text()
    plot = page.locator(".perfkit-plot img").first
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        brightness[scheme] = cv2.imdecode(np.frombuffer(plot.screenshot(), "u1"), 0).mean()
    assert brightness["light"] > 180 > 80 > brightness["dark"]


def test_a_saved_tune_and_capacity_keep_their_answers(spotter, clip, tmp_path):
    tuned = pk.tune(spotter, clip, budget=0.5, precision="f32", batch=1, progress=False)
    tuned.save(tmp_path / "tune.json")
    words = ["--max-cameras", 1, "--seconds", 0.3, "--save", tmp_path / "cameras.json", "--json"]
    cameras = json.loads(cli("capacity", spotter, clip, *words).stdout)["verdict"]
    spotter.unlink()
    page = pk.report([tmp_path / "tune.json", tmp_path / "cameras.json"], tmp_path / "r.html")
    opening = html.unescape(page.read_text("utf-8").partition("<section")[0])
    assert tuned._verdict in opening and cameras in opening
    assert opening.count("spotter at 64×64") == opening.count("OpenVINO, on CPU") == 2
    assert "Config(" not in page.read_text("utf-8")
    assert pk.load_run(tmp_path / "tune.json") == tuned.runs


def test_a_results_tables_pass_any_jupyterlabs_export(spotter):
    for result in (pk.benchmark(spotter, max_frames=3), pk.devices()):
        assert "&lt;" not in nbconvert_clean_html(result._repr_html_())
    kept = clean_html(f'<h1>a</h1><p>b</p>{HOSTILE}<a href="data:text/html,x" onclick="x">c</a>')
    assert "<h1>a</h1><p>b</p>" in kept and not re.search("script|onclick|data:", kept)


def test_a_prediction_goes_in_a_report_as_its_table(tmp_path):
    found = pk.Detections([[1, 2, 3, 4]], [0.5], [0], ["otter"])
    page = pk.report(found, tmp_path / "page.html").read_text("utf-8")
    assert "<h2>Detections</h2>" in page and "otter" in page


def opening_of(page):
    return html.unescape(page.read_text("utf-8").partition("<details")[0])


def test_a_report_opens_with_the_intro_and_each_answer_in_words(spotter, clip, tmp_path):
    run = pk.run_video(clip, spotter, device="CPU", precision="f32", stride=4)
    run.save(tmp_path / "run.json")
    (tmp_path / "intro.md").write_text(f"We need **30 FPS**. {HOSTILE}", "utf-16")
    done = cli("report", "run.json", "--intro", "intro.md", "--out", "r.html", cwd=tmp_path)
    assert done.returncode == 0 and "<script" not in (tmp_path / "r.html").read_text("utf-8")
    opening = opening_of(tmp_path / "r.html")
    wanted = ["<strong>30 FPS</strong>", "of the frames inferred", "spotter at 64×64"]
    wanted += [pk.devices()["CPU"].full_name, "THROUGHPUT hint, f32 precision", "one frame in 4"]
    places = [opening.index(words) for words in wanted]
    assert places == sorted(places) and "<table" not in opening


def test_every_setting_can_be_said_in_words():
    assert set(in_words._PHRASES) == set(FIELDS)


def test_two_models_are_not_ranked_without_a_word_on_accuracy(tmp_path):
    fast, slow = (
        dataclasses.replace(run_of(*[[ms] * 20] * 3, name="best"), model_hash=digit * 64)
        for ms, digit in ((1, "a"), (9, "b"))
    )
    opening = opening_of(pk.report([fast, slow], tmp_path / "a.html"))
    assert "“best (aaaaaa)” gave" in opening and "accuracy was not compared" in opening
    assert "not compared" in opening_of(pk.report(pk.compare(slow, fast), tmp_path / "b.html"))
    rated = [
        dataclasses.replace(r, quality=Quality("mAP", v)) for r, v in ((fast, 0.2), (slow, 0.5))
    ]
    assert "mAP 0.200 against 0.500" in opening_of(pk.report(rated, tmp_path / "c.html"))
    same = dataclasses.replace(slow, model_hash=fast.model_hash)
    assert "accuracy" not in pk.Runs([fast, same]).verdict


def test_an_answer_has_one_figure_for_agreement(spotter, clip, tmp_path):
    tuned = pk.tune(spotter, clip, budget=0.3, precision="f32", batch=1, progress=False)
    found = Agreement(0.99, "boxes", 50, 0.98, "98% (99%)", strict_interval=(0.96, 0.99))
    tuned = dataclasses.replace(tuned, agreement=found, speedup=2.0, interval=None)
    answer = opening_of(pk.report(tuned, tmp_path / "r.html")).partition("<article>")[2]
    assert re.findall(r"[\d.]+%", answer) == ["96.0%"]
    skipping = dataclasses.replace(tuned, best=tuned.best.replace(stride=8))
    runs = pk.Runs(dataclasses.replace(run, config=skipping.best) for run in tuned.runs)
    unchecked = dataclasses.replace(skipping, runs=runs)._verdict
    assert "costs was not checked" in unchecked and "96.0%" not in unchecked
    assert "protects little" in dataclasses.replace(tuned, metric=({"up": 0}, {"up": 0}))._verdict


def test_one_model_at_two_sizes_is_not_one_piece_of_work():
    graph = makers.channel_means((1, 3, -1, -1))
    models = [pk.load_model(graph, shape=(1, 3, side, 2 * side)) for side in (8, 600)]
    runs = pk.Runs(pk.benchmark(model, max_frames=20) for model in models)
    assert runs.labels == ["size 16×8", "size 1200×600"] and runs.best_tradeoffs == [True, True]
    assert "were not compared" in runs.verdict
