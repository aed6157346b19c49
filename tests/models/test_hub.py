"""Hugging Face models by name."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import perfkit as pk
from perfkit.footage import sample_frame
from perfkit.models import hub
from tests.conftest import USERS_ENVIRONMENT
from tests.makers import cli


def serve(server, tmp_path, pages):
    """Serve these files as the repository me/repo. Gives the environment to ask for it in."""
    listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in pages]
    server.pages["/api/models/me/repo/tree/main"] = json.dumps(listing).encode()

    def file(handler):
        name = handler.path.partition("/main/")[2]
        gated = pages[name] is None
        body = pages[name] or b""
        handler.send_response(401 if gated else 200)
        for header in {
            "ETag": hashlib.sha256(body).hexdigest(),
            "X-Repo-Commit": "c" * 40,
            "Content-Length": len(body),
            **({"X-Error-Code": "GatedRepo"} if gated else {}),
        }.items():
            handler.send_header(*header)
        handler.end_headers()
        handler.wfile.write(body * (handler.command == "GET"))

    server.pages |= {f"/me/repo/resolve/main/{name}": file for name in pages}
    cache = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "cache")}
    return os.environ | cache | {"PERFKIT_OFFLINE": "0"}


def test_external_data_is_loaded_and_the_users_cache_does_not_choose_the_file(server, tmp_path):
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, 1, [1, 3, 8, 8]) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.ones((1, 3, 8, 8), np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    pages = {"onnx/model_q4.onnx": model.SerializeToString()}
    external = {"save_as_external_data": True, "location": "weights.pb", "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **external)
    pages |= {f"onnx/{n}": (tmp_path / n).read_bytes() for n in ("model.onnx", "weights.pb")}
    env = serve(server, tmp_path, pages)
    another_program = (
        "import huggingface_hub as h; h.hf_hub_download('me/repo', 'onnx/model_q4.onnx')"
    )
    subprocess.run([sys.executable, "-c", another_program], env=env, check=True)
    shown = cli("models", "me/repo", "--json", env=env)
    assert shown.returncode == 0, shown.stderr
    assert json.loads(shown.stdout)["path"].endswith("model.onnx")


def test_a_gated_repository_says_to_log_in(server, tmp_path):
    env = serve(server, tmp_path, {"model.onnx": None})
    for name in ("me/repo", "hf:me/repo/model.onnx"):
        assert "hf auth login" in " ".join(cli("models", name, env=env).stderr.split())


def test_a_repositorys_own_export_is_taken_and_then_found_offline(server, spotter, tmp_path):
    pages = {
        "openvino_model.xml": spotter.read_bytes(),
        "openvino_model.bin": spotter.with_suffix(".bin").read_bytes(),
        "config.json": b'{"id2label": {"0": "no", "1": "square"}}',
        "pytorch_model.bin": b"a pickle",
        "modeling.py": b"raise SystemExit",
    }
    env = serve(server, tmp_path, pages)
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


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "facebook/dinov2-small"])
def test_real_models_follow_transformers_own_pipeline(name, need, monkeypatch):
    need(hub.installed("transformers") and hub.installed("torch"), "transformers and torch")
    import torch
    import transformers
    from PIL import Image

    monkeypatch.setenv("PERFKIT_OFFLINE", USERS_ENVIRONMENT.get("PERFKIT_OFFLINE", "0"))
    model = pk.load_model(name)
    picture = Image.fromarray(sample_frame().to_rgb())
    found = model(picture, precision="f32", cache=False)
    steps = {"resnet": "ConvNext", "dinov2": "Bit"}[model.name.partition("-")[0]]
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
