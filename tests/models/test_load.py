import pickle

import numpy as np
import onnx
import openvino as ov
import pytest

import perfkit as pk
from perfkit.models.graphs import Builder
from tests import makers


def onnx_model(outputs=8):
    net = Builder({})
    means = net.op("Flatten", net.op("GlobalAveragePool", "image"))
    net.op("MatMul", means, np.linspace(0, 1, 3 * outputs).reshape(3, -1), name="scores")
    return net.model("tiny", {"image": ["n", 3, 16, 16]}, {"scores": ["n", outputs]})


def test_a_model_shows_its_ports_size_and_task(tmp_path):
    onnx.save(onnx_model(), tmp_path / "Tiny é.ONNX", "protobuf")
    model = pk.load_model(tmp_path / "Tiny é.ONNX")
    assert all(
        s in repr(model) for s in ("image [1,3,16,16] f32", "scores [1,8]", "classification")
    )
    assert model.parameters >= 24 and model.size_bytes == model.path.stat().st_size
    assert pickle.loads(pickle.dumps(model)) == model == pk.load_model(tmp_path)


def test_reshape_and_batch_leave_the_original_alone():
    graph = makers.channel_means()
    model = pk.load_model(graph)
    bigger = model.reshape("1,3,40,50", batch=4)
    assert (bigger.inputs[0].shape, bigger.outputs[0].shape) == ((4, 3, 40, 50), (4, 3))
    assert list(bigger.to_openvino().input().shape) == [4, 3, 40, 50]
    assert model.inputs[0].shape == tuple(graph.input().shape) == (1, 3, 32, 32)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("1,3,32", "expected 4 numbers"),
        ("x=1,3,8,8", "no input 'x'"),
        ("1,8,8,3", "cannot be reshaped"),
    ],
)
def test_bad_shapes(shape, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.load_model(makers.channel_means(), shape=shape)


def test_fp16_ir_halves_the_weights_and_keeps_shape_and_task(tmp_path):
    onnx.save(onnx_model(3000), tmp_path / "m.onnx")
    model = pk.load_model(tmp_path / "m.onnx", batch=2, color="bgr", labels=["a b", "<c>"])
    saved = pk.load_model(model.save(tmp_path / "ir" / "m.xml"))
    assert saved.files[1].stat().st_size == pytest.approx(3 * 3000 * 2, abs=100)
    assert saved.inputs == model.inputs
    assert (saved.task.color, saved.task.labels) == ("bgr", ("a b", "<c>"))
    with pytest.raises(pk.PerfkitError, match="exists"):
        model.save(saved.path)
    with pytest.raises(pk.PerfkitError, match="already an input"):
        saved.save(saved.path, overwrite=True)


def test_the_hash_covers_external_data(tmp_path):
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx.save(onnx_model(), tmp_path / "m.onnx", **options)
    model = pk.load_model(tmp_path / "m.onnx")
    before = model.hash
    assert pk.benchmark(model, max_frames=2).model_hash == before
    (tmp_path / "weights.data").write_bytes(bytes(96))
    assert model.hash != before
    (tmp_path / "weights.data").unlink()
    with pytest.raises(pk.PerfkitError, match=r"weights\.data, which is missing"):
        pk.load_model(tmp_path / "m.onnx")


def test_class_names_come_from_onnx_metadata(tmp_path):
    model = onnx_model(2)
    onnx.helper.set_model_props(model, {"names": "{0: 'no', 1: \"it's\"}"})
    onnx.save(model, tmp_path / "m.onnx")
    assert pk.load_model(tmp_path / "m.onnx").task.labels == ("no", "it's")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "HTML page"),
        ("m.onnx", onnx_model().SerializeToString()[:-60], "cannot read"),
        ("m.tflite", b"junk" * 50, "cannot read"),
        ("m.pb", b"junk" * 50, "cannot read"),
        ("m.xml", b'<net version="7"/>', "IR version 7"),
        ("m.xml", b"<opencv_storage/>", "not OpenVINO IR"),
        ("m.xml", b"<net version=", "not whole XML"),
        ("m.pt", b"\x80\x04", "never unpickles"),
        ("m.engine", b"x", "TensorRT"),
        ("m.caffemodel", b"x", "Caffe"),
        ("m.mp4", b"x", "not a model file"),
    ],
)
def test_files_that_are_not_models(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pk.PerfkitError, match=message):
        pk.load_model(tmp_path / name)


def test_ir_without_its_weights(spotter):
    spotter.with_suffix(".bin").unlink()
    with pytest.raises(pk.PerfkitError, match=r"spotter\.bin, which is missing"):
        pk.load_model(spotter)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(pk.PerfkitError, match="Did you mean 'resnet-18'"):
        pk.load_model("resnet18")


def test_an_open_size_is_refused_with_a_shape_that_works():
    with pytest.raises(pk.PerfkitError, match=r"image \[1,\?,\?,3\].*--shape 1,224,224,3"):
        pk.benchmark(makers.channel_means((-1, -1, -1, 3), axes=(1, 2)))


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("person-detection-0200.xml", "ssd"),
        ("yolox_nano.onnx", "yolox"),
        ("yolox_nano_fp16.tflite", "yolox"),
        ("LapSRN_x4.pb", "super-resolution"),
    ],
)
def test_real_files_of_every_format(fixtures, name, task):
    assert pk.load_model(fixtures / "models" / name).task.name == task


def test_a_model_from_memory_is_kept_once(home):
    graph = makers.channel_means()
    assert pk.load_model(graph).hash == pk.load_model(graph).hash
    assert len(list(home.rglob("*.xml"))) == 1 and isinstance(graph, ov.Model)


@pytest.mark.parametrize(
    ("section", "key", "text"),
    [
        ("model_info", "labels", "cat traffic_light dog"),
        ("framework", "names", "{0: 'cat', 1: 'traffic light', 2: 'dog'}"),
    ],
)
def test_class_names_come_from_ir_metadata(section, key, text):
    graph = makers.channel_means()
    graph.set_rt_info(text, [section, key])
    assert pk.load_model(graph).task.labels == ("cat", "traffic light", "dog")


@pytest.mark.parametrize("shape", [(1, 3, -1, 32), (1, 3, 32, -1), (-1, -1, 32, 32)])
def test_any_open_dimension_but_the_batch_is_asked_for(shape):
    with pytest.raises(pk.PerfkitError, match=r"image \[.*\?.*--shape 1,3,"):
        pk.benchmark(makers.channel_means(shape))
