"""Running a script under the line sampler, and reading back what it saw."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from perfkit import environments, storage
from perfkit.errors import ConfigError, FileError
from perfkit.ipython import in_notebook

SAMPLER = Path(environments.__file__).with_name("line_sampler.py")
GRACE_S = 3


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


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class Stack(NamedTuple):
    """The user's lines, the outermost first, and the library's file and function inside them."""

    places: tuple[Place, ...]
    inside: tuple[str, str] | None
    importing: bool


class Call(NamedTuple):
    """An inference. `lanes` is how many the device works on at once, or 0 for a blocking call."""

    model: str
    start: float
    end: float
    thread: int
    stack: int
    shape: list[int] | None
    lanes: int

    @property
    def frames(self) -> int:
        return self.shape[0] if self.shape and len(self.shape) >= 4 else 1


@dataclass
class Recording:
    """The sampler's events. A sample is a time, and each thread's id, stack and activity."""

    start: float = 0.0
    end: float = 0.0
    status: str = "crashed"  # Or `ok`, `limit`, `interrupted` or `error`.
    error: str = ""
    stacks: dict[int, Stack] = field(default_factory=dict)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    samples: list[tuple[float, list[tuple[int, int, str | None]]]] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)  # When each call of a function began.
    replays: list[float] = field(default_factory=list)

    def add(self, kind: str, *values: Any) -> None:
        match kind:
            case "start":
                self.start = self.end = values[0]
            case "stack":
                self.stacks[values[0]] = Stack(tuple(Place(*at) for at in values[1]), *values[2:])
            case "model":
                self.models[values[0]] = values[1]
            case "call" if self.status == "crashed" or values[1] < self.end:
                self.calls.append(Call(*values))
            case "sample" if self.status == "crashed":
                self.samples.append((values[0], values[1]))
                self.end = values[0]
            case "round":
                self.rounds.append(values[0])
            case "replay":
                self.replays = values[0]
            case "end":
                self.end, self.status, self.error = values


def record(script: Script, seconds: float | None) -> Recording:
    """Run the script to its end, for `seconds`, or until Ctrl-C."""
    if not script.file.is_file():
        raise FileError(f"There is no script {script.file}. Check the path.")
    with tempfile.TemporaryDirectory(prefix="perfkit-", ignore_cleanup_errors=True) as folder:
        events, job = Path(folder, "events.jsonl"), Path(folder, "job.json")
        order = {"script": script.file, "path": script.path or script.file.resolve().parent}
        more = {"function": script.function, "args": script.args, "seconds": seconds}
        job.write_text(json.dumps({**order, **more, "events": events}, default=str))
        python = _interpreter(script.python)
        code, stopped = _run([python, str(SAMPLER), str(job)])
        if not events.exists() and not stopped:
            raise ConfigError(
                f"{python} ended at once, with exit code {code}. It has to be Python 3.8 or later."
            )
        recording = Recording()
        for line in events.read_text().splitlines() if events.exists() else ():
            with contextlib.suppress(ValueError):  # A crash can cut the last line short.
                for event in json.loads(line):
                    recording.add(*event)
    recording.calls.sort(key=lambda call: call.start)
    if stopped:
        recording.status = "interrupted"
    elif recording.status == "crashed":
        names = {-each.value: each.name for each in signal.Signals}
        recording.error = names.get(code, f"exit code {code}")
        recording.status = "crashed" if code else "ok"  # It may have called os._exit(0).
    return recording


def _interpreter(python: storage.PathLike | None) -> str:
    if python is None:
        return sys.executable
    path = storage.absolute(python)
    for each in (
        path,
        path / "bin/python",
        path / "Scripts/python.exe",
        path / "python.exe",
        python,
    ):
        if found := shutil.which(os.fspath(each)):
            return found
    raise ConfigError(
        f"python is {os.fspath(python)!r}; expected an interpreter, or a virtual environment."
    )


def _run(command: list[str]) -> tuple[int, bool]:
    """The exit code, and whether Ctrl-C was pressed."""
    environment, pipes = dict(os.environ), dict[str, Any]()
    if in_notebook():  # A kernel's own streams and plotting backend are of no use to the script.
        environment.pop("MPLBACKEND", None)
        environment |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
    try:
        process = subprocess.Popen(command, env=environment, **pipes)
    except OSError as error:
        raise ConfigError(f"Cannot start {command[0]}: {error.strerror}.") from error
    with process:
        try:
            for line in process.stdout or ():
                print(line.decode(errors="replace"), end="")
            return process.wait(), False
        except KeyboardInterrupt:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)  # A terminal has sent it the same Ctrl-C.
            with contextlib.suppress(subprocess.TimeoutExpired):
                if sys.platform != "win32":
                    process.send_signal(signal.SIGINT)
                process.wait(GRACE_S)
            return 0, True
        finally:
            process.kill()
