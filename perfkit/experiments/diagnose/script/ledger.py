"""A span of a script's time, shared out among the lines and models that its result waited for."""

import bisect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from perfkit.environments.recorder.sampler import SLOT_S, time_of
from perfkit.experiments.diagnose.script.recording import Call, Place, Recording, Row, Stack, Thread
from perfkit.experiments.diagnose.script.source import Sources

_BETWEEN_THREADS = re.compile(r"_?(threading|thread|queue|multiprocessing|concurrent|asyncio)\b")
_ON_A_CHILD = re.compile(r"_?(subprocess|io|os|posix|nt|pickle)\.")  # Or on its pipe.
_POLLS = re.compile(r"(queue|threading|multiprocessing)\..*\b(empty|full|qsize|is_set|is_alive)")

ALWAYS = 0.9
REALLY_WAITS = 0.05  # Of the time. A thread that waits less for its requests is their limit.


class Waits:
    """`polls` are the lines that sleep again and again until another thread has something."""

    def __init__(self, recording: Recording, polls: set[Place], sources: Sources) -> None:
        self._wakers, self._polls, self._sources = recording.wakers, polls, sources
        # One look can meet a thread that has no core just then, so all looks at a stack count.
        votes: Counter[Stack] = Counter()
        for rows in recording.slots.values():
            for row in rows:
                if row.works is not None and not row.activity:
                    votes[row.stack] += 1 if row.works else -1
                elif not recording.has_clocks and not row.activity:
                    votes[row.stack] += -1 if _BETWEEN_THREADS.match(row.stack.call) else 1
        self._idle = {stack for stack, count in votes.items() if count < 0 and stack.call}
        self._on_threads = {stack for stack in votes if self._is_between_threads(stack)}

    def _is_between_threads(self, stack: Stack) -> bool:
        if stack not in self._idle or stack.call.startswith("subprocess."):
            return bool(_POLLS.fullmatch(stack.call))
        unknown = stack.call.startswith(".")
        return unknown or any(map(_BETWEEN_THREADS.match, (stack.call, *stack.inside)))

    def is_idle(self, row: Row) -> bool:
        return not row.activity and row.stack in self._idle

    def is_on_a_thread(self, row: Row) -> bool:
        if row.activity == "sleep":
            own = row.stack.places and not row.stack.call
            return row.stack.places[-1] in self._polls if own else not row.stack.places
        return not row.activity and row.stack in self._on_threads

    def is_busy(self, row: Row) -> bool:
        return not (self.is_idle(row) or self.is_on_a_thread(row) or row.activity == "sleep")

    def is_for_nobody(self, row: Row) -> bool:
        """Whether a wait that leads to no other thread is not the work of a library either."""
        return not row.activity and bool(_BETWEEN_THREADS.match(row.stack.call))

    def awaited(self, row: Row, rows: Sequence[Row], seen: tuple[Row, ...] = ()) -> list[Row]:
        """The threads of this sample that hold up this one. That is itself, unless it waits."""
        others = [other for other in rows if other is not row and other not in seen]
        if self.is_on_a_thread(row):
            if row.stack.call.startswith("_thread."):  # A lock.
                return [r for r in others if self._may_hold_a_lock(r)] or [row]
            wakers = [r for r in others if r.thread in self._wakers.get(row.stack.places, ())]
            if wakers and row.stack.places:
                return self._behind(wakers, rows, (*seen, row)) or [row]
        elif self.is_idle(row) and not seen and _ON_A_CHILD.match(row.stack.call):
            others = [other for other in others if other.thread[0] != row.thread[0]]
        else:
            return [row]
        others = [r for r in others if r.stack.places or r.model]
        busy = [other for other in others if self.is_busy(other)]
        if row.activity == "sleep":
            return busy or [row]
        return busy or [other for other in others if not self.is_on_a_thread(other)] or [row]

    def _may_hold_a_lock(self, row: Row) -> bool:
        inside = any(line in self._sources[file].within_a_with for file, line in row.stack.places)
        return inside and not self.is_on_a_thread(row)

    def _behind(self, wakers: list[Row], rows: Sequence[Row], seen: tuple[Row, ...]) -> list[Row]:
        direct = [waker for waker in wakers if not self.is_on_a_thread(waker)]
        found = direct or self.awaited(wakers[0], rows, seen)
        return [r for r in found if (r.stack.places or r.model) and not self.is_on_a_thread(r)]


class Entry(NamedTuple):
    """What time is booked to. Beside the hooks' activities are `import`, `idle` and `nobody`."""

    stack: Stack
    activity: str
    model: str | None = None


NOBODY = Entry(Stack(), "nobody")


class Ledger:
    """The time from `begin` to `finish`, as the `pacers` spent it, or else the main thread.

    When such a thread waits, its time goes to the threads that it waits for. So `blamed` adds up to
    `seconds`. `spent` has what every thread did, whether or not that held anything up.
    """

    def __init__(
        self, recording: Recording, waits: Waits, pacers: Collection[Thread], span: Sequence[float]
    ) -> None:
        self._recording, self._waits, self._pacers = recording, waits, pacers
        self.begin, self.finish = span
        self.seconds = max(0.0, self.finish - self.begin)
        self.blamed: dict[Entry, float] = defaultdict(float)
        self.spent: dict[Entry, float] = defaultdict(float)
        self.in_flight_s: dict[str, float] = defaultdict(float)  # By model, over its requests.
        slots = range(int(self.begin / SLOT_S), math.ceil(self.finish / SLOT_S))
        self._slots = [slot for slot in slots if self.begin <= time_of(slot) < self.finish]
        self.sample_count = len(self._slots)
        self.own_s = 0.0  # What the pacers did themselves, beside requests or not.
        self._awaited: dict[Thread, float] = defaultdict(float)  # In samples.
        self._blocking: dict[Thread, list[Call]] = defaultdict(list)
        for call in recording.calls:
            if not call.lanes and call.thread in pacers:
                self._blocking[call.thread].append(call)
        self._share_out()

    def share(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else 0.0

    @property
    def waited(self) -> float:
        """The share of the time in which the pacers waited for other threads."""
        return sum(self._awaited.values()) / max(1, self.sample_count)

    def never_resting(self) -> set[Thread]:
        """The threads that the pacers wait for, if those go on even while the pacers work."""
        threads = {t for t, n in self._awaited.items() if n >= REALLY_WAITS * self.sample_count}
        rows = (row for slot in self._slots for row in self._recording.slots.get(slot, []))
        busy = sum(row.thread in threads and not self._waits.is_on_a_thread(row) for row in rows)
        always = busy >= ALWAYS * len(threads) * self.sample_count
        return threads if always and 1 - ALWAYS <= self.waited < ALWAYS - REALLY_WAITS else set()

    def _pacing(self, slot: int) -> list[Row]:
        rows = self._recording.slots.get(slot, [])
        pacing = [row for row in rows if row.thread in self._pacers]
        return pacing or [row for row in rows if row.thread == self._recording.main]

    def _share_out(self) -> None:
        """Blocking calls were timed exactly. The samples share out what those leave."""
        blamed: dict[Entry, float] = defaultdict(float)
        paced: dict[Entry, float] = defaultdict(float)
        in_flight, overlapped, own = self._in_flight(), self._is_paced_by_requests(), 0.0
        for slot in self._slots:
            rows, pacing = self._recording.slots.get(slot, []), self._pacing(slot)
            if not pacing:
                blamed[NOBODY] += 1
            for row in rows:
                if row not in pacing:
                    self.spent[self._entry(row)] += SLOT_S
                elif not self._is_timed(row, time_of(slot)):
                    paced[self._entry(row)] += 1 / len(pacing)
                    requests = in_flight[slot] if overlapped or row.activity == "wait" else []
                    holders = self._holding_up(row, rows, requests)
                    if self._waits.is_on_a_thread(row):
                        awaited = [other for other in holders if other not in pacing]
                        for each in awaited:
                            self._awaited[each.thread] += 1 / len(awaited) / len(pacing)
                    elif not row.model:
                        own += 1 / len(pacing)
                    for entry, part in self._blame(row, holders, requests):
                        blamed[entry] += part / len(pacing)
        left = max(0.0, self.seconds - self._book_calls())
        if not any(blamed.values()):
            blamed[NOBODY] = 1
        total = sum(blamed.values())
        self.own_s = left * own / total
        for ours, sampled in ((self.blamed, blamed), (self.spent, paced)):
            for entry, count in sampled.items():
                if count:
                    ours[entry] += left * count / total

    def _book_calls(self) -> float:
        for call in (call for calls in self._blocking.values() for call in calls):
            start, end = max(call.start, self.begin), min(call.end, self.finish)
            if start < end:
                threads = max(1, len(self._pacing(int((start + end) / 2 / SLOT_S))))
                for ours in (self.blamed, self.spent):
                    ours[Entry(call.stack, "infer", call.model)] += (end - start) / threads
        total = sum(self.blamed.values())
        if total > self.seconds:  # Threads came and went.
            for entry in self.blamed:
                self.blamed[entry] *= self.seconds / total
        return total

    def _is_timed(self, row: Row, time: float) -> bool:
        """A sample can come late, in or after a call that had not begun when it was due."""
        calls = self._blocking.get(row.thread, [])
        later = bisect.bisect(calls, time, key=lambda call: call.start)
        within = later > 0 and time < calls[later - 1].end
        return within or (row.activity == "infer" and later < len(calls))

    def _in_flight(self) -> dict[int, list[tuple[Entry, float]]]:
        """By slot: each asynchronous request, and its part of the most that ever ran at once."""
        running: dict[int, list[Entry]] = defaultdict(list)
        for call in (call for call in self._recording.calls if call.lanes):
            for slot in range(int(call.start / SLOT_S), math.ceil(call.end / SLOT_S)):
                if call.start <= time_of(slot) < call.end:
                    running[slot].append(Entry(call.stack, "wait", call.model))
        most = max(map(len, running.values()), default=1)
        parts = {slot: [(entry, 1 / most) for entry in running[slot]] for slot in self._slots}
        for entry, part in (pair for pairs in parts.values() for pair in pairs):
            self.in_flight_s[entry.model or ""] += part * SLOT_S
        return parts

    def _is_paced_by_requests(self) -> bool:
        """Work beside requests that are waited for anyway holds nothing up."""
        rows = [row for slot in self._slots for row in self._pacing(slot)]
        waiting = sum(row.activity == "wait" or self._waits.is_on_a_thread(row) for row in rows)
        return waiting >= REALLY_WAITS * len(rows)

    def _holding_up(
        self, row: Row, rows: list[Row], requests: list[tuple[Entry, float]]
    ) -> list[Row]:
        if row.activity != "wait":
            return self._waits.awaited(row, rows)
        # A request is not free again until its callback has returned.
        others = (r for r in rows if r is not row and r.thread[0] == row.thread[0])
        idle = self._waits.is_idle
        holders = [r for r in others if r.stack.places and not idle(r) and not requests[1:]]
        return [r for r in holders if not self._waits.is_on_a_thread(r)] or [row]

    def _blame(
        self, row: Row, holders: list[Row], requests: list[tuple[Entry, float]]
    ) -> list[tuple[Entry, float]]:
        entries = [self._entry(each) for each in holders]
        if holders == [row] and self._waits.is_on_a_thread(row):
            if requests:
                return [(entry, 1 / len(requests)) for entry, _ in requests]
            if self._waits.is_for_nobody(row):
                entries = [Entry(row.stack, "nobody")]
        entries = [entry if entry.stack.places or entry.model else NOBODY for entry in entries]
        rest = 1 - sum(part for _, part in requests)
        return [*requests, *((entry, rest / len(entries)) for entry in entries)]

    def _entry(self, row: Row) -> Entry:
        if row.stack.importing:
            return Entry(row.stack, "import")
        return Entry(row.stack, "idle" if self._waits.is_idle(row) else row.activity, row.model)
