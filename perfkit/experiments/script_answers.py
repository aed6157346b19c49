"""Whether the models of two scripts gave the same answers on the same frames."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from perfkit.bench import answers
from perfkit.engine.errors import PerfkitError
from perfkit.engine.predictor import has_nan, split
from perfkit.engine.tensors import Array
from perfkit.experiments.diagnose.script.notes import model_at
from perfkit.experiments.diagnose.script.recording import Call, Recording
from perfkit.models.inputs import view_of
from perfkit.tasks.agreement import TOLERANCE, Agreement, RawOutputs, agreement, difference

ROUNDING = 1e-3  # Outputs that are this close are the same numbers.
PAIRED = 0.9  # Of the shorter side. With fewer, a way of pairing frames is not trusted.


class Sameness(NamedTuple):
    """`same` is `None` if it could not be told."""

    same: bool | None
    text: str


class _Answer(NamedTuple):
    frame: str | None
    digest: str | None
    outputs: Sequence[Array]


def same_answers(a: Recording, b: Recording) -> Sameness:
    """Each model against the other script's of that name, or else in the order of first use."""
    ours, theirs = (list(dict.fromkeys(c.model for c in side.calls)) for side in (a, b))
    if not ours or not theirs:
        return Sameness(None, f"No inference was seen in {'B' if ours else 'A'}.")
    if len(ours) != len(theirs):
        return Sameness(None, f"The number of models is {len(ours)} in A and {len(theirs)} in B.")
    if sorted(a.models[key]["name"] for key in ours) == sorted(b.models[k]["name"] for k in theirs):
        ours.sort(key=lambda key: a.models[key]["name"])
        theirs.sort(key=lambda key: b.models[key]["name"])
    found = [_of_a_model(a, one, b, other) for one, other in zip(ours, theirs, strict=True)]
    verdicts = [each.same for each in found]
    text = " ".join(each.text for each in found)
    if False in verdicts:
        return Sameness(False, text)
    return Sameness(None if None in verdicts else True, text)


def _of_a_model(a: Recording, one: str, b: Recording, other: str) -> Sameness:
    name = a.models[one]["name"]
    calls = [[c for c in side.calls if c.model == key] for side, key in ((a, one), (b, other))]
    unordered = bool(a.models[one].get("classical"))  # Its threads add boxes as they find them.
    before, after = (list(_answers(each, unordered)) for each in calls)
    if not before or not after:
        return Sameness(None, f"The outputs of {name} could not be seen.")
    matches, sure = _paired(before, after)
    pairs = [(ours.outputs, theirs.outputs) for ours, theirs in matches]
    counts = [sum(call.frames for call in each) for each in calls]
    scope = f"on the {len(pairs)} inputs that were compared"
    if a.status == b.status == "ok" and counts[0] != counts[1]:
        scope += f" (A inferred {counts[0]}, and B {counts[1]})"
    elif missed := min(len(before), len(after)) - len(pairs):
        scope += f" ({missed} more had no match in the other script)"
    frames = [(ours.frame, theirs.frame) for ours, theirs in matches]
    if sure and sum(all(pair) and pair[0] != pair[1] for pair in frames) > len(pairs) / 2:
        scope += (
            " (B infers each after reading another frame than A, so check which it is used for)"
        )
    worst = max(_difference(*pair) for pair in pairs)
    if worst <= ROUNDING:
        return Sameness(True, f"{name} gave the same outputs {scope}.")
    if not sure and counts[0] != counts[1]:
        return Sameness(None, f"The calls of {name} could not be paired frame for frame.")
    decoded = _agreement([(a.models[one], calls[0]), (b.models[other], calls[1])], pairs)
    if decoded and decoded.value is not None:
        return Sameness(decoded.is_enough, f"For {name}, B agrees with A {scope}: {decoded}.")
    if worst == np.inf:
        return Sameness(None, f"The outputs of {name} have other shapes in B.")
    text = f"The outputs of {name} differ by up to {worst:.1%} {scope}."
    return Sameness(False if worst > TOLERANCE else None, text)


def _answers(calls: Sequence[Call], unordered: bool) -> Iterator[_Answer]:
    for call in calls:
        if not call.answer:
            continue
        frame, digest, file = call.answer
        with contextlib.suppress(OSError, ValueError, PerfkitError), np.load(file) as arrays:
            whole = [np.sort(each, axis=0) if unordered else each for each in arrays.values()]
            parts = split(whole, call.frames)
            if len(parts) > 1:  # What was noted is of the whole batch.
                frame = digest = None
            yield from [_Answer(frame, digest, outputs) for outputs in parts]


def _paired(before: list[_Answer], after: list[_Answer]) -> tuple[list[tuple[Any, Any]], bool]:
    """By equal inputs, the rest by the frame that was read, or else in order, which is not sure."""

    def by(key: Callable[[_Answer], Hashable], side: list[_Answer]) -> dict[Any, Any]:
        seen: Counter[Hashable] = Counter()
        found = {}
        for answer in filter(key, side):
            seen[key(answer)] += 1
            found[key(answer), seen[key(answer)]] = answer
        return found

    pairs, left = [], (before, after)
    for key in (lambda answer: answer.digest, lambda answer: answer.frame):
        ours, theirs = (by(key, side) for side in left)
        both = [(answer, theirs[name]) for name, answer in ours.items() if name in theirs]
        pairs += both
        taken = {id(answer) for pair in both for answer in pair}
        left = (
            [a for a in left[0] if id(a) not in taken],
            [b for b in left[1] if id(b) not in taken],
        )
    if len(pairs) >= PAIRED * min(len(before), len(after)):
        return pairs, True
    return list(zip(before, after, strict=False)), False


def _difference(before: Sequence[Array], after: Sequence[Array]) -> float:
    if len(before) != len(after):
        return np.inf
    if any(map(has_nan, (before, after))):
        same = all(np.array_equal(x, y, equal_nan=True) for x, y in zip(before, after, strict=True))
        return 0.0 if same else 1.0
    return difference(after, before, whole=True)


def _agreement(
    sides: Sequence[tuple[dict[str, Any], list[Call]]], pairs: Sequence[tuple[Any, Any]]
) -> Agreement | None:
    """Of the boxes, classes or pictures, if perfkit can read both models and their inputs match."""
    if not all(facts["file"] for facts, _ in sides):
        return None
    with contextlib.suppress(PerfkitError, ValueError, IndexError):
        models = [model_at(facts["file"], calls[0].shape or []) for facts, calls in sides]
        tasks = [model.require_task() for model in models]
        sizes = [[model._image.size_of(axis) for axis in "HW"] for model in models]
        if sizes[0] != sizes[1]:
            return None
        views = [view_of(np.zeros((*sizes[0], 3), np.uint8))] * len(pairs)
        expected, found = (
            answers.decoded(task, outputs, views)
            for task, outputs in zip(tasks, zip(*pairs, strict=True), strict=True)
        )
        if type(found[0]) is type(expected[0]) and not isinstance(found[0], RawOutputs):
            return agreement(found, expected, tasks[0].threshold)
    return None
