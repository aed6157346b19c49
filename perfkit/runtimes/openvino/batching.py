"""A session for a device that batches requests by itself.

OpenVINO ties its requests together in fixed groups, and a group that is not full waits for a
second. So requests are used strictly in turn, a group is started only once it is whole, and a
group that will not be filled is completed with idle requests, whose results are thrown away.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import openvino as ov

from perfkit.engine.tensors import Array
from perfkit.runtimes.openvino.session import OpenVINOSession

_PADDING = object()


def auto_batch_of(compiled: ov.CompiledModel) -> int:
    """How many requests make one inference. Only the graph that really runs tells."""
    with contextlib.suppress(RuntimeError, IndexError, StopIteration):
        if "AUTO_BATCH_TIMEOUT" in compiled.get_property("SUPPORTED_PROPERTIES"):
            inputs = compiled.get_runtime_model().get_parameters()
            ran = max(each.get_output_shape(0)[0] for each in inputs)
            return max(1, ran // max(port.shape[0] for port in compiled.inputs))
    return 1


class BatchingSession(OpenVINOSession):
    def _make_requests(self) -> None:
        self.auto_batch = group = auto_batch_of(self._compiled)
        if self.requests % group:
            self.requests += group - self.requests % group
            self._note(f"A batch takes {group} requests, so there are {self.requests}.")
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
