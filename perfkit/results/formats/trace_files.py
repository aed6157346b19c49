"""Traces on disk: the stage CSV, and the JSON timeline that Perfetto and Chrome open."""

import contextlib
import csv
import io
import json
import math
import re
from pathlib import Path

from perfkit.engine import storage, tables
from perfkit.engine.errors import FileError
from perfkit.paths import read_text
from perfkit.results.trace_stats import INFER, Flow, Span

COLUMNS = ("frame", "stage", "start_s", "end_s")
_SOURCE_COLUMNS = ("source", "source_id", "camera", "camera_id", "cam", "stream", "stream_id")
_EXPECTED = f"Expected the columns {','.join(COLUMNS)}, with times in seconds."


def write(flow: Flow, path: storage.PathLike, overwrite: bool) -> Path:
    writers = {".csv": _csv, ".json": _timeline}
    suffix = Path(path).suffix.lower()
    if suffix not in writers:
        raise FileError(f"Cannot save a trace as {path}: expected a name ending in .csv or .json.")
    return storage.write_text(path, writers[suffix](flow), overwrite)


def _csv(flow: Flow) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for frame, name, *times in flow.spans:
        stamps = (f"{moment - flow.origin:.9f}" for moment in times)
        writer.writerow([frame, tables.spreadsheet_text(name), *stamps])
    return "\ufeff" + text.getvalue()


def _timeline(flow: Flow) -> str:
    lanes, order = flow.lanes(), list(flow.times)
    rows = sorted(
        {(order.index(str(s[1])), lane) for s, lane in zip(flow.spans, lanes, strict=True)}
    )
    tracks = {(order[stage], lane): number for number, (stage, lane) in enumerate(rows, start=1)}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for (name, _), track in tracks.items()
    ]
    for (frame, name, start, end), lane in zip(flow.spans, lanes, strict=True):
        # Whole nanoseconds, so that rounding cannot make neighbours overlap.
        begins, ends = (round(1e9 * (moment - flow.origin)) for moment in (start, end))
        place = {"pid": 1, "tid": tracks[str(name), lane], "args": {"frame": frame}}
        events.append(
            {"ph": "X", "name": name, "ts": begins / 1e3, "dur": (ends - begins) / 1e3, **place}
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, default=str)


def read(path: storage.PathLike) -> list[Span]:
    text = read_text(path, "trace")
    if is_timeline(text):
        return _events(path, text)
    lines = text.splitlines(keepends=True)
    for start, line in enumerate(lines[:20]):  # A title, or Excel's "sep=", may stand above.
        for separator in ",;\t|":
            names = [_heading(name) for name in line.split(separator)]
            if set(COLUMNS) <= set(names):
                wanted = [*COLUMNS, *[name for name in names if name in _SOURCE_COLUMNS][:1]]
                places = [names.index(name) for name in wanted]
                return _rows(path, lines[start + 1 :], start + 1, separator, places, len(names))
    raise FileError(f"{path} has no heading row that names a trace's columns. {_EXPECTED}")


def is_timeline(text: str) -> bool:
    return bool(re.match(r'\s*\{[^\[]{0,2000}"traceEvents"', text))


def _events(path: object, text: str) -> list[Span]:
    try:
        spans = []
        for event in json.loads(text)["traceEvents"]:
            if event["ph"] == "X":
                start, length = float(event["ts"]), float(event["dur"])
                if not (abs(start) < 1e18 and 0 <= length < 1e18):
                    raise ValueError(f"an event starts at {start} and lasts {length}")
                # Whole nanoseconds, as they were written, so that neighbours still touch.
                begins = round(1e3 * start)
                times = begins / 1e9, (begins + round(1e3 * length)) / 1e9
                spans.append((_count(str(event["args"]["frame"])), str(event["name"]), *times))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise FileError(
            f"{path} is not a timeline that trace.save wrote ({error}). Each event needs name, ts, "
            "dur and args.frame."
        ) from error
    if not spans:
        raise FileError(f"The timeline {path} holds no stages.")
    return spans


def _heading(name: str) -> str:
    return re.sub(r"[^a-z]+", "_", name.lower()).strip("_")


def _rows(
    path: object, lines: list[str], above: int, separator: str, places: list[int], width: int
) -> list[Span]:
    spans: list[Span] = []
    mark = _decimal_mark(lines[:2000], separator, places[2:4])
    owners: list[tuple[int, str]] = []  # Of each span: which of the joined files, and which source.
    joined = 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            if len(row) <= max(places) or "".join(row[width:]).strip():
                raise ValueError(f"it has {len(row)} values, and the heading has {width}")
            frame, name, start, end, *source = (row[place].strip() for place in places)
            if _heading(frame) == "frame":  # Two files were joined.
                joined += 1
                continue
            name = re.sub(r"^'(?=\s*[=+@-])", "", name)
            name = INFER if name.lower() == INFER else name
            span = (_count(frame), name, _number(start, mark), _number(end, mark))
            if not name or span[3] < span[2]:
                raise ValueError("the stage ends before it starts" if name else "it has no stage")
            spans.append(span)
            owners.append((joined, "".join(source)))
    except (ValueError, csv.Error) as error:
        raise FileError(
            f"Line {above + reader.line_num} of {path}: {error}. {_EXPECTED}"
        ) from error
    if not spans:
        raise FileError(f"{path} has a heading and no rows. {_EXPECTED}")
    return _numbered_apart(spans, owners)


def _numbered_apart(spans: list[Span], owners: list[tuple[int, str]]) -> list[Span]:
    """With new frame numbers, if two sources or two joined files use the same ones."""
    by_stage: dict[tuple[int, str], tuple[int, str]] = {}
    if all(
        by_stage.setdefault(s[:2], owner) == owner for s, owner in zip(spans, owners, strict=True)
    ):
        return spans
    numbers: dict[object, int] = {}
    pairs = sorted(zip(spans, owners, strict=True), key=lambda pair: pair[0][2])
    return [(numbers.setdefault((owner, s[0]), len(numbers)), *s[1:]) for s, owner in pairs]


def _count(text: str) -> int:
    digits = re.sub(r"[.,'’\s](?=\d{3}(?!\d))|[.,]0{1,2}$", "", text)
    if not re.fullmatch(r"-?\d{1,18}", digits):
        raise ValueError(f"the frame {text[:40]!r} is not a whole number")
    return int(digits)


_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def _decimal_mark(lines: list[str], separator: str, places: list[int]) -> str | None:
    """1,234 alone could be either of two numbers. The file's other times say which."""
    marks = set()
    with contextlib.suppress(csv.Error):  # Reading the rows reports it, with its line.
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            cells = (row[place].strip() for place in places if place < len(row))
            marks |= {
                m for c in cells if not _GROUPED.fullmatch(c) for m in re.findall("[.,]", c)[-1:]
            }
    return marks.pop() if len(marks) == 1 else None


def _number(text: str, mark: str | None) -> float:
    """A number as a spreadsheet in any country shows it: 1234.5, 1,234.5, 1234,5 or 1.234,5."""
    plain = re.sub(r"[\s'’]", "", text).replace("−", "-")
    if mark and mark not in plain and _GROUPED.fullmatch(plain):
        plain = re.sub("[.,]", "", plain)
    if plain.rfind(",") > plain.rfind(".") and plain.count(",") == 1:
        plain = plain.replace(".", "").replace(",", ".")
    try:
        value = float(plain.replace(",", ""))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or abs(value) > 1e12:
        raise ValueError(f"{text[:40]!r} is not a number of seconds")
    return value
