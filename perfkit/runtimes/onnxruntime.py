"""The ONNX Runtime adapter. Each execution provider that is installed is a device."""

import contextlib
import dataclasses
import hashlib
import io
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

from perfkit.config import Config
from perfkit.engine.errors import DeviceError, short_message, warn
from perfkit.engine.tensors import Array, PixelInput
from perfkit.machine import cpu
from perfkit.models.model import Model
from perfkit.paths import home
from perfkit.results.profile import Layer
from perfkit.results.run import Run
from perfkit.runtimes import codegen, onnx_graph, threaded
from perfkit.runtimes.base import Runtime, Session, Timer, captured
from perfkit.runtimes.device import Device, Devices
from perfkit.runtimes.onnx_graph import as_onnx

ort.disable_telemetry_events()

_CPU = "CPUExecutionProvider"
_NVIDIA = ("CUDA", "TENSORRT")
_ADVICE = (
    'For CUDA: pip uninstall onnxruntime, then pip install "onnxruntime-gpu[cuda,cudnn]". '
    "TENSORRT needs TensorRT too."
)


def _name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").upper()


class OnnxRuntime(Runtime):
    def devices(self) -> Devices:
        # Azure's provider calls a web service for operators of its own, and runs no model.
        return Devices(tuple(d for d in reversed(self._providers()) if d.name != "AZURE"), ())

    def _providers(self) -> list[Device]:
        found = []
        for provider in ort.get_available_providers():
            name = _name(provider)
            precisions = ("f32", "f16") if name == "TENSORRT" else ("f32",)
            found.append(threaded.describe("onnxruntime", name, provider, precisions, cpu.cores()))
        return found

    def _pick(self, config: Config) -> tuple[Device, int]:
        name, _, index = (config.device or "").partition(":")
        if name not in _NVIDIA or not index.isdecimal():
            name, index = config.device or "", "0"
        has = ("properties", "cache") if name == "TENSORRT" else ("properties",)
        device = threaded.pick(config.replace(device=name or None), self._providers(), _ADVICE, has)
        return device, int(index)

    def check(self, config: Config) -> None:
        if self._pick(config)[0].name in _NVIDIA:
            ort.preload_dlls()  # Otherwise it does not find the libraries that pip installed.

    def read(self, model: Model, pixels: Sequence[PixelInput], config: Config) -> bytes:
        cast_first = self._pick(config)[0].name == "TENSORRT"
        return onnx_graph.prepared(model, pixels, "ONNX Runtime", cast_first)

    def compile(
        self,
        graph: bytes,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        layers: bool,
        timed: Timer,
    ) -> Session:
        device, index = self._pick(config)
        try:
            with timed():
                return _Session(graph, model, pixels, config, device, index, layers)
        except Exception as error:
            if not type(error).__module__.startswith(("onnxruntime", "builtins")):
                raise
            raise DeviceError(
                f"ONNX Runtime could not load {model.name} on {device.name}: "
                f"{short_message(error)}. "
                "Try the runtime openvino, or export the model again."
            ) from error

    def code(self, model: Model, pixels: Sequence[PixelInput], run: Run) -> str:
        model = as_onnx(model, "ONNX Runtime")
        device, index = self._pick(run.config.replace(device=run.obtained.device))
        lines = [
            "import onnxruntime as ort",
            *(["ort.preload_dlls()"] if device.name in _NVIDIA else []),
            "def make_stream():",
            "    options = ort.SessionOptions()",
            f"    options.intra_op_num_threads = {codegen.threads(run)}",
            f"    providers = {_providers(device, index, run.config.replace(cache=False))}",
            f"    session = ort.InferenceSession({codegen.path(model)}, options, providers)",
            f"    feed = dict(zip({[port.name for port in model.inputs]}, inputs))",
            "    return lambda: session.run(None, feed)",
        ]
        return codegen.pooled(model, run, lines)


def _providers(device: Device, index: int, config: Config, graph: bytes = b"") -> list[Any]:
    options: dict[str, Any] = {"device_id": index} if index else {}
    exact = {"use_tf32": "0"} if config.precision == "f32" else {}
    chain = [(device.full_name, options)] if device.name != "CPU" else []
    if device.name == "CUDA":
        options |= exact
    if device.name == "TENSORRT":
        chain.append(("CUDAExecutionProvider", options | exact))
        options["trt_fp16_enable"] = config.precision == "f16"
        if config.cache:  # TensorRT's own cache does not notice new weights or a new scaling.
            root = home() / "compiled" if config.cache is True else Path(config.cache)
            folder = root / f"tensorrt-{ort.__version__}-{hashlib.sha256(graph).hexdigest()[:24]}"
            folder.mkdir(parents=True, exist_ok=True)
            options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
    options |= {key: value for key, value in _texts(config).items() if not _is_entry(key, device)}
    return [*chain, _CPU]


def _texts(config: Config) -> dict[str, str]:
    return {key: str(int(v) if isinstance(v, bool) else v) for key, v in config.properties}


def _is_entry(key: str, device: Device) -> bool:
    """Whether a property is for the session, as `session.x` is, and not for the provider."""
    return "." in key or device.name == "CPU"


def _precision_of(device: str, asked: str | None) -> str | None:
    if device == "COREML":  # It chooses for each layer, mostly f16, and does not tell.
        return None
    may_round = (device == "CUDA" and not asked) or (device == "TENSORRT" and asked != "f16")
    return threaded.TF32 if may_round else asked or "f32"


class _Session(threaded.PooledSession):
    def __init__(
        self,
        graph: bytes,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        device: Device,
        index: int,
        layers: bool,
    ) -> None:
        layout = threaded.Layout.of(config, device.name == "CPU", cpu.cores())
        super().__init__(threaded.taken_as(model, pixels), layout, device)
        options = ort.SessionOptions()
        options.log_severity_level = 4  # Its errors come as exceptions too.
        options.intra_op_num_threads = layout.threads or 0
        # Its threads otherwise spin on after a run, on cores that something else is waiting for.
        entries = {
            "session.force_spinning_stop": "1",
            "session.record_ep_graph_assignment_info": "1",
        }
        for key, value in (entries | _texts(config)).items():
            if _is_entry(key, device):
                options.add_session_config_entry(key, value)
        self._folder = tempfile.TemporaryDirectory(prefix="perfkit-") if layers else None
        if self._folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._folder.name, "profile"))
        providers = _providers(device, index, config, graph)
        # Calls to one session share its pool of threads, so streams with threads get one each.
        count = layout.streams if (layout.threads or 1) > 1 else 1
        # It falls back inside the constructor, and only prints why: from Python, or natively.
        said = io.StringIO()
        with contextlib.ExitStack() as stack:
            logged = []
            if device.name != "CPU":
                logged = stack.enter_context(captured(2, "onnxruntime"))
                stack.enter_context(contextlib.redirect_stdout(said))
            self._sessions = [ort.InferenceSession(graph, options, providers) for _ in range(count)]
        reasons = [*re.findall(r"(?s)EP Error ([^*].*?) when using", said.getvalue()), *logged]
        for session in self._sessions:
            session.disable_fallback()
        self._names = [port.name for port in self._sessions[0].get_inputs()]
        self._note_placement(reasons)
        if not self.facts.get("fell_back"):
            self.facts["precision"] = _precision_of(device.name, config.precision)
        if index:
            self.device = dataclasses.replace(device, name=f"{device.name}:{index}")

    def _note_placement(self, reasons: Sequence[str]) -> None:
        session, wanted = self._sessions[0], self.device.name
        if wanted == "CPU":
            return
        placed: dict[str, list[str]] = defaultdict(list)
        with contextlib.suppress(AttributeError):  # Older versions tell only in a profile.
            for part in session.get_provider_graph_assignment_info():
                placed[_name(part.ep_name)] += [node.op_type for node in part.get_nodes()]
        used = tuple(placed or map(_name, session.get_providers()[:1]))
        self.facts |= {"execution_devices": used, "fell_back": wanted not in used}
        if wanted not in used:
            note = f"{wanted} took no node of the model, which ran on {', '.join(used)}."
            if reasons:
                note += f" ONNX Runtime said: {short_message(reasons[0].rpartition('] ')[2])}."
            self.notes.append(warn(note))
        elif left := placed.get("CPU"):
            kinds = ", ".join(sorted(set(left)))
            self.notes.append(
                warn(f"{len(left)} node(s) fell back from {wanted} to the CPU: {kinds}.")
            )

    def run(self, stream: int, request: int, values: Sequence[Array]) -> Sequence[Array]:
        session = self._sessions[stream % len(self._sessions)]
        return session.run(None, dict(zip(self._names, values, strict=True)))

    def layers(self, passes: int) -> list[Layer]:
        for _ in range(passes):
            self.infer()
        events = json.loads(Path(self._sessions[0].end_profiling()).read_text(encoding="utf-8"))
        # A GPU's node events time only the launch of its kernels.
        timed = not self.accelerators()
        return [
            Layer(
                name=event["name"].removesuffix("_kernel_time"),
                kind=event["args"]["op_name"],
                ms=event["dur"] / 1e3 if timed else 0.0,
                device=_name(event["args"].get("provider", "")) or None,
                precision=_precision(event["args"].get("output_type_shape")),
            )
            for event in events
            if event.get("cat") == "Node" and event["name"].endswith("_kernel_time")
        ]

    def close(self) -> None:
        super().close()
        self._sessions = []
        if self._folder:
            self._folder.cleanup()


def _precision(outputs: Any) -> str | None:
    name = next(iter(outputs[0]), None) if outputs else None
    return {"float": "f32", "float16": "f16"}.get(name or "", name)


RUNTIME = OnnxRuntime()
