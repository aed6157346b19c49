"""A child process that answers messages, with a time limit and a cause of death."""

import contextlib
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from perfkit.errors import PerfkitError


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
