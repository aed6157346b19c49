"""A reusable child process to measure in.

A busy Python thread in the caller would slow the callbacks of async inference, and a native
compile can only be stopped by killing it. A crash here costs one call, not the caller.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import IO, Any, Literal, Self

import cloudpickle

from perfkit.errors import ConfigError, PerfkitError, PerfkitWarning, gist, warn
from perfkit.progress import Listener


class WorkerCrashed(PerfkitError):
    """The worker died, or was killed, before it answered."""


class WorkerTimeout(PerfkitError):
    """The worker did not answer in time, and was killed."""


class Worker:
    """Runs one call at a time. It starts on demand, and again after a crash."""

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._env = env
        self._process: subprocess.Popen[bytes] | None = None

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        progress: Listener | None = None,
        **keywords: Any,
    ) -> Any:
        """Call `function` in the worker. With `progress`, it is given a `progress=` keyword."""
        try:
            job = cloudpickle.dumps((function, args, keywords, progress is not None))
        except Exception as error:
            raise ConfigError(
                f"This cannot be sent to a worker process: {gist(error)}. Keep open files and "
                "locks out of a task's attributes."
            ) from error
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._start()
        try:
            kind, value = self._exchange(job, timeout, progress)
        except BaseException:
            self.close()
            raise
        if kind == "error":
            raise value
        return value

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "perfkit.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**self._env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the caller to handle.
        )
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        arguments = (self._process.stdout, self._messages)
        self._reader = threading.Thread(target=_relay, args=arguments, daemon=True)
        self._reader.start()

    def _exchange(self, job: bytes, timeout: float | None, progress: Listener | None) -> Any:
        assert self._process and self._process.stdin
        deadline = time.monotonic() + timeout if timeout else None
        with contextlib.suppress(OSError):  # If it is dead, the reader says so below.
            _send(self._process.stdin, job)
        while deadline is None or time.monotonic() < deadline:
            try:
                message = self._messages.get(timeout=0.2)
            except queue.Empty:
                continue
            if message is None:
                raise WorkerCrashed(cause_of_death(self._process.wait(), self._log))
            kind, value = pickle.loads(message)
            if kind == "warning":
                warn(value)
            elif kind != "progress":
                return kind, value
            elif progress:
                progress(value)
        raise WorkerTimeout(
            f"No answer within the time limit of {timeout:g} s, so it was stopped. "
            "Raise timeout, or try a smaller shape or batch."
        )

    def kill(self) -> None:
        """From any thread: end the call in progress, which raises `WorkerCrashed`."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            self._reader.join(1)
            for file in (process.stdin, process.stdout, self._log):
                with contextlib.suppress(OSError):
                    file and file.close()  # type: ignore[func-returns-value]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def status_of(error: PerfkitError) -> Literal["error", "crashed", "timeout"]:
    if isinstance(error, WorkerCrashed):
        return "crashed"
    return "timeout" if isinstance(error, WorkerTimeout) else "error"


def cause_of_death(code: int, log: IO[bytes]) -> str:
    """From a process's exit code, and the last line that it wrote to stderr."""
    names = {-number.value: number.name for number in signal.Signals}
    how = names.get(code, f"exit code {code}")
    if how == "SIGKILL":
        how += ", which usually means that it ran out of memory"
    log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
    last = log.read().decode(errors="replace").strip().splitlines()[-1:]
    return f"The worker process crashed ({how}). {''.join(last)}".strip()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def _relay(pipe: IO[bytes], messages: "queue.SimpleQueue[Any]") -> None:
    """Move whole messages from a pipe to a queue, and then `None` when it closes."""
    with contextlib.suppress(OSError, ValueError):
        while length := int.from_bytes(pipe.read(8)):
            if len(message := pipe.read(length)) == length:
                messages.put(message)
    messages.put(None)


def _serve() -> None:
    # Libraries print to stdout, so the channel moves to a descriptor of its own.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    lock = threading.Lock()

    def reply(kind: str, value: Any) -> None:
        with lock:
            _send(channel, cloudpickle.dumps((kind, value)))

    def listen() -> None:
        _relay(sys.stdin.buffer, jobs)
        os._exit(0)  # The caller is gone, even if a call is still running.

    def forward(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, PerfkitWarning):
            reply("warning", str(message))

    threading.Thread(target=listen, daemon=True).start()
    warnings.simplefilter("always", PerfkitWarning)
    warnings.showwarning = forward
    while (job := jobs.get()) is not None:
        try:
            function, args, keywords, reports = pickle.loads(job)
            if reports:
                keywords["progress"] = lambda update: reply("progress", update)
            reply("result", function(*args, **keywords))
        except PerfkitError as error:
            reply("error", error)
        except MemoryError:
            reply("error", PerfkitError("It ran out of memory. Try a smaller batch or shape."))
        except Exception as error:
            failure = PerfkitError(f"{type(error).__name__}: {gist(error)}.")
            failure.add_note(traceback.format_exc())
            reply("error", failure)


if __name__ == "__main__":
    _serve()
