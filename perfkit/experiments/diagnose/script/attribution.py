"""Cutting a recording into start-up, a steady state and the end, and counting its frames."""

import functools
import itertools
from collections import Counter, defaultdict

from perfkit.environments.recorder.sampler import SLOT_S, time_of
from perfkit.experiments.diagnose.script.ledger import Ledger, Waits
from perfkit.experiments.diagnose.script.recording import (
    Call,
    Place,
    Read,
    Recording,
    Stack,
    Thread,
)
from perfkit.experiments.diagnose.script.source import Sources

MIN_CALLS = 3  # With fewer, there is no steady state.
MIN_SAMPLES = 24
POLLING = 1.5  # Sleeps a frame, on one line.
READ_AHEAD = 0.25  # By this much, the frames that another thread has read may differ.
MIN_PILE = 8  # Items in a queue.
BACKLOG = 0.2  # Of the steady state.


def _length(calls: list[Call]) -> float:
    """The seconds that they span, without the longest gap, which may follow a warm-up."""
    gaps = [later.start - call.end for call, later in itertools.pairwise(calls)]
    return calls[-1].end - calls[0].start - max(0.0, *gaps)


class Attribution:
    """A recording, with a `ledger` of its steady state, or of the whole run if it has no loop.

    `frames` are those of the steady state. They were `counted` as they were `read`, or by the
    `calls` of the first model, or as the `rounds` of a function. If work piles up in a queue, they
    are only the part that is `done`.

    If another thread than the model's sets the pace, the ledger is that thread's. No more than the
    share `slack` can then be saved before the model's thread does so again.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, self.sources = recording, Sources()
        self.places = functools.cache(self._places)
        counts = Counter(call.model for call in recording.calls)
        # A second model usually runs on what the first has found, so the first sets the pace.
        self.calls = self._loop_of(counts) or self.calls_of(next(iter(counts), None))
        self._pacers = {call.thread for call in self.calls}
        self.frames, self.counted, self.done, self.videos = 0, "calls", 1.0, 1
        span = self._steady_state() or (recording.start, recording.end)
        sleeps = Counter(at for time, at in recording.sleeps if span[0] <= time < span[1])
        polls = {at for at, count in sleeps.items() if count > POLLING * max(self.frames, 1)}
        polls = {at for at in polls if self.sources[at.file].is_conditional(at.line)}
        self.waits = Waits(recording, polls, self.sources)
        span = self._with_backlog(*span) if self.frames else span
        self.ledger = self.ledger_of(*span)
        self.slack = 1 - self.done if self.done < 1 else 1.0
        slowest = self.ledger.never_resting() if self.frames else None
        if slowest:
            self._pacers, self.slack = slowest, self.ledger.waited
            self.ledger = self.ledger_of(*span)
        outside = (recording.start, span[0]), (span[1], recording.end)
        self.outside = [self.ledger_of(*each) for each in outside] if self.frames else []

    def ledger_of(self, begin: float, finish: float) -> Ledger:
        return Ledger(self.recording, self.waits, self._pacers, (begin, finish))

    @property
    def fps(self) -> float | None:
        return self.frames / self.ledger.seconds if self.frames else None

    @functools.cached_property
    def unit(self) -> str:
        """What `frames` counts. An input is a frame only if about as many frames were read."""
        if self.counted != "calls":
            return "frame" if self.counted == "read" else "call"
        begin, finish = self.ledger.begin, self.ledger.finish
        read = self.done * sum(begin <= each.time < finish for each in self.recording.reads)
        return "frame" if abs(read - self.frames) <= READ_AHEAD * self.frames else "input"

    @property
    def can_be_judged(self) -> bool:
        return self.ledger.sample_count >= MIN_SAMPLES

    def calls_of(self, model: str | None) -> list[Call]:
        return [call for call in self.recording.calls if call.model == model]

    def steady(self, calls: list[Call]) -> list[Call]:
        return [call for call in calls if self.ledger.begin <= call.start < self.ledger.finish]

    def _places(self, stack: Stack) -> tuple[Place, ...]:
        """With the first line of each statement."""
        return tuple(Place(f, self.sources[f].first_line(line)) for f, line in stack.places)

    def line_of(self, stack: Stack) -> Place | None:
        return next(reversed(self.places(stack)), None)

    @functools.cached_property
    def to_a_model(self) -> set[Place]:
        """The lines through which a model is called."""
        stacks = {call.stack for call in self.recording.calls}
        return {place for stack in stacks for place in self.places(stack)}

    @functools.cached_property
    def turning(self) -> Counter[Stack]:
        """How many more looks at a stack found its loop turning than standing."""
        votes: Counter[Stack] = Counter()
        for rows in self.recording.slots.values():
            for row in rows:
                had_a_core = row.works is not False or self.waits.is_idle(row)
                if row.turns is not None and not row.activity and had_a_core:
                    votes[row.stack] += 1 if row.turns else -1
        return votes

    def statement(self, place: Place) -> str:
        return self.sources[place.file].statement(place.line)

    def _loop_of(self, counts: Counter[str]) -> list[Call]:
        """The calls of the first model that runs for most of the time that any does."""
        loops = [self.calls_of(model) for model, count in counts.items() if count >= MIN_CALLS]
        lengths = list(map(_length, loops))
        return next((c for c, s in zip(loops, lengths, strict=True) if s > max(lengths) / 2), [])

    def _steady_state(self) -> tuple[float, float] | None:
        calls, rounds = self._without_warm_up(), self.recording.rounds
        if len(calls) >= MIN_CALLS:
            first = calls[min(max(len(self._pacers), calls[0].lanes), len(calls) - 2)].start
            if span := self._by_reads(calls[0].end, calls[-1].start):
                return span
            self.frames = sum(call.frames for call in calls[:-1] if call.start >= first)
            return first, calls[-1].start
        if len(rounds) >= MIN_CALLS:
            self.frames, self.counted = len(rounds) - 2, "rounds"
            return rounds[1], rounds[-1]
        if not calls:
            self._pacers = {read.thread for read in self.recording.reads if read.kind == "video"}
            self._pacers &= {self.recording.main}
            return self._by_reads(0, self.recording.end)
        return None

    def _without_warm_up(self) -> list[Call]:
        """The calls of the main loop. Other lines may warm the model up, or time it at the end."""
        sites: dict[tuple[Place, ...], list[Call]] = defaultdict(list)
        for call in self.calls:
            sites[call.stack.places].append(call)

        def reads(calls: list[Call]) -> bool:
            times = (read.time for read in self.recording.reads)
            return sum(calls[0].end < time < calls[-1].start for time in times) >= MIN_CALLS

        loops = [calls for calls in sites.values() if len(calls) >= MIN_CALLS]
        loops = list(filter(reads, loops)) or loops
        longest = max(map(_length, loops), default=0.0)
        long = [calls for calls in loops if _length(calls) * 3 >= longest]
        if not long:
            return self.calls
        last = max(long, key=lambda calls: calls[-1].start)
        return [call for call in self.calls if last[0].start <= call.start <= last[-1].start]

    def _by_reads(self, begin: float, finish: float) -> tuple[float, float] | None:
        """A model may run on every tile of a frame, or on every third frame."""
        reads = [r for r in self.recording.reads if r.thread in self._pacers]
        reads = [read for read in reads if begin < read.time <= finish]
        frames = self._of_one_video([read for read in reads if read.kind == "video"])
        if not frames:
            frames = list({read.source: read for read in reads}.values())
            if len(frames) < len(reads) or len(frames) >= len(self.calls):
                return None  # Some are read again, or they are masks or labels.
        if len(frames) < MIN_CALLS or frames[-1].time - frames[0].time < (finish - begin) / 2:
            return None
        if any(call.frames > 1 for call in self.calls):  # Frames are read in bursts.
            starts = [call.start for call in self.calls if begin < call.start <= finish]
            self.frames = sum(starts[0] <= read.time < starts[-1] for read in frames)
            self.counted = "read"
            return (starts[0], starts[-1]) if self.frames else None
        self.frames, self.counted = len(frames) - 1, "read"
        return frames[0].time, frames[-1].time

    def _of_one_video(self, reads: list[Read]) -> list[Read]:
        """Of the videos that a thread reads in turn, only the first counts."""
        others = set()
        for thread in self._pacers:
            runs = itertools.groupby(read.capture for read in reads if read.thread == thread)
            turns = Counter(capture for capture, _ in runs)
            in_turn = [capture for capture, count in turns.items() if count >= MIN_CALLS]
            others |= {(thread, capture) for capture in in_turn[1:]}
            self.videos = max(self.videos, len(in_turn))
        return [read for read in reads if (read.thread, read.capture) not in others]

    def _with_backlog(self, begin: float, finish: float) -> tuple[float, float]:
        """A thread that falls behind, and is still at it long after the model, sets the pace."""
        busy: dict[Thread, list[float]] = defaultdict(list)
        last = max((call.end for call in self.calls), default=finish)
        for slot, rows in self.recording.slots.items():
            time = time_of(slot)
            if begin <= time < self.recording.end:
                working = [row for row in rows if row.stack.places and self.waits.is_busy(row)]
                if time < last or not any(row.thread in self._pacers for row in working):
                    for row in working:
                        busy[row.thread].append(time)
        always = [
            t for t, times in busy.items() if len(times) * SLOT_S > 0.8 * (max(times) - begin)
        ]
        for thread in always:
            tail = sum(time > last for time in busy[thread]) * SLOT_S
            if tail > max(BACKLOG * (finish - begin), MIN_SAMPLES * SLOT_S):
                self._pacers = {thread}
                return begin, max(busy[thread])
        done = self._taken(begin, finish)
        if self.recording.status != "ok" and done < 1:  # The run was stopped before its tail.
            rows = self.recording.slots.get(int(finish / SLOT_S) - 1, [])
            others = {r.thread for r in rows if r.stack.places and not self.waits.is_on_a_thread(r)}
            others -= self._pacers
            if behind := others.intersection(always) or others:
                self._pacers, self.done = behind, done
                self.frames = max(1, round(self.frames * done))
        return begin, finish

    def _taken(self, begin: float, finish: float) -> float:
        """The part of what the model's threads handed over that was taken, if much was not."""
        sizes: dict[tuple[Thread, int], list[int]] = defaultdict(list)
        for put in self.recording.puts:
            if put.thread in self._pacers and begin <= put.time < finish:
                sizes[put.thread, put.queue].append(put.waiting)
        left = [(each[-1] - each[0], len(each) - 1) for each in sizes.values()]
        piles = [grown / put for grown, put in left if max(MIN_PILE, 0.1 * put) <= grown < put]
        return 1 - max(piles, default=0.0)
