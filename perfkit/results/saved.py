"""The JSON format of saved runs. docs/formats.md describes it."""

import dataclasses
import json
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from perfkit import storage
from perfkit.config import Config
from perfkit.errors import ConfigError, FileError
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tables import size

FORMAT = "perfkit-run"
VERSION = 1
MAX_DEPTH = 32
# The facts of an environment that are computed with. Any other is only shown.
_FACTS: dict[str, Any] = {
    **dict.fromkeys(("versions", "devices", "drivers"), Mapping[str, str]),
    **dict.fromkeys(("cores", "physical_cores", "cpu_quota", "memory_bytes"), float | None),
}


def save(result: Run | Runs, path: storage.PathLike, overwrite: bool) -> Path:
    text = dumps(result)
    if len(text) > storage.MAX_TEXT_BYTES:
        raise FileError(
            f"These runs take {size(len(text))}, more than load_run opens. Save them one by one."
        )
    return storage.write_text(path, text, overwrite)


def dumps(result: Run | Runs) -> str:
    body = {"run": result} if isinstance(result, Run) else {"runs": list(result)}
    document = {"format": FORMAT, "version": VERSION, **body}
    return json.dumps(document, default=_plain, separators=(",", ":"), allow_nan=False) + "\n"


def load_run(path: storage.PathLike) -> Run | Runs:
    """Read what `Run.save` or `Runs.save` wrote."""
    try:
        document = json.loads(storage.read_text(path, "saved run"))
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{path} is not one JSON object, or is cut short ({error}). Expected a file from "
            "run.save() or --save; a detections file is not a run."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(
            f"{path} is JSON, but not a saved run. Expected a file from run.save() or --save; "
            "what --json prints is only a summary."
        )
    if str(document.get("version")) not in (f"{VERSION}", f"{VERSION}.0"):
        raise FileError(
            f"{path} has format version {document.get('version')!r}, and this perfkit reads "
            f"version {VERSION}. Upgrade perfkit."
        )
    try:
        if "runs" in document:
            return Runs(_build(tuple[Run, ...], document["runs"]))
        return _build(Run, document["run"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, ConfigError) as error:
        raise FileError(f"{path} is a damaged run ({error}). Save it again.") from error


def run_from(fields: dict[str, Any]) -> Run:
    """A run from its JSON form."""
    return _build(Run, fields)


def _plain(value: Any) -> Any:
    if isinstance(value, Config):
        return value.to_dict()
    if isinstance(value, np.ndarray):
        return value.tolist()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _build(kind: Any, value: Any) -> Any:
    """Turn JSON into the annotated type, checking it on the way."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _build(parts[0], value)
    if kind is Config:
        return Config().replace(**_expect(dict, value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        known = {k: v for k, v in _expect(dict, value).items() if k in hints}
        return kind(**{name: _build(hints[name], item) for name, item in known.items()})
    if origin is tuple:
        if parts[-1] is not ... and len(_expect(list, value)) != len(parts):
            raise ValueError(f"expected {len(parts)} items")
        return tuple(_build(parts[0], item) for item in _expect(list, value))
    if origin is Mapping:
        kinds = _FACTS if parts[1] is Any else {}
        items = _expect(dict, value).items()
        return {name: _build(kinds.get(name, parts[1]), item) for name, item in items}
    if origin is typing.Literal and value not in parts:
        raise ValueError(f"{value!r} is not one of {parts}")
    if kind is Any:
        _check_depth(value)
        json.dumps(value, allow_nan=False)
    if kind in (int, float):
        if isinstance(_expect(int | float, value), bool) or not abs(value) < 2**63:
            raise ValueError(f"expected a number, found {str(value)[:40]}")
        if kind is int and value == int(value):
            return int(value)  # Some tools write every number with a point.
    if kind in (str, int, bool):
        _expect(kind, value)
    return value


def _check_depth(value: Any, depth: int = 0) -> None:
    """Python can read deeper nesting than it can show or compare."""
    if isinstance(value, list | dict):
        if depth == MAX_DEPTH:
            raise ValueError(f"it nests lists or objects over {MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {value!r:.40}")
    return value
