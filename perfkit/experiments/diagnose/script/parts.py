"""Grouping a ledger into the parts of a program: its models, its known faults, and its steps."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from perfkit.experiments.diagnose.script import stages
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.ledger import Entry
from perfkit.experiments.diagnose.script.recording import Place, Stack
from perfkit.experiments.diagnose.script.stages import Stage

MOST = 0.7  # A line with this much of a function's time stands for that function.

K = TypeVar("K", bound=Hashable)
Booked = Mapping[Entry, float]


@dataclass(frozen=True)
class Part:
    """Seconds that went to one thing. `place` is its line, or the first line of its loop."""

    stage: Stage
    place: Place | None
    booked: Booked
    model: str | None = None

    @property
    def seconds(self) -> float:
        return sum(self.booked.values())


def grouped(booked: Booked, key: Callable[[Entry], K]) -> dict[K, Booked]:
    """The largest group first."""
    groups: dict[K, dict[Entry, float]] = defaultdict(dict)
    for entry, seconds in booked.items():
        groups[key(entry)][entry] = seconds
    return dict(sorted(groups.items(), key=lambda group: -sum(group[1].values())))


def largest(booked: Booked, key: Callable[[Entry], K]) -> tuple[K, float]:
    """The key with the most time, and its share."""
    name, group = next(iter(grouped(booked, key).items()))
    return name, sum(group.values()) / sum(booked.values())


def parts_of(seen: Attribution, booked: Booked) -> list[Part]:
    """They add up to what was booked. The largest comes first."""
    booked = {entry: seconds for entry, seconds in booked.items() if seconds > 0}
    merged: dict[tuple[Stage, Place | None, str | None], dict[Entry, float]] = defaultdict(dict)
    for part in _Grouping(seen).parts(booked):  # A line may be reached from several others.
        merged[part.stage, part.place, part.model] |= part.booked
    parts = [Part(stage, place, group, model) for (stage, place, model), group in merged.items()]
    return sorted(parts, key=lambda part: -part.seconds)


def places_of(seen: Attribution, booked: Booked) -> dict[Entry, Place | None]:
    """The line that each entry is shown on."""
    places = {entry: seen.line_of(entry.stack) for entry in booked}
    for part in parts_of(seen, booked):
        if part.stage is stages.PYTHON_LOOP:
            places |= dict.fromkeys(part.booked, part.place)
    return places


class _Grouping:
    def __init__(self, seen: Attribution) -> None:
        self.seen, recording = seen, seen.recording
        self.libraries = {facts.get("library") for facts in recording.models.values()}
        self.before_resizing: dict[Place, Place] = {}
        for resize in filter(None, map(seen.line_of, recording.shrank_floats)):
            for line in seen.sources[resize.file].feeding(resize.line):
                self.before_resizing[Place(resize.file, line)] = resize
        votes: dict[Place, int] = defaultdict(int)
        for stack, count in seen.turning.items():
            for loop in self.loops_of(stack)[-1:]:
                # A loop stands still while its first line works out what to go through.
                if count > 0 or not self.is_on_the_header(stack, loop):
                    votes[loop] += count
        self.quick_loops = {loop for loop, count in votes.items() if count > 0}

    def is_on_the_header(self, stack: Stack, loop: Place) -> bool:
        """Whether it is on the first line of this loop, and the loop has more."""
        file, line = stack.places[-1]
        innermost = self.seen.sources[file].loops_around(line)[-1:]
        return self.seen.line_of(stack) == loop and any(len(lines) > 1 for lines in innermost)

    def loops_of(self, stack: Stack) -> list[Place]:
        """The loops that it is in, the outermost first, but for those that call a model."""
        return [
            Place(file, loop.start)
            for file, line in stack.places
            for loop in self.seen.sources[file].loops_around(line)
            if not any(at.file == file and at.line in loop for at in self.seen.to_a_model)
        ]

    def line(self, entry: Entry) -> Place | None:
        return self.seen.line_of(entry.stack)

    def parts(self, booked: Booked) -> Iterator[Part]:
        rest: dict[Entry, float] = {}
        for (stage, which), group in grouped(booked, self.kind).items():
            if stage is stages.PYTHON_LOOP:
                yield Part(stage, self.hottest_loop(group), group)
            elif stage:
                model = which if isinstance(which, str) else None
                yield Part(stage, largest(group, self.line)[0], group, model)
            else:
                rest |= group
        for step, group in grouped(rest, self.step).items():
            yield from self.narrowed(step, group)

    def kind(self, entry: Entry) -> tuple[Stage | None, Place | str | None]:
        """Its stage, if it is a known one, and what tells it from others of that stage."""
        line, library = self.line(entry), stages.library_of(entry.stack)
        if entry.model in self.seen.recording.models:
            return stages.MODEL, entry.model
        if not line:
            return stages.NOBODY, None
        stage = stages.OF_ACTIVITY.get(entry.activity) or stages.stage_of_function(entry.stack)
        if stage is stages.PAUSE and library:  # The library sleeps, and not the user's line.
            return None, None
        if stage:
            return stage, None
        if library in self.libraries:
            return stages.AROUND_KERAS if "keras" in library else stages.AROUND_MODEL, None
        if line in self.before_resizing and library in stages.ARITHMETIC:
            return stages.FULL_FRAME, self.before_resizing[line]
        if not stages.is_known(library):  # What it does is not guessed, however often it is called.
            return None, None
        loop = next((at for at in self.loops_of(entry.stack) if at in self.quick_loops), None)
        return (stages.PYTHON_LOOP, loop) if loop and not entry.activity else (None, None)

    def hottest_loop(self, group: Booked) -> Place:
        """The innermost loop with most of the time, or else the quick one around them all."""
        loop, share = largest(group, lambda entry: self.loops_of(entry.stack)[-1])
        around = self.loops_of(next(iter(group)).stack)
        return loop if share >= MOST else next(at for at in around if at in self.quick_loops)

    def step(self, entry: Entry) -> tuple[Place, ...]:
        """Its lines up to the first that is in a loop, and is not on the way to a model."""
        places, looping = self.seen.places(entry.stack), False
        for depth, place in enumerate(places, 1):
            looping = looping or bool(self.seen.sources[place.file].loops_around(place.line))
            if looping and place not in self.seen.to_a_model:
                return places[:depth]
        return places

    def narrowed(self, step: tuple[Place, ...], group: Booked) -> Iterator[Part]:
        """Go down into the functions that a step calls, for as long as one line has most of it."""

        def deeper(entry: Entry) -> tuple[Place, ...]:
            return self.seen.places(entry.stack)[: len(step) + 1]

        below = grouped(group, deeper)
        if list(below) != [step] and largest(group, deeper)[1] < MOST:
            yield Part(stages.SLOW_FUNCTION, step[-1], group)
            return
        for inner, booked in below.items():
            if inner != step:
                yield from self.narrowed(inner, booked)
                continue
            library, _ = largest(booked, lambda entry: stages.library_of(entry.stack))
            waits, _ = largest(booked, lambda entry: entry.activity == "idle")
            yield Part(stages.stage_of_library(library, waits), step[-1], booked)
