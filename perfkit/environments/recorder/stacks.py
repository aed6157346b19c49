"""Numbering the stacks that threads are seen on: the user's lines, and the call inside them."""

from __future__ import annotations

import contextlib
import itertools
import os
import site
import sys
import sysconfig
from typing import Any, Callable

from . import callee

HERE = os.path.dirname(os.path.abspath(__file__))
_GENERATED = "<string>"  # The methods of a dataclass or a named tuple, which are no library's.


class Stacks:
    """Each new stack is told as its number, places, call, innermost calls and whether it imports.

    Its call is the library's function that the user's innermost line has called. The innermost
    calls are the Python function that this has reached, and the native one inside that.
    """

    def __init__(self, script: str, tell: Callable[..., None]) -> None:
        self._tell = tell
        self._own = {script: True}
        self.known: dict[Any, int] = {}
        self._numbers = itertools.count()
        folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
        folders += [site.getusersitepackages(), os.path.dirname(os.path.dirname(HERE))]
        self._libraries = tuple(os.path.normcase(os.path.join(each, "")) for each in folders)

    def is_own(self, file: str) -> bool:
        """Whether it is the user's file, and not a library's."""
        if file not in self._own:
            path = os.path.normcase(os.path.abspath(file))
            installed = "site-packages" in path or "dist-packages" in path
            own = not installed and not path.startswith(self._libraries) and path.endswith(".py")
            self._own[file] = own and os.path.isfile(path)
        return self._own[file]

    def number(self, frame: Any, native: bool = False) -> int:
        """`native` also looks for the native function that the frame is in."""
        native_call = ""
        if native:
            with contextlib.suppress(Exception):
                name = callee.callee(frame)
                module = vars(sys.modules.get(name.rpartition(".")[0], sys))
                native_call = "" if self.is_own(module.get("__file__") or "") else name
        lines: list[tuple[str, int]] = []
        outermost = innermost = None
        importing = False
        while frame is not None:
            code = frame.f_code
            if self.is_own(code.co_filename):
                lines.append((code.co_filename, frame.f_lineno or _line_before(frame)))
            elif not lines and not code.co_filename.startswith((HERE, _GENERATED)):
                importing = importing or code.co_name == "_find_and_load"
                outermost, innermost = frame, innermost or frame
            frame = frame.f_back
        call = _function_of(outermost) or native_call
        inside = (_function_of(innermost), native_call)
        if native and lines and outermost is not None:
            # If that kept the GIL, all of its time is first seen in the Python that it calls.
            with contextlib.suppress(Exception):
                call = callee.calling_back(outermost.f_back) or call
        key = (
            (tuple(lines), "", ("", ""), True) if importing else (tuple(lines), call, inside, False)
        )
        if key not in self.known:
            number = next(self._numbers)
            places = [(os.path.abspath(file), line) for file, line in reversed(lines)]
            self._tell("stack", number, places, *key[1:])
            self.known[key] = number
        return self.known[key]

    def loop_of(self, frame: Any) -> tuple[Any, str] | None:
        """The innermost of the user's frames that is in a loop, and that loop's variable."""
        while frame is not None:
            if self.is_own(frame.f_code.co_filename):
                name = callee.loop_variable(frame)
                if name is not None:
                    return frame, name
            frame = frame.f_back
        return None


def _line_before(frame: Any) -> int:
    """The jump back to a loop's start, where threads take turns, may have no line of its own."""
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno


def _function_of(frame: Any) -> str:
    return f"{frame.f_globals.get('__name__', '')}.{frame.f_code.co_name}" if frame else ""
