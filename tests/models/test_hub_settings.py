"""What a Hugging Face model is fed, against what its own processor gives."""

import json

import numpy as np
import openvino as ov
import pytest
from PIL import Image

import perfkit as pk
from perfkit.footage import sample_frame
from perfkit.models.hub_settings import PROCESSORS
from tests import makers

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
# Beside each class's defaults: the kinds of settings that published models have.
SAVED = [
    *(
        (kind, {})
        for kind in PROCESSORS
        if "Detr" not in kind and kind not in ("Yolos", "MobileViT")
    ),
    *((kind, {"size": {"height": 96, "width": 128}}) for kind in ("Detr", "RTDetr", "Yolos")),
    ("ConditionalDetr", {"size": {"height": 96, "width": 128}}),
    ("DeformableDetr", {"size": {"height": 96, "width": 128}}),
    ("MobileViT", {"size": 288, "crop_size": 256, "resample": 2, **IMAGENET}),
    ("EfficientNet", {"size": {"height": 224, "width": 224}, "image_std": [0.48, 0.47, 0.47]}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
    ("DeiT", {"size": 256, "crop_size": 224, **IMAGENET}),
    ("ConvNext", {"size": 224, **IMAGENET}),
    ("ViT", {"size": 160, "do_rescale": False, "do_normalize": False}),
]


def folder_with(tmp_path, name, settings):
    ov.save_model(makers.channel_means((1, 3, -1, -1)), tmp_path / "model.xml")
    (tmp_path / name).write_text(json.dumps(settings))
    return tmp_path


def fed(folder):
    model = pk.load_model(folder).fixed()
    task, port = model.task, model.inputs[0]
    return task._pixel_input(port).apply(task.prepare(task._view(sample_frame(), port)))


@pytest.mark.parametrize(("kind", "saved"), SAVED)
def test_each_processor_is_followed(kind, saved, tmp_path):
    import transformers

    saved = {"image_processor_type": f"{kind}ImageProcessor", **saved}
    folder = folder_with(tmp_path, "preprocessor_config.json", saved)
    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)
    expected = np.array(processor(Image.fromarray(sample_frame().to_rgb()))["pixel_values"])
    found = fed(folder)
    assert found.shape == expected.shape
    # Perceiver's crop is rounded to other pixels.
    allowed = 0.15 if kind == "Perceiver" else 0.02
    assert np.abs(found - expected).mean() < allowed * expected.std()
    assert not pk.load_model(folder).task._doubts


def test_a_nested_processor_and_a_size_given_as_max_height(tmp_path):
    steps = {
        "image_processor_type": "RTDetrImageProcessorFast",
        "size": {"max_height": 640, "max_width": 640},
    }
    folder = folder_with(tmp_path, "processor_config.json", {"image_processor": steps})
    assert fed(folder).shape == (1, 3, 480, 640) and 0.9 < fed(folder).max() <= 1
    steps |= {"do_pad": True, "pad_size": {"height": 640, "width": 640}}
    model = pk.load_model(
        folder_with(tmp_path, "processor_config.json", {"image_processor": steps})
    )
    assert (model.fixed().inputs[0].shape[2:], model.task.resize) == (
        (640, 640),
        "letterbox-top-left",
    )


def test_an_unknown_processors_defaults_are_a_guess(tmp_path):
    saved = {"image_processor_type": "NewImageProcessor", "size": 32, "do_normalize": True}
    saved["do_rescale"] = True
    model = pk.load_model(folder_with(tmp_path, "preprocessor_config.json", saved))
    with pytest.warns(pk.PerfkitWarning, match="perfkit guessed"):
        model(makers.square())


def test_timms_settings_beside_an_export(tmp_path):
    steps = {"input_size": [3, 40, 40], "crop_pct": 0.5, "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "x", "label_names": list("rgb"), "pretrained_cfg": steps}
    model = pk.load_model(folder_with(tmp_path, "config.json", config))
    framed = np.full((80, 80, 3), (255, 0, 0), np.uint8)
    framed[16:64, 16:64] = 0, 0, 255
    powers = np.exp([2, -2, -2])
    found = model(framed, precision="f32")
    assert found.labels[0] == "r" and found.scores == pytest.approx(powers / powers.sum(), abs=0.01)


def test_a_timm_repository_follows_timms_own_pipeline(monkeypatch):
    timm = pytest.importorskip("timm")
    monkeypatch.delenv("PERFKIT_OFFLINE")
    picture = Image.fromarray(sample_frame().to_rgb())
    found = pk.load_model("timm/resnet50.a1_in1k")(picture, precision="f32")
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    best = network(steps(picture)[None])[0].softmax(0).max(0)
    assert found.class_ids[0] == best.indices
    assert found.scores[0] == pytest.approx(best.values.item(), abs=0.03)
