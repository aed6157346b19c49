import os
import subprocess
import sys
import time

import psutil
import pytest

import perfkit as pk
from perfkit.engine.errors import warn
from perfkit.worker import Worker, WorkerCrashed, WorkerTimeout


def test_it_is_reused_and_survives_errors_prints_crashes_and_hangs():
    with Worker() as worker:
        first = worker.call(os.getpid)
        assert worker.call(lambda: os.write(1, b"noise")) == 5
        with pytest.raises(pk.PerfkitError, match="ZeroDivisionError"):
            worker.call(lambda: 1 / 0)
        with pytest.warns(pk.PerfkitWarning, match="careful"):
            worker.call(warn, "careful")
        assert worker.call(os.getpid) == first != os.getpid()
        with pytest.raises(WorkerCrashed, match="exit code 3"):
            worker.call(os._exit, 3)
        with pytest.raises(WorkerTimeout, match=r"0\.5 s"):
            worker.call(time.sleep, 60, timeout=0.5)
        last = worker.call(os.getpid)
    assert not any(map(psutil.pid_exists, (first, last)))


def test_it_ends_when_its_caller_is_killed():
    code = (
        "import os, time; from perfkit.worker import Worker; w = Worker(); "
        "print(w.call(os.getpid), flush=True); w.call(time.sleep, 600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as caller:
        worker = psutil.Process(int(caller.stdout.readline()))
        caller.kill()

    def alive():
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive()
