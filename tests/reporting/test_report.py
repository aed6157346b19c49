import base64
import dataclasses
import getpass
import shlex

import nbformat
import pytest
from nbformat import v4

import perfkit as pk
from perfkit.reporting.redact import scrub
from perfkit.results import run_tables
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
