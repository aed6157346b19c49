"""The parts of a program: what a script can spend its time on, and grouping a ledger by that."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from perfkit.experiments.diagnose.diagnosis import MIN_COST
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.ledger import Entry
from perfkit.experiments.diagnose.script.recording import Place, Stack

ORDINARY = 0.25  # Every program has such lines, so they have to take more to be named.
MOST = 0.7  # A line with this much of a function's time stands for that function.

K = TypeVar("K", bound=Hashable)
Booked = Mapping[Entry, float]


@dataclass(frozen=True)
class Stage:
    """A kind of work. It is a finding once it takes the share `least`, or never if that is None."""

    name: str
    advice: str = ""
    least: float | None = MIN_COST


MODEL = Stage("the model", least=None)
CAMERA = Stage("waiting for a camera or a stream", least=None)
USER = Stage("waiting for a key", least=None)
NOBODY = Stage("not accounted for", least=None)
IMPORTS = Stage("imports", least=None)
LOADING = Stage("loading and opening", least=None)
SEEK = Stage(
    "seeking",
    "Each seek decodes again from the last key frame. Remove it, and read the frames in order. "
    "To skip a frame, call grab().",
)
REOPEN = Stage(
    "opening in the loop",
    "This opens or compiles the same thing again and again. Do it once, before the loop.",
)
FULL_FRAME = Stage(
    "arithmetic before resizing",
    "This works on every pixel, and the resize then throws most of them away. Resize first, while "
    "the frame is still uint8, and then compute in float32.",
)
PYTHON_LOOP = Stage(
    "a Python loop",
    "Python goes through these items one at a time. Where you can, have NumPy work on the whole "
    "array. If most items are dropped, select first, as in rows[rows[:, 4] > 0.5], and loop over "
    "what is left.",
)
LOSSLESS = Stage(
    "a lossless write",
    "Saving without loss is slow. Write JPEG or one video, or save only the frames that matter.",
)
PAUSE = Stage(
    "a pause",
    "Remove the pause. A window needs only waitKey(1). To keep a steady rate, wait only for what "
    "is left of the frame's time.",
)
WINDOW = Stage(
    "showing the window",
    "Show a smaller picture, or only every few frames. imshow hands the picture over and waitKey "
    "paints it. Only on Windows does pollKey() in its place gain much, up to 15 ms.",
)
COPY = Stage(
    "copying to or from the device",
    "Copy less: send uint8 and convert on the device, and fetch only the outputs that are used. "
    "Copies from pinned memory are quicker.",
)
DECODE = Stage(
    "decoding",
    "Use a smaller source or a hardware decoder. If a core is free, read the frames ahead on a "
    "thread of their own.",
    ORDINARY,
)
ENCODE = Stage(
    "encoding",
    "Write a smaller picture, fewer frames or a quicker codec. If a core is free, write on a "
    "thread of its own.",
    ORDINARY,
)
AROUND_MODEL = Stage(
    "the library around the model",
    "This is the library's own preparing, decoding and drawing. Turn off what you do not need.",
    ORDINARY,
)
AROUND_KERAS = Stage(
    AROUND_MODEL.name,
    "Keras' predict() builds a data pipeline on each call. In a loop, call predict_on_batch().",
)
_DO_LESS = "Do it on less data or on fewer frames, or move what does not change out of the loop."
SLOW_STATEMENT = Stage("a slow line", _DO_LESS, ORDINARY)
SLOW_FUNCTION = Stage("a slow function", _DO_LESS, ORDINARY)
GENERAL = (DECODE, ENCODE, AROUND_MODEL, SLOW_STATEMENT, SLOW_FUNCTION)

_OF_ACTIVITY = {
    "camera": CAMERA,
    "user": USER,
    "nobody": NOBODY,
    "import": IMPORTS,
    "load": LOADING,
    "reload": REOPEN,
    "seek": SEEK,
    "lossless": LOSSLESS,
    "sleep": PAUSE,
    "window": WINDOW,
    "copy": COPY,
    "decode": DECODE,
    "encode": ENCODE,
}
# Calls without a hook, by the function that was called or the innermost one that it reached.
_OF_FUNCTION = {
    r"numpy\..*\bsavez?(_compressed|txt)?": LOSSLESS,
    r"PIL\.ImageFile\.load|av\..*\bdecode": DECODE,
    r"av\..*\b(encode|mux)": ENCODE,
    r"builtins\.input": USER,
}
_ARITHMETIC = ("", "operator", "numpy")
ARRAYS = (*_ARITHMETIC, "cv2", "torch", "torchvision", "tensorflow", "scipy", "skimage", "PIL")
_KNOWN = {*ARRAYS, "print", "open", *sys.stdlib_module_names}
_PLAIN = re.compile(r"builtins\.(?!print|open)")


def library_of(stack: Stack) -> str:
    """The package that a line has called. It is empty for plain Python, and if it is not known."""
    if _PLAIN.match(stack.call):
        return ""
    return stack.call.removeprefix("builtins.").partition(".")[0].lstrip("_")


def _stage_of_function(stack: Stack) -> Stage | None:
    for pattern, stage in _OF_FUNCTION.items():
        if any(re.fullmatch(pattern, name) for name in (stack.call, *stack.inside)):
            return stage
    return None


def _stage_of_library(library: str, waits: bool) -> Stage:
    """Of a line that is no known fault. What another library does is not guessed."""
    if waits and library in _ARITHMETIC:
        return Stage("a call that waits", least=ORDINARY)
    if library in ARRAYS:
        return SLOW_STATEMENT
    return Stage(f"a call into {library}", least=ORDINARY)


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


def main_line(seen: Attribution, booked: Booked) -> tuple[Place | None, float]:
    """The line with the most time, and its share."""
    return largest(booked, lambda entry: seen.line_of(entry.stack))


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
        if part.stage is PYTHON_LOOP:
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

    def parts(self, booked: Booked) -> Iterator[Part]:
        rest: dict[Entry, float] = {}
        for (stage, which), group in grouped(booked, self.kind).items():
            if stage is PYTHON_LOOP:
                yield Part(stage, self.hottest_loop(group), group)
            elif stage:
                model = which if isinstance(which, str) else None
                yield Part(stage, main_line(self.seen, group)[0], group, model)
            else:
                rest |= group
        for step, group in grouped(rest, self.step).items():
            yield from self.narrowed(step, group)

    def kind(self, entry: Entry) -> tuple[Stage | None, Place | str | None]:
        """Its stage, if it is a known one, and what tells it from others of that stage."""
        line, library = self.seen.line_of(entry.stack), library_of(entry.stack)
        if entry.model in self.seen.recording.models:
            return MODEL, entry.model
        if not line:
            return NOBODY, None
        stage = _OF_ACTIVITY.get(entry.activity) or _stage_of_function(entry.stack)
        if stage is PAUSE and library:  # The library sleeps, and not the user's line.
            return None, None
        if stage:
            return stage, None
        if library in self.libraries:
            return AROUND_KERAS if "keras" in library else AROUND_MODEL, None
        if line in self.before_resizing and library in _ARITHMETIC:
            return FULL_FRAME, self.before_resizing[line]
        if library not in _KNOWN:  # What it does is not guessed, however often it is called.
            return None, None
        loop = next((at for at in self.loops_of(entry.stack) if at in self.quick_loops), None)
        return (PYTHON_LOOP, loop) if loop and not entry.activity else (None, None)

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
            yield Part(SLOW_FUNCTION, step[-1], group)
            return
        for inner, booked in below.items():
            if inner != step:
                yield from self.narrowed(inner, booked)
                continue
            library, _ = largest(booked, lambda entry: library_of(entry.stack))
            waits, _ = largest(booked, lambda entry: entry.activity == "idle")
            yield Part(_stage_of_library(library, waits), step[-1], booked)
