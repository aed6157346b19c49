"""Tables that read well in a terminal, a notebook and a page, and the other blocks of a page."""

import html
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH = 100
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


def interval_note(bounds: tuple[float, float] | None) -> str:
    """What follows a ratio in a sentence."""
    return " (95% interval {:.2f} to {:.2f})".format(*bounds) if bounds else ""


def numbered(labels: Sequence[str]) -> list[str]:
    """The labels, with #1, #2... after those that repeat."""
    return [
        f"{label} #{labels[: i + 1].count(label)}" if labels.count(label) > 1 else label
        for i, label in enumerate(labels)
    ]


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
            lines += textwrap.wrap(
                note, _WIDTH, initial_indent="  * ", subsequent_indent="    ",
                break_long_words=False, break_on_hyphens=False,
            )  # fmt: skip
        return readable("\n".join(lines))

    def to_html(self) -> str:
        def row(tag: str, values: Sequence[Any]) -> str:
            cells = (f"<{tag}{_LEFT}>{html.escape(cell(value))}</{tag}>" for value in values)
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{row('th', self.header)}</thead>" if self.header else ""
        body = "".join(row("td", values) for values in self.rows)
        content = f'<table style="margin-left:0">{head}<tbody>{body}</tbody></table>'
        content = content if body else ""
        if self.notes:
            content += f"<ul>{''.join(f'<li>{html.escape(n)}</li>' for n in self.notes)}</ul>"
        title = html.escape(self.title)
        if self.folded:
            content = f"<details><summary>{title}</summary>{content}</details>"
        elif title:
            content = f"<p><strong>{title}</strong></p>{content}"
        # These classes stop MathJax from typesetting a name such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{readable(content)}</div>'


@dataclass(frozen=True)
class Plot:
    """A plot on a page. `draw` takes matplotlib axes as `ax`, and returns them."""

    draw: Callable[..., Any]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Video:
    path: str


@dataclass(frozen=True)
class Fold:
    """Blocks that open on a click."""

    summary: str
    blocks: Sequence["Block"]
    opened: bool = False


Block = Table | Plot | Code | Video | Fold


class Tabular:
    """Gives a result its terminal and notebook forms from one list of tables."""

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    @property
    def _heading(self) -> str:
        """The heading of its section in a report."""
        return type(self).__name__

    def _blocks(self) -> list[Block]:
        """The body of that section."""
        return [*self._tables()]

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._tables() if not table.folded)

    def _repr_html_(self) -> str:
        return "".join(table.to_html() for table in self._tables())
