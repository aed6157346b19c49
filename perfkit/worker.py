"""A reusable child process to measure in, with a time limit and a cause of death.

A busy Python thread in the caller would slow the callbacks of async inference, and a native
compile can only be stopped by killing it. A crash here costs one call, not the caller.
"""

import contextlib
import math
import multiprocessing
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
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import connection
from typing import Any, Literal, Self

import cloudpickle

from perfkit.engine.errors import ConfigError, PerfkitError, PerfkitWarning, short_message, warn
from perfkit.progress import Listener


class WorkerCrashed(PerfkitError):
    """The worker died, or was killed, before it answered."""


class WorkerTimeout(PerfkitError):
    """The worker did not answer in time, and was killed."""


def status_of(error: PerfkitError) -> Literal["error", "crashed", "timeout"]:
    if isinstance(error, WorkerCrashed):
        return "crashed"
    return "timeout" if isinstance(error, WorkerTimeout) else "error"


class ChildProcess:
    """Starts `command`, with the handle of a `multiprocessing` pipe as its last argument.

    The messages have that pipe to themselves, so whatever libraries print cannot damage them.
    """

    def __init__(self, command: Sequence[object], env: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            handle = theirs.fileno()
            inherit: dict[str, Any] = {"pass_fds": [handle]}
            if sys.platform == "win32":
                os.set_handle_inheritable(handle, True)
                attributes = {"handle_list": [handle]}
                inherit = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList=attributes)}
            self._process = subprocess.Popen(
                [str(word) for word in (*command, handle)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=env,
                start_new_session=True,  # Ctrl-C is for the caller to handle.
                **inherit,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def request(self, message: bytes, timeout: float | None) -> Iterator[bytes]:
        """Send a message, and yield each reply for as long as the caller wants more."""
        deadline = time.monotonic() + (timeout or math.inf)
        with contextlib.suppress(EOFError, OSError):
            self._pipe.send_bytes(message)
            while self.alive or self._pipe.poll():
                if time.monotonic() > deadline:
                    self.kill()
                    raise WorkerTimeout(
                        f"No answer within the time limit of {timeout:g} s, so it was stopped. "
                        "Raise timeout, or try a smaller shape or batch."
                    )
                if self._pipe.poll(0.2):  # In steps, for Ctrl-C on Windows.
                    yield self._pipe.recv_bytes()
        raise WorkerCrashed(self._cause_of_death())

    def kill(self) -> None:
        """From any thread: end the request in progress, which raises `WorkerCrashed`."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._log.close()

    def _cause_of_death(self) -> str:
        """From the exit code, and the last line that it printed."""
        code, names = self._process.wait(), {-each.value: each.name for each in signal.Signals}
        how = names.get(code, f"exit code {code}")
        if code == -9:
            how += ", which usually means that it ran out of memory"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return f"The worker process crashed ({how}). {''.join(last)}".strip()


class Worker:
    """Runs one call at a time. It starts on demand, and again after a crash."""

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._env = env
        self._process: ChildProcess | None = None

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
                f"This cannot be sent to a worker process: {short_message(error)}. "
                "Keep open files and locks out of a task's attributes."
            ) from error
        if self._process and not self._process.alive:
            self.close()
        if self._process is None:
            env = {**self._env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            self._process = ChildProcess([sys.executable, "-P", "-m", "perfkit.worker"], env)
        try:
            replies = map(pickle.loads, self._process.request(job, timeout))
            for kind, value in replies:
                if kind == "warning":
                    warn(value)
                elif kind != "progress":
                    break
                elif progress:
                    progress(value)
        except BaseException:
            self.close()
            raise
        if kind == "error":
            raise value
        return value

    def kill(self) -> None:
        """From any thread: end the call in progress, which raises `WorkerCrashed`."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


Call = Callable[..., Any]  # As `Worker.call`: a function, its arguments, and `timeout=`.


def _serve() -> None:
    if sys.platform == "win32":
        pipe = connection.PipeConnection(int(sys.argv[1]))
    else:
        pipe = connection.Connection(int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    lock = threading.Lock()

    def reply(kind: str, value: Any) -> None:
        with lock:
            pipe.send_bytes(cloudpickle.dumps((kind, value)))

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                jobs.put(pipe.recv_bytes())
        os._exit(0)  # The caller is gone, even if a call is still running.

    def forward(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, PerfkitWarning):
            reply("warning", str(message))

    threading.Thread(target=listen, daemon=True).start()
    warnings.simplefilter("always", PerfkitWarning)
    warnings.showwarning = forward
    while True:
        job = jobs.get()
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
            failure = PerfkitError(f"{type(error).__name__}: {short_message(error)}.")
            failure.add_note(traceback.format_exc())
            reply("error", failure)


if __name__ == "__main__":
    _serve()
