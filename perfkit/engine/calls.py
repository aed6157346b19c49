"""One picture through one model: a frame, a tile or a crop."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from .frame import Box, Frame
from .predictor import NAN_WARNING, Inference, Predictor, has_nan
from .task import Task, View, fit, inputs_of
from .tensors import Port, image_of
from .threads import Clock, ThreadGroup

NAN_CHECK_EVERY = 16  # Searching large outputs for NaN costs as much as reading them.
STAGES = ("preprocess", "infer", "postprocess")
THEN = "then "  # How the names of a second model's stages begin.


@dataclass
class RunningModel:
    """A compiled model, its task, and its inputs."""

    predictor: Predictor
    task: Task
    ports: Sequence[Port]

    @property
    def port(self) -> Port:
        return image_of(self.ports)


@dataclass(slots=True)
class Call:
    """`spans` holds the start and end of each stage that it has passed."""

    spans: dict[str, tuple[float, float]]
    view: View | None = None
    inference: "Future[Inference] | None" = None  # Until it has been decoded.
    request: int = 0
    value: Any = None


class Caller:
    """One lane's use of one model. `prefix` begins the names of its stages."""

    def __init__(
        self,
        model: RunningModel,
        task: Task,
        source_name: str,
        threads: ThreadGroup,
        clock: Clock,
        on_nan: Callable[[str], None],
        prefix: str = "",
    ) -> None:
        self._model, self._task, self._source_name = model, task, source_name
        self._threads, self._clock, self._on_nan = threads, clock, on_nan
        self._stages = [prefix + name for name in STAGES]
        self._lane, self._decoded = model.predictor.join(), 0

    def submit(self, frame: Frame, area: Box | None = None, first: bool = False) -> Call:
        """Prepare a frame, or an area of it, and queue it. `first` puts it ahead of the others."""
        model, start = self._model, self._clock()
        view, pixels = fit(model.task, frame, model.port, area)
        inputs = inputs_of(model.task, view, pixels, model.ports)
        call = Call({self._stages[0]: (start, self._clock())}, view)
        name = f"Frame {frame.index} of {self._source_name}"
        call.inference = model.predictor.submit(*inputs, lane=self._lane, name=name, first=first)
        return call

    def result(self, call: Call) -> Any:
        """Wait for its outputs, and decode them, unless that has been done."""
        if call.inference:
            assert call.view
            inference = self._threads.result(call.inference)
            start = self._clock()
            if self._decoded % NAN_CHECK_EVERY == 0 and has_nan(inference.outputs):
                self._on_nan(NAN_WARNING)
            self._decoded += 1
            call.value = self._task.decode(inference.outputs, call.view)
            call.view, call.inference, call.request = None, None, inference.request
            call.spans[self._stages[1]] = inference.start, inference.end
            call.spans[self._stages[2]] = start, self._clock()
        return call.value

    def leave(self) -> None:
        """It has no more pictures to submit."""
        self._model.predictor.leave()


def with_frame(call: Call, frame: Frame) -> None:
    """Have the call hold this frame in place of its own."""
    if view := call.view:
        call.view = dataclasses.replace(view, frame=frame)
