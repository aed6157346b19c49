"""Opening a saved run, a trace or a log, whichever the file is."""

import os
import re
from pathlib import Path

from perfkit import storage
from perfkit.results.formats import benchmark_app, trace_files
from perfkit.results.formats.logs import import_log
from perfkit.results.formats.run_json import load_run
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace import Trace, load_trace

_SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".log", ".out")


def is_record(thing: object) -> bool:
    """Whether it is the path of a saved run, a log or a stage CSV, and not of a model."""
    if not isinstance(thing, str | os.PathLike):
        return False
    path = Path(thing)
    return path.suffix.lower() in _SUFFIXES or (not path.suffix and os.path.isfile(path))


def open_record(path: storage.PathLike) -> Run | Runs | Trace:
    suffix = Path(path).suffix.lower()
    head = storage.read_text(path, "file")[:4000]
    if suffix in (".csv", ".tsv"):
        return import_log(path) if benchmark_app.is_report(head) else load_trace(path)
    if trace_files.is_timeline(head):
        return load_trace(path)
    if suffix == ".json" or head.lstrip().startswith("{"):
        return import_log(path) if re.match(r"\s*\[", head) else load_run(path)
    words = set(re.findall(r"\w+", head.lower()))
    return load_trace(path) if words >= set(trace_files.COLUMNS) else import_log(path)
