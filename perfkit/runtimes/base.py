"""What every runtime's adapter provides."""

import contextlib
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from types import MappingProxyType
from typing import Any, Self

from perfkit.config import Config
from perfkit.engine.requests import RequestPool
from perfkit.engine.tensors import PixelInput
from perfkit.machine.monitor import Accelerator
from perfkit.models.model import Model
from perfkit.results.profile import Layer
from perfkit.results.run import Obtained, Run
from perfkit.runtimes.device import Devices

# Marks a block for the caller to time. What an adapter does outside it is in no figure.
Timer = Callable[[], AbstractContextManager[None]]


class Session(RequestPool):
    """A pool of requests that can also say what it runs on, and time its layers."""

    notes: list[str]
    shares: Mapping[str, float] = MappingProxyType({})  # Of several devices, once it is closed.

    @abstractmethod
    def obtained(self) -> Obtained:
        """What the runtime says that it is using now."""

    @abstractmethod
    def device_names(self) -> Mapping[str, str]:
        """The full name of each device in use."""

    @abstractmethod
    def layers(self, passes: int) -> list[Layer]:
        """Infer `passes` times, and give each layer as the runtime's profiler saw it each time."""

    def accelerators(self) -> Sequence[Accelerator]:
        """The devices in use other than the CPU, for the monitor to find their sensors."""
        return ()

    def check_cache(self) -> None:
        """Once the timing is over: check what this compile put in the cache."""

    def drivers(self) -> Mapping[str, str]:
        """The version of each device's driver, where the runtime tells it."""
        return {}

    def steps(self) -> Sequence[Callable[[], object]]:
        """A blocking inference on request 0 in three parts: copy in, compute, and copy out."""
        values = [buffer.copy() for buffer in self.inputs(0)]
        return lambda: self.fill(0, values), self.infer, lambda: self.outputs(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with closing(self):
            if error_type is None:
                self.check_cache()


class Runtime(ABC):
    """A runtime's adapter. Reading and compiling are apart, so that the caller can time each."""

    @abstractmethod
    def devices(self) -> Devices: ...

    @abstractmethod
    def check(self, config: Config) -> None:
        """Load the drivers that the config needs, and refuse it if its device is absent."""

    def for_uneven_load(self, config: Config) -> Config:
        """The config for requests that come at their own pace, so that none waits for others."""
        return config

    @abstractmethod
    def read(self, model: Model, pixels: Sequence[PixelInput], config: Config) -> Any:
        """The graph to compile, with the conversion of `pixels` built in."""

    @abstractmethod
    def compile(
        self,
        graph: Any,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        layers: bool,
        timed: Timer,
    ) -> Session:
        """The runtime's own work goes inside `timed()`. With `layers`, each layer is timed too."""

    @abstractmethod
    def code(self, model: Model, pixels: Sequence[PixelInput], run: Run) -> str:
        """A program that repeats the run's configuration without perfkit."""


@contextlib.contextmanager
def captured(descriptor: int, marker: str) -> Iterator[list[str]]:
    """Afterwards the list holds the lines with `marker`. Other lines are passed on."""
    lines: list[str] = []
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file, open(os.dup(descriptor), "wb") as original:
        os.dup2(file.fileno(), descriptor)
        try:
            yield lines
        finally:
            os.dup2(original.fileno(), descriptor)
            file.seek(0)
            for line in file.read().replace(b"\0", b"").splitlines(keepends=True):  # Or UTF-16.
                if marker.encode() in line:
                    lines.append(line.decode(errors="replace").strip())
                else:
                    original.write(line)
