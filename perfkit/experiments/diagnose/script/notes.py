"""What a reader of a script's diagnosis should know, beside its findings."""

from collections.abc import Iterator

from perfkit.experiments.diagnose.finding import MIN_COST
from perfkit.experiments.diagnose.script import stages
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.ledger import Entry
from perfkit.experiments.diagnose.script.parts import largest
from perfkit.experiments.diagnose.script.slow_lines import changes_of_size
from perfkit.tables import number

PILES_UP = "Work piles up in a queue, so the speed is that of the threads which take it from there."
_UNSEEN = (
    "perfkit knows the calls of OpenVINO, ONNX Runtime, OpenCV, PyTorch, Ultralytics, TensorFlow, "
    "TFLite, MediaPipe, TensorRT, Paddle and ncnn."
)


def notes_of(seen: Attribution) -> Iterator[str]:
    recording = seen.recording
    yield from recording.notes
    if recording.contention and recording.contention.warning:
        yield recording.contention.warning
    if not recording.has_clocks:
        yield "Threads have no fine CPU clock here, so a line that waits may seem to work."
    if not seen.calls and recording.status != "error":
        yield _UNSEEN
    if seen.frames and not seen.can_be_judged:
        yield "Its loop did not run for long enough to judge its lines. Give it more frames."
    if seen.done < 1:
        yield PILES_UP
    if seen.counted == "read" and seen.videos > 1:
        yield f"It reads {seen.videos} videos side by side, and the FPS is that of one of them."
    yield from _beside(seen)
    for name, spent in recording.programs.items():
        if spent >= MIN_COST * (recording.end - recording.start):
            yield f"It started {name}, which used {number(spent)} s of CPU time."
    for key, facts in recording.models.items():
        if facts.get("unsynchronized"):
            yield f"No wait for {facts['name']} was seen, so a later line has its time."
        changes = changes_of_size(seen.calls_of(key))
        if len(changes) > 1 and all(changed for _, changed in changes):
            yield (
                f"The input of {facts['name']} has another size on each call. A runtime may plan "
                "again for each, which this run cannot show. If you can, use one size."
            )
    if seen.frames and seen.unit == "input":
        name = recording.models[seen.calls[0].model]["name"]
        yield f"The inputs of {name} are counted. That is the FPS only if each is one frame."
    if recording.status == "limit":
        yield "The script was stopped at the time limit, as if by Ctrl-C."


def _unwaited(seen: Attribution) -> dict[Entry, float]:
    """The work that the model's threads did not wait for."""
    ledger, waiting = seen.ledger, ("idle", "sleep", "camera", "user", "infer", "wait")
    return {
        entry: seconds - ledger.blamed.get(entry, 0)
        for entry, seconds in ledger.spent.items()
        if entry.stack.places and entry.activity not in waiting
    }


def _beside(seen: Attribution) -> Iterator[str]:
    unwaited = _unwaited(seen)
    if seen.frames and (share := seen.ledger.share(sum(unwaited.values()))) >= 0.5:
        place, _ = largest(unwaited, lambda entry: seen.line_of(entry.stack))
        yield (
            f"Other work runs beside the model {min(share, 1):.0%} of the time, most of all at "
            f"{place}. It is not in the shares, but it takes the processor from the rest."
        )


def gil_warning(seen: Attribution) -> str:
    """Plain Python on another thread makes every call of its process slower."""
    inferring = {call.thread for call in seen.calls}
    processes = {process for process, _ in inferring}
    rows = (row for rows in seen.recording.slots.values() for row in rows)
    theirs = {r.stack for r in rows if r.thread[0] in processes and r.thread not in inferring}
    plain = {
        entry: seconds
        for entry, seconds in _unwaited(seen).items()
        if entry.stack in theirs and not entry.activity and not entry.stack.call
    }
    if not seen.frames or (share := seen.ledger.share(sum(plain.values()))) < stages.ORDINARY:
        return ""
    place, _ = largest(plain, lambda entry: seen.line_of(entry.stack))
    return (
        f"Another thread runs plain Python {min(share, 1):.0%} of the time, at {place}. It holds "
        "the GIL, so the shares include waiting for it, and without perfkit that wait is longer."
    )
