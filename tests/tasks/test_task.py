import json

import cv2
import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as ops
import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfkit as pk
from perfkit.engine.frame import Frame
from perfkit.engine.sources import Source
from perfkit.engine.task import RESIZES, View
from perfkit.tasks.labels import read_labels
from tests import makers

BGR = np.full((16, 32, 3), (10, 100, 200), np.uint8)


@pytest.mark.parametrize(
    ("overrides", "seen"),
    [
        ({}, [200, 100, 10]),
        ({"color": "BGR"}, [10, 100, 200]),
        ({"mean": "100,50,0", "scale": 10}, [10, 5, 1]),
        ({"resize": "letterbox"}, [157, 107, 62]),
    ],
)
@pytest.mark.parametrize(
    "model",
    [{}, {"dtype": np.float16}, {"shape": (1, 32, 32, 3), "axes": (1, 2), "dtype": np.uint8}],
)
def test_overrides_decide_what_the_model_sees(model, overrides, seen):
    graph = makers.channel_means(**model)
    (result,) = pk.stream(BGR, graph, task=makers.Raw, precision="f32", **overrides)
    assert result.value == pytest.approx(seen, abs=0.1)


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_an_input_of_whole_numbers_is_rounded_and_does_not_wrap_around(runtime, tmp_path):
    text = "m (uint8[1,8,8,3] x) => (float[1,8,8,3] y) { y = Cast<to=1>(x) }"
    graph = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    onnx.save(graph, tmp_path / "m.onnx")
    task = makers.Raw(color="bgr", mean=(50, 11, 0), scale=(1, 10, 0.5))
    seen = pk.load_model(tmp_path / "m.onnx", task=task)(BGR, runtime=runtime)
    assert seen[0, 0].tolist() == [0, 9, 255]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"color": "yuv"}, "rgb, bgr, gray"),
        ({"color": "gray"}, "3 channel"),
        ({"scale": 0}, "pixel - mean"),
        ({"mean": "1,2"}, "three channels"),
        ({"threshold": 50}, "from 0 to 1"),
        ({"task": "yolo8"}, "Did you mean 'yolov8'"),
        ({"labels": "missing.txt"}, "label file"),
    ],
)
def test_bad_overrides(spotter, overrides, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.run_video(BGR, spotter, **overrides)


def test_a_users_own_task_is_written_and_drawn(tmp_path):
    class Redness(pk.Task):
        scale = 200

        def decode(self, outputs, view):
            return {"red": outputs[0][0, 0].round(2)}

        def draw(self, canvas, result):
            canvas.box([20, 20, 100, 60], color=(255, 255, 255))

    files = {"out": tmp_path / "out.png", "detections": tmp_path / "out.jsonl"}
    pk.run_video(cv2.resize(BGR, (160, 120)), makers.channel_means(), task=Redness(), **files)
    assert json.loads(files["detections"].read_text()) == {
        "frame": 0,
        "time": 0,
        "inferred": True,
        "red": 1,
    }
    assert cv2.imread(str(files["out"]))[20, 60].min() > 220


@makers.PROPERTY
@given(st.integers(40, 300), st.integers(40, 300), st.sampled_from(RESIZES))
def test_a_box_found_in_the_input_maps_back_to_where_it_was(width, height, resize):
    box = [width // 2 - 12, height // 2 - 10, width // 2 + 8, height // 2 + 14]
    view = View.of(Frame((makers.square(box, (width, height)),)), 320, 256, resize)
    x, y, w, h = cv2.boundingRect(np.uint8(view.pixels("gray") > 135))
    assert view.to_frame([x, y, x + w, y + h])[0] == pytest.approx(box, abs=1.2)


def test_super_resolution_follows_the_frame_and_keeps_colour(tmp_path):
    x = makers.image((-1, -1, -1, 1))
    doubled = ops.depth_to_space(
        ops.concat([ops.transpose(x, [0, 3, 1, 2])] * 4, 1), "blocks_first", 2
    )
    model = ov.Model([doubled], [x])
    (result,) = pk.stream(BGR, model)
    assert result.value.shape == (32, 64, 3)
    assert np.abs(result.value.astype(int) - BGR[0, 0]).max() <= 2
    pk.run_video([BGR] * 2, model, out=tmp_path / "big.mp4")
    assert makers.read_video(tmp_path / "big.mp4")[0][0].shape == (32, 64, 3)


def test_a_real_upscaler_beats_bicubic(fixtures):
    with Source(pk.SAMPLE_VIDEO) as source:
        truth = next(source.frames()).to_bgr()
    small = cv2.resize(truth, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    (result,) = pk.stream(small, fixtures / "models/LapSRN_x4.pb", precision="f32")
    bicubic = cv2.resize(small, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert cv2.PSNR(result.value, truth) > cv2.PSNR(bicubic, truth)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "人\n\ncafé au lait"),
        ("a.txt", "人 \r\n\r\ncafé au lait\r\n\r\n\r\n"),
        ("a.names", "0: 人\n2: café au lait\n"),
        ("a.json", '{"0": "人", "2": "café au lait"}'),
        ("a.yaml", "names:\n  0: 人\n  2: café au lait\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_label_files_as_people_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_labels(tmp_path / name) == ("人", "", "café au lait")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ("человек", "автомобиль", "собака")),
        ("shift_jis", ("人", "自転車", "くるま", "バス")),
        ("cp1252", ("vélo", "piéton", "camion à benne")),
    ],
)
def test_a_legacy_encoding_is_read_and_named(tmp_path, encoding, names):
    (tmp_path / "labels.txt").write_bytes("\r\n".join(names).encode(encoding))
    with pytest.warns(pk.PerfkitWarning, match="was read as"):
        assert read_labels(tmp_path / "labels.txt") == names


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_byte_order_mark(tmp_path, encoding):
    (tmp_path / "labels.txt").write_bytes("person\ncar\n".encode(encoding))
    assert read_labels(tmp_path / "labels.txt") == ("person", "car")


@pytest.mark.parametrize(
    ("text", "names"), [("0 a\n1 b\n2 c", ("b",)), ("1 a\n2 b", ("a",)), ("only", ("1",))]
)
def test_ids_from_0_or_1_and_an_id_with_no_name(spotter, tmp_path, text, names):
    (tmp_path / "labels.txt").write_text(text)
    (result,) = pk.stream(makers.square(), spotter, labels=tmp_path / "labels.txt")
    assert result.value.labels == names


def test_a_character_that_json_wrote_in_two_halves_is_whole(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(["𠮷", "\ud800"]))
    assert read_labels(tmp_path / "a.json") == ("𠮷", "\ufffd")


_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize("text", ['["\\U99999999"]', "[" * 3000, _BOMB + "names: *a39"])
def test_hostile_yaml_holds_no_names(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(pk.PerfkitError, match="holds no names"):
        read_labels(tmp_path / "a.yaml")


def test_an_endless_number_is_a_name(tmp_path):
    (tmp_path / "a.txt").write_text(f"0 a\n{'9' * 5000} b")
    assert read_labels(tmp_path / "a.txt")[0] == "0 a"
