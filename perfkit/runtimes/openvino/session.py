"""A compiled model and its `AsyncInferQueue`."""

import contextlib
import dataclasses
from typing import Any

import openvino as ov

from perfkit.config import Config
from perfkit.engine.errors import warn
from perfkit.engine.requests import BatchingRequests, OpenVINORequests, ports_of
from perfkit.machine.monitor import Accelerator
from perfkit.models import ir, shapes
from perfkit.results.profile import Layer
from perfkit.results.run import DevicePart, Obtained
from perfkit.runtimes.base import Session
from perfkit.runtimes.openvino import shares
from perfkit.runtimes.openvino.cache import CacheEntry
from perfkit.runtimes.openvino.devices import Target, pci_address, plain, read_property, same_device


class OpenVINOSession(OpenVINORequests, Session):
    def __init__(
        self,
        compiled: ov.CompiledModel,
        target: Target,
        config: Config,
        notes: list[str],
        fell_back: bool,
        entry: CacheEntry,
    ) -> None:
        self._compiled, self._target, self._config = compiled, target, config
        self.notes, self._fell_back, self._entry = notes, fell_back, entry
        self._ports = ports_of(compiled.inputs, "input")
        requests = config.requests or self._read("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
        shapes.check_requests(self._ports, requests)
        self._placed: dict[str, str] = {}
        super().__init__(compiled, target.device, requests)
        if self.requests > requests:
            self._note(f"A batch takes {self.auto_batch} requests, so there are {self.requests}.")
        self.obtained()

    def _read(self, name: str) -> Any:
        try:
            return plain(self._compiled.get_property(name))
        except (RuntimeError, TypeError):
            return None

    def _devices(self) -> tuple[str, ...]:
        names = self._read("EXECUTION_DEVICES") or self._target.members
        names = [names] if isinstance(names, str) else names
        return tuple(dict.fromkeys(name.strip("()") for name in names if name != "BATCH"))

    def _each(self, name: str) -> list[Any]:
        """A property's value on each device. AUTO and its kin only pass them on."""
        if (value := self._read(name)) is not None:
            return [value]
        by_device = self._read("DEVICE_PROPERTIES") or {}
        return [values[name] for values in by_device.values() if name in values]

    def obtained(self) -> Obtained:
        devices = self._devices()
        hints = self._each("PERFORMANCE_HINT")
        counts = [sum(map(int, self._each(n))) for n in ("NUM_STREAMS", "INFERENCE_NUM_THREADS")]
        obtained = Obtained(
            device=self._target.device,
            execution_devices=devices,
            hint=str(hints[0]).lower() if hints else None,
            precision="+".join(dict.fromkeys(self._each("INFERENCE_PRECISION_HINT"))) or None,
            streams=counts[0] or None,
            threads=counts[1] or None,
            requests=self.requests,
            from_cache=bool(self._read("LOADED_FROM_CACHE")),
            cache_miss=None if self._read("LOADED_FROM_CACHE") else self._entry.miss,
            cache_unusable=self._entry.unusable,
            cache_check=self._entry.checked,
            fell_back=self._note_fallback(devices) or self._fell_back,
            inputs=tuple(map(str, self._ports)),
            auto_batch=self.auto_batch if self.auto_batch > 1 else None,
            by_device=tuple(map(self._part, devices)) if len(devices) > 1 else (),
        )
        if self._target.mode == "BATCH" and self.auto_batch == 1:
            self._note(
                f"{self._target.device} did not batch: it needs a size, as in BATCH:CPU(4), and a "
                "model whose outputs all start with the batch. Try batch= instead."
            )
        for name in ("precision", "streams", "threads"):
            asked, got = getattr(self._config, name), getattr(obtained, name)
            if asked not in (None, "int8") and got and asked != got and len(devices) == 1:
                self._note(f"Asked for {name} {asked}, but {devices[0]} gave {got}.")
        if obtained.precision in ("bf16", "f16") and devices == ("CPU",):
            native = read_property("CPU", "OPTIMIZATION_CAPABILITIES", default=())
            if {"bf16": "BF16", "f16": "FP16"}[obtained.precision] not in native:
                self._note(
                    f"This CPU has no {obtained.precision} instructions, so OpenVINO emulates "
                    "them, which is usually slower than f32."
                )
                return dataclasses.replace(obtained, emulated=True)
        return obtained

    def _part(self, name: str) -> DevicePart:
        told = (self._read("DEVICE_PROPERTIES") or {}).items()
        own: dict[str, Any] = next((v for key, v in told if same_device(key, name)), {})
        streams = int(own.get("NUM_STREAMS", 0)) or None
        return DevicePart(name, own.get("INFERENCE_PRECISION_HINT"), streams)

    def accelerators(self) -> list[Accelerator]:
        others = (name for name in self._devices() if name != "CPU")
        return [Accelerator(name[:3], pci_address(name)) for name in others]

    def _note_fallback(self, devices: tuple[str, ...]) -> bool:
        mode, members = self._target.mode, self._target.members
        unused = [m for m in members if not any(same_device(m, name) for name in devices)]
        if mode == "MULTI" or (mode == "AUTO" and self._config.hint == "cumulative_throughput"):
            skipped = [name for name in unused if name != "CPU"]
        elif self._target.device == "AUTO":
            skipped = unused if devices == ("CPU",) else []
        else:
            skipped = [members[0]] if mode and members[0] in unused else []
        if skipped:
            self._note(
                f"{mode} fell back to {', '.join(devices)} and did not use {', '.join(skipped)}. "
                f"Ask for {skipped[0]} alone to see whether it can run this model."
            )
        return bool(skipped)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(warn(text))

    def device_names(self) -> dict[str, str]:
        return {
            name: read_property(name, "FULL_DEVICE_NAME", default=name).strip()
            for name in self._devices()
        }

    def layers(self, passes: int) -> list[Layer]:
        precisions, devices, found = {}, self._devices(), []
        with contextlib.suppress(RuntimeError):
            for op in self._compiled.get_runtime_model().get_ops():
                if "runtimePrecision" in op.rt_info:
                    precisions[op.friendly_name] = op.rt_info["runtimePrecision"].astype(str)
        for _ in range(passes):
            self.infer()
            found += [
                Layer(
                    name=info.node_name,
                    kind=info.node_type,
                    ms=info.real_time.total_seconds() * 1e3,
                    device=devices[0] if len(devices) == 1 else self._placed.get(info.node_name),
                    precision=_precision_of(info.exec_type) or precisions.get(info.node_name),
                    kernel=info.exec_type,
                )
                for info in self._pool[0].profiling_info
                if info.status == ov.ProfilingInfo.Status.EXECUTED
            ]
        return found

    def drivers(self) -> dict[str, str]:
        found = {
            name: read_property(name, f"{name[:3]}_DRIVER_VERSION", default="")
            for name in self._devices()
            if name != "CPU"
        }
        return {name: str(version) for name, version in found.items() if version}

    def place_layers(self, graph: ov.Model) -> None:
        """Learn which device HETERO gave each layer. Its profile does not say."""
        self._placed = dict(ir.core().query_model(graph, self._target.device))

    def check_cache(self) -> None:
        with shares.log_of(self._target, self._config.hint):
            self._entry.check(self._compiled, self._inputs[0])

    def close(self) -> None:
        with shares.log_of(self._target, self._config.hint) as log:
            super().close()
        self.shares = shares.read(log) or self.shares


class BatchingSession(OpenVINOSession, BatchingRequests):
    """The session of a device that batches requests by itself."""


def _precision_of(kernel: str) -> str | None:
    """A kernel's name ends in what it computes in. The graph gives FP16 weights' type instead."""
    ending = kernel.rpartition("_")[2].lower()
    names = {"f32": "f32", "fp32": "f32", "f16": "f16", "fp16": "f16", "bf16": "bf16"}
    return "int8" if ending in ("i8", "u8") else names.get(ending)
