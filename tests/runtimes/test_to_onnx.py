import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from tests import makers


def outputs(model, runtime):
    frame = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    return model(frame, runtime=runtime, device="CPU", precision="f32", cache=False)


@pytest.mark.parametrize("padding", ["same_upper", "same_lower", "valid", "explicit"])
def test_a_plain_network_in_another_format_runs_in_opencv(padding):
    x = makers.image((1, 3, 20, 30))
    weights = np.random.default_rng(0).normal(0, 0.01, (12, 3, 2, 3)).astype(np.float32)
    y = ops.convolution(x, weights, [1, 2], [1, 0], [0, 2], [1, 1], padding)
    y = ops.transpose(ops.depth_to_space(ops.tanh(y), "blocks_first", 2), [0, 2, 3, 1])
    model = pk.load_model(ov.Model([y], [x]), task=makers.Raw)
    assert outputs(model, "opencv") == pytest.approx(outputs(model, "openvino"), abs=1e-4)


@pytest.mark.parametrize("name", ["ESPCN", "FSRCNN", "LapSRN"])
def test_the_upscalers_give_the_same_picture_in_opencv(name, fixtures):
    model = pk.load_model(fixtures / f"models/{name}_x4.pb")
    assert np.abs(outputs(model, "opencv") - outputs(model, "openvino").astype(int)).max() <= 2
