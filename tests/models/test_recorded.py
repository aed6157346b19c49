"""What is recorded in or beside a model counts ahead of any guess."""

import json
import struct
import zipfile

import flatbuffers
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.models import ir, recorded
from perfkit.tasks.base import guessed
from tests import makers

GREY = np.full((40, 40, 3), 204, np.uint8)


def noting(graph, section, **noted):
    for key, value in noted.items():
        graph.set_rt_info(value, [section, key])
    return graph


def origins(model):
    return {name: each["from"] for name, each in model.summary()["settings"].items()}


@pytest.mark.parametrize(
    ("section", "noted", "fed"),
    [
        ("conversion_parameters", {"scale_values": "[255,255,255]"}, 204),
        ("model_info", {"scale_values": "2", "mean_values": "4 4 4"}, 100),
        ("framework", {"task": "classify"}, 0.8),
    ],
)
def test_recorded_scaling_is_used_once_and_survives_saving(section, noted, fed, tmp_path):
    model = pk.load_model(noting(makers.channel_means(), section, **noted))
    assert "guess" not in origins(model)["scale"]
    for each in (model, pk.load_model(model.save(tmp_path / "saved.xml"))):
        assert (204 - np.array(each.task.mean)) / each.task.scale == pytest.approx(fed)
    assert origins(model.with_task(scale=3))["scale"] == "you"
    assert "guess" in origins(pk.load_model(makers.channel_means()))["scale"]


def test_a_recorded_size_fills_an_open_one_and_follows_the_frames():
    graph = makers.answering({"out": np.zeros((1, 300, 6))}, (1, 3, -1, -1))
    model = pk.load_model(noting(graph, "framework", task="detect", imgsz="[640, 640]"))
    assert model.fixed().inputs[0].shape == (1, 3, 640, 640)
    assert model.fixed(frame_size=(1920, 1080)).inputs[0].shape == (1, 3, 384, 640)
    mixed = pk.run_video([GREY[:20], GREY], model)
    assert "640,640" in mixed.obtained.inputs[0]


def test_a_static_export_says_how_to_get_another_size():
    x = makers.image()
    graph = ov.Model([ops.reshape(x, [1, 3072], False)], [x])
    with pytest.raises(pk.PerfkitError, match=r"^\w+ was exported for one size.*dynamic=True.$"):
        pk.load_model(noting(graph, "framework", imgsz="[32, 32]"), shape=(1, 3, 64, 64))


def test_a_repositorys_files_beside_its_export(tmp_path):
    ov.save_model(makers.channel_means((1, 3, -1, -1)), tmp_path / "onnx" / "model.xml")
    config = {"architectures": ["XForImageClassification"], "id2label": dict(enumerate("rgb"))}
    steps = {"size": {"shortest_edge": 40}, "crop_size": 20, "do_center_crop": True}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(steps | {"do_normalize": False}))
    model = pk.load_model(tmp_path / "onnx")
    framed = np.full((80, 80, 3), (255, 0, 0), np.uint8)
    framed[16:64, 16:64] = 0, 0, 204
    found = model(framed, precision="f32")
    assert found.labels[0] == "r" and found.scores == pytest.approx([0.8, 0, 0], abs=0.01)


def test_labels_and_scaling_packed_into_a_tflite_file(tmp_path):
    build = flatbuffers.Builder()

    def table(size, **fields):
        build.StartObject(size)
        for slot, value in fields.items():
            kind, number = slot[0], int(slot[1:])
            add = {
                "t": build.PrependUOffsetTRelativeSlot,
                "b": build.PrependUint8Slot,
                "i": build.PrependUint32Slot,
            }
            add[kind](number, value, -1 % 255)
        return build.EndObject()

    def listed(item):
        build.StartVector(4, 1, 4)
        build.PrependUOffsetTRelative(item)
        return build.EndVector()

    mean, std = (build.CreateNumpyVector(np.float32([value])) for value in (100, 50))
    unit = table(2, b0=1, t1=table(2, t0=mean, t1=std))
    build.Finish(table(4, t3=listed(table(3, t2=listed(table(5, t4=listed(unit)))))))
    inner, build = bytes(build.Output()), flatbuffers.Builder()
    buffers = listed(table(1, t0=build.CreateByteVector(inner)))
    entries = listed(table(2, t0=build.CreateString("TFLITE_METADATA"), i1=0))
    build.Finish(table(7, t4=buffers, t6=entries))
    (path := tmp_path / "m.tflite").write_bytes(build.Output())
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr("labels.txt", "a\nb\nc\n")
    facts = recorded.read(makers.channel_means(), path)
    assert [facts[name].value for name in ("mean", "scale", "labels")] == [
        (100,),
        (50,),
        ("a", "b", "c"),
    ]
    path.write_bytes(struct.pack("<I", 2**30) + b"junk")
    assert "mean" not in recorded.read(makers.channel_means(), path)


@pytest.mark.parametrize(("dtype", "low"), [(np.uint8, 0), (np.int8, -128)])
def test_quantised_inputs_and_outputs_carry_their_real_values(dtype, low):
    def requantise(values, before, after):
        return ops.fake_quantize(values, *map(np.float32, (*before, *after)), 256)

    x = makers.image(dtype=dtype)
    real = requantise(ops.convert(x, np.float32), (low, low + 255), (0, 1))
    levels = requantise(ops.reduce_mean(real, [2, 3]), (0, 1), (low, low + 255))
    model = pk.load_model(ov.Model([ops.convert(levels, dtype)], [x]))
    for each in (model, model.with_task(mean=0, scale=255)):
        assert each(GREY).scores == pytest.approx([0.8] * 3, abs=0.005)
        assert "in the input's levels" in repr(each.task) and not each.task._notes
    with pytest.warns(pk.PerfkitWarning, match="holds only 0 to 1.*50% of the pixels' range"):
        model.with_task(mean=127.5, scale=127.5)(GREY)


def test_sigmoid_scores_one_output_and_embeddings():
    assert pk.load_model(makers.answering({"o": [[0.95, 0.9, 0.02]]}))(
        GREY
    ).scores == pytest.approx([0.95, 0.9, 0.02], abs=0.005)
    binary = pk.load_model(makers.answering({"o": [[0.25]]}), labels=["cat", "dog"])(GREY)
    assert binary.labels == ("cat", "dog") and binary.scores == pytest.approx([0.75, 0.25])
    vector = pk.load_model(makers.answering({"o": [[2] * 512]}))
    assert vector.task is None and vector(GREY, task="embedding").shape == (512,)


def test_a_label_file_beside_the_model_is_a_guess_that_needs_a_name_for_each_class(tmp_path):
    ov.save_model(makers.channel_means(), path := tmp_path / "model.xml")
    (tmp_path / "labels.txt").write_text("0 red\n1 green\n2 blue\n")  # As Teachable Machine's.
    task = pk.load_model(path).task
    assert task.labels == ("red", "green", "blue") and "labels" in guessed(task)
    assert pk.load_model(path, labels=["a", "b", "c"]).task.labels == ("a", "b", "c")
    (tmp_path / "labels.txt").write_text("cat\ndog\n")  # It is another model's.
    assert not pk.load_model(path).task.labels


def test_labels_that_are_there_are_read(tmp_path):
    graph = makers.answering({"o": np.zeros((1, 1, 5, 7))})
    ov.save_model(graph, path := tmp_path / "FP16" / "face-detection-adas-0001.xml")
    zoo = pk.load_model(path).task
    assert zoo.labels[1] == "face" and not guessed(zoo)
    steps = {"color_space": "RGB", "range": [0, 1], "std": [2] * 3}
    proc = {"input_preproc": [{"params": steps}], "output_postproc": [{"labels": ["a", "b", "c"]}]}
    (file := tmp_path / "colours.json").write_text(json.dumps(proc))
    ov.save_model(makers.channel_means(), path := tmp_path / "FP16" / "colours.xml")
    found = pk.load_model(path)(GREY, precision="f32")
    assert sorted(found.labels) == ["a", "b", "c"] and found.scores == pytest.approx(
        [0.4] * 3, 0.01
    )
    assert pk.load_model(graph, labels=file).task.labels == ("a", "b", "c")
    (tmp_path / "model_proc.json").write_text(json.dumps(proc))
    ov.save_model(graph, path := tmp_path / "other" / "vehicle-detection-2024-v2.xml")
    assert not pk.load_model(path).task.labels and "scale" in guessed(pk.load_model(path).task)
    paddle = noting(makers.channel_means(), "framework", character="text\ntitle\nfigure")
    assert pk.load_model(paddle).task.labels == ("text", "title", "figure")


def test_a_missing_operation_is_named(tmp_path):
    import onnx

    ends = [[onnx.helper.make_tensor_value_info(name, 1, [1])] for name in "xy"]
    node = onnx.helper.make_node("EfficientNMS_TRT", ["x"], ["y"])
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([node], "g", *ends)), tmp_path / "m.onnx"
    )
    with pytest.raises(pk.PerfkitError, match=r"not damaged.*lacks.*EfficientNMS_TRT"):
        pk.load_model(tmp_path / "m.onnx")


def test_tensorflows_own_operations_are_named(tmp_path):
    (tmp_path / "m.tflite").write_bytes(b"\0\0\0\0TFL2 FlexTensorListReserve\0")
    with pytest.raises(pk.PerfkitError, match="Select TF ops"):
        pk.load_model(tmp_path / "m.tflite")


def test_restated_graphs_compile_and_give_the_same_values():
    x = ops.parameter([1, 5, 9], np.float32)
    rows = ops.parameter([1, 2, 4], np.int64)
    weights = ops.multiply(ops.convert(ops.constant(np.int8([2])), np.float32), np.float32([0.5]))
    picked = ops.gather_elements(ops.slice(x, [0], [4], [1], [2]), rows, 1)
    graph = ov.Model([ops.multiply(picked, weights)], [x, rows])
    ir.restate(graph, ".tflite")
    assert picked.input_value(0).node.get_type_name() == "Gather"
    assert graph.output(0).node.input_value(0).node.input_value(1).node.data.tolist() == [1]
    assert "restated" in ir.metadata(graph)
    values = np.arange(45, dtype=np.float32).reshape(1, 5, 9)
    found = ir.core().compile_model(graph, "CPU")([values, np.full((1, 2, 4), 3)])[0]
    assert found[0, 0].tolist() == [27, 28, 29, 30]


def test_a_quantised_output_is_read_behind_a_transpose_or_else_warned_of():
    def detector(last):
        graph = makers.answering({"o": [[[10, 10, 40, 40, 0.8, 0]] * 6]})
        ends = [np.float32(end) for end in (-12.8, 38.2, -128, 127)]
        real = graph.get_results()[0].input_value(0)
        levels = ops.convert(ops.fake_quantize(real, *ends, 256), np.int8)
        return pk.load_model(
            ov.Model([last(levels)], graph.get_parameters()), task="yolo-end-to-end"
        )

    turned = detector(lambda x: ops.transpose(ops.transpose(x, [0, 2, 1]), [0, 2, 1]))
    assert turned(GREY).scores[0] == pytest.approx(0.8, abs=0.01)
    with pytest.warns(pk.PerfkitWarning, match="does not record what its levels stand for"):
        detector(lambda x: ops.maximum(x, np.int8(-128))).require_task()
