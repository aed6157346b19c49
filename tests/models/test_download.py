import hashlib
import json
import os

import pytest

import perfkit as pk
from perfkit.models import catalog, files
from tests.makers import cli


@pytest.fixture(autouse=True)
def online(monkeypatch):
    """Every address here is the local server's."""
    monkeypatch.delenv("PERFKIT_OFFLINE")


@pytest.fixture
def listed(server, spotter, monkeypatch):
    """A catalog entry, "tiny", on the local server."""
    sources = {}
    for file in (spotter, spotter.with_suffix(".bin")):
        server.pages[f"/{file.name}"] = file.read_bytes()
        sources[f"{server.url}/{file.name}"] = hashlib.sha256(file.read_bytes()).hexdigest()
    monkeypatch.setitem(catalog.CATALOG, "tiny", catalog.Entry("ssd", "", sources))


def test_downloaded_once_then_offline_and_mended_if_damaged(listed, server):
    model = pk.load_model("Tiny")
    assert pk.load_model("tiny") == model and len(server.requests) == 2
    whole = model.hash
    model.files[1].write_bytes(b"damaged")
    assert pk.load_model("tiny").hash == whole and len(server.requests) == 3


def cut(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "9999")
    handler.end_headers()
    handler.wfile.write(b"<?xml")


def redirected(handler):
    handler.send_response(302)
    handler.send_header("Location", "/login")
    handler.end_headers()


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (cut, "IncompleteRead|Connection broken"),
        (redirected, "HTML page"),
        (b"other", "checksum"),
        (None, "404"),
    ],
)
def test_a_bad_download_keeps_nothing_and_can_be_done_by_hand(listed, server, home, page, message):
    good = server.pages["/spotter.xml"]
    server.pages |= {"/spotter.xml": page, "/login": b"<html>Sign in</html>"}
    with pytest.raises(pk.PerfkitError, match=message) as caught:
        pk.load_model("tiny")
    assert not [path for path in home.rglob("*") if path.is_file()]
    target = home / "models" / "tiny" / "spotter.xml"
    assert str(caught.value).endswith(f"save {server.url}/spotter.xml as {target}")
    target.write_bytes(good)
    assert pk.load_model("tiny").task.name == "ssd"


def test_a_hub_reference_brings_its_weights_and_then_works_offline(server, spotter):
    for file in (spotter, spotter.with_suffix(".bin")):
        server.pages[f"/me/repo/resolve/v1/ir/{file.name}"] = file.read_bytes()
    env = os.environ | {"HF_ENDPOINT": server.url}
    words = ("models", "hf:me/repo/ir/spotter.xml@v1", "--json")
    assert json.loads(cli(*words, env=env).stdout)["hash"] == pk.load_model(spotter).hash
    server.pages.clear()
    assert cli(*words, env=env).returncode == 0
    missing = cli("models", "hf:me/repo/other.onnx", env=env)
    assert missing.returncode == 2 and "by hand" in missing.stderr


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("hf:me", "hf:owner/repo/file"),
        ("hf:me/repo/../../m.onnx", "hf:owner"),
        ("hf:a/b/m.pt", "PyTorch"),
    ],
)
def test_bad_references_are_refused_before_any_request(reference, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.load_model(reference)


@pytest.mark.parametrize("name", ["ESPCN_x4", "FSRCNN_x4", "LapSRN_x4"])
def test_pinned_upscalers_run_from_a_file_placed_by_hand(fixtures, home, name):
    original, known = fixtures / "models" / f"{name}.pb", name.lower().replace("_", "-")
    assert list(catalog.CATALOG[known].sources.values()) == [files.sha256(original)]
    (home / "models" / known).mkdir(parents=True)
    (home / "models" / known / original.name).write_bytes(original.read_bytes())
    assert pk.load_model(known, batch=2).fixed(pk.Config()).inputs[0].shape == (2, 155, 232, 1)


def test_the_models_folder_is_searched_by_checksum(listed, server, spotter, tmp_path, monkeypatch):
    (shelf := tmp_path / "shelf" / "deep").mkdir(parents=True)
    (shelf / "spotter.xml").write_text("another file of that name")
    (shelf / "renamed").write_bytes(spotter.read_bytes())
    (shelf / "weights.dat").write_bytes(spotter.with_suffix(".bin").read_bytes())
    monkeypatch.setenv("PERFKIT_MODELS", str(shelf.parent))
    assert pk.load_model("tiny").hash == pk.load_model(spotter).hash and not server.requests


def test_a_models_folder_that_is_not_there_is_named(listed, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFKIT_MODELS", str(tmp_path / "typo"))
    with pytest.raises(pk.PerfkitError, match=r"PERFKIT_MODELS is .*typo, which is not a folder"):
        pk.load_model("tiny")


def test_offline_asks_for_nothing_and_uses_what_is_there(listed, server, monkeypatch):
    monkeypatch.setenv("PERFKIT_OFFLINE", "1")
    with pytest.raises(pk.PerfkitError, match="PERFKIT_OFFLINE is set"):
        pk.load_model("tiny")
    assert not server.requests
    monkeypatch.setenv("PERFKIT_OFFLINE", "0")
    model = pk.load_model("tiny")
    monkeypatch.setenv("PERFKIT_OFFLINE", "1")
    assert pk.load_model("tiny") == model
