"""The graphs that perfkit builds, against timm and transformers (see reference/make.py)."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.models.ir import core

REFERENCE = Path(__file__).parent / "reference"
EXPECTED = np.load(REFERENCE / "outputs.npz")
RGB = cv2.imread(str(REFERENCE / "frame.png"))[..., ::-1]
PIXELS = ((RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)

pytestmark = pytest.mark.usefixtures("catalog_home")


def infer(name, *images):
    batch = np.float32(images)
    graph = pk.load_model(name, shape=batch.shape).to_openvino()
    return core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(batch)


def test_resnet_matches_timm_in_a_batch():
    logits = infer("resnet-18", PIXELS[:, :224, :224], PIXELS[:, :224, 288:])["logits"]
    np.testing.assert_allclose(logits[1:], EXPECTED["resnet"], atol=1e-3)


def test_detr_matches_transformers_at_another_size_in_a_batch():
    found = infer("detr-resnet-50", PIXELS[:, :300, :261], PIXELS[:, 30:330, 251:])
    np.testing.assert_allclose(found["logits"][1:], EXPECTED["detr_odd_logits"], atol=5e-3)
    np.testing.assert_allclose(found["boxes"][1:], EXPECTED["detr_odd_boxes"], atol=5e-4)


def test_detr_matches_transformers_through_the_whole_pipeline():
    (result,) = pk.stream(REFERENCE / "frame.png", "detr-resnet-50", precision="f32")
    odds = np.exp(EXPECTED["detr_logits"][0])
    odds = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]
    sure = np.argsort(-odds.max(axis=1))[: (odds.max(axis=1) >= 0.8).sum()]
    boxes = EXPECTED["detr_boxes"][0, sure] * [512, 384, 512, 384]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    assert result.value.labels.count("person") >= 5
    assert result.value.class_ids.tolist() == odds[sure].argmax(axis=1).tolist()
    np.testing.assert_allclose(result.value.xyxy, corners.clip(0, [512, 384] * 2), atol=0.1)


def test_resnet_matches_timm_through_the_whole_pipeline():
    (result,) = pk.stream(RGB[:224, 288:, ::-1], "resnet-18", precision="f32")
    assert result.value.class_ids.tolist() == np.argsort(-EXPECTED["resnet"][0])[:5].tolist()
    assert not result.value.labels[0].isdigit()
