"""The usual faults of a script, how each is recognised, and its remedy."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from perfkit.experiments.diagnose.finding import MIN_COST, SLOW_LINE, Finding
from perfkit.experiments.diagnose.script.attribution import MIN_CALLS, SLEEP, Attribution, Lines
from perfkit.experiments.diagnose.script.recording import Call, Place
from perfkit.tables import number, shortened

MIN_SECONDS = 0.075  # Six samples.
_CLOCK = re.compile(r"\b(time|perf_counter|monotonic|getTickCount|now|default_timer)(_ns)?\(")
_RESIZE = re.compile(r"resize\(|blobFromImage|letterbox", re.I)
_OPENS = re.compile(
    r"\b(Video(Capture|Writer)|(compile|read|load|import)_model|InferenceSession|readNet\w*|Core|"
    r"readModel|YOLO|Interpreter|from_pretrained|av\.open|torch\.load)\("
)


@dataclass(frozen=True)
class Fault:
    """A kind of slow line. It is named once it takes the share `least` of the time."""

    stage: str
    advice: str
    least: float = MIN_COST


SEEK = Fault(
    "seeking",
    "Each seek decodes again from the last key frame. Remove it, and read the frames in order. "
    "To skip a frame, call grab().",
)
REOPEN = Fault(
    "opening in the loop",
    "This opens or compiles something again for each frame. Do it once, before the loop.",
)
FULL_FRAME = Fault(
    "arithmetic before resizing",
    "This works on every pixel of the frame, and the resize then throws most of them away. Resize "
    "first, while the frame is still uint8, and then compute in float32.",
)
ROW_LOOP = Fault(
    "a Python loop",
    "Python goes through these items one at a time. Select with NumPy first, as in "
    "rows[rows[:, 4] > 0.5], and loop only over what is left.",
)
LOSSLESS = Fault(
    "a lossless write",
    "Saving without loss is slow. Write JPEG or one video, or save only the frames that matter.",
)
PAUSE = Fault(
    "a pause",
    "Remove the pause. To keep a window alive, call cv2.pollKey(); even waitKey(1) can take 15 ms "
    "on Windows. To keep a steady rate, wait only for what is left of the frame's time.",
)
# Every program has to do these, so they are named only when they take far more than usual.
DECODE = Fault(
    "decoding",
    "Read the frames on a thread of their own, or use a smaller source or a hardware decoder.",
    0.45,
)
ENCODE = Fault(
    "encoding", "Write on a thread of its own, or write a smaller picture or a quicker codec.", 0.45
)
AROUND_MODEL = Fault(
    "the library around the model",
    "This is the library's own preparing, decoding, drawing and saving. Turn off what you do not "
    "need, and pass it a whole video. `perfkit export` writes a program that has none of it.",
    0.45,
)
UNKNOWN = Fault(
    "a slow line",
    "Do it on fewer pixels or fewer frames, move it out of the loop, or run it on another thread "
    "while the model works.",
    0.25,
)
ONCE = Fault(
    "work outside the loop",
    "The model is idle meanwhile. Take each frame through all its steps before the next, so that "
    "they can overlap, or make this line cheaper.",
    0.4,
)

IN_THE_LOOP = {
    fault.stage
    for fault in (
        SEEK,
        REOPEN,
        FULL_FRAME,
        ROW_LOOP,
        LOSSLESS,
        PAUSE,
        DECODE,
        ENCODE,
        AROUND_MODEL,
        UNKNOWN,
    )
}


def slow_lines(seen: Attribution) -> list[Finding]:
    found = [*_in_the_loop(seen), *_outside_the_loop(seen)]
    for rule in (_blocking, _changing_shape, _first_call) if seen.calls else ():
        found += rule(seen)
    return found


def _finding(
    seen: Attribution,
    place: Place,
    fault: Fault,
    evidence: str,
    cost: float | None,
    cost_of: str = "the steady state",
) -> Finding:
    code = shortened(seen.statement(place), 90)
    return Finding(
        SLOW_LINE, "found", f"{evidence} The line is: {code}", fault.advice, fault.stage, cost,
        gain=1 / (1 - cost) if cost and cost < 0.999 else None, cost_of=cost_of,
        file=place.file, line=place.line,
    )  # fmt: skip


def _fault_of(seen: Attribution, place: Place, activity: str) -> Fault:
    code, source = seen.statement(place), seen.sources[place.file]
    if activity == "load" or _OPENS.search(code):
        return REOPEN
    if re.search(r"\.set\(|\.seek\(", code) and re.search(r"POS_|\.set\([012],|seek", code):
        return SEEK
    if SLEEP.search(code):
        return PAUSE
    if re.search(r"(imwrite|imencode|imsave|\.save\w*|\.write)\(", code):
        lossless = r"\.(png|bmp|tiff?|np[yz])\b|np\.save|FFV1|HFYU"
        names_a_format = re.search(rf"{lossless}|\.jpe?g\b", code, re.I)
        if re.search(lossless, code if names_a_format else source.text, re.I):
            return LOSSLESS
        return ENCODE if ".write(" in code else UNKNOWN
    if re.search(r"\.(read|grab|retrieve)\(\)|imread\(|\.decode\(video", code):
        return DECODE
    computes = re.search(r"astype\(|np\.float\d\d\(|\s[-/*]=?\s|/255|cvtColor\(", code)
    resize = _RESIZE.search(code)
    inside = resize and computes and re.search(r"resize\(\s*\(?[^,]*(astype|[-/*])", code)
    later = not resize and _RESIZE.search(source.code(place.line + 1, place.line + 8))
    if computes and (inside or later):
        return FULL_FRAME
    return AROUND_MODEL if seen.lines[place].steady["infer"] else UNKNOWN


def _grouped(
    seen: Attribution, blamed: Mapping[tuple[Lines, str], float]
) -> dict[tuple[Place, Fault], float]:
    """The seconds of each line. The lines of a Python loop within a frame count as that loop."""
    inferring = {at for call in seen.recording.calls for at in seen.stacks[call.stack].places}
    groups: dict[tuple[Place, Fault], float] = defaultdict(float)
    loops: dict[Place, Counter[Place]] = defaultdict(Counter)
    for (places, activity), seconds in blamed.items():
        fault = _fault_of(seen, places[-1], activity)
        around = (
            Place(file, loop[0])
            for file, line in places
            for loop in seen.sources[file].inner_loops
            if line in loop and not any(at.file == file and at.line in loop for at in inferring)
        )
        if fault is UNKNOWN and (loop := next(around, None)):
            loops[loop][places[-1]] += seconds  # type: ignore[assignment]
        else:
            groups[places[-1], fault] += seconds
    for loop, lines in loops.items():
        (worst, most), total = lines.most_common(1)[0], lines.total()
        if most > 0.7 * total and re.search(r"cv2?\.(?!minMaxLoc)", seen.statement(worst)):
            groups[worst, UNKNOWN] += most  # It is that call, and not Python, that is slow.
        else:
            groups[loop, ROW_LOOP] += total
    # Arithmetic on the full frame is often spread over several lines.
    steps = sorted((key for key in groups if key[1] is FULL_FRAME), key=groups.__getitem__)
    for key in steps[:-1]:
        if key[0].file == steps[-1][0].file and abs(key[0].line - steps[-1][0].line) <= 8:
            groups[steps[-1]] += groups.pop(key)
    return groups


def _in_the_loop(seen: Attribution) -> Iterator[Finding]:
    for (place, fault), seconds in _grouped(seen, seen.blamed).items():
        if (cost := seen.share(seconds)) >= fault.least and seconds >= MIN_SECONDS:
            each = 1e3 * seen.seconds / seen.frames
            evidence = f"It takes {number(cost * each)} of each frame's {number(each)} ms."
            yield _finding(seen, place, fault, evidence, cost)


def _outside_the_loop(seen: Attribution) -> Iterator[Finding]:
    whole = seen.recording.end - seen.recording.start
    for (place, fault), seconds in _grouped(seen, seen.outside).items():
        if fault is not REOPEN and seconds >= max(ONCE.least * whole, 0.5):
            evidence = f"It takes {number(seconds)} of the script's {number(whole)} s."
            general = fault in (UNKNOWN, DECODE, ENCODE, AROUND_MODEL)
            fault = (ONCE if seen.frames else UNKNOWN) if general else fault
            yield _finding(seen, place, fault, evidence, seconds / whole, "the whole run")


def _place_of(seen: Attribution, call: Call) -> Place | None:
    return next(reversed(seen.stacks[call.stack].places), None)


def _blocking(seen: Attribution) -> Iterator[Finding]:
    facts = seen.recording.models[seen.calls[0].model]
    lanes, calls = int(facts.get("lanes", 1)), seen.steady
    if not calls or "THROUGHPUT" not in facts.get("hint", "") or lanes < 2:
        return
    overlap = any(later.start < call.end for call, later in itertools.pairwise(calls))
    share = seen.share(seen.totals["model"])
    # A request that is started and not waited for holds one lane, and so at most that share.
    waits, cost = not calls[0].lanes or share > 1.2 / lanes, share * (1 - 1 / lanes)
    if not overlap and waits and cost >= MIN_COST and (place := _place_of(seen, calls[0])):
        fault = Fault(
            "a blocking call under THROUGHPUT",
            "Keep several frames in flight with ov.AsyncInferQueue. If the calls must block, "
            "compile with the LATENCY hint.",
        )
        evidence = (
            f"THROUGHPUT has shared the device between {lanes} requests, and this runs one at a "
            "time."
        )
        yield _finding(seen, place, fault, evidence, cost)


def _changing_shape(seen: Attribution) -> Iterator[Finding]:
    """Only the size counts. A batch that follows the number of objects is no fault."""
    calls = [call for call in seen.steady if call.shape and len(call.shape) == 4]
    rates: dict[bool, list[float]] = {True: [], False: []}
    for before, call in itertools.pairwise(calls):
        assert before.shape and call.shape
        pixels = call.shape[0] * call.shape[1] * call.shape[2] * call.shape[3]
        rates[before.shape[1:] != call.shape[1:]].append((call.end - call.start) / max(pixels, 1))
    changed, same = rates[True], rates[False]
    if len(changed) < max(MIN_CALLS, len(calls) / 4) or not (place := _place_of(seen, calls[0])):
        return
    shapes = len({tuple(call.shape or ())[1:] for call in calls})
    evidence = (
        f"The input's size changed on {len(changed)} of {len(calls)} calls, between {shapes} sizes."
    )
    cost = None
    if len(same) >= MIN_CALLS:
        lost = 1 - statistics.mean(same) / statistics.mean(changed + same)
        if (cost := seen.share(seen.totals["model"]) * lost) < MIN_COST:
            return
    else:
        evidence += " No size came twice in a row, so what that costs is not known."
    fault = Fault(
        "a shape that keeps changing",
        "The runtime plans again for each new shape. Resize or pad to one size, and compile for "
        "it.",
    )
    yield _finding(seen, place, fault, evidence, cost)


def _first_call(seen: Attribution) -> Iterator[Finding]:
    call, places = seen.calls[0], seen.stacks[seen.calls[0].stack].places

    def is_timed(place: Place) -> bool:
        source = seen.sources[place.file]
        sides = source.code(1, place.line), source.code(place.line, len(source.lines))
        return all(_CLOCK.search(side) for side in sides)

    if len(seen.calls) > 1 or seen.recording.status != "ok" or not any(map(is_timed, places)):
        return
    first, cost = call.end - call.start, None
    evidence = f"The script times its only inference, which took {number(1e3 * first)} ms."
    if seen.recording.replays:
        later = statistics.median(seen.recording.replays)
        cost = max(0.0, 1 - later / first)
        evidence += (
            f" Made again after the script had ended, the same call took {number(1e3 * later)} ms."
        )
    fault = Fault(
        "timing a first call",
        "A first call also builds kernels and allocates memory. Call it once before you start the "
        "clock, and then time many calls.",
    )
    yield _finding(seen, places[-1], fault, evidence, cost, "that call")
