"""`prepare`, `decode` and `annotate`, around a plain OpenVINO call."""

import cv2
import numpy as np
import openvino as ov
import pytest

import perfkit as pk
from tests import makers

FRAME = cv2.VideoCapture(str(pk.SAMPLE_VIDEO)).read()[1]


def by_hand(model, frame):
    compiled = ov.compile_model(model.to_openvino(), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model.decode(compiled(model.prepare(frame)), frame)


@pytest.mark.parametrize(
    "name", ["person-detection-0200.xml", "yolox_nano.onnx", "yolox_nano_fp16.tflite"]
)
def test_they_give_what_the_model_gives(name, fixtures):
    model = pk.load_model(fixtures / "models" / name)
    found, expected = by_hand(model, FRAME), model(FRAME, device="CPU", precision="f32")
    assert len(found) > 2 and found.labels == expected.labels
    assert np.allclose(found.xyxy, expected.xyxy, atol=0.1)


def test_a_box_is_found_and_drawn_where_it_is(spotter):
    model, frame = pk.load_model(spotter, batch=2), makers.square((32, 16, 64, 48))
    found = by_hand(model, frame)
    assert np.allclose(found.xyxy, [[32, 16, 64, 48]], atol=3)
    changed = abs(model.annotate(frame, found).astype(int) - frame).max(axis=2) > 60
    assert changed[46:50, 40:56].any() and not changed[60:].any()


def test_what_cannot_work_is_refused(spotter):
    with pytest.raises(pk.PerfkitError, match=r"model\.fixed\(\)"):
        pk.load_model(makers.channel_means((1, 3, -1, -1))).prepare(FRAME)
    with pytest.raises(pk.PerfkitError, match="Got 0 outputs"):
        pk.load_model(spotter).decode([], FRAME)
