"""Compiling a model, with reading and compiling timed apart and any batch checked."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfkit import runtimes
from perfkit.bench.loops import Clock
from perfkit.config import Config
from perfkit.errors import ConfigError, ModelError, PerfkitWarning, warn
from perfkit.machine import metadata
from perfkit.models import inputs, shapes
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.runtimes.base import Session
from perfkit.runtimes.threaded import taken_as
from perfkit.tasks import raw_outputs
from perfkit.tensors import Array, PixelInput

BATCH_TOLERANCE = 0.02


@dataclass(frozen=True)
class Compiled:
    """A session, with what is known about it before it runs."""

    session: Session
    model: Model
    config: Config
    batch: int
    read_s: float
    compile_s: float

    def run(self, notes: Sequence[str] = (), **measured: Any) -> Run:
        """The record of what was measured in this session, which must still be open."""
        if measured.get("status", "ok") == "ok":
            self.session.check_cache()
        obtained = dataclasses.replace(self.session.obtained(), batch=self.batch)
        if self.model.quantized:
            obtained = dataclasses.replace(obtained, precision="int8")
        environment = metadata.environment(self.session.device_names(), self.session.drivers())
        task = self.model.task
        return Run(
            name=self.model.name,
            config=self.config,
            obtained=obtained,
            model_source=self.model.source,
            model_hash=self.model.hash,
            read_s=self.read_s,
            compile_s=self.compile_s,
            environment=environment,
            notes=(
                *self.model.notes,
                *(task._notes if task else ()),
                *self.session.notes,
                *notes,
                *metadata.caveats(environment),
            ),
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
    return Compiled(session, model, asked, _batch(model, config), read_s, sum(compiling))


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


def check_batch(compiled: Compiled, as_pixels: bool) -> None:
    """Refuse a batch that does not give each frame the result that it gets alone.

    It runs in sessions of its own, so that the first inference being timed is really the first.
    """
    if compiled.batch == 1:
        return
    obtained = compiled.session.obtained()
    config = compiled.config.replace(device=obtained.device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PerfkitWarning)  # The real session has said it all.
        gap = _batch_gap(compiled, config, as_pixels)
        # Rounding differs between kernels. Only a difference in f32 is the graph's fault, and
        # a quantised graph has no f32 to fall back on.
        tolerance = BATCH_TOLERANCE * (5 if compiled.model.quantized else 1)
        if gap > tolerance and obtained.precision != "f32":
            gap = _batch_gap(compiled, config.replace(device="CPU", precision="f32"), as_pixels)
    if gap > tolerance:
        raise ModelError(
            f"At batch {compiled.batch}, {compiled.model.name} does not give each frame the result "
            "that it gets alone. Use batch 1, or export the model with a dynamic batch."
        )


def _batch_gap(compiled: Compiled, config: Config, as_pixels: bool) -> float:
    batch = compiled.batch
    with open_session(compiled.model, config, as_pixels, float).session as session:
        values = inputs.generate(session.inputs(0), seed=0)
        stacked = [value for value in values if value.ndim > 1 and len(value) == batch]
        for value in stacked:  # Noise looks all alike to a model, so the frames differ in level.
            for index in range(batch):
                value[index] = value[index] * ((index + 1) / batch)

        def alone(index: int, copies: int) -> list[Array]:
            return [v[[index] * copies] if any(v is s for s in stacked) else v for v in values]

        together = raw_outputs.split(_infer(session, values), batch)
        chosen = np.unique(np.linspace(0, batch - 1, 4).round().astype(int))
        try:
            single = compiled.model.reshape(batch=1)
        except ModelError:  # Its batch is built in: compare with a batch of the one frame.
            apart = [raw_outputs.split(_infer(session, alone(i, batch)), batch)[0] for i in chosen]
        else:
            one = config.replace(batch=None, shape=None)
            with open_session(single, one, as_pixels, float).session as other:
                apart = [_infer(other, alone(i, 1)) for i in chosen]
    return max(
        raw_outputs.difference(together[i], own) for i, own in zip(chosen, apart, strict=True)
    )


def _infer(session: Session, values: Sequence[Array]) -> list[Array]:
    session.fill(0, values)
    session.infer()
    return session.outputs(0)


def pixel_inputs(model: Model) -> list[PixelInput]:
    if task := model.task:
        return [task._pixel_input(model.inputs[0])]
    return [PixelInput(port) for port in model.inputs if port.layout]


def _batch(model: Model, config: Config) -> int:
    """Frames an inference. The first dimension of anything but an image may not be a batch."""
    images = [port for port in model.inputs if port.layout]
    return config.batch or (images[0].dims[0] if images else model.batch or 1)
