"""Each runtime's calls and devices. What cannot be installed here has a stand-in."""

import shutil
import sys
from pathlib import Path

import pytest

import perfkit as pk
from tests import makers

INPUT = "import numpy; x = numpy.ones((2, 3, 8, 8), 'f4')\n"
TORCH = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)
    def forward(self, x):
        return self.b(self.a(x))
m, x = Net(), torch.from_numpy(x)
"""


@pytest.fixture
def onnx_file(write):
    from onnx import parser, save

    graph = "m (float[2,3,8,8] x) => (float[2,3,8,8] y) { y = Relu(x) }"
    save(parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {graph}'), "m.onnx")


@pytest.fixture
def stand_ins(write, tmp_path):
    """In a folder that counts as installed, so that they are libraries and not the user's files."""
    shutil.copytree(Path(__file__).with_name("stand_ins"), tmp_path / "site-packages")
    return "import sys, time; sys.path.insert(0, 'site-packages')\n"


@pytest.mark.parametrize(
    ("runtime", "start"),
    [
        ("onnxruntime", "import onnxruntime; s = onnxruntime.InferenceSession('m.onnx')\n"
         "call = lambda: s.run(None, {'x': x})"),
        ("opencv", "import cv2; n = cv2.dnn.readNet('m.onnx')\n"
         "call = lambda: (n.setInput(x), n.forward())"),
        ("torch", TORCH + "call = lambda: m(torch.nn.Identity()(x))"),
        ("torch", TORCH + "call = lambda: m.forward(x)"),
        ("torch", TORCH + "c = torch.compile(m, fullgraph=True, backend='eager')\n"
         "call = lambda: c(x)"),
        ("torch", TORCH + "c = torch.compile(lambda x: m(x), fullgraph=True, backend='eager')\n"
         "call = lambda: c(x)"),
    ],
    ids=["onnxruntime", "opencv", "torch", "forward", "compiled", "compiled function"],
)  # fmt: skip
def test_a_runtime_counts_its_frames_as_one_model(runtime, start, write, onnx_file):
    pytest.importorskip({"opencv": "cv2"}.get(runtime, runtime))
    found = pk.diagnose(write(f"{INPUT}{start}\nfor _ in range(5): call()", ""))
    assert found.status == "ok" and not [note for note in found.notes if "Some calls" in note]
    assert [model["runtime"] for model in found.models] == [runtime] and found.frames == 10


@pytest.mark.skipif(makers.has_nvidia_driver(), reason="CUDA would run.")
@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ("CUDA", "import onnxruntime as ort\n"
         "ways = ['CUDAExecutionProvider', 'CPUExecutionProvider']\n"
         "s = ort.InferenceSession('m.onnx', providers=ways)  # here\n"
         "call = lambda: s.run(None, {'x': x})"),
        ("CUDA", "import onnxruntime as ort\n"
         "s = ort.InferenceSession('m.onnx', providers=['CUDAExecutionProvider'])  # here\n"
         "t = ort.InferenceSession('m.onnx')\n"
         "call = lambda: (s.run(None, {'x': x}), t.run(None, {'x': x}))"),
        ("CUDA", "import cv2\nn = cv2.dnn.readNet('m.onnx')\nn.setPreferableBackend(5)\n"
         "n.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA)  # here\n"
         "call = lambda: (n.setInput(x), n.forward())"),
        ("NPU", "from openvino import Core\ntry: c = Core().compile_model('m.onnx', 'NPU')  # here"
         "\nexcept RuntimeError: c = Core().compile_model('m.onnx', 'CPU')\ncall = lambda: c(x)"),
        ("NPU", "import openvino\nc = openvino.compile_model('m.onnx', 'AUTO:NPU,CPU')  # here\n"
         "call = lambda: c(x)"),
        ("CUDA", TORCH + "try: m.to('cuda')  # here\nexcept Exception: pass\ncall = lambda: m(x)"),
    ],
    ids=["onnxruntime", "opened twice", "opencv", "openvino", "auto", "torch"],
)  # fmt: skip
def test_a_device_that_did_not_run_is_the_first_finding(asked, text, write, onnx_file, marked):
    loop = "for _ in range(20): call(); __import__('time').sleep(0.03)"
    found = pk.diagnose(write(f"{INPUT}{text}\n{loop}", ""))
    first, pause = found.findings
    assert (first.cause, first.line, pause.stage) == ("fallback", marked(), "a pause")
    assert f"asks for {asked}, but" in found.verdict and "ran on CPU" in first.evidence


@pytest.mark.parametrize(
    "call",
    [
        "net.infer({'x': x})",
        "net.requests[1].infer(inputs={'x': x})",
        "net.start_async(0, {'x': x}).wait(-1)",
        "net.requests[1].async_infer({'x': x}); net.requests[1].wait()",
    ],
)
def test_openvinos_inference_engine_is_a_runtime_too(call, write, onnx_file, need, marked):
    older = Path(sys.prefix, "openvino-2023")
    if sys.platform != "linux":
        pytest.skip("That release is installed for Linux only.")
    need(older.is_dir(), f"an environment with OpenVINO 2023 at {older}")
    script = f"""
        from openvino.inference_engine import IECore
        ie = IECore()
        graph = ie.read_network(model="m.onnx")
        try: net = ie.load_network(graph, "MYRIAD")  # here
        except RuntimeError: net = ie.load_network(network=graph, device_name="CPU", num_requests=2)
        for _ in range(5): {call}
    """
    found = pk.diagnose(write(script, INPUT), python=older)
    (model,) = found.models
    assert (model["name"], model["device"], found.frames) == ("m.onnx", "CPU", 10)
    assert found["fallback"].line == marked() and "asks for MYRIAD" in found.verdict


def test_painting_a_window_is_no_pause(write, stand_ins):
    """The OpenCV that perfkit installs has no windows, so its waitKey is replaced."""
    script = """
        import cv2
        for _ in range(15):
            infer()
            cv2.waitKey({})
    """
    start = write("", name="start.py")
    start = stand_ins + "import windows\n" + Path(start).read_text()
    quick, slow = (pk.diagnose(write(script.format(ms), start)) for ms in (1, 300))
    assert [each.stage for each in quick] == ["showing the window"]
    assert slow.findings[0].stage == "a pause" and slow.findings[0].cost > 0.75


TENSORRT = {
    "pycuda": """
        import pycuda.driver as cuda
        stream = cuda.Stream()
        def frame():
            cuda.memcpy_htod_async(0, 0, stream)
            context.execute_async_v2(bindings=[0], stream_handle=stream.handle)
            cuda.memcpy_dtoh_async(0, 0, stream)
            stream.synchronize()
    """,
    "cuda-python": """
        from cuda import cudart
        def frame():
            cudart.cudaMemcpyAsync(0, 0, 8, 1, 7)
            context.execute_async_v3(7)
            cudart.cudaMemcpyAsync(0, 0, 8, 2, 7)
            cudart.cudaStreamSynchronize(7)
    """,
    "blocking": """
        import pycuda.driver as cuda
        def frame():
            cuda.memcpy_htod(0, 0)
            context.execute_v2([0])
            cuda.memcpy_dtoh(0, 0)
    """,
}
ENGINE = """import tensorrt
context = tensorrt.Runtime().deserialize_cuda_engine(b"").create_execution_context()
"""


@pytest.mark.parametrize("way", TENSORRT)
def test_tensorrt_is_timed_up_to_its_synchronise_and_its_copies_apart(way, write, stand_ins):
    """The stand-in's inference takes 60 ms, and each copy 20."""
    script = write(TENSORRT[way], stand_ins + ENGINE)
    found = pk.diagnose(f"{script}:frame", causes="slow-line", seconds=2.5)
    copies = sum(part["share"] for part in found.shares if part["stage"].startswith("copying"))
    (model,) = found.models
    assert model["runtime"] == "tensorrt"
    assert (model["share"], copies) == pytest.approx((0.6, 0.4), abs=0.15), found


def test_nothing_waits_for_the_device_while_a_graph_is_captured(write, stand_ins):
    script = """
        from cuda import cudart
        cudart.cudaStreamBeginCapture(7, 0)
        cudart.cudaMemcpyAsync(0, 0, 8, 1, 7)
        context.execute_async_v3(7)
        cudart.cudaMemcpyAsync(0, 0, 8, 2, 7)
        cudart.cudaStreamEndCapture(7)
    """
    assert pk.diagnose(write(script, stand_ins + ENGINE)).status == "ok"
