"""Tables that read well in a terminal, a notebook and a page."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH = 100
_NOTE = textwrap.TextWrapper(_WIDTH, "  * ", "    ", break_long_words=False, break_on_hyphens=False)
_LEFT = ' style="text-align:left"'


def number(value: float | None, unit: str = "") -> str:
    """Three significant digits, which is as much as timing noise supports."""
    if value is None:
        return "–"
    if not 1e-15 < abs(value) < 1e15:
        return f"{value:.3g} {unit}".rstrip()
    decimals = max(0, 2 - math.floor(math.log10(float(f"{abs(value):.3g}"))))
    return f"{value:,.{decimals}f} {unit}".rstrip()


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    first = ", ".join(names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def numbered(labels: Sequence[str]) -> list[str]:
    """The labels, with #1, #2... after those that repeat."""
    return [
        f"{label} #{labels[: i + 1].count(label)}" if labels.count(label) > 1 else label
        for i, label in enumerate(labels)
    ]


def shortened(text: str, width: int) -> str:
    """The text without its middle, since file names often differ only at the end."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def size(count: float) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return number(count / 2**power, unit)
    return f"{count:.0f} bytes"


def readable(text: str) -> str:
    """Text that can be encoded. JSON's escapes and file names may hold halves of a character."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, dict):
        return ", ".join(f"{key}: {cell(item)}".lstrip(": ") for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(cell(item) for item in value)
    return str(value)


def spreadsheet_text(value: Any) -> Any:
    """A value for a CSV file, in which a name such as =SUM(A1) must not become a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if formula else value


@dataclass(frozen=True)
class Table:
    """Rows under a title, with notes below. A `folded` table opens on a click."""

    title: str
    rows: Sequence[Sequence[Any]] = ()
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    folded: bool = False

    def to_text(self) -> str:
        rows = [[cell(value) for value in row] for row in (self.header, *self.rows) if row]
        rows = rows if self.rows else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if self.header and self.rows:
            rows.insert(1, ["-" * width for width in (*widths[:-1], min(widths[-1], 40))])
        lines = [self.title] if self.title else []
        for row in rows:
            lead = "  " + "".join(c.ljust(w + 2) for c, w in zip(row[:-1], widths, strict=False))
            last = textwrap.wrap(row[-1], max(40, _WIDTH - len(lead)), break_long_words=False)
            lines.append((lead + ("\n" + " " * len(lead)).join(last)).rstrip())
        for note in self.notes:
            lines += _NOTE.wrap(note)
        return readable("\n".join(lines))

    def to_html(self, plain: bool = False) -> str:
        """As HTML. `plain` uses only the few tags that nbconvert's sanitiser lets through."""

        def row(values: Sequence[Any], tag: str = "td", mark: str = "{}") -> str:
            cells = (mark.format(html.escape(cell(value))) for value in values)
            return f"<tr>{''.join(f'<{tag}{_LEFT}>{each}</{tag}>' for each in cells)}</tr>"

        title = html.escape(self.title)
        if plain and self.folded:
            lines = html.escape("\n".join(": ".join(map(cell, values)) for values in self.rows))
            content = f'<abbr title="{lines}">{title}</abbr>'
        else:
            style = ("td", "<strong>{}</strong>") if plain else ("th",)
            head = row(self.header, *style) if self.header else ""
            body = "".join(map(row, self.rows))
            content = f'<table style="margin:6px 0 10px">{head}{body}</table>' if body else ""
            if self.notes:
                content += f"<ul>{''.join(f'<li>{html.escape(n)}</li>' for n in self.notes)}</ul>"
            if self.folded:
                content = f"<details><summary>{title}</summary>{content}</details>"
            elif title:
                content = f'<div style="margin-top:10px"><strong>{title}</strong></div>{content}'
        # These classes stop MathJax from typesetting a name such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{readable(content)}</div>'


class Tabular:
    """Gives a result its terminal and notebook forms from one list of tables."""

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._tables() if not table.folded)

    def _repr_html_(self) -> str:
        return "".join(table.to_html(plain=True) for table in self._tables())
