"""A script's process and all that it starts: their CPU time, and ending them together."""

import contextlib
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import psutil

from perfkit.environments import watchdog
from perfkit.errors import ConfigError

GRACE_S = 5


class Family:
    """Starts `command` as the leader of a process group, which a watchdog ends if perfkit dies."""

    def __init__(self, command: Sequence[str], folder: Path, **popen: Any) -> None:
        self._folder = str(folder)
        self._seen: dict[psutil.Process, tuple[str, float]] = {}  # Its name and CPU seconds.
        self._older = set(psutil.pids())
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        try:
            self.leader = subprocess.Popen(command, **apart, **popen)
        except OSError as error:
            raise ConfigError(f"Cannot start {command[0]}: {error.strerror}.") from error
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, self._folder, str(GRACE_S)],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **apart,
        )  # fmt: skip
        self.members()

    def members(self) -> list[psutil.Process]:
        """Look for those that are alive. One that was seen before counts even as an orphan."""
        alive: list[psutil.Process] = []
        pids = set(psutil.pids())
        self._older &= pids  # A number that has become free may be given to a child.
        for pid in sorted(pids - self._older):
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process in self._seen or self._belongs(process, alive):
                    self._seen[process] = _name_of(process), sum(process.cpu_times()[:2])
                    if process.status() != psutil.STATUS_ZOMBIE:
                        alive.append(process)
        self._ids = [self.leader.pid, *(p.pid for p in alive if p.pid != self.leader.pid)]
        self._tell_the_watchdog(self._ids)
        return alive

    def _belongs(self, process: psutil.Process, alive: list[psutil.Process]) -> bool:
        if sys.platform != "win32" and os.getsid(process.pid) == self.leader.pid:
            return True
        # On Windows an orphan keeps its parent's number, which our handle keeps from being reused.
        if sys.platform == "win32" and process.ppid() == self.leader.pid:
            return True
        is_leader = process.pid == self.leader.pid and self.leader.returncode is None
        return is_leader or process.ppid() in (each.pid for each in alive)

    def _tell_the_watchdog(self, ids: list[int]) -> None:
        assert self._watchdog.stdin
        with contextlib.suppress(OSError):
            os.write(self._watchdog.stdin.fileno(), f"{' '.join(map(str, ids))}\n".encode())

    def cpu_s(self, without: Collection[int] = ()) -> dict[str, float]:
        """By the program's name, as last seen."""
        seconds: dict[str, float] = defaultdict(float)
        for process, (name, spent) in self._seen.items():
            if process.pid not in without:
                seconds[name] += spent
        return dict(seconds)

    def wait(self) -> list[str]:
        """Give them some time to end, which Ctrl-C cuts short. Names those that are left."""
        deadline = time.monotonic() + GRACE_S
        with contextlib.suppress(KeyboardInterrupt):
            while self.members() and time.monotonic() < deadline:
                time.sleep(0.05)
        return sorted({self._seen[process][0] for process in self.members()})

    def interrupt(self) -> None:
        self.members()
        watchdog.interrupt(self._folder, self._ids)

    def kill(self) -> None:
        if self.members():
            watchdog.kill(self._ids)
        self.leader.kill()
        self.leader.wait()
        self._tell_the_watchdog([])
        self._watchdog.communicate()


def _name_of(process: psutil.Process) -> str:
    """One whose name cannot be read has to be ended too."""
    try:
        return process.name()
    except (psutil.AccessDenied, OSError):
        return f"process {process.pid}"
