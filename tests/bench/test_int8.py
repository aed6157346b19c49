"""Finding and repairing what INT8 spoils, with the real NNCF and OpenVINO."""

import dataclasses
import json

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.bench import int8_repair, quantize
from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.int8_repair import Labels
from perfkit.models import inputs, layers
from perfkit.progress import ignore_progress
from perfkit.worker import Worker
from tests import makers

CHANNELS = 8


def network(fragile=True, prefix="/block"):
    """Nine layers. If `fragile`, one channel of the fifth's input dwarfs the others."""
    random, x = np.random.default_rng(0), makers.image((1, 3, 32, 32))
    y, sizes = x, np.float32([300 if fragile else 1] + [1] * (CHANNELS - 1))
    for place in range(9):
        given = CHANNELS if place else 3
        weights = np.float32(random.normal(0, (2 / 9 / given) ** 0.5, (CHANNELS, given, 3, 3)))
        if place == 3:
            weights *= sizes[:, None, None, None]
        if place == 4:
            weights /= sizes[None, :, None, None]
        y = ops.convolution(y, weights, [1, 1], [1, 1], [1, 1], [1, 1])
        y.friendly_name = f"{prefix}{place // 2}/conv{place}/Conv"
        y = ops.relu(y)
    return ov.Model([ops.reduce_mean(y, [2, 3])], [x], "nine")


@pytest.fixture
def video(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), np.uint8)
    return makers.write_video(tmp_path / "v.mkv", list(noise.repeat(4, 1).repeat(4, 2)), "ffv1")


def saved(graph, path):
    ov.save_model(graph, path, compress_to_fp16=False)
    return pk.load_model(path, task="embedding")


def error(model, exact, video):
    ours, theirs = (
        np.array([r.value for r in pk.stream(video, m, precision="f32")]) for m in (model, exact)
    )
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_the_layer_at_fault_alone_stays_in_float_and_the_export_gets_it(video, tmp_path):
    model = saved(network(), tmp_path / "fragile.xml")
    with pytest.warns(
        pk.PerfkitWarning, match=r"1 of its 9 layers in float \(/block2/conv4/Conv\)"
    ):
        run = pk.run_video(video, model, precision="int8")
    assert "the FPS of the float model" in run.notes[0]
    assert quantize.is_stored(model, video)
    small = quantize.int8(model, video, ignore_progress)
    assert small.hash == run.model_hash and error(small, model, video) < 0.05
    (exported,) = pk.export(model, tmp_path / "app", video=video, precision="int8").glob("*.xml")
    kinds = {each.name: each.precision for each in pk.profile(small, precision="f32").layers}
    assert kinds["/block2/conv4/Conv"] == "f32" and kinds["/block3/conv6/Conv"] == "int8"
    assert exported.read_text().count('"FakeQuantize"') == small.path.read_text().count(
        '"FakeQuantize"'
    )


def test_a_sound_model_is_left_whole_unless_its_labels_object(video, tmp_path):
    model = saved(network(fragile=False), tmp_path / "sound.xml")
    assert "in float" not in quantize.int8(model, video, ignore_progress).notes[0]

    def score(scored):  # Stands for labels on which only a model with a layer in float does well.
        graph = scored.to_openvino()
        feeds = [op.input_value(1).get_node().get_type_name() for op in layers.weighted(graph)]
        return 0.9 if "Constant" in feeds else 0.5

    labelled = quantize.Calibration([video], Labels(score, 0.01, "labels"))
    note = quantize.int8(model, labelled, ignore_progress).notes[0]
    assert "of its 9 layers in float" in note and "restored" not in note


def test_a_silu_in_two_operations_is_quantised_as_one():
    x = makers.image((1, 3, 8, 8))
    graph = layers.fused(ov.Model([ops.multiply(x, ops.sigmoid(x))], [x]))
    assert {op.get_type_name() for op in graph.get_ops()} == {"Parameter", "Swish", "Result"}


def test_compare_finds_where_a_colleagues_file_goes_wrong_under_other_names(video, tmp_path):
    exact = saved(network(), tmp_path / "exact.xml")
    frames = [[pixel_inputs(exact)[0].apply(each)] for each in inputs.spread(exact, video)[0]]
    with Worker() as worker:
        worker.call(plain_int8, frames, tmp_path / "theirs.xml")
    found = pk.compare(exact, tmp_path / "theirs.xml", inputs=video, seconds=0.1)
    worst = max(found.layer_errors, key=lambda layer: layer.added)
    assert (worst.name, worst.name_in_b) == ("/block2/conv4/Conv", "/other2/conv4/Conv")
    assert (
        len(found.layer_errors.to_frame()) == 9 and found.layer_errors[0].error < 0.1 < worst.added
    )
    assert "large error enters at /block2/conv4" in found.layer_errors.plot().get_title("left")
    assert json.loads(json.dumps(found.summary()))["layer_errors"][4]["name"] == worst.name
    sound = dataclasses.replace(found.layer_errors, layers=found.layer_errors[:2])
    assert "No layer adds much" in sound.plot().get_title("left")
    assert "large error enters" in pk.report(found, tmp_path / "page.html").read_text("utf-8")


def plain_int8(frames, xml):
    ov.save_model(int8_repair._quantized(network(prefix="/other"), frames), xml)


def test_a_profile_has_shapes_operations_and_blocks(tmp_path):
    run = pk.benchmark(saved(network(), tmp_path / "a.xml"), profile=True, max_frames=2)
    last = next(layer for layer in run.profile.layers if layer.name == "/block4/conv8/Conv")
    assert (last.shape, last.operations) == ((1, 8, 32, 32), 2 * 8 * 8 * 9 * 32 * 32)
    assert set(run.profile.by("block")) == {f"block{place}" for place in range(5)}
    assert "GFLOP/s" in repr(run.profile) and pk.load_run(run.save(tmp_path / "a.json")) == run


def test_yolox_nano_keeps_its_accuracy(fixtures):
    (labels,) = (fixtures / "coco-val-50" / "annotations").glob("instances*")
    assert (
        pk.evaluate(fixtures / "models" / "yolox_nano.onnx", labels, precision="int8").map >= 0.31
    )
