"""The OpenVINO runtime: from a model and a config to a compiled model."""

import pprint
from collections.abc import Sequence
from typing import Any

import openvino as ov
from openvino.preprocess import PrePostProcessor

from perfkit import artifacts
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, DeviceError, short_message, warn
from perfkit.engine.requests import auto_batch_of, ports_of
from perfkit.engine.tensors import PixelInput
from perfkit.models import ir
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.runtimes import codegen
from perfkit.runtimes.base import Runtime, Session, Timer
from perfkit.runtimes.device import Devices
from perfkit.runtimes.openvino import devices, preprocess, shares
from perfkit.runtimes.openvino.cache import CacheEntry, cache_lines
from perfkit.runtimes.openvino.devices import Target
from perfkit.runtimes.openvino.session import BatchingSession, OpenVINOSession

_PROPERTIES = {
    "precision": "INFERENCE_PRECISION_HINT",
    "streams": "NUM_STREAMS",
    "threads": "INFERENCE_NUM_THREADS",
}


class OpenVINO(Runtime):
    def devices(self) -> Devices:
        return devices.devices()

    def check(self, config: Config) -> None:
        for target in _candidates(config):
            devices.read_property(target.members[0], "FULL_DEVICE_NAME")

    def for_uneven_load(self, config: Config) -> Config:
        # An automatic batch would hold each frame until later ones have come.
        first = _candidates(config)[0]
        if first.mode == "BATCH":
            warn(
                f"Frames come at their own pace, so {first.members[0]} runs without {first.device}."
            )
            config = config.replace(device=first.members[0])
        if not any(name.startswith("GPU") for name in first.members):
            return config
        return config.replace(properties={"ALLOW_AUTO_BATCHING": False, **dict(config.properties)})

    def read(
        self, model: Model, pixels: Sequence[PixelInput], config: Config, reshapable: bool = False
    ) -> ov.Model:
        on_cpu = not reshapable and _by_rows_suits(_candidates(config)[0])
        steps = PrePostProcessor(model.to_openvino())
        by_port = {pixel.port: pixel for pixel in pixels}
        for index, port in enumerate(model.inputs):
            if port in by_port:
                preprocess.take_pixels(steps.input(index), by_port[port], on_cpu)
            elif port.dtype == "bf16":  # numpy has no such type.
                steps.input(index).tensor().set_element_type(ov.Type.f32)
        for index, port in enumerate(model.outputs):
            if port.dtype in ("bf16", "f16"):
                steps.output(index).tensor().set_element_type(ov.Type.f32)
        return steps.build()

    def compile(
        self,
        graph: ov.Model,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        layers: bool,
        timed: Timer,
    ) -> Session:
        notes: list[str] = []
        content = {
            "OpenVINO's version": ov.get_version(),
            "the weights": model.hash,
            "the input's shape": model.inputs,
            "the preprocessing": tuple(pixels),
        }

        def note(text: str) -> None:
            notes.append(warn(text))

        def attempt(target: Target, fell_back: bool) -> Session:
            for reason in filter(None, map(devices.why_unsupported, target.members)):
                note(reason)
            properties = _properties(config, target)
            properties |= {"PERF_COUNT": True} if layers else {}
            key = {**content, "the device": target.device, "the settings": properties}

            def compile_with(more: dict[str, str]) -> ov.CompiledModel:
                return shares.compile_model(graph, target, properties | more)

            # An entry is checked on inputs of the model's shape, so that must be known.
            cache = not any(port.dynamic for port in model.inputs) and config.cache
            entry = CacheEntry(cache, model.name, key, compile_with, note)
            try:
                compiled = entry.compile(model.size_bytes, timed)
                kind = BatchingSession if auto_batch_of(compiled) > 1 else OpenVINOSession
                session = kind(compiled, target, config, notes, fell_back, entry)
                if layers and target.mode == "HETERO":
                    session.place_layers(graph)
                return session
            except RuntimeError as error:
                advice = "Update its driver, or use the CPU"
                if target.members == ("CPU",) or config.properties:
                    advice = "Try the default settings, or a smaller batch or shape"
                if target.members == ("CPU",) and config.precision != "f32":
                    advice = "Try precision f32, the default settings, or a smaller batch or shape"
                raise DeviceError(
                    f"{target.device} could not compile {model.name}: {short_message(error)}. "
                    f"{advice}."
                ) from error

        *preferred, last = _candidates(config)
        for index, target in enumerate(preferred):
            try:
                return attempt(target, index > 0)
            except DeviceError as error:
                notes.append(warn(f"{error} perfkit went on to the next device."))
        if last.dropped:
            absent = ", ".join(last.dropped)
            notes.append(warn(f"There is no {absent} here, so {config.device} is {last.device}."))
        return attempt(last, bool(preferred or last.dropped))

    def properties(self, config: Config) -> dict[str, Any]:
        """What a program has to pass to `compile_model` for these settings."""
        return _properties(config, _candidates(config)[0])

    def code(self, model: Model, pixels: Sequence[PixelInput], run: Run) -> str:
        target = _candidates(run.config.replace(device=run.obtained.device))[0]
        model = model._as_file()
        if "restated" in model._metadata:  # The file itself would run into a fault of OpenVINO's.
            key, save = (model.hash, model.inputs), model.save
            folder = artifacts.cached(
                "restated", key, lambda to: save(to / "model.xml", fp16=False)
            )
            model = model._stored_at(folder / "model.xml")
        lines = ["import openvino as ov", "", "core = ov.Core()"]
        lines.append(f"model = core.read_model({codegen.path(model)})")
        if ports_of(ir.read(model.path).inputs, "input") != model.inputs:
            shapes = {index: list(port.dims) for index, port in enumerate(model.inputs)}
            lines.append(f"model.reshape({shapes})")
        if pixels:
            lines += preprocess.source(model, pixels, _by_rows_suits(target))
        settings = pprint.pformat(_properties(run.config, target), width=80, sort_dicts=False)
        lines += ["", "settings = " + settings.replace("\n", "\n" + " " * len("settings = "))]
        lines += cache_lines(run.obtained.cache_check)
        lines.append(f"compiled = core.compile_model(model, {run.obtained.device!r}, settings)")
        return codegen.queued(run, lines)


def _candidates(config: Config) -> list[Target]:
    """The targets to try, in order."""
    if config.device == "CPU" or (config.device is None and config.threads):
        return [Target("CPU", None, ("CPU",))]  # Without loading any other device's driver.
    if config.device or config.hint == "cumulative_throughput":
        return [devices.resolve(config.device or "AUTO", ir.core().available_devices)]
    return [Target(name, None, (name,)) for name in devices.preferred()]


def _by_rows_suits(target: Target) -> bool:
    """Those reshapes are quicker on the CPU, but hide the batch dimension from BATCH."""
    return target.members == ("CPU",) and target.mode != "BATCH"


def _properties(config: Config, target: Target) -> dict[str, Any]:
    properties: dict[str, Any] = {"PERFORMANCE_HINT": (config.hint or "latency").upper()}
    if config.requests and target.mode != "BATCH":
        # Otherwise the hint may plan streams and batches that so few requests never fill.
        properties["PERFORMANCE_HINT_NUM_REQUESTS"] = str(config.requests)
    if target.mode == "AUTO":
        # Otherwise the CPU serves while the accelerator compiles, and a run mixes the two.
        properties["ENABLE_STARTUP_FALLBACK"] = False
    if target.mode in ("AUTO", "MULTI", "HETERO") and any("GPU" in n for n in target.members):
        # These choose each request's device, so nothing can see to it that a batch is filled.
        properties["ALLOW_AUTO_BATCHING"] = False
    elif target.mode == "BATCH" or (config.hint == "throughput" and "GPU" in target.device):
        # Batches are always filled, but now and then OpenVINO notices that only at its time-out.
        properties["AUTO_BATCH_TIMEOUT"] = "50"
    by_device: dict[str, dict[str, str]] = {}
    for setting, name in _PROPERTIES.items():
        # INT8 lies in the model. Its few other layers keep the device's own precision.
        if (value := getattr(config, setting)) in (None, "int8"):
            continue
        takers = [
            member
            for member in target.members
            if name in devices.read_property(member, "SUPPORTED_PROPERTIES", default=())
        ]
        if not takers:
            raise ConfigError(f"{target.device} has no setting for {setting}. Leave it out.")
        for member in takers:
            by_device.setdefault(member, {})[name] = str(value)
    if target.mode in (None, "BATCH"):
        properties |= by_device.get(target.members[0], {})
    elif by_device:
        properties["DEVICE_PROPERTIES"] = by_device
    raw = {name: v if isinstance(v, bool) else str(v) for name, v in config.properties}
    if "CACHE_DIR" in raw:
        raise ConfigError("Give the cache's folder as cache=, not as the property CACHE_DIR.")
    return properties | raw
