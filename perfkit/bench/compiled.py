"""Compiling a model, with reading and compiling timed apart."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from perfkit import runtimes
from perfkit.bench.loops import Clock
from perfkit.config import Config
from perfkit.engine.errors import ConfigError, warn
from perfkit.engine.tensors import PixelInput
from perfkit.machine import metadata
from perfkit.models import shapes
from perfkit.models.model import Model
from perfkit.results.run import CheckOutcome, Run
from perfkit.runtimes.base import Session
from perfkit.runtimes.threaded import taken_as

# Has OpenVINO compute a quantised model in floats. Without VNNI, its sums of bytes can overflow.
WITHOUT_INT8_KERNELS = {"LP_TRANSFORMS_MODE": False}


@dataclass(frozen=True)
class Compiled:
    """A session, with what is known about it before it runs."""

    session: Session
    model: Model
    config: Config
    batch: int
    read_s: float
    compile_s: float
    in_int8: bool
    check: CheckOutcome | None = None  # Against one plain f32 request.

    def run(self, notes: Sequence[str] = (), **measured: Any) -> Run:
        """The record of what was measured in this session, which must still be open."""
        if measured.get("status", "ok") == "ok":
            self.session.check_cache()
        obtained = dataclasses.replace(
            self.session.obtained(), batch=self.batch, session_check=self.check
        )
        if self.in_int8:
            obtained = dataclasses.replace(obtained, precision="int8")
        environment = metadata.environment(self.session.device_names(), self.session.drivers())
        task = self.model.task
        own = (*self.model.notes, *(task._notes if task else ()), *self.session.notes)
        return Run(
            name=self.model.name,
            config=self.config,
            obtained=obtained,
            model_source=self.model.source,
            model_hash=self.model.hash,
            original_hash=self.model._content,
            read_s=self.read_s,
            compile_s=self.compile_s,
            environment=environment,
            notes=tuple(dict.fromkeys([*own, *notes, *metadata.caveats(environment)])),
            **measured,
        )

    def with_shares(self, run: Run) -> Run:
        """The run with each device's share of the work, which a session tells once it is closed."""
        shares = self.session.shares
        parts = (dataclasses.replace(p, share=shares.get(p.name)) for p in run.obtained.by_device)
        obtained = dataclasses.replace(run.obtained, by_device=tuple(parts))
        return dataclasses.replace(run, obtained=obtained)


def open_session(
    model: Model, config: Config, as_pixels: bool, clock: Clock, layers: bool = False
) -> Compiled:
    """Compile a model whose shapes are fixed. With `as_pixels`, image inputs take u8 NHWC."""
    runtime = runtimes.adapter(config.runtime)
    runtime.check(config)
    asked, config = config, _for_one_state(model, config) if model._stateful else config
    pixels = pixel_inputs(model) if as_pixels else []
    shapes.check_requests(taken_as(model, pixels), config.requests or 1)
    start = clock()
    graph = runtime.read(model, pixels, config)
    read_s, compiling = clock() - start, []

    @contextlib.contextmanager
    def timed() -> Iterator[None]:
        began = clock()
        try:
            yield
        finally:  # A device that failed first took the user's time too.
            compiling.append(clock() - began)

    session = runtime.compile(graph, model, pixels, config, layers, timed)
    in_int8 = model.quantized and not WITHOUT_INT8_KERNELS.items() <= set(config.properties)
    return Compiled(session, model, asked, _batch(model, config), read_s, sum(compiling), in_int8)


def _for_one_state(model: Model, config: Config) -> Config:
    """Each request of a stateful model has a state of its own, so frames must all take one."""
    if _batch(model, config) > 1:
        raise ConfigError(
            f"{model.name} keeps a state from frame to frame, so it cannot take a batch of frames. "
            "Use batch 1."
        )
    if (config.requests or 1) > 1:
        warn(f"{model.name} keeps a state from frame to frame, so it gets only one request.")
    return config.replace(requests=1)


def pixel_inputs(model: Model) -> list[PixelInput]:
    if task := model.task:
        return [task._pixel_input(model._image)]
    return [PixelInput(port) for port in model.inputs if port.layout]


def _batch(model: Model, config: Config) -> int:
    """Frames an inference. The first dimension of anything but an image may not be a batch."""
    images = [port for port in model.inputs if port.layout]
    return config.batch or (images[0].dims[0] if images else model.batch or 1)
