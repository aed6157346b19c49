"""A compiled model and its `AsyncInferQueue`."""

import contextlib
from collections.abc import Callable
from typing import Any

import openvino as ov

from perfkit.config import Config
from perfkit.errors import ConfigError, DeviceError, gist, warn
from perfkit.models import reading, shapes
from perfkit.results.run import Obtained
from perfkit.runtimes.openvino import listing
from perfkit.runtimes.openvino.targets import Target, same_device
from perfkit.runtimes.session import Session
from perfkit.tables import size
from perfkit.tensors import MAX_INPUT_BYTES, Array


class OpenVINOSession(Session):
    def __init__(
        self,
        compiled: ov.CompiledModel,
        target: Target,
        config: Config,
        notes: list[str],
        fell_back: bool,
    ) -> None:
        self._compiled, self._target, self._config = compiled, target, config
        self.notes, self._fell_back = notes, fell_back
        self._ports = reading.ports(compiled.inputs, "input")
        self.requests = config.requests or self._read("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
        if (total := self.requests * shapes.input_bytes(self._ports)) > MAX_INPUT_BYTES:
            raise ConfigError(
                f"{self.requests} requests would take {size(total)} of inputs; the limit is "
                f"{size(MAX_INPUT_BYTES)}. Use fewer requests, or a smaller batch."
            )
        self._queue = ov.AsyncInferQueue(compiled, self.requests)
        self._pool = [self._queue[index] for index in range(self.requests)]
        self.obtained()

    def _read(self, name: str) -> Any:
        try:
            return listing.plain(self._compiled.get_property(name))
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
            fell_back=self._note_fallback(devices) or self._fell_back,
            inputs=tuple(map(str, self._ports)),
        )
        for name in ("precision", "streams", "threads"):
            asked, got = getattr(self._config, name), getattr(obtained, name)
            if asked and got and asked != got and len(devices) == 1:
                self._note(f"Asked for {name} {asked}, but {devices[0]} gave {got}.")
        if obtained.precision in ("bf16", "f16") and devices == ("CPU",):
            native = listing.read_property("CPU", "OPTIMIZATION_CAPABILITIES", default=())
            if {"bf16": "BF16", "f16": "FP16"}[obtained.precision] not in native:
                self._note(
                    f"This CPU has no {obtained.precision} instructions, so OpenVINO emulates "
                    "them, which is usually slower than f32."
                )
        return obtained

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
            name: listing.read_property(name, "FULL_DEVICE_NAME", default=name).strip()
            for name in self._devices()
        }

    def inputs(self, request: int) -> list[Array]:
        return [tensor.data for tensor in self._pool[request].input_tensors]

    def outputs(self, request: int) -> list[Array]:
        return [tensor.data.copy() for tensor in self._pool[request].output_tensors]

    def infer(self) -> None:
        self._call(self._pool[0].infer, share_outputs=True)

    def on_done(self, callback: Callable[[Any], None]) -> None:
        self._queue.set_callback(lambda _, token: callback(token))

    def acquire(self) -> int:
        return self._call(self._queue.get_idle_request_id)

    def submit(self, token: Any) -> None:
        self._call(self._queue.start_async, userdata=token)

    def wait(self) -> None:
        self._call(self._queue.wait_all)

    def _call(self, function: Callable[..., Any], **keywords: Any) -> Any:
        try:
            return function(**keywords)
        except RuntimeError as error:
            raise DeviceError(
                f"Inference failed on {self._target.device}: {gist(error)}. If the model needs "
                "meaningful inputs, pass them with inputs=; otherwise try another device."
            ) from error

    def close(self) -> None:
        # Dropping a busy queue can deadlock, and wait_all stops at the first failed request.
        for request in self._pool:
            with contextlib.suppress(RuntimeError):
                request.wait()
        # The callback may refer to this session from C++, where the collector cannot see it.
        self._pool, self._queue, self._compiled = [], None, None
