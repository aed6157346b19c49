"""A script's source, with the milliseconds of each line beside it."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.parts import places_of
from perfkit.experiments.diagnose.script.recording import Place

WHOLE_FILE_LINES, CONTEXT_LINES = 70, 1
WORTH_SHOWING = 0.01  # Of its column, for a line in a long file.
OWN, MODEL, WAITS, ONCE = "ms_per_frame", "model_ms_per_frame", "waiting_ms_per_frame", "once_ms"
CALLED = "called_ms_per_frame"
_COLUMNS = {OWN: "own", CALLED: "called", MODEL: "model", WAITS: "waits", ONCE: "once"}


def lines_of(seen: Attribution) -> list[dict[str, Any]]:
    """What each line took on any thread, whether or not that held the program up.

    A quick loop's time stands on its first line. Its own lines are too short to tell apart.
    """
    rows: dict[Place, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_COLUMNS, 0.0))
    for ledger in (seen.ledger, *seen.outside):
        places = places_of(seen, ledger.spent)
        for entry, seconds in ledger.spent.items():
            if not seconds or not (place := places[entry]):
                continue
            if ledger is seen.ledger and seen.frames:
                waits = entry.activity in ("idle", "camera", "user")
                column = MODEL if entry.model else WAITS if waits else OWN
                rows[place][column] += 1e3 * seconds / seen.frames
                for caller in set(seen.places(entry.stack)[:-1]) - {place} - seen.to_a_model:
                    rows[caller][CALLED] += 1e3 * seconds / seen.frames
            else:
                rows[place][ONCE] += 1e3 * seconds
    return [{**place._asdict(), **row} for place, row in sorted(rows.items())]


def listings(
    seen: Attribution, lines: Sequence[Mapping[str, Any]], marked: set[Place], folder: str
) -> dict[str, str]:
    """By title, each file that took time. A long one shows only the lines that did."""
    timed = {Place(row["file"], row["line"]): row for row in lines}
    columns = [key for key in _COLUMNS if key == ONCE or any(row[key] for row in lines)]
    frame_ms = 1e3 / seen.fps if seen.fps else 0.0
    whole_ms = 1e3 * (seen.recording.end - seen.recording.start)
    shown = marked | {
        place
        for place, row in timed.items()
        if row[OWN] + row[CALLED] + row[MODEL] + row[WAITS] > WORTH_SHOWING * frame_ms
        or row[ONCE] > WORTH_SHOWING * whole_ms
    }
    unit = f"ms for each {seen.unit}, and once outside the loop" if len(columns) > 1 else "ms"
    found = {}
    for file in sorted({place.file for place in shown}):
        source = seen.sources[file].lines
        wanted = [place.line for place in shown if place.file == file]
        rows, previous = ["".join(f"{_COLUMNS[key]:>7}" for key in columns)], 0
        for line, text in enumerate(source, 1):
            is_near = any(abs(line - each) <= CONTEXT_LINES for each in wanted)
            if len(source) > WHOLE_FILE_LINES and not is_near:
                continue
            cells = "".join(_cell(timed.get(Place(file, line), {}), key) for key in columns)
            if line > previous + 1:
                rows.append(" " * len(cells) + "    ...")
            mark, previous = ">" if Place(file, line) in marked else " ", line
            rows.append(f"{cells} {mark}{line:>4}  {text}".rstrip())
        inside = file.startswith(os.path.join(folder, ""))
        found[f"{os.path.relpath(file, folder) if inside else file}: {unit}"] = "\n".join(rows)
    return found


def _cell(row: Mapping[str, Any], key: str) -> str:
    digits, value = 0 if key == ONCE else 1, row.get(key, 0)
    return f"{value:7.{digits}f}" if round(value, digits) else " " * 7
