"""A reusable child process to measure in.

A busy Python thread in the caller would slow the callbacks of async inference, and a native
compile can only be stopped by killing it. A crash here costs one call, not the caller.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping
from multiprocessing import connection
from typing import Any, Self

import cloudpickle

from perfkit.child_process import ChildProcess
from perfkit.errors import ConfigError, PerfkitError, PerfkitWarning, short_message, warn
from perfkit.progress import Listener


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
                "Keep open files and "
                "locks out of a task's attributes."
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
