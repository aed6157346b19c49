"""The user's source files: the statement of a line, the loops around it, and what feeds it."""

import ast
import contextlib
import re
import tokenize
from functools import cached_property

from perfkit.engine.errors import without_passwords

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BLOCKS = (ast.While, ast.If, ast.ExceptHandler, ast.For, ast.FunctionDef)
_STEPS = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)


class SourceFile:
    """A file that can no longer be read has no lines, and is known only by their numbers."""

    def __init__(self, path: str) -> None:
        text, self._tree = "", ast.Module([], [])
        with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
            text = file.read()
            self._tree = ast.parse(text)
        self.lines = without_passwords(text).rstrip().split("\n")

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
    def _loops(self) -> list[range]:
        loops = [node for node in ast.walk(self._tree) if isinstance(node, _LOOPS)]
        return [range(self.first_line(n.lineno), (n.end_lineno or 0) + 1) for n in loops]

    def loops_around(self, line: int) -> list[range]:
        """The lines of each, the outermost first."""
        return [loop for loop in self._loops if line in loop]

    def is_conditional(self, line: int) -> bool:
        """Whether the innermost block around it runs only while, or if, something holds."""
        blocks = [node for node in ast.walk(self._tree) if isinstance(node, _BLOCKS)]
        around = [node for node in blocks if node.lineno <= line <= (node.end_lineno or 0)]
        return bool(around) and not isinstance(around[-1], ast.For | ast.FunctionDef)

    @cached_property
    def within_a_with(self) -> set[int]:
        """The lines of the bodies of its `with` statements."""
        blocks = [node for node in ast.walk(self._tree) if isinstance(node, ast.With)]
        return {n for b in blocks for n in range(b.body[0].lineno, (b.end_lineno or 0) + 1)}

    def feeding(self, line: int) -> set[int]:
        """This statement, and those before it in its function that compute what it uses."""
        scope: ast.AST = self._tree
        for node in ast.walk(self._tree):
            if isinstance(node, ast.FunctionDef) and node.lineno < line <= (node.end_lineno or 0):
                scope = node
        steps = [node for node in ast.walk(scope) if isinstance(node, _STEPS)]
        wanted: set[str] = set()
        lines = set()
        for step in sorted(steps, key=lambda step: -step.lineno):
            names = [node for node in ast.walk(step) if isinstance(node, ast.Name)]
            assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            if step.lineno == line or (step.lineno < line and assigned & wanted):
                wanted |= {name.id for name in names}
                lines.add(step.lineno)
        return lines


class Sources(dict[str, SourceFile]):
    def __missing__(self, path: str) -> SourceFile:
        return self.setdefault(path, SourceFile(path))
