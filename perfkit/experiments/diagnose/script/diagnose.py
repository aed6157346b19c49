"""Diagnosing a script, a function in one, or a notebook's cell."""

import contextlib
import dataclasses
import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from perfkit.config import check_seconds
from perfkit.engine.errors import ConfigError, PerfkitError, short_message, without_passwords
from perfkit.engine.tables import number, numbered, plural
from perfkit.experiments.diagnose.diagnosis import SLOW_LINE, Finding, clear, unchecked
from perfkit.experiments.diagnose.script import script_diagnosis
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.findings import (
    ONCE_S,
    ONCE_SHARE,
    ceiling,
    device_fallbacks,
    finding_of,
    slow_lines,
)
from perfkit.experiments.diagnose.script.launch import Script, ending, record
from perfkit.experiments.diagnose.script.notes import (
    best_alone,
    commands,
    gil_warning,
    in_words,
    model_at,
    near,
    notes_of,
)
from perfkit.experiments.diagnose.script.parts import (
    MODEL,
    MOST,
    PYTHON_LOOP,
    SLOW_FUNCTION,
    Part,
    main_line,
    parts_of,
)
from perfkit.experiments.diagnose.script.recording import Place
from perfkit.experiments.diagnose.script.script_diagnosis import ScriptDiagnosis
from perfkit.experiments.interleave import TIMEOUT_S, SessionPool
from perfkit.ipython import stoppable
from perfkit.machine import metadata
from perfkit.models.files import check_suffix
from perfkit.models.model import Model
from perfkit.results.in_words import machine
from perfkit.results.run import Run

_RATES = {
    "frame": "It does {} FPS.",
    "input": "It infers {} inputs a second.",
    "call": "It makes {} calls a second.",
}


def diagnose_script(script: Script, seconds: float | None, timeout: float) -> ScriptDiagnosis:
    recording = record(script, seconds)
    seen = Attribution(recording)
    parts = parts_of(seen, seen.ledger.blamed)
    models = _models(seen, parts)
    fallbacks = device_fallbacks(seen)
    faults = [each for each in fallbacks if each.is_a_fault]
    findings = [*(finding_of(seen, each) for each in faults), *slow_lines(seen, parts)]
    if seen.frames or len(recording.calls) > 1:
        findings = [dataclasses.replace(f, command=_comparing(script, f)) for f in findings]
    notes = [*(str(each) for each in fallbacks if not each.is_a_fault), *notes_of(seen)]
    status, alone, words = recording.status.replace("limit", "ok"), None, ""
    costliest = max(models, key=lambda key: models[key]["share"], default=None)
    try:
        loaded = _read_files(seen, models) if status != "interrupted" else {}
        if costliest in loaded:
            alone = _alone(loaded[costliest], timeout, notes)
    except KeyboardInterrupt:
        status = "interrupted"
    if costliest and seen.fps and models[costliest]["share"]:
        inputs = sum(call.frames for call in seen.steady(seen.calls_of(costliest)))
        rate = inputs / (seen.ledger.seconds * models[costliest]["share"])
        words = in_words(models[costliest], rate, alone)
    outside = _outside_the_loop(seen)
    if words and outside:
        words += " These figures are for the loop alone."
    lines = script_diagnosis.lines_of(seen)
    marked = {Place(each.file or "", each.line or 0) for each in findings}
    opening = [ending(recording), _speed(seen), *map(str, faults[:1]), gil_warning(seen)]
    return ScriptDiagnosis(
        script.name,
        [*findings, *_clear_checks(seen, findings)],
        None,
        status,
        notes,
        frames=sum(call.frames for call in seen.calls),
        fps=seen.fps,
        model_fps=_model_fps(seen, parts),
        startup_s=recording.calls[0].end - recording.start if seen.calls else None,
        models=list(models.values()),
        lines=lines,
        alone=alone,
        shares=[_share(seen, part, models) for part in parts],
        _opening=" ".join(filter(None, opening)),
        _outside=outside,
        _paced_elsewhere=seen.slack < 1,
        _unit=seen.unit,
        _judged=bool(seen.frames) and seen.can_be_judged,
        _startup=_startup(seen),
        _headroom=words,
        _machine=machine(alone.environment if alone else metadata.environment({})),
        _listings=script_diagnosis.listings(seen, lines, marked, str(script.file.parent)),
    )


def _comparing(script: Script, finding: Finding) -> str:
    """The command that tests a remedy."""
    # A cell has a folder to import from, but no file that lasts.
    file = Path("BEFORE.py" if script.path else near(str(script.file)))
    function = f":{script.function}" if script.function else ""
    is_imported = Path(finding.file or "") != script.file
    fixed = Path("MENDED", file.name) if is_imported else file.with_stem("MENDED")
    words = ["perfkit", "compare", f"{file}{function}", f"{fixed}{function}"]
    if script.python:
        words += ["--python", os.fspath(script.python)]
    if script.args:
        words += ["--", *script.args]
    return without_passwords(shlex.join(words))


def _speed(seen: Attribution) -> str:
    words = []
    if seen.fps:
        words.append(_RATES[seen.unit].format(number(seen.fps)))
    elif seen.calls:
        count = plural(len(seen.recording.calls), "inference")
        words.append(f"It made {count}, with no steady state.")
    return " ".join(words if seen.calls else [*words, "No inference was seen."])


def _outside_the_loop(seen: Attribution) -> str:
    """Words for a script that ended, if a large part of its work was before or after its loop."""
    if seen.recording.status != "ok":
        return ""
    looping = {call.model for call in seen.steady(seen.recording.calls)}
    work = [
        part
        for ledger in seen.outside
        for part in parts_of(seen, ledger.blamed)
        if part.stage.least or (part.model and part.model not in looping)
    ]
    seconds = sum(part.seconds for part in work)
    if seconds < max(ONCE_S, ONCE_SHARE * (seconds + seen.ledger.seconds)):
        return ""
    top = max(work, key=lambda part: part.seconds)
    return (
        f"But the loop lasts only {number(seen.ledger.seconds)} s, and other work takes "
        f"{number(seconds)} s, with {number(top.seconds)} s at {top.place}."
    )


def _clear_checks(seen: Attribution, findings: Sequence[Finding]) -> Iterator[Finding]:
    causes = {finding.cause for finding in findings}
    if not seen.calls:
        yield unchecked(SLOW_LINE, "No inference was seen.")
    elif SLOW_LINE not in causes and seen.can_be_judged:
        yield clear(SLOW_LINE, "No line keeps the model waiting for long.")
    elif SLOW_LINE not in causes:
        yield unchecked(SLOW_LINE, "It had no loop that ran for long enough to judge.")
    if seen.calls and "fallback" not in causes:
        yield clear("fallback", "No line asked for a device that did not run.")


def _share(seen: Attribution, part: Part, models: dict[str, dict[str, Any]]) -> dict[str, Any]:
    file, line = part.place or (None, None)
    name = models[part.model]["name"] if part.model in models else None
    share = seen.ledger.share(part.seconds)
    _, of_one_line = main_line(seen, part.booked)
    spread = of_one_line < MOST and part.stage not in (PYTHON_LOOP, SLOW_FUNCTION)
    place = {"file": file, "line": line, "spread": spread}
    return {"stage": part.stage.name, "share": share, "model": name, **place}


def _models(seen: Attribution, parts: Sequence[Part]) -> dict[str, dict[str, Any]]:
    """By key, with the one that counts the frames first."""
    counts = Counter(call.model for call in seen.recording.calls)
    keys = sorted(counts, key=lambda key: key != seen.calls[0].model)
    names = numbered([seen.recording.models[key]["name"] for key in keys])
    models: dict[str, dict[str, Any]] = {}
    for key, name in zip(keys, names, strict=True):
        facts = seen.recording.models[key]
        share = seen.ledger.share(sum(part.seconds for part in parts if part.model == key))
        models[key] = {
            "name": name,
            **{fact: facts.get(fact) for fact in ("file", "runtime", "device", "precision")},
            "hint": facts.get("hint", "").rpartition(".")[2].lower() or "none",
            "calls": counts[key],
            "share": share,
            "ceiling": ceiling(min(share, 1 - seen.ledger.share(seen.ledger.own_s))),
            "commands": [],
        }
    return models


def _read_files(seen: Attribution, models: dict[str, dict[str, Any]]) -> dict[str, Model]:
    """The models that perfkit can load. What their files tell is added to `models`."""
    videos = Counter(read.source for read in seen.recording.reads if read.kind == "video")
    video = max(videos, key=videos.__getitem__, default=None)
    loaded = {}
    for key, model in models.items():
        facts = seen.recording.models[key]
        shapes = sorted(call.shape for call in seen.calls_of(key) if call.shape) or [[]]
        if model["file"] and not facts.get("classical"):
            with contextlib.suppress(PerfkitError):
                check_suffix(model["file"])
                loaded[key] = model_at(model["file"], shapes[len(shapes) // 2])
        if key in loaded and loaded[key].quantized:
            model["precision"] = "int8"
        model["commands"] = commands(facts, loaded.get(key), video)
    return loaded


def _alone(model: Model, timeout: float, notes: list[str]) -> Run | None:
    try:
        with SessionPool(timeout) as pool:
            return best_alone(model, pool)
    except PerfkitError as error:
        notes.append(f"The model could not be measured alone. {short_message(error)}.")
        return None


def _model_fps(seen: Attribution, parts: Sequence[Part]) -> float | None:
    """Requests that run beside other work hold nothing up, and still take their time."""
    blamed = sum(part.seconds for part in parts if part.stage is MODEL)
    blamed = blamed or sum(seconds for entry, seconds in seen.ledger.spent.items() if entry.model)
    share = seen.ledger.share(max([blamed, *seen.ledger.in_flight_s.values()]))
    return seen.fps / min(share, 1) if seen.fps and share else None


def _startup(seen: Attribution) -> dict[str, float]:
    if not seen.calls:
        return {}
    first = seen.recording.calls[0]
    before = seen.ledger_of(seen.recording.start, first.start).blamed

    def spent_on(*activities: str) -> float:
        return sum(seconds for entry, seconds in before.items() if entry.activity in activities)

    return {
        "imports": spent_on("import"),
        "loading the model": spent_on("load", "reload"),
        "first inference": first.end - first.start,
    }


@click.command(add_help_option=False)
@click.option("--seconds", type=float)
@click.option("--python")
@click.argument("args", nargs=-1)
def _cell_options() -> None: ...


@stoppable
def diagnose_cell(line: str, cell: str) -> ScriptDiagnosis:
    """`%%diagnose [--seconds N] [--python PATH] [-- ARGS]`."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        given = _cell_options.make_context("%%diagnose", words).params
    except (click.ClickException, ValueError) as error:
        raise ConfigError(
            f"%%diagnose takes --seconds N, --python PATH and -- ARGS. {error}"
        ) from error
    seconds = check_seconds("seconds", given["seconds"])
    with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
        file = Path(folder, "cell.py")
        file.write_text(f"# %%diagnose\n{cell}", encoding="utf-8")
        script = Script(file, None, given["args"], given["python"], Path.cwd())
        found = diagnose_script(script, seconds, TIMEOUT_S)
    if found.status == "error":
        note = "The cell runs in a process of its own, and sees none of the notebook's variables."
        return dataclasses.replace(found, notes=[*found.notes, note])
    return found
