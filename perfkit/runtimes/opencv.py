"""The adapter for OpenCV's DNN module."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from perfkit.config import Config
from perfkit.engine.errors import ModelError, short_message, warn
from perfkit.engine.tensors import Array, PixelInput
from perfkit.machine import cpu
from perfkit.models.model import Model
from perfkit.results.profile import Layer
from perfkit.results.run import Run
from perfkit.runtimes import codegen, onnx_graph, threaded
from perfkit.runtimes.base import Runtime, Session, Timer
from perfkit.runtimes.device import Device, Devices
from perfkit.runtimes.onnx_graph import as_onnx

# Each device's backend, and its target for each precision.
_TARGETS = {
    "CPU": ("OPENCV", {"f32": "CPU"}),
    "OPENCL": ("OPENCV", {"f32": "OPENCL", "f16": "OPENCL_FP16"}),
    "CUDA": ("CUDA", {"f32": "CUDA", "f16": "CUDA_FP16"}),
}
_NO_OPENCL = "OpenCV 5 lists OPENCL, but runs every model on the CPU. Use the runtime openvino."
_ADVICE = "CUDA takes a build of OpenCV of your own, and OPENCL a driver; see docs/runtimes.md."


def _constant(kind: str, name: str) -> int:
    return getattr(cv2.dnn, f"DNN_{kind}_{name}")


class OpenCV(Runtime):
    def devices(self) -> Devices:
        return Devices(tuple(self._present(_TARGETS)), ())

    def _present(self, names: Any) -> list[Device]:
        found = []
        for name in names:
            backend, targets = _TARGETS[name]
            offered = cv2.dnn.getAvailableTargets(_constant("BACKEND", backend))
            if precisions := [p for p, t in targets.items() if _constant("TARGET", t) in offered]:
                full_name = f"OpenCV {cv2.__version__}, {name}"
                device = threaded.describe("opencv", name, full_name, precisions, cpu.cores())
                if name == "OPENCL" and int(cv2.__version__.partition(".")[0]) >= 5:
                    device = dataclasses.replace(device, unsupported=_NO_OPENCL)
                found.append(device)
        return found

    def _pick(self, config: Config) -> Device:
        return threaded.pick(config, self._present(_TARGETS), _ADVICE)

    def check(self, config: Config) -> None:
        self._pick(config)

    def read(self, model: Model, pixels: Sequence[PixelInput], config: Config) -> bytes:
        return onnx_graph.prepared(model, (), "OpenCV DNN")

    def compile(
        self,
        graph: bytes,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        layers: bool,
        timed: Timer,
    ) -> Session:
        device = self._pick(config)
        try:
            with timed():
                return _Session(graph, model, pixels, config, device)
        except cv2.error as error:
            raise ModelError(
                f"OpenCV DNN cannot run {model.name}: {short_message(error)}. "
                "It knows fewer operators than the other runtimes; try onnxruntime."
            ) from error

    def code(self, model: Model, pixels: Sequence[PixelInput], run: Run) -> str:
        model = as_onnx(model, "OpenCV DNN")
        backend, targets = _TARGETS[run.obtained.device or "CPU"]
        target = targets[run.config.precision or "f32"]
        lines = [
            "import cv2",
            f"cv2.setNumThreads({codegen.threads(run) or -1})",
            "def make_stream():",
            f"    net = cv2.dnn.readNetFromONNX({codegen.path(model)})",
            f"    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_{backend})",
            f"    net.setPreferableTarget(cv2.dnn.DNN_TARGET_{target})",
            "    def infer():",
            f"        for name, values in zip({[port.name for port in model.inputs]}, inputs):",
            "            net.setInput(values, name)",
            "        return net.forward(net.getUnconnectedOutLayersNames())",
            "    return infer",
        ]
        return codegen.pooled(model, run, lines)


class _Session(threaded.PooledSession):
    def __init__(
        self,
        graph: bytes,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        device: Device,
    ) -> None:
        layout = threaded.Layout.of(config, device.name == "CPU", cpu.cores())
        # The process has one pool of threads, for one net at a time.
        if layout.streams > 1 and layout.threads:
            layout = threaded.Layout(layout.hint, layout.streams, 1, layout.requests)
        super().__init__(threaded.taken_as(model, pixels), layout, device)
        self._model, self._threads_before = model, cv2.getNumThreads()
        self._pixels = {model.inputs.index(pixel.port): pixel for pixel in pixels}
        self._outputs = [port.name for port in model.outputs]
        self.facts["precision"] = precision = config.precision or "f32"
        backend, targets = _TARGETS[device.name]
        # Where there is still a choice, only the older engine heeds the target.
        classic = device.name != "CPU" and hasattr(cv2.dnn, "ENGINE_CLASSIC")
        engine = [cv2.dnn.ENGINE_CLASSIC] if classic else []  # type: ignore[attr-defined]
        self._nets = []
        for _ in range(layout.streams):  # A net cannot be called from two threads.
            net = cv2.dnn.readNetFromONNX(np.frombuffer(graph, np.uint8), *engine)
            if device.name != "CPU":
                net.setPreferableBackend(_constant("BACKEND", backend))
                net.setPreferableTarget(_constant("TARGET", targets[precision]))
            self._nets.append(net)
        self._checked = device.name == "CPU"

    def run(self, stream: int, request: int, values: Sequence[Array]) -> Sequence[Array]:
        if self.layout.threads and cv2.getNumThreads() != self.layout.threads:
            cv2.setNumThreads(self.layout.threads)
        net = self._nets[stream]
        for index, (port, value) in enumerate(zip(self._model.inputs, values, strict=True)):
            net.setInput(
                self._pixels[index].apply(value) if index in self._pixels else value, port.name
            )
        results = net.forward(self._outputs)
        if not self._checked:
            self._checked = True
            self._note_target(net.dump())
        return results

    def _note_target(self, description: str) -> None:
        """OpenCV settles on a target in the first call, and only its dump says which."""
        used = set(re.findall(r"(?:OCV|CUDA)/(\w+)", description))
        if "main_graph" in description and self.device.name == "OPENCL":
            used = {"CPU"}  # OpenCV 5's graph engine has no OpenCL target.
        if not used:
            self.notes.append(
                f"This OpenCV does not tell whether it really used {self.device.name}."
            )
        elif used <= {"CPU"}:
            self.facts = {"execution_devices": ("CPU",), "precision": "f32", "fell_back": True}
            self.notes.append(warn(f"OpenCV did not use {self.device.name}, and ran on the CPU."))
        elif not any("FP16" in target for target in used):
            self.facts["precision"] = threaded.TF32 if self.device.name == "CUDA" else "f32"

    def layers(self, passes: int) -> list[Layer]:
        net, found = self._nets[0], []
        for _ in range(passes):
            self.infer()
            ticks = np.ravel(net.getPerfProfile()[1]) * 1e3 / cv2.getTickFrequency()
            (device,) = self.facts["execution_devices"]
            found += [
                Layer(name, net.getLayer(name).type, float(ms), device, self.facts["precision"])
                for name, ms in zip(net.getLayerNames(), ticks, strict=False)
                if ms
            ]
        return found

    def close(self) -> None:
        super().close()
        cv2.setNumThreads(self._threads_before)
        self._nets = []


RUNTIME = OpenCV()
