"""`Predictor`: pictures in, futures out. It alone owns a model's requests and batches."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from typing import NamedTuple, Self

import numpy as np

from .detectors import ssd_rows
from .errors import DeviceError, ModelError
from .requests import RequestPool
from .tensors import Array
from .threads import POLL_S, Clock

BATCH_WAIT_S = 0.02  # Where pictures come at their own pace.
NAN_WARNING = (
    "The model's outputs hold NaN, so its results cannot be trusted. If the precision is f16 or "
    "bf16, try precision f32; otherwise check the inputs and their scale."
)


class Inference(NamedTuple):
    """One picture's outputs, shaped as for a batch of 1, with the request that made them."""

    outputs: list[Array]
    request: int
    start: float
    end: float


class _Call(NamedTuple):
    inputs: Sequence[Array]
    lane: int
    name: str
    future: "Future[Inference]"


class Predictor:
    """Shares a model among lanes, in fair turns. Enter it, and then `submit` from any thread.

    A batch that is not full starts after `batch_wait_s`, or if that is `None`, when the last lane
    leaves. A `stateful` model has one state for each lane.
    """

    def __init__(
        self,
        pool: RequestPool,
        batch: int = 1,
        batch_wait_s: float | None = None,
        stateful: bool = False,
        clock: Clock = time.perf_counter,
    ) -> None:
        self._pool, self._batch, self.stateful, self._clock = pool, batch, stateful, clock
        self._batch_wait_s = batch_wait_s
        self.capacity = pool.requests * batch  # The pictures that keep the device full.
        self.spares = pool.spares * batch  # Those of them that only wait in line.
        self.group = pool.auto_batch * batch  # Those that it infers together.
        self.turns = Turns(self.capacity)
        self._any_size = not all(buffer.size for buffer in pool.inputs(0))
        self.lanes = 0
        self.error: Exception | None = None
        self._lane_numbers = itertools.count()
        self._changed = threading.Condition(threading.Lock())
        # In the order of their turns: the lane that was served longest ago comes first.
        self._waiting: dict[int, deque[_Call]] = {}
        self._running: dict[int, tuple[list[_Call], float]] = {}  # By request, with the start.
        self._group_began: float | None = None
        self._in_group = 0  # The requests that wait for the device to batch them.
        self._driving = threading.Lock()  # One thread at a time drives the pool.
        self._open = self._is_in_use = False
        self._fault: Exception | None = None
        self._unstarted: list[_Call] = []  # Taken from the line, when the fault came.
        self._thread = threading.Thread(target=self._serve, name="perfkit-infer", daemon=True)

    def __enter__(self) -> Self:
        self._pool.on_done(self._finished)
        self._open = True
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._open = False
            self._changed.notify()
        self._thread.join()
        with (
            self._driving,
            contextlib.suppress(DeviceError),
        ):  # A future has told whoever waited for it.
            self._pool.wait()
        self._waiting.clear()

    def join(self) -> int:
        """Count one more lane in, and give it its number."""
        with self._changed:
            self.lanes += 1
            return next(self._lane_numbers)

    def leave(self) -> None:
        """Count a lane out, which has no more pictures to submit."""
        with self._changed:
            self.lanes -= 1
            last = self._is_in_use and not self.lanes  # Otherwise the others are yet to join.
        if last:
            self.limit_wait(0)

    def limit_wait(self, seconds: float) -> None:
        """From now on, start a batch that has waited this long, unless there is a limit already."""
        with self._changed:
            if self._batch_wait_s is None:
                self._batch_wait_s = seconds
                self._changed.notify()

    @property
    def has_room(self) -> bool:
        """Whether a request is idle for want of pictures."""
        return not self._waiting and self._has_idle_request

    @property
    def _has_idle_request(self) -> bool:
        return self._open and not self._fault and len(self._running) < self._pool.requests

    def submit(
        self, *inputs: Array, lane: int = 0, name: str = "", first: bool = False
    ) -> "Future[Inference]":
        """Queue a frame or a crop, fitted to the model's input.

        `name` is what an error calls it. With `first`, it goes ahead of its lane's others.
        """
        call = _Call(inputs, lane, name, Future())
        with self._changed:
            self._is_in_use = True
            calls = self._waiting.setdefault(lane, deque())
            calls.insert(0 if first else len(calls), call)
            # Waking another thread can cost more than a small inference does.
            starts = self.group == 1 and self._has_idle_request and self._driving.acquire(False)
            if not starts:
                self._changed.notify()
        if starts:
            self._start_next()
        return call.future

    def infer(self, *inputs: Array) -> list[Array]:
        """One picture's outputs, on the caller's thread. Nothing else may be using it."""
        if self._any_size:
            self._pool.infer_on([np.stack([values] * self._batch) for values in inputs])
        else:
            self._pool.fill(0, inputs)
            self._pool.infer()
        return split(self._pool.outputs(0), self._batch)[0]

    def _serve(self) -> None:
        while self._open and not self._fault:
            with self._changed:
                if not self._waiting and self._group_began is None and self._open:
                    self._changed.wait(POLL_S)
                has_work = self._waiting or self._group_began is not None
            if has_work:
                self._driving.acquire()
                self._start_next()
            else:
                self._look_for_a_fault()
        if self._fault:
            self._fail(self._fault)

    def _start_next(self) -> None:
        """Fill one request, and start it. This releases `_driving`, which the caller has taken."""
        pool, calls = self._pool, list[_Call]()
        try:
            request = pool.acquire()
            self._fill(request, calls)
            if calls:
                if self.stateful:
                    pool.use_state(calls[0].lane)
                self._running[request] = calls, self._clock()
                pool.submit(request)
                self._in_group += 1
            if len(calls) < self._batch or self._in_group == pool.auto_batch:
                pool.flush()
                self._in_group, self._group_began = 0, None
        except Exception as error:
            self._unstarted += calls
            self._fault = error
        finally:
            self._driving.release()

    def _look_for_a_fault(self) -> None:
        """A request that fails calls nothing, so a slow one has to be asked."""
        try:
            for request in list(self._running):
                self._pool.raise_if_failed(request)
        except DeviceError as error:
            self._fault = error

    def _fill(self, request: int, calls: list[_Call]) -> None:
        """Copy pictures into the request until its batch is full, or has waited long enough."""
        while len(calls) < self._batch and (call := self._next_in_turn()):
            calls.append(call)
            if self._batch == 1:
                self._pool.fill(request, call.inputs)
                continue
            for buffer, values in zip(self._pool.inputs(request), call.inputs, strict=True):
                has_rows = buffer.ndim > values.ndim  # Or else the whole batch shares it.
                buffer[len(calls) - 1 if has_rows else ...] = values
        if 0 < len(calls) < self._batch:
            max(self._pool.inputs(request), key=np.ndim)[len(calls) :] = 0

    def _next_in_turn(self) -> _Call | None:
        """Once a group has begun, this waits for a picture, as long as a batch may."""
        while self._open and not self._fault:
            with self._changed:
                if self._waiting:
                    lane = next(iter(self._waiting))
                    calls = self._waiting.pop(lane)
                    if len(calls) > 1:
                        self._waiting[lane] = calls
                    if self.group > 1 and self._group_began is None:
                        self._group_began = self._clock()
                    return calls.popleft()
                if self._group_began is None:
                    return None
                left = POLL_S
                if self._batch_wait_s is not None:
                    left = self._group_began + self._batch_wait_s - self._clock()
                if left <= 0:
                    return None
                woken = self._changed.wait(min(left, POLL_S))
            if not woken:
                self._look_for_a_fault()
        return None

    def _finished(self, request: int) -> None:
        end = self._clock()
        calls, start = self._running.pop(request)
        try:
            parts = split(self._pool.outputs(request), self._batch)
        except Exception as error:
            _refuse(calls, error)
            return
        for call, outputs in zip(calls, parts, strict=False):
            with contextlib.suppress(InvalidStateError):  # A fault of its group has refused it.
                call.future.set_result(Inference(outputs, request, start, end))

    def _fail(self, error: Exception) -> None:
        """Refuse every picture from here on. Those that are being inferred may still finish."""
        if not isinstance(error, DeviceError):
            self.error = error
        with self._driving, contextlib.suppress(DeviceError):
            self._pool.flush()
        while self._open:
            for request, (calls, _) in list(self._running.items()):
                try:
                    self._pool.raise_if_failed(request)
                except DeviceError as own:
                    where = f"{calls[0].name} ended the run. " if calls[0].name else ""
                    self.error = self.error or DeviceError(f"{where}{own}")
                    _refuse(calls, self.error)
            with self._changed:
                self.error = self.error or error
                refused = list(itertools.chain(self._unstarted, *self._waiting.values()))
                self._waiting.clear()
            _refuse(refused, self.error)
            time.sleep(POLL_S)


class Turns:
    """Lets cameras take their newest frame, in turn, and only as a request comes free.

    A frame that is slow to prepare has to be taken earlier, or the device would wait for it. So
    there are more turns than requests, by the ratio of the time to prepare to the time to infer.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._taken = capacity, 0
        self._prepare_s = self._infer_s = 0.0  # Moving sums.
        self._lock = threading.Lock()
        self._line: deque[Future[None]] = deque()

    def take(self) -> "Future[None]":
        turn: Future[None] = Future()
        with self._lock:
            self._line.append(turn)
            self._admit()
        return turn

    def give_back(self, prepare_s: float, infer_s: float) -> None:
        with self._lock:
            self._taken -= 1
            self._prepare_s = 0.9 * self._prepare_s + prepare_s
            self._infer_s = 0.9 * self._infer_s + infer_s
            self._admit()

    def _admit(self) -> None:
        early = self._prepare_s / self._infer_s if self._infer_s else 0
        while self._line and self._taken < round(self._capacity * (1 + early)):
            self._taken += 1
            self._line.popleft().set_result(None)


def _refuse(calls: Sequence[_Call], error: Exception) -> None:
    for call in calls:
        with contextlib.suppress(InvalidStateError):  # It has been refused already.
            call.future.set_exception(error)


def split(outputs: Sequence[Array], batch: int) -> list[list[Array]]:
    """Each frame's outputs, shaped as for a batch of 1."""
    if batch == 1:
        return [list(outputs)]

    def part(output: Array, index: int) -> Array:
        if output.shape[:1] == (batch,):
            return output[index : index + 1]
        if output.shape[1:] == (7,):  # YOLOv7 lists the whole batch's boxes too.
            return output[output[:, 0] == index]
        if is_ssd(output):  # One list for the whole batch, with the frame's index in each row.
            rows = ssd_rows(output)
            return rows[rows[:, 0] == index][None, None]
        raise ModelError(
            f"At batch {batch}, the model gives an output of shape {list(output.shape)}, which is "
            "not one result for each frame. Use batch 1, or export it with a dynamic batch."
        )

    return [[part(output, index) for output in outputs] for index in range(batch)]


def has_nan(outputs: Sequence[Array]) -> bool:
    floats = (ssd_rows(out) if is_ssd(out) else out for out in outputs if out.dtype.kind == "f")
    return any(np.isnan(values).any() for values in floats)


def is_ssd(output: Array) -> bool:
    return output.ndim == 4 and output.shape[:2] == (1, 1) and output.shape[3] == 7
