"""Hugging Face models by name."""

import hashlib
import json
import os

import numpy as np
import pytest

import perfkit as pk
from perfkit.models import hub
from tests.conftest import USERS_ENVIRONMENT
from tests.makers import cli


def test_a_repositorys_own_export_is_taken_and_then_found_offline(server, spotter, tmp_path):
    pages = {
        "openvino_model.xml": spotter.read_bytes(),
        "openvino_model.bin": spotter.with_suffix(".bin").read_bytes(),
        "config.json": b'{"id2label": {"0": "no", "1": "square"}}',
        "pytorch_model.bin": b"a pickle",
        "modeling.py": b"raise SystemExit",
    }
    listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in pages]
    server.pages["/api/models/me/repo/tree/main"] = json.dumps(listing).encode()

    def file(handler):
        name = handler.path.rpartition("/")[2]
        handler.send_response(200)
        for header in {
            "ETag": hashlib.sha256(pages[name]).hexdigest(),
            "X-Repo-Commit": "c" * 40,
            "Content-Length": len(pages[name]),
        }.items():
            handler.send_header(*header)
        handler.end_headers()
        handler.wfile.write(pages[name] * (handler.command == "GET"))

    server.pages |= {f"/me/repo/resolve/main/{name}": file for name in pages}
    env = os.environ | {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
    for offline in ("0", "1"):
        shown = cli("models", "me/repo", "--json", env=env | {"PERFKIT_OFFLINE": offline})
        assert shown.returncode == 0, shown.stderr
        assert json.loads(shown.stdout)["settings"]["labels"]["value"] == ["no", "square"]
    assert cli("models", "hf:me/repo/openvino_model.xml", env=env).returncode == 0
    assert not [path for path in server.requests if path.endswith((".py", "pytorch_model.bin"))]


def test_without_the_extra_the_install_command_is_given(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr(hub, "installed", lambda _: False)
    with pytest.raises(pk.PerfkitError, match=r"pip install .*transformers"):
        pk.load_model(tmp_path)


@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_real_models_follow_transformers_own_pipeline(name, need, monkeypatch):
    need(hub.installed("transformers") and hub.installed("torch"), "transformers and torch")
    import torch
    import transformers
    from PIL import Image

    monkeypatch.setenv("PERFKIT_OFFLINE", USERS_ENVIRONMENT.get("PERFKIT_OFFLINE", "0"))
    model = pk.load_model(name)
    picture = Image.fromarray(next(pk.video.source.Source(pk.SAMPLE_VIDEO).frames()).to_rgb())
    found = model(picture, precision="f32", cache=False)
    steps = {"resnet": "ConvNext", "vit": "ViT", "dinov2": "Bit"}[model.name.partition("-")[0]]
    inputs = getattr(transformers, f"{steps}ImageProcessorPil").from_pretrained(name)(
        picture, return_tensors="pt"
    )
    with torch.no_grad():
        if "dino" in name:
            expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output[0]
            assert np.corrcoef(found, expected)[0, 1] > 0.999
        else:
            network = transformers.AutoModelForImageClassification.from_pretrained(name)
            best = network(**inputs).logits[0].softmax(0).max(0)
            assert found.labels[0] == network.config.id2label[int(best.indices)]
            assert found.scores[0] == pytest.approx(float(best.values), abs=0.02)
