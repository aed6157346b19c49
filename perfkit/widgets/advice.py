"""perfkit's advice in the words of the explorer, where there are controls and no flags."""

import dataclasses
import re
from collections.abc import Mapping

from perfkit.engine.tables import Table
from perfkit.results.page import Block, Fold

ELSEWHERE = "In Python or a terminal: "
_ADVISING_ROWS = ("Answer", "Remedy", "Evidence")
# `--shape (shape=)`, `--color`, `threads=2`, `(hwaccel)`, or a bare name such as `then_every`.
_SETTING = re.compile(
    r"(?<!\S)--(?P<flag>[a-z-]+)(?: \([\w.]+=?\))?"
    r"|(?<![^\s(])(?:tune\()?(?P<key>[a-z_]+)=(?P<value>\([^)]*\)|'[^']*'|\"[^\"]*\"|[\w.]*\w)?"
    r"(?:(?<=True)\))?"
    r"|(?<![\w/.-])(?P<bare>hwaccel|out_height|min_agreement|then_[a-z]+|metric(?=\.))\b"
)


def in_form_terms(text: str, labels: Mapping[str, str]) -> str:
    """`labels` gives each setting's control. A sentence about any other says where it applies."""

    def control(found: re.Match[str]) -> str:
        name, value = _name(found), found["value"]
        if labels[name] == "More":
            return f"{name}={value or ''} under “More”"
        return f"“{labels[name]}”" + (f" at {value}" if value not in (None, "True") else "")

    sentences = []
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", text):
        if all(_name(found) in labels for found in _SETTING.finditer(sentence)):
            sentences.append(_SETTING.sub(control, sentence).replace(" (or as keywords)", ""))
        else:
            sentences.append(ELSEWHERE + sentence)
    return " ".join(sentences)


def _name(found: re.Match[str]) -> str:
    return (found["flag"] or found["key"] or found["bare"]).replace("-", "_")


def reworded(block: Block, labels: Mapping[str, str]) -> Block:
    if isinstance(block, Fold):
        return Fold(block.summary, [reworded(each, labels) for each in block.blocks])
    if not isinstance(block, Table):
        return block
    rows = [
        (row[0], in_form_terms(str(row[1]), labels))
        if len(row) == 2 and row[0] in _ADVISING_ROWS
        else row
        for row in block.rows
    ]
    notes = [in_form_terms(note, labels) for note in block.notes]
    return dataclasses.replace(block, rows=rows, notes=notes)
