"""Other tools' output as runs, and opening a file that may be a log, a saved run or a trace."""

import itertools
import os
import re
from pathlib import Path

from perfkit.engine import storage
from perfkit.engine.errors import FileError
from perfkit.paths import read_text
from perfkit.results.formats import benchmark_app, perf_test, trace_files, trtexec
from perfkit.results.formats.run_json import load_run
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace import Trace, load_trace

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|\x1b\][^\x07\n]{0,200}\x07|\ufeff")
_READERS = (benchmark_app, trtexec, perf_test)
_LONGEST_LINE = 4000

_SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".log", ".out")


def import_log(path: storage.PathLike) -> Run | Runs:
    """Read another tool's log as a run.

    Args:
        path: What benchmark_app, trtexec or onnxruntime_perf_test printed; benchmark_app's CSV
            report; or trtexec's --exportTimes or --exportProfile file.

    Returns:
        A `Run`, or `Runs` if the file holds several. A run that failed has the status `error`.

    Example:
        >>> run = pk.import_log("benchmark_app.log")
        >>> run.origin, run.fps
        ('benchmark_app', 250.0)
    """
    text, name = read_text(path, "log"), Path(path).stem
    try:
        if re.match(r'\s*\[\s*\{[^}]{0,2000}"startComputeMs"', text):
            return trtexec.from_times(text, name)
        if re.match(r'\s*\[\s*\{.{0,2000}?"averageMs"', text, re.DOTALL):
            return trtexec.from_profile(text, name)
        if benchmark_app.is_report(text):
            return benchmark_app.from_report(text, name)
        lines = (line[:_LONGEST_LINE] for line in _ESCAPES.sub("", text).splitlines())
        text = "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
        runs = []
        for part in _parts(text):
            if reader := next((each for each in _READERS if each.MARK.search(part)), None):
                runs.append(reader.read(part, name))
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError) as error:
        raise FileError(f"{path} is a damaged log ({error}). Copy it again, whole.") from error
    if not runs:
        raise FileError(
            f"{path} is not a log that perfkit reads: it has no result of benchmark_app, "
            "trtexec or onnxruntime_perf_test. Save all that the tool prints, as in `... > "
            "run.log 2>&1`."
        )
    return runs[0] if len(runs) == 1 else Runs(runs)


def _parts(text: str) -> list[str]:
    """The text of each run. One begins at a tool's first line, or at a second result."""
    marks = [
        (match.start(), begins, index)
        for index, reader in enumerate(_READERS)
        for begins, pattern in ((True, reader.START), (False, reader.RESULT))
        for match in pattern.finditer(text)
    ]
    cuts = [
        at
        for (_, began, tool), (at, begins, index) in itertools.pairwise(sorted(marks))
        if begins or not began or tool != index
    ]
    for a, b in itertools.pairwise([0, *cuts, len(text)]):  # Summaries pasted without their count.
        cuts = [*cuts, *[end.end() for end in benchmark_app.END.finditer(text, a, b)][:-1]]
    cuts.sort()
    return [text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)])]


def is_record(thing: object) -> bool:
    """Whether it is the path of a saved run, a log or a stage CSV, and not of a model."""
    if not isinstance(thing, str | os.PathLike):
        return False
    path = Path(thing)
    return path.suffix.lower() in _SUFFIXES or (not path.suffix and os.path.isfile(path))


def open_record(path: storage.PathLike) -> Run | Runs | Trace:
    suffix = Path(path).suffix.lower()
    head = read_text(path, "file")[:4000]
    if suffix in (".csv", ".tsv"):
        return import_log(path) if benchmark_app.is_report(head) else load_trace(path)
    if trace_files.is_timeline(head):
        return load_trace(path)
    if suffix == ".json" or head.lstrip().startswith("{"):
        return import_log(path) if re.match(r"\s*\[", head) else load_run(path)
    words = set(re.findall(r"\w+", head.lower()))
    return load_trace(path) if words >= set(trace_files.COLUMNS) else import_log(path)
