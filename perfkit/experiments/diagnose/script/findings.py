"""A script's findings: the parts that cost too much, and the faults of the model's own call."""

import dataclasses
import itertools
import re
import shutil
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perfkit.engine.tables import number, shortened
from perfkit.experiments.diagnose.diagnosis import MIN_COST, SLOW_LINE, Finding
from perfkit.experiments.diagnose.script.attribution import MIN_CALLS, Attribution
from perfkit.experiments.diagnose.script.parts import (
    AROUND_MODEL,
    ARRAYS,
    CAMERA,
    GENERAL,
    IMPORTS,
    PYTHON_LOOP,
    Part,
    Stage,
    grouped,
    largest,
    library_of,
    parts_of,
)
from perfkit.experiments.diagnose.script.recording import Call, Place, Stack

MIN_SECONDS = 0.075  # Six samples.
ONCE_SHARE, ONCE_S = 0.4, 0.5  # What work outside the loop has to take of the whole run.
FIRST_CALL_S = 0.03  # One call can lose less than this to any hiccup of the machine.
_CLOCK = re.compile(r"\b(time|perf_counter|monotonic|getTickCount|now|default_timer)(_ns)?\(")

ONCE = Stage(
    "work outside the loop",
    "The model is idle meanwhile. Make this line cheaper, or keep its result for the next run.",
)
IMPORTING = Stage(
    "imports in the loop",
    "If each item gets a new process, start one process and loop inside it. Otherwise import "
    "before the loop.",
)
BLOCKING = Stage(
    "a blocking call under THROUGHPUT",
    "Keep several frames in flight with ov.AsyncInferQueue. If the calls must block, compile with "
    "the LATENCY hint.",
)
CHANGING_SHAPE = Stage(
    "a shape that keeps changing",
    "The runtime plans again for each new shape. Resize or pad to one size, and compile for it.",
)
FIRST_CALL = Stage(
    "timing a first call",
    "A first call also builds kernels and allocates memory. Call it once before you start the "
    "clock, and then time many calls.",
)

_FALLBACK_ADVICE = {
    "opencv": "OpenCV goes back to the CPU if its build or the machine lacks the target. The "
    "wheels on PyPI have no CUDA. See cv2.getBuildInformation().",
    "onnxruntime": "ONNX Runtime passes over a provider that it lacks or cannot load. See "
    "onnxruntime.get_available_providers(). CUDA needs an NVIDIA GPU, and onnxruntime-gpu in place "
    "of onnxruntime.",
    "openvino": "See openvino.Core().available_devices. A GPU or an NPU needs its driver.",
    "torch": "PyTorch needs a build for that device, and its driver. The model and its inputs also "
    "have to be moved there.",
}
_OTHERWISE = (
    "Check that the machine has that device, and that this build of the runtime can use it."
)


def slow_lines(seen: Attribution, parts: Sequence[Part]) -> list[Finding]:
    """Without an inference there is none, since what the program is for is not known."""
    if not seen.calls:
        return []
    found = [*_outside_the_loop(seen), *_first_call(seen)]
    if seen.frames and seen.can_be_judged and not _is_paced(seen, parts):
        found += _in_the_loop(seen, parts)
        for part in parts:
            if part.model and part.place:
                calls = seen.steady(seen.calls_of(part.model))
                found += _blocking(seen, part, calls)
                found += _changing_shape(seen, part, calls)
    return found


def _is_paced(seen: Attribution, parts: Sequence[Part]) -> bool:
    """A program that waits for its camera gets no more frames by being quicker."""
    waited = sum(part.seconds for part in parts if part.stage is CAMERA)
    return seen.ledger.share(waited) >= MIN_COST


def _finding(
    seen: Attribution,
    place: Place | None,
    stage: Stage,
    evidence: str,
    cost: float,
    cost_of: str = "the steady state",
) -> Finding:
    gain = ceiling(min(cost, seen.slack) if cost_of == "the steady state" else cost)
    finding = _at_line(seen, SLOW_LINE, place, stage, evidence)
    return dataclasses.replace(finding, cost=cost, cost_of=cost_of, gain=gain)


def _at_line(
    seen: Attribution, cause: str, place: Place | None, stage: Stage, evidence: str
) -> Finding:
    assert place
    evidence += f" The line is: {shortened(seen.statement(place), 90)}"
    return Finding(cause, "found", evidence, stage.advice, stage.name, **place._asdict())


def ceiling(share: float) -> float | None:
    """The gain if something with this share took no time at all. Near the whole, it has no end."""
    return 1 / (1 - share) if share < 0.999 else None


def _in_the_loop(seen: Attribution, parts: Sequence[Part]) -> Iterator[Finding]:
    each = 1e3 * seen.ledger.seconds / seen.frames
    for part in parts:
        stage = IMPORTING if part.stage is IMPORTS else part.stage
        if stage.least is None or part.seconds < MIN_SECONDS:
            continue
        cost = seen.ledger.share(part.seconds)
        if cost >= (MIN_COST if part is parts[0] else stage.least):
            evidence = f"It takes {number(cost * each)} of each {seen.unit}'s {number(each)} ms."
            yield _finding(seen, part.place, stage, evidence + _detail(seen, part), cost)


def _detail(seen: Attribution, part: Part) -> str:
    """Where in a part its time goes: to which lines, or else to which function."""
    if part.stage is PYTHON_LOOP:  # Samples favour those of its lines that free the GIL.
        return ""
    lines = grouped(part.booked, lambda entry: seen.line_of(entry.stack))
    shares = {at: sum(group.values()) / part.seconds for at, group in lines.items()}
    if shares.get(part.place, 0) < 0.9:
        most = [f"{at} has {share:.0%}" for at, share in shares.items() if share >= 0.1]
        return f" Of that, {', '.join(most[:3])}." if most else ""
    call, share = largest(part.booked, lambda entry: entry.stack.call)
    library = library_of(Stack(call=call))
    if share < 0.7 or library in ("", "operator") or part.stage.name == AROUND_MODEL.name:
        return ""
    # A thread may be idle in an array library while that library's own threads do the work.
    waits = library not in ARRAYS and largest(part.booked, lambda e: e.activity)[0] == "idle"
    return f" It {'waits' if waits else 'is'} in {call}."


def _outside_the_loop(seen: Attribution) -> Iterator[Finding]:
    """A run that was stopped early makes its start-up look larger than it is."""
    if seen.recording.status != "ok":
        return
    whole = seen.recording.seconds
    for ledger in seen.outside or [seen.ledger]:
        for part in parts_of(seen, ledger.blamed):
            if part.stage.least and part.seconds >= max(ONCE_SHARE * whole, ONCE_S):
                evidence = f"It takes {number(part.seconds)} of the script's {number(whole)} s."
                evidence += _detail(seen, part)
                stage = ONCE if part.stage in GENERAL else part.stage
                cost = part.seconds / whole
                yield _finding(seen, part.place, stage, evidence, cost, "the whole run")


def _blocking(seen: Attribution, part: Part, calls: list[Call]) -> Iterator[Finding]:
    facts = seen.recording.models[part.model or ""]
    lanes = int(facts.get("lanes", 1))
    if not calls or "THROUGHPUT" not in facts.get("hint", "") or lanes < 2:
        return
    others = seen.steady(seen.recording.calls)
    overlap = any(later.start < call.end for call, later in itertools.pairwise(others))
    cost = seen.ledger.share(part.seconds) * (1 - 1 / lanes)
    if not overlap and cost >= MIN_COST:
        evidence = (
            f"THROUGHPUT has shared the device between {lanes} requests, and this runs one at a "
            "time."
        )
        yield _finding(seen, part.place, BLOCKING, evidence, cost)


def changes_of_size(calls: Sequence[Call]) -> list[tuple[Call, bool]]:
    """Each call after the first, and whether its size is new. A batch may follow the objects."""
    pictures = [(call, call.shape[1:]) for call in calls if call.shape and len(call.shape) == 4]
    return [(call, size != last) for (_, last), (call, size) in itertools.pairwise(pictures)]


def _changing_shape(seen: Attribution, part: Part, calls: list[Call]) -> Iterator[Finding]:
    """The cost is what a shape takes just after another, less what it takes after itself."""
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    changes = changes_of_size(calls)
    for call, changed in changes:
        times[str(call.shape), changed].append(call.end - call.start)
    extra = [
        seconds - statistics.median(times[shape, False])
        for (shape, changed), spans in times.items()
        if changed and (shape, False) in times
        for seconds in spans
    ]
    if len(extra) < MIN_CALLS:
        return
    count = sum(changed for _, changed in changes)
    lost = statistics.median(extra) * count / sum(call.end - call.start for call in calls)
    cost = seen.ledger.share(part.seconds) * min(lost, 1)
    if cost >= MIN_COST:
        evidence = (
            f"The input's size changed on {count} of {len(calls)} calls, and such a call took "
            f"{number(1e3 * statistics.median(extra))} ms longer."
        )
        yield _finding(seen, part.place, CHANGING_SHAPE, evidence, cost)


def _first_call(seen: Attribution) -> Iterator[Finding]:
    call, replays = seen.calls[0], seen.recording.replays
    places = seen.places(call.stack)

    def is_timed(place: Place) -> bool:
        source = seen.sources[place.file]
        sides = source.code(1, place.line), source.code(place.line, len(source.lines))
        return all(_CLOCK.search(side) for side in sides)

    if len(seen.recording.calls) > 1 or not replays or not any(map(is_timed, places)):
        return
    first, later = call.end - call.start, statistics.median(replays)
    cost = 1 - later / first
    if cost >= MIN_COST and first > max(replays) + FIRST_CALL_S:
        evidence = (
            f"The script times its only inference, which took {number(1e3 * first)} ms. Made again "
            f"after the script had ended, the same call took {number(1e3 * later)} ms."
        )
        yield _finding(seen, places[-1], FIRST_CALL, evidence, cost, "that call")


class Fallback(NamedTuple):
    """`how` is as in a `Request`."""

    place: Place
    asked: str
    how: str
    facts: dict[str, Any]

    @property
    def is_a_fault(self) -> bool:
        """A script that uses CUDA where there is one did as it meant to, if there is none."""
        return self.how != "looked" or shutil.which("nvidia-smi") is not None

    def __str__(self) -> str:
        verb = "looks for" if self.how == "looked" else "asks for"
        ran = f"{self.facts['name']} ran on {self.facts['device'].strip('()')}"
        return f"{self.place} {verb} {self.asked}, but {ran}."


def device_fallbacks(seen: Attribution) -> list[Fallback]:
    """One for each line."""
    found: dict[Place, Fallback] = {}
    for facts in seen.recording.models.values():
        for each in _asked_of(seen, facts):
            kind = re.split(r"[.:]", each.asked)[0]
            if kind != "CPU" and facts.get("device") and kind not in facts["device"]:
                found.setdefault(each.place, each)
                break
    return list(found.values())


def _asked_of(seen: Attribution, facts: dict[str, Any]) -> Iterator[Fallback]:
    if facts.get("asked") and facts.get("asked_at"):
        file, line = facts["asked_at"]
        yield Fallback(Place(file, seen.sources[file].first_line(line)), facts["asked"], "", facts)
    on_the_cpu = facts.get("device", "").strip("()") == "CPU"
    for request in sorted(seen.recording.requests, key=lambda request: request.how == "looked"):
        place = seen.line_of(request.stack)
        if place and request.device and request.runtime == facts["runtime"] and on_the_cpu:
            yield Fallback(place, request.device, request.how, facts)


def finding_of(seen: Attribution, fallback: Fallback) -> Finding:
    failed = " That call failed, and the script went on." if fallback.how == "failed" else ""
    advice = _FALLBACK_ADVICE.get(fallback.facts["runtime"], _OTHERWISE)
    stage = Stage("a device that did not run", advice)
    return _at_line(seen, "fallback", fallback.place, stage, f"{fallback}{failed}")
