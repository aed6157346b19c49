"""Which threads wait, by their CPU clocks, and for which others."""

import re
from collections import Counter
from collections.abc import Sequence

from perfkit.experiments.diagnose.script.recording import Place, Recording, Row, Stack
from perfkit.experiments.diagnose.script.source import Sources

_BETWEEN_THREADS = re.compile(r"_?(threading|thread|queue|multiprocessing|concurrent|asyncio)\b")
_ON_A_CHILD = re.compile(r"_?(subprocess|io|os|posix|nt|pickle)\.")  # Or on its pipe.
_POLLS = re.compile(r"(queue|threading|multiprocessing)\..*\b(empty|full|qsize|is_set|is_alive)")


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
