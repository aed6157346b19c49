"""Class names: shipped lists, users' files, and a model's own metadata."""

import contextlib
import csv
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import yaml

from perfkit.engine import storage
from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import readable
from perfkit.paths import bundled, read_text

SHIPPED = ("coco-80", "coco-91", "imagenet")
_LIMITS = 1_000_000
# The keys and headings under which files keep their tables, names and ids, the best first.
_TABLES = ("names", "id2label", "labels", "classes", "class_names", "categories", "label2id")
_NAMES = ("display_name", "name", "class_name", "label_name", "label", "class", "category")
_IDS = ("id", "class_id", "label_id", "category_id", "index", "idx", "label", "class")
_SYNSET = re.compile(r"n\d{8}[\s,:]+(?=\S)")
_BACKGROUND = re.compile(r"(?i)[\W_]*(background|bg|n/a|none|no.?object|unlabell?ed)?[\W_]*")

LabelsLike = storage.PathLike | Sequence[str] | Mapping[int, str]


def read_labels(labels: LabelsLike) -> tuple[str, ...]:
    """Names by class id, from a shipped list's name, a file, a list, or a dict by id."""
    if not isinstance(labels, str | os.PathLike):
        return _by_id(labels)
    if labels in SHIPPED:
        return shipped(labels)
    names = from_text(read_text(labels, "label file"), os.path.splitext(labels)[1].lower())
    if not any(names):
        raise ConfigError(
            f"The label file {labels} holds no names. Expected one name a line, class 0 first, "
            "or CSV, JSON, YAML or .pbtxt with names and their ids."
        )
    return names


@cache
def shipped(name: str) -> tuple[str, ...]:
    return tuple((bundled("data") / "labels" / f"{name}.txt").read_text("utf-8").splitlines())


def from_text(text: str, suffix: str = "") -> tuple[str, ...]:
    """The names in a label file of any usual format."""
    # A blank line in the middle stays: dropping it would shift every later class.
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if comments := [i for i, line in enumerate(lines) if re.match(r"#.|//.", line)]:
        start = next((i for i, line in enumerate(lines) if line and i not in comments), 0)
        lines = [line for i, line in enumerate(lines) if i >= start and i not in comments]
    lines = [re.sub(r"\s+#\s.*", "", line) for line in lines]
    plain = "\n".join(lines)
    if re.match(r"item\s*:?\s*\{", plain):
        return _from_pbtxt(plain)
    literal = re.fullmatch(r"(?s)(?:\w+\s*=\s*)?(?:(\{.*\}|\[.*\])|\((.*)\))", plain)
    if literal and (names := parse_names(literal[1] or f"[{literal[2]}]")):
        return names
    if suffix in (".json", ".yaml", ".yml") or re.match(r"names:|\{", plain):
        return parse_names(text)
    return _from_table(lines, suffix) or _from_lines(lines)


def parse_names(text: str) -> tuple[str, ...]:
    """Names from JSON, YAML or a Python dict's text, as exporters store them; else nothing."""
    return names_in(parse(text))


def parse(text: str) -> Any:
    """JSON, YAML or a Python literal, or `None`. Values stay text: a class may be named "no"."""
    with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return yaml.load(text.expandtabs(2), yaml.BaseLoader)
    return None


def names_in(found: Any) -> tuple[str, ...]:
    """The names in parsed data, whichever way round it holds them; else nothing."""
    if isinstance(found, dict) and isinstance(steps := found.get("output_postproc"), list):
        # DL Streamer's model-proc file. With several lists, each is of another output.
        lists = [step["labels"] for step in steps if isinstance(step, dict) and "labels" in step]
        found = lists[0] if len(lists) == 1 else None
    if isinstance(found, dict):
        found = next((found[k] for k in _TABLES if isinstance(found.get(k), dict | list)), found)
    with contextlib.suppress(ConfigError, KeyError, IndexError):
        if isinstance(found, dict) and not all(str(key).isdecimal() for key in found):
            return _by_id({str(number): name for name, number in found.items()})
        if isinstance(found, dict | list):
            items = found.items() if isinstance(found, dict) else enumerate(found)
            return _by_id(dict(_entry(key, item) for key, item in items))
    return ()


def for_class_count(count: int) -> tuple[str, ...]:
    """The usual names for this many classes, if there are any."""
    name = {80: "coco-80", 91: "coco-91", 1000: "imagenet", 1001: "imagenet"}.get(count)
    return ((("background",) if count == 1001 else ()) + shipped(name)) if name else ()


def fitted(
    names: Sequence[str], count: int, classifier: bool, no_object: bool
) -> tuple[Sequence[str], tuple[str, ...]]:
    """The names for a model of `count` classes, and a warning if they do not fit it.

    `no_object` says that the model has one more output after its classes.
    """
    if len(names) == 1 and len(names[0].split()) == count:
        return tuple(names[0].split()), ()
    extra = len(names) - count
    if not names or not count or not extra or (extra == 1 and no_object):
        return names, ()
    first, last = (_BACKGROUND.fullmatch(names[end]) for end in (0, -1))
    if extra == 1 and (first or last):
        return (names[1:] if first else names[:-1]), ()
    found = f"There are {len(names):,} labels for {count:,} classes"
    if extra == -1 and not first and (classifier or no_object):
        note = f"{found}, so class 0 was taken to be the background."
        return ("background", *names), () if count in (91, 1001) else (note,)
    if extra < 0:
        return names, (f"{found}. Check that they are this model's; the rest show as numbers.",)
    return (), (f"{found}, so they are another model's. Classes show as numbers.",)


def _entry(key: Any, item: Any) -> tuple[Any, Any]:
    """A class's id and name, from a name, `[synset, name]` or a record."""
    if isinstance(item, dict):
        fields = {re.sub(r"[\W_]", "", str(k).lower()): v for k, v in item.items()}
        ids, names = ([fields.get(k.replace("_", "")) for k in keys] for keys in (_IDS, _NAMES))
        key = next((value for value in ids if str(value).isdecimal()), key)
        names = sorted((value for value in names if value is not None), key=lambda v: v == key)
        return key, names[0]
    return key, item[-1] if isinstance(item, list) else item


def _from_pbtxt(text: str) -> tuple[str, ...]:
    field = r"""(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|(\d+))"""
    items = (re.sub(r"\w+\s*\{[^{}]*\}", "", i) for i in re.split(r"\bitem\s*:?\s*\{", text)[1:])
    return names_in([{key: "".join(v) for key, *v in re.findall(field, item)} for item in items])


def _from_table(lines: list[str], suffix: str) -> tuple[str, ...]:
    """From CSV with a heading, from names on one line, or from CSV of ids and names."""
    delimiter = max(",;\t", key=lines[0].count)
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter) if row]
    if len(rows) < 2:
        return _by_id([name for name in rows[0] if name]) if rows else ()
    heading = [re.sub(r"[\W_]", "", cell.lower()) for cell in rows[0]]
    named = {key.replace("_", "") for key in _NAMES} & {*heading}
    is_csv = suffix in (".csv", ".tsv")
    if named and (is_csv or len(heading) > 1) and not any(map(str.isdecimal, heading)):
        return names_in([dict(zip(heading, row, strict=False)) for row in rows[1:]])
    if all(len(row) == 2 for row in rows):
        if all(row[1].isdecimal() and not row[0].isdecimal() for row in rows):
            return _by_id({number: name for name, number in rows})
        if all(row[0].isdecimal() for row in rows):
            return _by_id(dict(rows))  # type: ignore[arg-type]
        if all(row[0].startswith(("/m/", "/g/")) for row in rows):  # Open Images' own ids.
            return _by_id([name for _, name in rows])
    return _by_id([row[0] for row in rows]) if is_csv and len(heading) == 1 else ()


def _from_lines(lines: list[str]) -> tuple[str, ...]:
    numbered = [re.fullmatch(r"(\d{1,9})\s*[:,;\s]\s*(\S.*)", line) for line in lines if line]
    if len(numbered) > 1 and all(numbered):
        table = {int(m[1]): re.sub(r"""^(['"])(.*)\1,?$""", r"\2", m[2]) for m in numbered if m}
        if min(table) <= 1 and len(table) == len(numbered):
            return _by_id(table)
    return _by_id([_SYNSET.sub("", line, 1) for line in lines])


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
