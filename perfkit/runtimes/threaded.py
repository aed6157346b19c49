"""Requests for runtimes that only have a blocking call: one thread for each stream."""

import queue
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit.config import Config
from perfkit.engine.errors import ConfigError, DeviceError, short_message
from perfkit.engine.requests import MAX_SPARES
from perfkit.engine.tensors import Array, PixelInput, Port
from perfkit.machine.monitor import Accelerator
from perfkit.models import shapes
from perfkit.models.model import Model
from perfkit.results.run import Obtained
from perfkit.runtimes.base import Session
from perfkit.runtimes.device import Device


@dataclass(frozen=True)
class Layout:
    """How a device is shared out. `threads` is for each stream, and `None` off the CPU."""

    hint: str
    streams: int
    threads: int | None
    requests: int

    @classmethod
    def of(cls, config: Config, on_cpu: bool, cores: int) -> "Layout":
        hint, total = config.hint or "latency", config.threads or cores
        # On a GPU, one stream computes while another copies.
        streams = config.streams or (1 if hint == "latency" else total if on_cpu else 2)
        streams = min(streams, config.requests or streams, total if on_cpu else streams)
        return cls(hint, streams, total // streams if on_cpu else None, config.requests or streams)


TF32 = "f32 or tf32"  # From Ampere on, CUDA's libraries round f32 to TF32 unless told not to.


def describe(
    runtime: str, name: str, full_name: str, precisions: Sequence[str], cores: int
) -> Device:
    counts = tuple(range(1, (cores if name == "CPU" else 4) + 1))
    choices = {"hint": ("latency", "throughput"), "precision": tuple(precisions), "streams": counts}
    choices |= {"threads": counts} if name == "CPU" else {}
    kind = "CPU" if name == "CPU" else "accelerator"
    return Device(name, runtime, full_name, kind, tuple(precisions), {}, (), choices)


def pick(config: Config, devices: Sequence[Device], advice: str, has: Sequence[str] = ()) -> Device:
    """The device that the config asks for. A setting that it lacks is an error."""
    runtime = config.runtime
    by_name = {device.name.removesuffix(":0"): device for device in devices}
    name = config.device or next((n for n in by_name if n == "CUDA" and not config.threads), "CPU")
    if not (device := by_name.get(name.removesuffix(":0"))):
        raise DeviceError(f"{runtime} has no {name} here; it has {', '.join(by_name)}. {advice}")
    for setting in ("hint", "precision"):
        if (value := getattr(config, setting)) and value not in device.choices[setting]:
            raise ConfigError(
                f"{runtime} on {device.name} has no {setting} {value}; it has "
                f"{', '.join(device.choices[setting])}. Choose one, or the runtime openvino."
            )
    lacking = {
        "threads": config.threads and "threads" not in device.choices,
        "cache": isinstance(config.cache, str),
        "properties": config.properties,
    }
    if names := [setting for setting, given in lacking.items() if given and setting not in has]:
        raise ConfigError(
            f"{runtime} on {device.name} has no setting for {names[0]}. Leave it out."
        )
    return device


def taken_as(model: Model, pixels: Sequence[PixelInput]) -> list[Port]:
    """The inputs as the session takes them."""
    as_pixels = {pixel.port for pixel in pixels}
    return [
        Port(port.name, tuple(port.size_of(axis) for axis in "NHWC"), "u8")
        if port in as_pixels
        else port
        for port in model.inputs
    ]


class PooledSession(Session):
    """A session of threads, for a runtime with only a blocking call. Write `run` and `layers`."""

    def __init__(self, ports: Sequence[Port], layout: Layout, device: Device) -> None:
        shapes.check_requests(ports, layout.requests)
        self.requests, self.notes = layout.requests, []
        self.layout, self.device = layout, device
        self.facts: dict[str, Any] = {"execution_devices": (device.name,), "precision": "f32"}
        self._ports = ports
        self._inputs = [self.allocate(ports) for _ in range(self.requests)]
        self._results: list[Sequence[Array]] = [()] * self.requests
        self._callback: Callable[[Any], None] = lambda _: None
        self._errors: dict[int, Exception] = {}  # By request.
        self._held: int | None = None
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._waiting: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._flying, self._landed = 0, threading.Condition()
        for request in range(self.requests):
            self._idle.put(request)

    def allocate(self, ports: Sequence[Port]) -> list[Array]:
        return [np.zeros([max(size, 0) for size in port.dims], port.numpy_type) for port in ports]

    @abstractmethod
    def run(self, stream: int, request: int, values: Sequence[Array]) -> Sequence[Array]:
        """One blocking inference, on the stream's own thread or on the caller's."""

    def obtained(self) -> Obtained:
        layout = self.layout
        return Obtained(
            device=self.device.name,
            hint=layout.hint,
            streams=layout.streams,
            threads=layout.threads and layout.threads * layout.streams,
            requests=self.requests,
            inputs=tuple(map(str, self._ports)),
            **self.facts,
        )

    def device_names(self) -> Mapping[str, str]:
        return {self.device.name: self.device.full_name}

    def accelerators(self) -> list[Accelerator]:
        on_cuda = any(n.startswith(("CUDA", "TENSORRT")) for n in self.facts["execution_devices"])
        return [Accelerator("CUDA")] if on_cuda else []

    def add_spares(self) -> None:
        self.spares = min(self.requests, MAX_SPARES)
        for _ in range(self.spares):
            self._inputs.append(self.allocate(self._ports))
            self._results.append(())
            self._idle.put(self.requests)
            self.requests += 1

    def inputs(self, request: int) -> list[Array]:
        return self._inputs[request]

    def outputs(self, request: int) -> list[Array]:
        return [
            np.array(a, np.float32 if a.dtype == np.float16 else None)
            for a in self._results[request]
        ]

    def infer(self) -> None:
        self.infer_on(self._inputs[0])

    def infer_on(self, values: Sequence[Array]) -> None:
        try:
            self._results[0] = self.run(0, 0, values)
        except Exception as error:  # Each runtime has its own types.
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> DeviceError:
        return DeviceError(
            f"Inference failed on {self.device.name}: {short_message(error)}. "
            "If the model needs meaningful "
            "inputs, pass them with inputs=; otherwise try another runtime."
        )

    def on_done(self, callback: Callable[[Any], None]) -> None:
        self._callback = callback

    def acquire(self) -> int:
        if self._held is None:
            self._held = self._idle.get()
        self._check()
        return self._held

    def submit(self, token: Any) -> None:
        request, self._held = self.acquire(), None
        for stream in range(len(self._threads), self.layout.streams):
            self._threads.append(threading.Thread(target=self._serve, args=(stream,), daemon=True))
            self._threads[-1].start()
        with self._landed:
            self._flying += 1
        self._waiting.put((request, token))

    def _serve(self, stream: int) -> None:
        while job := self._waiting.get():
            request, token = job
            try:
                self._results[request] = self.run(stream, request, self._inputs[request])
                self._callback(token)
            except Exception as error:
                self._errors.setdefault(request, error)
            self._idle.put(request)
            with self._landed:
                self._flying -= 1
                self._landed.notify()

    def wait(self) -> None:
        with self._landed:
            self._landed.wait_for(lambda: not self._flying)
        self._check()

    def _check(self) -> None:
        for request in list(self._errors):
            self.raise_if_failed(request)

    def raise_if_failed(self, request: int) -> None:
        if error := self._errors.get(request):
            raise self._failure(error) from error

    def close(self) -> None:
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()
        self._threads = []
