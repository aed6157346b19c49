"""The JSON format of saved runs. docs/formats.md describes it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from perfkit.config import Config
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError
from perfkit.engine.tables import size
from perfkit.paths import MAX_TEXT_BYTES, read_bytes
from perfkit.results.page import Answer
from perfkit.results.run import Run
from perfkit.results.runs import Runs

FORMAT = "perfkit-run"
VERSION = 1
MAX_DEPTH = 32


class _Facts(msgspec.Struct):
    """The facts of an environment that are computed with. Any other is only shown."""

    versions: dict[str, str] = msgspec.field(default_factory=dict)
    devices: dict[str, str] = msgspec.field(default_factory=dict)
    drivers: dict[str, str] = msgspec.field(default_factory=dict)
    cores: float | None = None
    physical_cores: float | None = None
    cpu_quota: float | None = None
    memory_bytes: float | None = None


def save(result: Any, path: storage.PathLike, overwrite: bool) -> Path:
    """Write a run, some runs, or an experiment's runs with its answer beside them."""
    if isinstance(result, Run | Runs):
        text = dumps(result)
    else:
        text = dumps(result.runs, answer=Answer.of(result).to_dict())
    if len(text) > MAX_TEXT_BYTES:
        raise FileError(
            f"These runs take {size(len(text))}, more than load_run opens. Save them one by one."
        )
    return storage.write_text(path, text, overwrite)


def dumps(result: Run | Runs, **more: Any) -> str:
    body = {"run": result} if isinstance(result, Run) else {"runs": list(result)}
    document = {"format": FORMAT, "version": VERSION, **body, **more}
    return json.dumps(document, default=_plain, separators=(",", ":"), allow_nan=False) + "\n"


def load_run(path: storage.PathLike) -> Run | Runs:
    """Read a saved run.

    Args:
        path: A file from `Run.save`, `Runs.save` or --save.

    Returns:
        The `Run` or `Runs` that was saved.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> pk.load_run(run.save("run.json")) == run
        True
    """
    try:
        document = json.loads(read_bytes(path, "saved run"))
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
            return Runs(map(run_from, msgspec.convert(document["runs"], list[Any])))
        return run_from(document["run"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, ConfigError) as error:
        raise FileError(f"{path} is a damaged run ({error}). Save it again.") from error


def load_answer(path: storage.PathLike) -> Answer | None:
    """The answer in a file of saved runs, if it has one."""
    try:
        data = json.loads(read_bytes(path, "saved run")).get("answer")
        return Answer.from_dict(data) if data else None
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise FileError(f"The answer in {path} is damaged ({error}). Save it again.") from error


def run_from(fields: dict[str, Any]) -> Run:
    """A run from its JSON form, which is checked on the way."""
    _check_values(fields)
    # Not strict, since some tools write every number with a point.
    run = msgspec.convert(fields, Run, strict=False, dec_hook=lambda _, items: np.array(items))
    msgspec.convert(run.environment, _Facts)
    # Earlier files of version 1 hold this fact only as words.
    if (run.obtained.cache_miss or "").startswith("its folder cannot be used"):
        run = dataclasses.replace(
            run, obtained=dataclasses.replace(run.obtained, cache_unusable=True)
        )
    return run


def _plain(value: Any) -> Any:
    if isinstance(value, Config):
        return value.to_dict()
    if isinstance(value, np.ndarray):
        return value.tolist()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _check_values(value: Any, depth: int = 0) -> None:
    """Refuse nesting too deep to show, and numbers too large to compute with."""
    if isinstance(value, list | dict):
        if depth == MAX_DEPTH:
            raise ValueError(f"it nests lists or objects over {MAX_DEPTH} deep")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key != "properties" or depth != 1:  # `Config` checks those, which may be any size.
                _check_values(item, depth + 1)
    elif isinstance(value, int | float) and not abs(value) < 2**63:
        raise ValueError(f"expected a number, found {str(value)[:40]}")
