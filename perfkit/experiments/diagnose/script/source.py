"""The user's source files: which statement a line belongs to, and which loops are around it."""

import ast
import contextlib
import re
import tokenize
from functools import cached_property

from perfkit.errors import without_passwords

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_TAKES_FRAMES = re.compile(
    r"\.(read|grab|get|get_nowait)\(\)|\.put\(|imread\(|yield|\.decode\(video"
)


class SourceFile:
    """A file that can no longer be read has no lines, and is known only by their numbers."""

    def __init__(self, path: str) -> None:
        self.text, self._tree = "", ast.Module([], [])
        with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
            self.text = file.read()
            self._tree = ast.parse(self.text)
        self.lines = without_passwords(self.text).rstrip().split("\n")

    @cached_property
    def _statements(self) -> dict[int, tuple[int, int]]:
        """For each line, the first and last of its statement. A block's body is not part of it."""
        spans = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.stmt):
                body = getattr(node, "body", None)
                last = body[0].lineno - 1 if body else node.end_lineno or 0
                span = node.lineno, max(node.lineno, last)
                spans.update(dict.fromkeys(range(span[0], span[1] + 1), span))
        return spans

    def first_line(self, line: int) -> int:
        return self._statements.get(line, (line, line))[0]

    def statement(self, line: int) -> str:
        return self.code(*self._statements.get(line, (line, line)))

    def code(self, first: int, last: int) -> str:
        """These lines as one, without comments."""
        lines = self.lines[max(0, first - 1) : last]
        return " ".join(re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)

    @cached_property
    def inner_loops(self) -> list[range]:
        """The lines of each loop that does not take frames itself, the outermost first."""
        loops = [node for node in ast.walk(self._tree) if isinstance(node, _LOOPS)]
        spans = [range(self.first_line(n.lineno), (n.end_lineno or 0) + 1) for n in loops]
        return [span for span in spans if not _TAKES_FRAMES.search(self.code(span[0], span[-1]))]


class Sources(dict[str, SourceFile]):
    def __missing__(self, path: str) -> SourceFile:
        return self.setdefault(path, SourceFile(path))
