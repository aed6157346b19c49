"""What the recorder saw in each of a script's processes, on one clock."""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from perfkit.environments.recorder.sampler import SLOT_S
from perfkit.results.contention import Contention

Thread = tuple[int, int]  # The number of its process, and its id there.


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class Stack(NamedTuple):
    """The user's lines, the outermost first, and the library's function that the last has called.

    `inside` is the innermost Python function that this has reached, and the native one in that.
    """

    places: tuple[Place, ...] = ()
    call: str = ""
    inside: tuple[str, str] = ("", "")
    importing: bool = False


class Row(NamedTuple):
    """A thread in one sample. `activity` is that of the hooked call that it is in, if any.

    It `works` if its CPU clock moves, and its innermost loop `turns` within a moment.
    """

    thread: Thread
    stack: Stack
    activity: str = ""
    model: str | None = None
    works: bool | None = None
    turns: bool | None = None


class Call(NamedTuple):
    """An inference. `lanes` is how many the device works on at once, or 0 for a blocking call.

    `answer` has the frame that was read last, a hash of the inputs, and the file of the outputs.
    """

    model: str
    start: float
    end: float
    thread: Thread
    stack: Stack
    shape: list[int] | None = None
    lanes: int = 0
    answer: list[Any] | None = None

    @property
    def frames(self) -> int:
        return self.shape[0] if self.shape and len(self.shape) >= 4 else 1


class Read(NamedTuple):
    """A frame of a `video`, or an `image`. A camera has no `source`."""

    time: float
    thread: Thread
    kind: str
    source: str | None
    capture: int = 0


class Put(NamedTuple):
    """An item that was handed to a queue or a pool, and how many were `waiting` there then."""

    time: float
    thread: Thread
    queue: int
    waiting: int


class Request(NamedTuple):
    """A line that `named` a device, `looked` for one, or `failed` to get it."""

    stack: Stack
    runtime: str
    device: str | None
    how: str


@dataclass
class _Process:
    number: int
    position: int = 0  # In its file.
    offset: float = 0.0
    stacks: dict[int, Stack] = field(default_factory=lambda: defaultdict(Stack))


@dataclass
class Recording:
    """A script's run. Times are seconds since it was launched."""

    start: float = 0.0
    end: float = 0.0
    status: str = "crashed"  # Or `ok`, `limit`, `interrupted` or `error`.
    error: str = ""
    main: Thread | None = None
    slots: dict[int, list[Row]] = field(default_factory=lambda: defaultdict(list))
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    ran_out: float = 0.0  # When a video last had no frame to give.
    requests: list[Request] = field(default_factory=list)
    sleeps: list[tuple[float, Place]] = field(default_factory=list)
    timeouts: list[tuple[float, Place]] = field(default_factory=list)  # Of waits that nobody ends.
    puts: list[Put] = field(default_factory=list)
    failures: list[tuple[float, str]] = field(default_factory=list)  # Of threads.
    wakers: dict[tuple[Place, ...], set[Thread]] = field(default_factory=lambda: defaultdict(set))
    shrank_floats: list[Stack] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)  # When each call of a function began.
    replays: list[float] = field(default_factory=list)
    programs: dict[str, float] = field(default_factory=dict)  # Children that are not Python: CPU s.
    pids: set[int] = field(default_factory=set)
    has_clocks: bool = True  # Whether the CPU clocks of its threads could be read.
    contention: Contention | None = None
    notes: list[str] = field(default_factory=list)
    _processes: dict[Path, _Process] = field(default_factory=dict)
    _rows: dict[Row, Row] = field(default_factory=dict)  # So that equal rows are held once.

    def read(self, folder: Path) -> None:
        """Add the whole lines that have been written since the last time."""
        for path in sorted(folder.glob("*.jsonl")):
            process = self._processes.setdefault(path, _Process(len(self._processes)))
            with path.open("rb") as file:
                file.seek(process.position)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    process.position += len(line)
                    for event in json.loads(line):
                        self._add(process, *event)

    def _add(self, process: _Process, kind: str, *values: Any) -> None:
        number, offset, stacks = process.number, process.offset, process.stacks
        match kind, values:
            case "process", (start, pid, thread, process_offset):
                self.pids.add(pid)
                process.offset = process_offset
                if self.main is None:
                    self.main, self.start = (number, thread), start + process_offset
            case "stack", (key, places, call, inside, importing):
                lines = tuple(Place(*at) for at in places)
                stacks[key] = Stack(lines, call, tuple(inside), importing)
            case "sample", (first, end, threads):
                rows = [Row((number, thread), stacks[n], *rest) for thread, n, *rest in threads]
                for slot in range(first, end):
                    self.slots[slot] += [self._rows.setdefault(row, row) for row in rows]
                if self.status == "crashed":
                    self.end = max(self.end, end * SLOT_S)
            case "model", (key, facts):
                self.models[key] = facts
            case "call", (key, start, end, thread, stack, *rest):
                span = start + offset, end + offset
                self.calls.append(Call(key, *span, (number, thread), stacks[stack], *rest))
            case "read", (time, thread, *rest):
                self.reads.append(Read(time + offset, (number, thread), *rest))
            case "ran out", (time,):
                self.ran_out = max(self.ran_out, time + offset)
            case "sleep", (time, place) if place:
                self.sleeps.append((time + offset, Place(*place)))
            case "timed out", (time, place) if place:
                self.timeouts.append((time + offset, Place(*place)))
            case "put", (time, thread, *rest):
                self.puts.append(Put(time + offset, (number, thread), *rest))
            case "thread failed", (time, error):
                self.failures.append((time + offset, error))
            case "woken", (stack, thread):
                self.wakers[stacks[stack].places].add((number, thread))
            case "asked", (stack, *rest):
                self.requests.append(Request(stacks[stack], *rest))
            case "shrank floats", (stack,):
                self.shrank_floats.append(stacks[stack])
            case "unhooked", (library, error):
                note = f"Some calls of this version of {library} may not have been seen ({error})."
                if note not in self.notes:
                    self.notes.append(note)
            case "no clocks", _:
                self.has_clocks = False
            case "round", (time,):
                self.rounds.append(time + offset)
            case "replay", (times,) if times:
                self.replays = times
            case "end", (time, status, error) if number == 0:
                self.end, self.status, self.error = time + offset, status, error

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def failed_at_the_end(self) -> bool:
        """Many scripts never look at what `read()` returns, and so fail once their video ends."""
        return self.status == "error" and bool(self.reads) and self.ran_out > self.reads[-1].time

    def running_s(self, now: float) -> float:
        """The seconds so far, without the imports, the loading and the first inference."""
        if self.calls:
            return now - self.calls[0].end

        def starts_up(row: Row) -> bool:
            return row.stack.importing or row.activity in ("load", "infer")

        return SLOT_S * sum(not any(map(starts_up, rows)) for rows in self.slots.values())

    def cut(self, end: float) -> None:
        """Put the events in order, and drop those of the clean-up after `end`."""
        self.end = max(self.start, end)
        self.calls = sorted((c for c in self.calls if c.end <= end), key=lambda call: call.start)
        self.reads = sorted((r for r in self.reads if r.time <= end), key=lambda read: read.time)
        self.rounds = [time for time in self.rounds if time <= end]
        failed = dict.fromkeys(error for time, error in self.failures if time <= end)
        self.notes += [f"One of its threads ended with {error}." for error in failed]
        self._find_pauses()

    def _find_pauses(self) -> None:
        """A wait that always runs out, as in `stop.wait(0.05)`, is a sleep."""
        begun = self.calls[0].end if self.calls else 0.0
        timeouts = [(time, place) for time, place in self.timeouts if time > begun]
        self.sleeps += timeouts
        pauses = {place for _, place in timeouts}
        if not pauses:
            return
        for rows in self.slots.values():
            for n, row in enumerate(rows):
                places, call = row.stack.places, row.stack.call
                if places and places[-1] in pauses and call.startswith(("threading.", "queue.")):
                    rows[n] = row._replace(stack=Stack(places), activity="sleep")
