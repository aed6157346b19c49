"""Noting what each thread of this process does, 40 to 80 times a second.

`PERFKIT_RECORDING` names a folder. Its `job.json` has the script's `file`, its `args`, the folder
that it imports from (`path`), a `function` to call in a loop, whether to keep the models'
`answers`, and the `epoch` from which all processes count time. Each process adds lines of JSON to a
file of its own there as it runs, so that a crash keeps them.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from collections import Counter
from typing import Any

from . import runtimes
from .hooks import Answers, Hooks
from .stacks import variable

STACK, ACTIVITY, WORKS, TURNS = 1, 2, 4, 5  # Places in a sample's row.
SLOT_S = 0.0125
DENSE_S = 2.0  # This long after the first inference, a sample begins to stand for two slots.
# The sampler needs the GIL. At Python's usual 5 ms, it would get it only once a run of plain
# Python had ended, and so would blame the call that follows.
SWITCH_S = 0.0005
LOOK_S, LONGEST_LOOK_S = 0.0002, 0.002
ENOUGH_LOOKS = 12  # At one stack. After these, only every fifth sample of it gets a second look.
WRITE_EVERY_S = 0.1
_sleep = time.sleep  # Before it is hooked.
running: list[Sampler] = []


def time_of(slot: int) -> float:
    """When every process samples a slot. Even steps could fall in step with the script's loop."""
    return (slot + slot * slot * 0.6180339887 % 1) * SLOT_S


def start() -> None:
    sampler = Sampler(os.environ["PERFKIT_RECORDING"])
    running.append(sampler)
    runtimes.install(sampler.hooks)
    sys.setswitchinterval(SWITCH_S)
    atexit.register(sampler.at_exit)  # It runs after the script's own threads have ended.
    sampler.hooks.wrap(os, "_exit", sampler.write_and_call)  # As a forked child ends.
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=sampler.begin)
    sampler.begin()


class Sampler:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, "job.json")) as file:
            self.job = json.load(file)
        self.hooks = Hooks(self.job["file"], Answers(folder) if self.job["answers"] else None)
        self.offset = time.time() - time.perf_counter() - self.job["epoch"]

    def begin(self) -> None:
        """Start recording. After a fork, what the parent had seen and told does not count."""
        self.hooks.forget()
        self._over = self._interrupted = False
        self._writing = _thread.RLock()
        self._last: dict[int, tuple[float | None, list[Any]]] = {}
        self._looks: Counter[int] = Counter()  # By stack.
        self._path = os.path.join(self.folder, f"{time.time_ns()}-{os.getpid()}.jsonl")
        self.hooks.tell_now("process", os.getpid(), _thread.get_ident(), self.offset)
        self.write()
        _thread.start_new_thread(self._run, ())  # threading.enumerate() does not list it.

    def _now(self) -> float:
        return time.perf_counter() + self.offset

    def _run(self) -> None:
        self._has_clocks = _clock_is_fine()
        if not self._has_clocks:
            self.hooks.tell("no clocks")
        slot, written = int(self._now() / SLOT_S) + 1, 0.0
        while not self._over:
            began = self.hooks.first_call
            sparse = began is not None and time.perf_counter() > began + DENSE_S
            _sleep(max(0.0, time_of(slot + 1 if sparse else slot) - self._now()))
            # A call that keeps the GIL makes a sample late, and gets the slots that it took.
            now, first = self._now(), slot
            slot += 1
            while time_of(slot) <= now:
                slot += 1
            self.hooks.tell("sample", first, slot, self._sample(slot))
            # A pool ends its workers without warning, so results are written at once there.
            if now > written + WRITE_EVERY_S or "multiprocessing" in sys.modules:
                written = now
                self.write()
                self._obey_a_stop()

    def _sample(self, slot: int) -> list[list[Any]]:
        """A row for each thread: its id, stack, activity and model, then `works` and `turns`.

        A second look, a moment later, tells whether its CPU clock moves just now, and whether its
        loop turns as quickly as that.
        """
        frames = sys._current_frames()
        del frames[_thread.get_ident()]
        clocks = {each: _cpu_clock(each) if self._has_clocks else None for each in frames}
        rows, watched = {}, []
        for thread, frame in frames.items():
            clock, row = self._last.get(thread, (None, []))
            if clock is not None and clock == clocks[thread]:
                rows[thread] = [*row, False, False]
                continue
            activity, caller, model = self.hooks.doing.get(thread) or ("", frame, None)
            caller = frame if activity == "load" else caller  # Loading may import a lot.
            stack = self.hooks.stacks.number(caller, native=not activity)
            rows[thread] = [thread, stack, activity, model and model.key, None, None]
            if not activity and (self._looks[stack] < ENOUGH_LOOKS or not slot % 5):
                loop = self.hooks.stacks.loop_of(frame)
                watched.append((rows[thread], loop, loop and variable(*loop)))
        self._last = {thread: (clocks[thread], row[:WORKS]) for thread, row in rows.items()}
        for row in rows.values():
            if row[ACTIVITY] == "key":
                begin, finish = self.hooks.pause
                row[ACTIVITY] = "sleep" if begin <= time.perf_counter() < finish else "window"
        if watched:
            self._look_again(watched, clocks)
        return list(rows.values())

    def _look_again(self, watched: list[Any], clocks: dict[int, float | None]) -> None:
        began = time.perf_counter()
        _sleep(LOOK_S)
        brief = time.perf_counter() - began < LONGEST_LOOK_S
        alive = sys._current_frames()
        still: list[tuple[list[Any], int]] = []
        for row, loop, value in watched:
            thread = row[0]
            if thread in alive and clocks[thread] is not None:
                row[WORKS] = _cpu_clock(thread) != clocks[thread]
                if not row[WORKS] and sys.platform == "linux":
                    still.append((row, ~time.pthread_getcpuclockid(thread) >> 3))  # Its task's id.
            if brief:
                row[TURNS] = bool(loop) and variable(*loop) is not value
                if row[WORKS] is not False:  # Or it may have had no core.
                    self._looks[row[STACK]] += 1
        for row, task in still:
            if _is_runnable(task):  # It has work, but no core to turn its loop with.
                row[WORKS], row[TURNS] = True, None

    def _obey_a_stop(self) -> None:
        """Windows has no signal for a group of processes, so there a file stands for Ctrl-C."""
        if sys.platform == "win32" and not self._interrupted:
            self._interrupted = os.path.exists(os.path.join(self.folder, "stop"))
            if self._interrupted:
                signal.raise_signal(signal.SIGINT)  # interrupt_main() would not end a sleep.

    def write(self) -> None:
        events = self.hooks.events
        with self._writing, contextlib.suppress(OSError):  # It may have outlived the folder.
            line = json.dumps([events.popleft() for _ in range(len(events))], default=str)
            with open(self._path, "a") as file:
                file.write(line + "\n")

    def write_and_call(self, call: Any, args: Any, keywords: Any) -> None:
        self.write()
        call(*args, **keywords)

    def end(self, status: str, message: str = "") -> None:
        if not self._over:
            self._over = True
            self.hooks.tell_now("end", status, message)
            self.write()

    def at_exit(self) -> None:
        self.end("ok")
        self.hooks.replay()
        self.write()


# A thread's CPU clock stands still while it waits. Each way of reading one keeps hold of the GIL,
# so that the thread cannot end meanwhile.
if sys.platform == "win32":
    _kernel = ctypes.PyDLL("kernel32")
    _kernel.OpenThread.restype = ctypes.c_void_p
    _MAY_QUERY = 0x0800

    def _cpu_clock(thread: int) -> float | None:
        """Cycles, and not seconds, since Windows counts those in steps of 16 ms."""
        handle = ctypes.c_void_p(_kernel.OpenThread(_MAY_QUERY, False, thread))
        cycles = ctypes.c_uint64()
        _kernel.QueryThreadCycleTime(handle, ctypes.byref(cycles))
        _kernel.CloseHandle(handle)
        return cycles.value or None

elif sys.platform == "darwin":
    _system = ctypes.PyDLL(None)
    _BASIC_INFO, _FIELDS = 3, 10

    def _cpu_clock(thread: int) -> float | None:
        info, count = (ctypes.c_int * _FIELDS)(), ctypes.c_uint(_FIELDS)
        port = _system.pthread_mach_thread_np(ctypes.c_void_p(thread))
        if _system.thread_info(port, _BASIC_INFO, info, ctypes.byref(count)):
            return None
        return info[0] + info[2] + (info[1] + info[3]) / 1e6

else:

    def _cpu_clock(thread: int) -> float | None:
        try:
            return time.clock_gettime(time.pthread_getcpuclockid(thread))
        except OSError:
            return None


def _is_runnable(task: int) -> bool:
    try:
        with open(f"/proc/self/task/{task}/stat", "rb", buffering=0) as file:
            return file.read(256).rpartition(b") ")[2].startswith(b"R")
    except OSError:  # It has ended.
        return False


def _clock_is_fine() -> bool:
    """Whether it moves within microseconds. Wine has none, and a sandbox's may move in ticks."""
    return len({_cpu_clock(_thread.get_ident()) for _ in range(50)}) > 5
