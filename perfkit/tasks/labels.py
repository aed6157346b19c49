"""Class names: shipped lists, users' files, and a model's own metadata."""

import contextlib
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from perfkit import storage
from perfkit.errors import ConfigError
from perfkit.tables import readable

SHIPPED = ("coco-80", "coco-91", "imagenet")
_LIMITS = 1_000_000

LabelsLike = storage.PathLike | Sequence[str] | Mapping[int, str]


def read_labels(labels: LabelsLike) -> tuple[str, ...]:
    """Names by class id, from a shipped list's name, a file, a list, or a dict by id."""
    if not isinstance(labels, str | os.PathLike):
        return _by_id(labels)
    path = storage.bundled("data") / "labels" / f"{labels}.txt" if labels in SHIPPED else labels
    text = storage.read_text(path, "label file")
    if os.fspath(path).lower().endswith((".json", ".yaml", ".yml")):
        names = parse_names(text)
    else:
        names = _by_line(text)
    if not any(names):
        raise ConfigError(
            f"The label file {labels} holds no names. Expected one name a line, class 0 first, "
            "or JSON or YAML with a list or a table of ids."
        )
    return names


def parse_names(text: str) -> tuple[str, ...]:
    """Names from JSON, YAML or a Python dict's text, as exporters store them; else nothing."""
    with contextlib.suppress(
        yaml.YAMLError, ConfigError, RecursionError, ValueError, OverflowError
    ):
        # BaseLoader keeps every value as text: a class named "no" must not become False.
        found = yaml.load(text.expandtabs(2), yaml.BaseLoader)
        if isinstance(found, dict):
            found = found.get("names") or found.get("id2label") or found
        if isinstance(found, dict | list):
            return _by_id(found)
    return ()


def for_class_count(count: int) -> tuple[str, ...]:
    """The usual names for this many classes, if there are any."""
    name = {80: "coco-80", 91: "coco-91", 1000: "imagenet", 1001: "imagenet"}.get(count)
    return ((("background",) if count == 1001 else ()) + read_labels(name)) if name else ()


def _by_line(text: str) -> tuple[str, ...]:
    # A blank line in the middle stays: dropping it would shift every later class.
    lines = [line.strip() for line in text.rstrip().split("\n")]
    numbered = [re.fullmatch(r"(\d{1,9})\s*[:,;\s]\s*(\S.*)", line) for line in lines if line]
    if len(numbered) > 1 and all(numbered):
        ids = [int(match[1]) for match in numbered if match]
        if ids[0] <= 1 and ids == sorted(set(ids)):
            return _by_id({match[1]: match[2] for match in numbered if match})
    return tuple(lines)


def _by_id(names: Any) -> tuple[str, ...]:
    try:
        items = names.items() if isinstance(names, Mapping) else enumerate(names)
        table = {int(key): name for key, name in items}
        if not all(isinstance(name, str) and 0 <= i < _LIMITS for i, name in table.items()):
            raise ValueError(table)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"labels is {reprlib.repr(names)}; expected a file, a list of names, a dict of "
            f"names by class id, or one of {', '.join(SHIPPED)}."
        ) from error
    return tuple(readable(table.get(i, "")) for i in range(max(table, default=-1) + 1))
