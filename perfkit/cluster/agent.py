"""What runs inside a Dask worker. It only passes work on to a process of perfkit's own.

That keeps Dask's threads away from the measurement, and a crash away from Dask.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from perfkit._version import __version__
from perfkit.engine.errors import PerfkitError
from perfkit.paths import home
from perfkit.worker import Worker

_lock = threading.Lock()
_idle: list[Worker] = []
_busy: dict[Worker, str] = {}  # With the job that each works for.
_stopped: set[str] = set()


def version() -> str:
    return __version__


def call(job: str, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """The result, or the `PerfkitError`: Dask would log a raised one as its own failure."""
    try:
        with _process(job) as worker:
            return worker.call(function, *args, **keywords)
    except PerfkitError as error:
        return error


def call_alone(job: str, *arguments: Any) -> Any:
    """As `call`, once no other worker on this machine is measuring, for whichever client."""
    home().mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(home() / "measuring.lock"):
        return call(job, *arguments)


def finish(job: str) -> None:
    """End the job's calls in progress, and the processes that have nothing to do."""
    with _lock:
        _stopped.add(job)
        for worker in [worker for worker, owner in _busy.items() if owner == job]:
            worker.kill()
        while _idle:
            _idle.pop().close()


def sees(folder: str, sizes: dict[str, int]) -> bool:
    """Whether this machine has the caller's folders, at the same place."""
    found = all(
        os.path.isfile(path) and Path(path).stat().st_size == n for path, n in sizes.items()
    )
    return found and os.path.isdir(folder) and os.access(folder, os.W_OK)


@contextlib.contextmanager
def _process(job: str) -> Iterator[Worker]:
    with _lock:
        if job in _stopped:
            raise PerfkitError("It was stopped.")
        worker = _idle.pop() if _idle else Worker(_without_dasks_limits())
        _busy[worker] = job
    try:
        yield worker
    finally:
        with _lock:
            del _busy[worker]
            if job in _stopped:
                worker.close()
            else:
                _idle.append(worker)


def _without_dasks_limits() -> dict[str, str]:
    """Dask holds its workers' libraries to one thread, and has malloc hand back memory early."""
    import dask

    theirs = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    return {name: value for name, value in os.environ.items() if str(theirs.get(name)) != value}
