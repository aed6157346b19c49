"""Diagnosing a script, a function in one, or a notebook's cell."""

import dataclasses
import os
import re
import shlex
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click

from perfkit import storage
from perfkit.config import check_seconds
from perfkit.errors import ConfigError, PerfkitError, short_message, without_passwords
from perfkit.experiments.diagnose.finding import MIN_COST, SLOW_LINE, Finding, unchecked
from perfkit.experiments.diagnose.script import headroom, result
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.recording import Place, Recording, Script, record
from perfkit.experiments.diagnose.script.result import ScriptDiagnosis
from perfkit.experiments.diagnose.script.slow_lines import IN_THE_LOOP, slow_lines
from perfkit.experiments.session_pool import TIMEOUT_S, SessionPool
from perfkit.ipython import stoppable
from perfkit.results.run import Run
from perfkit.tables import number

MIN_SAMPLES = 24
_UNSEEN = (
    "perfkit knows the calls of OpenVINO, ONNX Runtime, OpenCV, PyTorch, Ultralytics and "
    "TensorFlow. It does not follow other processes that the script starts."
)


def script_of(subject: object) -> Script | None:
    """The script that `app.py` or `app.py:function` names."""
    text = os.fspath(subject) if isinstance(subject, str | os.PathLike) else ""
    named = re.fullmatch(r"(.+\.pyw?)(?::(\w+))?", text, re.I)
    return Script(storage.absolute(named[1]), named[2]) if named else None


def diagnose_script(script: Script, seconds: float | None, timeout: float) -> ScriptDiagnosis:
    seen = Attribution(recording := record(script, seconds))
    findings = slow_lines(seen)
    fps = seen.frames / seen.seconds if seen.frames else None
    model_share = seen.share(seen.totals["model"]) if seen.steady else 0.0
    status, notes, alone = recording.status.replace("limit", "ok"), _notes(seen), None
    facts = recording.models.get(seen.model or "", {})
    if "file" in facts and status != "interrupted":
        shapes = [call.shape for call in seen.calls if call.shape]
        try:
            with SessionPool(timeout) as pool:
                alone = headroom.best_alone(
                    facts, sorted(shapes)[len(shapes) // 2] if shapes else None, pool
                )
        except KeyboardInterrupt:
            status = "interrupted"
        except PerfkitError as error:
            notes.append(f"The model could not be measured alone. {short_message(error)}.")
    places = {Place(each.file or "", each.line or 0): each for each in findings}
    named = {
        at: each.cost or 0
        for at, each in places.items()
        if each.stage in IN_THE_LOOP and each.cost_of != "the whole run"
    }
    return ScriptDiagnosis(
        script.name, findings or [_no_finding(seen)], None, status, notes,
        frames=sum(call.frames for call in seen.calls),
        fps=fps,
        model_fps=fps / model_share if fps and model_share else None,
        startup_s=seen.calls[0].end - recording.start if seen.calls else None,
        models=_models(seen),
        lines=result.lines_of(seen),
        alone=alone,
        _ending=_ending(recording),
        _startup=_startup(seen),
        _headroom=_headroom(fps, model_share, alone),
        _listings=result.listings(seen, set(places), str(script.file.parent)),
        _waterfall=result.waterfall(seen, named),
    )  # fmt: skip


def _no_finding(seen: Attribution) -> Finding:
    if seen.sample_count < MIN_SAMPLES:
        return unchecked(SLOW_LINE, "It had no loop that ran for long enough to judge.")
    return Finding(SLOW_LINE, "clear", "No line keeps the model waiting for long.")


def _notes(seen: Attribution) -> list[str]:
    notes = [] if seen.calls else [_UNSEEN]
    if seen.calls and seen.sample_count < MIN_SAMPLES:
        notes.append(
            "It had no loop that ran for long enough to judge its lines. Give it more frames."
        )
    if (share := seen.share(seen.totals["camera"])) >= MIN_COST:
        notes.append(
            f"It waits for a camera or a stream {share:.0%} of the time, so that sets its FPS."
        )
    if len(seen.recording.models) > 1:
        notes.append(
            "Frames are counted by the first model listed. The model's time is that of all."
        )
    if seen.recording.status == "limit":
        notes.append("The script was stopped at the time limit.")
    return notes


def _ending(recording: Recording) -> str:
    error = without_passwords(short_message(recording.error)) if recording.error else ""
    return {
        "error": f"The script ended with {error}.",
        "crashed": f"The script crashed ({error}).",
        "interrupted": "Stopped early.",
    }.get(recording.status, "")


def _models(seen: Attribution) -> list[dict[str, Any]]:
    counts, models = Counter(call.model for call in seen.recording.calls), []
    for key in sorted(counts, key=lambda key: key != seen.model):
        facts = seen.recording.models[key]
        model = {
            name: facts.get(name) for name in ("name", "file", "runtime", "device", "precision")
        }
        hint = facts.get("hint", "").rpartition(".")[2].lower() or "none"
        models.append(model | {"hint": hint, "calls": counts[key]})
    return models


def _startup(seen: Attribution) -> dict[str, float]:
    if not seen.calls:
        return {}
    first = seen.calls[0]
    parts = {"imports": seen.totals["import"], "loading the model": seen.totals["load"]}
    return parts | {"first inference": first.end - first.start}


def _headroom(fps: float | None, share: float, alone: Run | None) -> str:
    """Whether a faster model or device would help at all."""
    words = []
    if fps and share:
        most = f"at most {1 / (1 - share):.2f}×" if share < 0.95 else "nearly in step"
        words.append(
            f"The model takes {share:.0%} of the time, so a faster one or a faster device would "
            f"gain {most}."
        )
    if alone and alone.fps:
        got = alone.obtained
        words.append(
            f"Alone, its file does {number(alone.fps)} FPS in OpenVINO on {got.device}, under "
            f"{(alone.config.hint or '').upper()} in {got.precision}."
        )
        if fps and share:
            gain = 1 / (1 - share + fps / alone.fps)
            words.append(
                f"That alone could make the program {gain:.2f}× as fast."
                if gain >= 1 + MIN_COST
                else "Those settings would not help this program much."
            )
    return " ".join(words)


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
