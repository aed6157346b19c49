"""Running a script under the recorder, and ending all the processes that it starts."""

import codecs
import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError, short_message, without_passwords
from perfkit.environments import possible_pythons, recorder, watchdog
from perfkit.experiments.diagnose.script.recording import Recording
from perfkit.ipython import in_notebook
from perfkit.machine import cpu
from perfkit.results.contention import Contention

GRACE_S = 5
BOOT = Path(recorder.__file__).with_name("boot") / "sitecustomize.py"
POLL_S, LOOK_FOR_CHILDREN_S = 0.2, 1.0
# An import that fails, or the window of OpenCV's headless build.
_LACKS = re.compile(r"^(ModuleNotFound|Import)Error|module '.+' has no attribute|GTK\+|Cocoa", re.S)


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
        watch = [sys.executable, "-I", "-S", watchdog.__file__, self._folder, str(GRACE_S)]
        silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, **silent, **apart)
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


@dataclass(frozen=True)
class Script:
    """What to run. `function` is called in a loop, and `path` is the folder to import from."""

    file: Path
    function: str | None = None
    args: Sequence[str] = ()
    python: storage.PathLike | None = None
    path: Path | None = None

    @property
    def name(self) -> str:
        return f"{self.file.name}:{self.function}" if self.function else self.file.name


def script_of(
    subject: object, args: Sequence[Any] | None = None, python: storage.PathLike | None = None
) -> Script | None:
    """The script that `app.py` or `app.py:function` names."""
    text = os.fspath(subject) if isinstance(subject, str | os.PathLike) else ""
    named = re.fullmatch(r"(.+\.pyw?)(?::(\w+))?", text, re.I)
    if not named:
        return None
    words = shlex.split(args) if isinstance(args, str) else list(map(str, args or ()))
    return Script(storage.absolute(named[1]), named[2], words, python)


def record(script: Script, seconds: float | None, quiet: bool = False) -> Recording:
    """Run the script to its end, for `seconds`, or until Ctrl-C."""
    with recorded(script, seconds, quiet, answers=False) as recording:
        return recording


@contextlib.contextmanager
def recorded(
    script: Script, seconds: float | None, quiet: bool, answers: bool
) -> Iterator[Recording]:
    """As `record`. The files with the models' `answers` last as long as the block."""
    if not script.file.is_file():
        raise FileError(f"There is no script {script.file}. Check the path.")
    with tempfile.TemporaryDirectory(prefix="perfkit-", ignore_cleanup_errors=True) as name:
        folder, epoch = Path(name).absolute(), time.time()
        path = script.path or script.file.resolve().parent
        job = {**vars(script), "path": path, "answers": answers, "epoch": epoch}
        (folder / "job.json").write_text(json.dumps(job, default=str))
        recording = _run(_interpreter(script.python), folder, epoch, seconds, quiet)
        if script.python is None and _LACKS.search(recording.error):
            recording.notes.append(
                "The script ran in perfkit's own environment, which may lack its packages and has "
                "no OpenCV windows. Give the interpreter that you run it with: --python PATH."
            )
        yield recording


def ending(recording: Recording) -> str:
    """How the script ended, if not as it should."""
    error = without_passwords(short_message(recording.error)) if recording.error else ""
    if recording.failed_at_the_end:
        return f"The script ended with {error}, after its video had ended."
    return {
        "error": f"The script ended with {error}.",
        "crashed": f"The script crashed ({error}).",
        "interrupted": "Stopped early.",
    }.get(recording.status, "")


def _interpreter(python: storage.PathLike | None) -> str:
    if python is None:
        return sys.executable
    for each in (*possible_pythons(storage.absolute(python)), python):
        if found := shutil.which(os.fspath(each)):
            return found
    raise ConfigError(
        f"python is {os.fspath(python)!r}; expected an interpreter, or a virtual environment."
    )


def _run(python: str, folder: Path, epoch: float, seconds: float | None, quiet: bool) -> Recording:
    recording, before, reaped = Recording(), cpu.CpuTimes.now(), sum(os.times()[2:4])
    with _streams(folder, quiet) as (popen, relay):
        family = Family([python, str(BOOT)], folder, **popen)
        try:
            stop = _watch(family, recording, folder, relay, epoch, seconds)
            stopped_at = time.time() - epoch
            _end(family, recording, bool(stop))
        finally:
            family.kill()
    # The CPU time of a process that nobody waited for is not added to its parent's.
    unreaped = max(0.0, sum(family.cpu_s().values()) - (sum(os.times()[2:4]) - reaped))
    recording.contention = Contention.since(dataclasses.replace(before, own=before.own - unreaped))
    recording.read(folder)
    recording.programs = family.cpu_s(without=recording.pids)
    code = family.leader.returncode
    if stop:
        recording.status, recording.error = stop, ""
    elif recording.main is None:
        raise ConfigError(
            f"{python} ended at once, with exit code {code}. It has to be Python 3.8 or later."
        )
    elif recording.status == "crashed":  # Or it called os._exit(0).
        names = {-each.value: each.name for each in signal.Signals}
        crash = "crashed", names.get(code, f"exit code {code}")
        recording.status, recording.error = crash if code else ("ok", "")
    outlived = max((call.end for call in recording.calls), default=0.0)
    recording.cut(stopped_at if stop else max(recording.end, outlived))
    return recording


@contextlib.contextmanager
def _streams(folder: Path, quiet: bool) -> Iterator[tuple[dict[str, Any], Callable[[], None]]]:
    """The keywords for `Popen`, and a function that passes on what a notebook's script printed.

    That goes through a file, since a pipe stays open for as long as any child holds it.
    """
    path = os.pathsep.join(filter(None, [str(BOOT.parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PERFKIT_RECORDING": str(folder), "PYTHONPATH": path}
    if in_notebook():  # A kernel's own streams and plotting backend are of no use to the script.
        env.pop("MPLBACKEND", None)
        env |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    elif not quiet:
        yield {"env": env}, lambda: None
        return
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    with (folder / "output").open("ab") as sink, (folder / "output").open("rb") as source:

        def relay() -> None:
            if not quiet:
                print(decode(source.read()), end="")

        yield {"env": env, "stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink}, relay
        relay()


def _watch(
    family: Family,
    recording: Recording,
    folder: Path,
    relay: Callable[[], None],
    epoch: float,
    seconds: float | None,
) -> str | None:
    """Wait for the script's end. Or tell why it is to be stopped: `limit` or `interrupted`."""
    looked = 0.0
    try:
        while family.leader.poll() is None:
            now = time.time() - epoch
            if seconds and not recording.calls:  # Reading on would take a core from the script.
                recording.read(folder)
            if seconds and recording.running_s(now) >= seconds:
                return "limit"
            if now > looked + LOOK_FOR_CHILDREN_S:
                looked = now
                family.members()
            relay()
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        return "interrupted"
    return None


def _end(family: Family, recording: Recording, stop: bool) -> None:
    if not stop:
        left = family.wait()
        if not left:
            return
        recording.notes.append(f"The script left {', '.join(left)} running, which was stopped.")
    family.interrupt()
    if left := family.wait():
        recording.notes.append(
            f"The clean-up was cut short: {', '.join(left)} had not ended within {GRACE_S} s of "
            "Ctrl-C, and was killed. A file that it was writing may be incomplete."
        )
