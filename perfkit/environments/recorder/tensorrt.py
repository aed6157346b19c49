"""Hooks for TensorRT, and for the CUDA libraries that copy its inputs and wait for its results.

A launch returns at once, so an inference lasts until the script synchronises. Nothing waits any
earlier than the script would. Instead, CUDA events are put around each copy that is queued, and
the script's own wait is cut into parts by waiting for them in order.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from threading import get_ident
from typing import Any, Callable

from .hooks import Hooks, Inference, Model

BLOCKED_S = 0.0001
Wait = Callable[[], object]
Mark = Callable[[Any], Wait]  # Puts an event on a stream, and gives the way to wait for it.


class _Work:
    """An inference on a stream, or a copy if `event` is `None`. `wait` returns once it is done."""

    def __init__(self, event: Inference | None) -> None:
        self.event = event
        self.wait: Wait | None = None


class _Streams:
    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.queued: dict[int, list[_Work]] = {}  # By the stream's handle.

    def launch(self, call: Any, args: Any, keywords: Any) -> Any:
        model = self.hooks.model_of(args[0])
        if self.hooks.capturing or not model or get_ident() in self.hooks.doing:
            return call(*args, **keywords)
        numbers = [each for each in args[1:] if not isinstance(each, (list, tuple, type(None)))]
        handle = _handle(keywords.get("stream_handle", numbers[-1] if numbers else 0))
        queue = self.queued.setdefault(handle, [])
        last = queue[-1].event if queue else None
        if last and last.model is model:  # It waited in some other way.
            model.update(unsynchronized=True)
            last.end = last.start
            self.hooks.end(last)
            queue.pop()
        event = self.hooks.begin(model, None, lanes=1)
        result = self.hooks.during("wait", call, args, keywords, model)
        queue.append(_Work(event))
        return result

    def queue_copy(self, mark: Mark, stream_of: Callable[..., Any]) -> Any:
        def around(call: Any, args: Any, keywords: Any) -> Any:
            if self.hooks.capturing:
                return call(*args, **keywords)
            stream, queue = None, []
            with contextlib.suppress(Exception):
                stream = stream_of(*args, **keywords)
                queue = self.queued.setdefault(_handle(stream), [])
                if queue and not queue[-1].wait:
                    queue[-1].wait = mark(stream)
            # A copy to memory that is not pinned blocks until the work before it is done.
            model = next((work.event.model for work in queue if work.event), None)
            result = self.hooks.during("wait" if model else "copy", call, args, keywords, model)
            if not queue or queue[-1].event:
                queue.append(_Work(None))
            if not model:
                with contextlib.suppress(Exception):
                    queue[-1].wait = mark(stream)
            return result

        return around

    def synchronize(self, stream_of: Callable[..., Any] | None = None) -> Any:
        """For a call that waits for one stream, or for all."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            handles = list(self.queued)
            if stream_of:
                with contextlib.suppress(Exception):
                    handles = [_handle(stream_of(*args, **keywords))]
            return self.settle(handles, functools.partial(call, *args, **keywords))

        return around

    def copy_now(self, wait_for_all: Wait) -> Any:
        """For a blocking copy, which would first wait for the queued work anyway."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            if any(self.queued.values()) and not self.hooks.capturing:
                self.settle(list(self.queued), wait_for_all)
            return self.hooks.during("copy", call, args, keywords)

        return around

    def settle(self, handles: list[int], wait_for_all: Wait) -> Any:
        works = [work for handle in handles for work in self.queued.pop(handle, ())]
        unmarked: list[_Work] = []
        for work in works:
            if work.wait and not unmarked:
                began = time.perf_counter()
                with contextlib.suppress(Exception):
                    self.wait_for([work], work.wait)
                if time.perf_counter() > began + BLOCKED_S:  # What follows begins only now.
                    for later in works:
                        if later.event and not later.event.end:
                            later.event.start = time.perf_counter()
            else:
                unmarked.append(work)
        return self.wait_for(unmarked, wait_for_all) if works else wait_for_all()

    def wait_for(self, works: list[_Work], wait: Wait) -> Any:
        events = [work.event for work in works if work.event]
        model = events[0].model if events else None
        try:
            return self.hooks.during("wait" if model else "copy", wait, (), {}, model)
        finally:
            for event in events:
                self.hooks.end(event)


@functools.lru_cache(maxsize=None)
def _streams(hooks: Hooks) -> _Streams:
    return _Streams(hooks)


def _handle(stream: Any) -> int:
    return int(getattr(stream, "handle", getattr(stream, "cuda_stream", stream)) or 0)


def hook(hooks: Hooks, trt: Any) -> None:
    new_model = functools.partial(Model, "tensorrt", None, "engine", device="CUDA")

    def engine_made(engine: Any, *_: Any, **__: Any) -> None:
        hooks.tag(engine, new_model())

    def context_made(context: Any, engine: Any, *_: Any, **__: Any) -> None:
        hooks.tag(context, hooks.model_of(engine) or new_model())

    contexts = "create_execution_context create_execution_context_without_device_memory"
    hooks.loads(trt.Runtime, "deserialize_cuda_engine", engine_made)
    hooks.loads(trt.ICudaEngine, contexts, context_made)
    hooks.blocking(trt.IExecutionContext, "execute execute_v2", outputs=_unseen, replay=False)
    launches = "execute_async execute_async_v2 execute_async_v3"
    hooks.wrap(trt.IExecutionContext, launches, _streams(hooks).launch)
    if "torch" in sys.modules:
        hook_torch(hooks, sys.modules["torch"])


def _unseen(_: Any) -> None:
    raise LookupError("The results are in the device's memory.")


def hook_pycuda(hooks: Hooks, driver: Any) -> None:
    streams, wait_for_all = _streams(hooks), driver.Context.synchronize

    def mark(stream: Any) -> Wait:
        event = driver.Event()
        event.record(stream)
        return event.synchronize

    def stream_of(destination: Any, source: Any, stream: Any = None) -> Any:
        return stream

    hooks.wrap(driver, "memcpy_htod_async memcpy_dtoh_async", streams.queue_copy(mark, stream_of))
    hooks.wrap(driver, "memcpy_htod memcpy_dtoh", streams.copy_now(wait_for_all))
    hooks.wrap(driver.Stream, "synchronize", streams.synchronize(lambda stream: stream))
    hooks.wrap(driver.Context, "synchronize", streams.synchronize())


def hook_cuda_runtime(hooks: Hooks, cuda: Any) -> None:
    _hook_cuda_python(hooks, cuda, "cuda", "cudaMemcpy", "cudaDeviceSynchronize", "WithFlags")


def hook_cuda_driver(hooks: Hooks, cuda: Any) -> None:
    _hook_cuda_python(hooks, cuda, "cu", "cuMemcpyHtoD cuMemcpyDtoH", "cuCtxSynchronize", "")


def _hook_cuda_python(
    hooks: Hooks, cuda: Any, prefix: str, copies: str, wait_for_all: str, with_flags: str
) -> None:
    streams = _streams(hooks)

    def mark(stream: Any) -> Wait:
        _, event = getattr(cuda, f"{prefix}EventCreate{with_flags}")(0)
        getattr(cuda, f"{prefix}EventRecord")(event, stream)

        def wait() -> None:
            getattr(cuda, f"{prefix}EventSynchronize")(event)
            getattr(cuda, f"{prefix}EventDestroy")(event)

        return wait

    def last(*args: Any, **keywords: Any) -> Any:
        return [*args, *keywords.values()][-1]

    queued = " ".join(f"{name}Async" for name in copies.split())
    hooks.wrap(cuda, queued, streams.queue_copy(mark, last))
    hooks.wrap(cuda, copies, streams.copy_now(getattr(cuda, wait_for_all)))
    hooks.wrap(cuda, f"{prefix}StreamSynchronize", streams.synchronize(last))
    hooks.wrap(cuda, wait_for_all, streams.synchronize())
    hooks.captures(cuda, f"{prefix}StreamBeginCapture", f"{prefix}StreamEndCapture")


def hook_torch(hooks: Hooks, torch: Any) -> None:
    """Many scripts keep TensorRT's buffers in PyTorch's tensors, and wait through PyTorch."""
    streams = _streams(hooks)
    hooks.wrap(torch.cuda, "synchronize", streams.synchronize())
    hooks.wrap(torch.cuda.Stream, "synchronize", streams.synchronize(lambda stream: stream))
