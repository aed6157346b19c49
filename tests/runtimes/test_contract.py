"""What every runtime must do, on one small network that each reads in its own format."""

import dataclasses
import random
import subprocess
import sys
import threading

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from perfkit.bench.workload import Workload
from perfkit.config import RUNTIMES
from perfkit.engine import errors
from perfkit.models.graphs import Builder
from perfkit.models.load import load_with_config
from perfkit.widgets.actions import entry
from tests import makers

WEIGHTS = np.float32([[1, 0, 0], [0, 2, 0], [0, 0, 3], [1, 1, 1]])
TASK = makers.Raw(color="rgb", mean=(10, 20, 30), scale=2)


def expected(bgr):
    return WEIGHTS @ ((np.float32(bgr[::-1]) - TASK.mean) / 2)


def as_onnx(folder):
    net = Builder({})
    mixed = net.op("Conv", "image", WEIGHTS[..., None, None], kernel_shape=[1, 1])
    net.op("Flatten", net.op("GlobalAveragePool", mixed), name="means")
    onnx.save(
        net.model("mix", {"image": ["n", 3, 16, 16]}, {"means": ["n", 4]}), folder / "mix.onnx"
    )
    return folder / "mix.onnx"


def as_module():
    import torch

    conv = torch.nn.Conv2d(3, 4, 1, bias=False)
    conv.weight.data = torch.from_numpy(WEIGHTS[..., None, None].copy())
    return torch.nn.Sequential(conv, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


@pytest.fixture
def torch(need):
    need(errors.installed("torch"), "the torch extra")
    import torch

    return torch


@pytest.fixture(params=RUNTIMES)
def subject(request, tmp_path):
    """A model, and the settings that put it on one runtime's CPU."""
    if request.param == "torch":
        request.getfixturevalue("torch")
    source = as_module() if request.param == "torch" else as_onnx(tmp_path)
    model = pk.load_model(source, shape=(1, 3, 16, 16), task=TASK)
    return model, {"runtime": request.param, "device": "cpu", "precision": "f32"}


@pytest.mark.parametrize(
    "layout", [{"hint": "latency"}, {"requests": 5}, {"batch": 3, "shape": (1, 3, 8, 24)}]
)
def test_each_frame_gets_its_own_right_answer_in_order(subject, layout):
    model, settings = subject
    colors = [[random.Random(i * 3 + c).randrange(256) for c in range(3)] for i in range(20)]
    frames = [np.full((16, 16, 3), color, np.uint8) for color in colors]
    threads = threading.active_count()
    found = [result.value for result in pk.stream(frames, model, **settings, **layout)]
    np.testing.assert_allclose(found, list(map(expected, colors)), atol=0.01)
    assert threading.active_count() == threads


def test_it_reports_what_it_got_and_its_code_runs(subject, tmp_path):
    model, settings = subject
    run = pk.benchmark(
        model, hint="throughput", threads=1, requests=2, max_frames=20, profile=True, **settings
    )
    got = run.obtained
    assert (got.execution_devices, got.precision, got.threads, got.requests) == (
        ("CPU",),
        "f32",
        1,
        2,
    )
    assert run.frames == 20 and set(run.rounds[0].lane) == {0, 1}
    assert run.profile.layers and pk.load_run(run.save(tmp_path / "a.json")) == run
    code = entry(model, run, None).code
    assert b"FPS" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_openvinos_code_scales_pixels_as_the_task_says(dtype, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # The program keeps its compile cache there.
    image = makers.image((1, 3, 16, 16), dtype)
    model = pk.load_model(ov.Model([ops.convert(image, np.float32)], [image]), task=TASK)
    code = entry(model, pk.benchmark(model, device="CPU", max_frames=2), None).code
    monkeypatch.setitem(sys.modules, "perfkit", None)
    program = {}
    exec(code.partition("queue = ")[0], program)
    (found,) = program["compiled"](np.full((1, 16, 16, 3), (50, 100, 200), np.uint8)).values()
    assert found[0, :, 0, 0].tolist() == [20, 40, 85]


def test_outputs_are_copies_and_the_three_steps_make_an_inference(subject):
    model, settings = subject
    opened = Workload.of(model, pk.Config(**settings)).compile(verify=True)
    with opened.session as session:
        session.fill(0, [np.full((1, 16, 16, 3), 40, np.uint8)])
        *_, (first,) = (step() for step in session.steps())
        session.fill(0, [np.zeros((1, 16, 16, 3), np.uint8)])
        session.infer()
    np.testing.assert_allclose(first[0], expected([40] * 3), atol=0.01)


def test_it_works_in_a_worker_and_an_absent_device_is_named(subject):
    model, settings = subject
    runs = pk.sweep(model, **settings | {"device": ["CPU", "CUDA:7"]}, seconds=0.02, rounds=1)
    assert runs[0].fps and runs[0].config.runtime == settings["runtime"]
    assert "CUDA" in runs[1].error and "CPU" in runs[1].error


@pytest.mark.parametrize(
    "setting",
    [
        {"precision": "int8"},
        {"precision": "f16"},
        {"hint": "cumulative_throughput"},
        {"cache": "x"},
    ],
)
@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_a_setting_that_a_runtime_lacks_is_an_error(tmp_path, runtime, setting):
    with pytest.raises(pk.PerfkitError, match=f"{runtime} on CPU has no .*{next(iter(setting))}"):
        pk.benchmark(as_onnx(tmp_path), runtime=runtime, device="CPU", **setting)


def test_a_format_that_a_runtime_cannot_read_and_a_missing_extra(spotter, monkeypatch):
    with pytest.raises(pk.PerfkitError, match="only ONNX"):
        pk.benchmark(spotter, runtime="ort")
    monkeypatch.setattr(errors, "installed", lambda _: False)
    with pytest.raises(pk.PerfkitError, match='pip install "torch"'):
        pk.benchmark(spotter, runtime="pytorch")


def test_nodes_that_a_provider_leaves_to_the_cpu_are_reported(tmp_path):
    import onnxruntime

    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a provider that takes no node")
    with pytest.warns(pk.PerfkitWarning, match="took no node"):
        run = pk.benchmark(as_onnx(tmp_path), runtime="onnxruntime", device="azure", max_frames=2)
    assert run.execution_devices == ("CPU",) and pk.diagnose(run)["fallback"].found


def test_an_opencv_target_that_fell_back_is_reported_as_the_cpu(tmp_path, monkeypatch):
    import cv2

    if "OPENCL" in pk.devices("opencv"):
        pytest.skip("needs a machine on which OpenCL does not work")
    # Only the list is faked. The net is really asked for OpenCL, and really falls back.
    monkeypatch.setattr(cv2.dnn, "getAvailableTargets", lambda _: [cv2.dnn.DNN_TARGET_OPENCL])
    with pytest.warns(pk.PerfkitWarning, match="did not use OPENCL"):
        run = pk.benchmark(as_onnx(tmp_path), runtime="opencv", device="opencl", max_frames=2)
    assert run.execution_devices == ("CPU",) and run.obtained.fell_back


def test_tune_and_diagnose_take_another_runtime(tmp_path):
    path = as_onnx(tmp_path)
    assert (
        pk.tune(path, runtime="onnxruntime", budget=1, progress=False).best.runtime == "onnxruntime"
    )
    diagnosis = pk.diagnose(path, runtime="opencv", causes=["fallback", "serial"], seconds=0.1)
    assert "CPU" in diagnosis["fallback"].evidence


def test_a_module_and_an_exported_program_run_in_both_runtimes(torch, tmp_path):
    module = as_module().train()
    program = torch.export.export(module, (torch.ones(1, 3, 16, 16),))
    frame = np.full((16, 16, 3), (9, 99, 199), np.uint8)
    for source, shape in ((module, (1, 3, 16, 16)), (program, None)):
        for runtime in ("torch", "openvino"):
            (result,) = pk.stream(
                frame, source, runtime=runtime, shape=shape, task=TASK, precision="f32"
            )
            np.testing.assert_allclose(result.value, expected(frame[0, 0]), atol=0.01)
    assert module.training
    model = pk.load_model(module, shape=(1, 3, 16, 16))
    assert pk.load_model(model.save(tmp_path / "ir.xml")).outputs[0].shape == (1, 4)
    for source, message in ((module, "shape="), (model.path, "not a model file")):
        with pytest.raises(pk.PerfkitError, match=message):
            pk.load_model(source)


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_a_modules_inputs_reach_the_arguments_of_their_names(torch, runtime):
    class Minus(torch.nn.Module):
        def forward(self, x, bias):
            return x - bias

    def answer(**settings):
        model, config = load_with_config(Minus(), settings.pop("config", None), settings)
        given = {
            port.name: np.float32([[5 if port.name in "xz" else 2] * 2]) for port in model.inputs
        }
        config = config.replace(runtime=runtime, precision="f32")
        with Workload.of(model, config, given).compile().session as session:
            session.infer()
            return session.outputs(0)[0][0, 0]

    by_name = {"bias": (1, 2), "x": (1, 2)}
    assert answer(shape=by_name) == answer(config=pk.Config(shape=by_name)) == 3
    assert answer(shape=["z=1,2", "a=1,2"]) == 3  # Other names go by their place.
    with pytest.raises(pk.PerfkitError, match="forward takes x, bias"):
        answer(config=pk.Config(shape=["z=1,2", "a=1,2"]))


def test_what_nvidias_providers_are_given(tmp_path):
    from perfkit.runtimes import onnx_graph, onnxruntime, threaded

    model = pk.load_model(as_onnx(tmp_path), task=TASK)
    graph = onnx_graph.prepared(model, [TASK._pixel_input(model.inputs[0])], "", cast_first=True)
    assert onnx.load_from_string(graph).graph.node[0].op_type == "Cast"
    cuda = dataclasses.replace(pk.devices("ort")[0], name="CUDA", full_name="CUDAExecutionProvider")
    properties = {"cudnn_conv_algo_search": "HEURISTIC", "session.x": 1}
    (_, options), _ = onnxruntime._providers(
        cuda, 0, pk.Config(precision="f32", properties=properties)
    )
    assert options == {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    assert onnxruntime._precision_of("CUDA", None) == threaded.TF32


def test_the_reason_for_a_fallback_is_kept(tmp_path, monkeypatch):
    import onnxruntime

    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    real = onnxruntime.InferenceSession._create_inference_session

    def create(self, providers, *rest):  # Only the provider is faked. The fallback is the real one.
        if "CUDA" in str(providers):
            self._fallback_providers = listed[1:]
            raise RuntimeError("libcudnn.so.9: cannot open shared object file")
        return real(self, providers, *rest)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", create)
    with pytest.warns(pk.PerfkitWarning, match="said: libcudnn"):
        pk.benchmark(as_onnx(tmp_path), runtime="onnxruntime", device="CUDA", max_frames=2)
