"""A compiled model's pool of infer requests: what a predictor needs of one, and OpenVINO's."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import openvino as ov

from .errors import DeviceError, short_message
from .tensors import Array, Port

MAX_SPARES = 4
_PADDING = object()


class RequestPool(ABC):
    """The requests of a compiled model, numbered from 0. One thread drives it."""

    requests: int
    spares = 0  # Those of the requests that only wait in line.
    auto_batch = 1  # The requests that the device joins into one inference.

    @abstractmethod
    def inputs(self, request: int) -> list[Array]:
        """The request's own input buffers. Write to them only while it is idle."""

    @abstractmethod
    def outputs(self, request: int) -> list[Array]:
        """Copies of the request's latest outputs."""

    @abstractmethod
    def infer(self) -> None:
        """Run request 0 and block until it is done. Nothing else may be in flight."""

    @abstractmethod
    def infer_on(self, values: Sequence[Array]) -> None:
        """As `infer`, on these arrays. For a model whose shapes were left open."""

    @abstractmethod
    def on_done(self, callback: Callable[[Any], None]) -> None:
        """Have each submitted token passed to `callback`, on any thread and in any order.

        The request stays busy until the callback returns. A request that fails calls nothing.
        Its error comes from `raise_if_failed`, or from a later `acquire` or `wait`.
        """

    @abstractmethod
    def raise_if_failed(self, request: int) -> None:
        """Raise the error of a request that was submitted and has failed. Any thread may ask."""

    @abstractmethod
    def acquire(self) -> int:
        """Block until a request is idle. The next `submit` starts that one."""

    @abstractmethod
    def submit(self, token: Any) -> None:
        """Start the acquired request."""

    @abstractmethod
    def wait(self) -> None:
        """Block until nothing is in flight."""

    @abstractmethod
    def close(self) -> None:
        """Let the requests in flight finish, and free the device."""

    def add_spares(self) -> None:  # noqa: B027 - optional
        """Before first use: add requests that wait in line, so that no stream waits for Python."""

    def flush(self) -> None:  # noqa: B027 - optional
        """Start the requests that are held back to fill an automatic batch."""

    def use_state(self, source: int) -> None:  # noqa: B027 - optional
        """Give a stateful model's idle request the state that this source left, or a new one."""

    def fill(self, request: int, values: Sequence[Array]) -> None:
        for buffer, value in zip(self.inputs(request), values, strict=True):
            buffer[...] = value


class OpenVINORequests(RequestPool):
    """An `AsyncInferQueue`. Without a number of `requests`, it has as many as the device likes."""

    def __init__(self, compiled: ov.CompiledModel, device: str, requests: int | None) -> None:
        self._compiled, self._device = compiled, device
        self._states: dict[int, list[Array]] = {}
        self._state_owner: int | None = None  # `None` is whatever ran before the first source.
        self.requests = requests or compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
        self._make_requests()

    def _make_requests(self) -> None:
        self._queue = ov.AsyncInferQueue(self._compiled, self.requests)
        self._use([self._queue[index] for index in range(self.requests)])

    def _use(self, requests: list[ov.InferRequest]) -> None:
        self._pool = requests
        # Wrapping a tensor costs more than copying a small one, so each is wrapped once.
        self._inputs = [[tensor.data for tensor in r.input_tensors] for r in self._pool]
        self._outputs: dict[int, list[Array]] = {}
        static = all(port.partial_shape.is_static for port in self._compiled.outputs)
        self._outputs_stay = self._device == "CPU" and static

    def add_spares(self) -> None:
        # On other devices, the optimal number already allows for this.
        on_cpu = self._compiled.get_property("EXECUTION_DEVICES") in (["CPU"], ["(CPU)"])
        if on_cpu and not self._device.startswith("BATCH"):
            self.spares = min(self.requests, MAX_SPARES)
            self.requests += self.spares
            self._make_requests()

    def inputs(self, request: int) -> list[Array]:
        return self._inputs[request]

    def outputs(self, request: int) -> list[Array]:
        if not self._outputs_stay or request not in self._outputs:
            self._outputs[request] = [tensor.data for tensor in self._pool[request].output_tensors]
        return [array.copy() for array in self._outputs[request]]

    def infer(self) -> None:
        self._call(self._pool[0].infer, share_outputs=True)

    def infer_on(self, values: Sequence[Array]) -> None:
        self._call(self._pool[0].infer, inputs=list(values), share_outputs=True)

    def on_done(self, callback: Callable[[Any], None]) -> None:
        self._queue.set_callback(lambda _, token: callback(token))

    def raise_if_failed(self, request: int) -> None:
        self._call(self._pool[request].wait_for, timeout=0)

    def use_state(self, source: int) -> None:
        if source == self._state_owner:
            return
        variables = self._pool[0].query_state()
        if self._state_owner is not None:
            self._states[self._state_owner] = [each.state.data.copy() for each in variables]
        self._pool[0].reset_state()
        for variable, values in zip(variables, self._states.get(source, ()), strict=False):
            variable.state = ov.Tensor(values)
        self._state_owner = source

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
                f"Inference failed on {self._device}: {short_message(error)}. "
                "If the model needs "
                "meaningful inputs, pass them with inputs=; otherwise try another device."
            ) from error

    def close(self) -> None:
        # Dropping a busy queue can deadlock, and wait_all stops at the first failed request.
        for index in range(len(self._pool)):
            with contextlib.suppress(RuntimeError):
                self._pool[index].wait()
        # The callback may refer to this pool from C++, where the collector cannot see it. The
        # queue goes last, since only it lets go of the GIL while its threads end.
        self._compiled, self._pool, self._queue = None, [], None
        self._inputs, self._outputs = [], {}


class BatchingRequests(OpenVINORequests):
    """For a device that batches requests by itself.

    OpenVINO ties its requests together in fixed groups, and a group that is not full waits for a
    second. So requests are used strictly in turn, a group is started only once it is whole, and a
    group that will not be filled is completed with idle requests, whose results are thrown away.
    """

    def _make_requests(self) -> None:
        self.auto_batch = group = auto_batch_of(self._compiled)
        self.requests += -self.requests % group
        self._use([self._compiled.create_infer_request() for _ in range(self.requests)])
        self._tokens: list[Any] = [_PADDING] * self.requests
        self._busy: set[int] = set()
        self._next = 0

    def on_done(self, callback: Callable[[Any], None]) -> None:
        tokens = self._tokens

        def done(request: int) -> None:
            if tokens[request] is not _PADDING:
                callback(tokens[request])

        for index, request in enumerate(self._pool):
            request.set_callback(done, index)

    def acquire(self) -> int:
        self._finish(self._next)
        return self._next

    def submit(self, token: Any) -> None:
        self._tokens[self.acquire()] = token
        end = self._next + 1
        self._next = end % self.requests
        if end % self.auto_batch == 0:
            for index in range(end - self.auto_batch, end):
                self._busy.add(index)
                self._call(self._pool[index].start_async)

    def flush(self) -> None:
        while self._next % self.auto_batch:
            self.submit(_PADDING)

    def wait(self) -> None:
        self.flush()
        for index in sorted(self._busy):
            self._finish(index)

    def _finish(self, request: int) -> None:
        if request in self._busy:
            self._call(self._pool[request].wait)
            self._busy.remove(request)

    def infer(self) -> None:
        self._next = 0
        self.submit(_PADDING)
        self.wait()

    def infer_on(self, values: Sequence[Array]) -> None:
        self.fill(0, values)
        self.infer()


def ports_of(ends: Sequence[ov.Output], kind: str) -> tuple[Port, ...]:
    def port(index: int, end: ov.Output) -> Port:
        shape = end.partial_shape
        known = shape.rank.is_static
        dims = tuple(d.get_length() if d.is_static else -1 for d in shape) if known else None
        name = end.any_name if end.names else f"{kind}{index}"
        return Port(name, dims, end.element_type.get_type_name())

    return tuple(port(index, end) for index, end in enumerate(ends))


def auto_batch_of(compiled: ov.CompiledModel) -> int:
    """How many requests make one inference. Only the graph that really runs tells."""
    with contextlib.suppress(RuntimeError, IndexError, StopIteration):
        if "AUTO_BATCH_TIMEOUT" in compiled.get_property("SUPPORTED_PROPERTIES"):
            inputs = compiled.get_runtime_model().get_parameters()
            ran = max(each.get_output_shape(0)[0] for each in inputs)
            return max(1, ran // max(port.shape[0] for port in compiled.inputs))
    return 1
