"""Where a thread is: the user's lines, the library's function inside them, and their loop.

A native function has no frame. So the bytecode is read to find the name that is being called, such
as `self.writer.write`, and that name is looked up in the frame. None of the user's code runs.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import os
import site
import sys
import sysconfig
import types
from typing import Any, Callable, Iterator, Optional, Tuple

HERE = os.path.dirname(os.path.abspath(__file__))
_GENERATED = "<string>"  # The methods of a dataclass or a named tuple, which are no library's.

Name = Optional[Tuple[str, ...]]  # A variable and its attributes. "" stands for any other value.
_OPERATOR = "operator.operator"
_NULL, _MISSING = ("<null>",), object()
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_LEAVE_THE_TOP = ("POP_", "STORE_", "JUMP", "KW_NAMES", "PRECALL", "NOP", "NOT_TAKEN", "EXTENDED")
_ALWAYS_LEAVE = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")
_WORK_ON_THE_TOP = ("FOR_ITER", "BEFORE_WITH", "SETUP_WITH")
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "STORE_SUBSCR", "STORE_SLICE")
_PASS_CALLS_ON = (".", "builtins.", "_functools.", "_operator.")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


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
                name = _callee(frame)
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
                call = _calling_back(outermost.f_back) or call
        if importing:
            call, inside = "", ("", "")
        key = tuple(lines), call, inside, importing
        if key not in self.known:
            number = next(self._numbers)
            places = [(os.path.abspath(file), line) for file, line in reversed(lines)]
            self._tell("stack", number, places, call, inside, importing)
            self.known[key] = number
        return self.known[key]

    def own_frames(self, frame: Any) -> Iterator[Any]:
        """Those of the user's files, from this one outwards."""
        return (each for each in outwards(frame) if self.is_own(each.f_code.co_filename))

    def loop_of(self, frame: Any) -> tuple[Any, str] | None:
        """The innermost of the user's frames that is in a loop, and that loop's variable."""
        for each in self.own_frames(frame):
            for first, last, name in _loops(each.f_code):
                if first <= each.f_lasti <= last:
                    return each, name
        return None


def outwards(frame: Any) -> Iterator[Any]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _line_before(frame: Any) -> int:
    """The jump back to a loop's start, where threads take turns, may have no line of its own."""
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno


def _function_of(frame: Any) -> str:
    return f"{frame.f_globals.get('__name__', '')}.{frame.f_code.co_name}" if frame else ""


def _callee(frame: Any) -> str:
    """As `module.function`. The module is empty if it is not known, and all is for plain Python."""
    name = _names_called(frame.f_code).get(frame.f_lasti)
    if not name:
        return ""
    if name == (_OPERATOR,):
        return _OPERATOR
    value, owner = _look_up(frame, name)
    return f".{name[-1]}" if value is _MISSING else _describe(value, owner)


def _calling_back(frame: Any) -> str:
    """The library's native function between this frame and the next, if there is one."""
    name = _names_called(frame.f_code).get(frame.f_lasti)
    value, owner = _look_up(frame, name or ("",))
    found = _describe(value, owner) if _is_routine(value) else ""
    return "" if found.startswith(_PASS_CALLS_ON) else found


def _look_up(frame: Any, name: tuple[str, ...]) -> tuple[Any, Any]:
    """The value, and the object whose attribute it is."""
    owner, value = _MISSING, variable(frame, name[0]) if name[0] else _MISSING
    for attribute in name[1:]:
        owner, value = value, _attribute(value, attribute)
    return value, owner


def _is_routine(value: Any) -> bool:
    return inspect.isroutine(value) or type(value).__name__ == "ufunc"


def variable(frame: Any, name: str) -> Any:
    code = frame.f_code
    if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        # Before 3.13, f_locals is a copy that the frame shares with locals() and keeps.
        copied = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
        if copied and {"locals", "vars", "exec", "eval"}.intersection(code.co_names):
            return _MISSING
        variables = frame.f_locals
        value = variables.get(name, _MISSING)
        if copied:
            variables.clear()  # Or it would keep the script's objects alive.
        return value
    return frame.f_globals.get(name, frame.f_builtins.get(name, _MISSING))


@functools.lru_cache(maxsize=4096)
def _loops(code: types.CodeType) -> list[tuple[int, int, str]]:
    """Each loop's first and last offset and the first variable that it sets, the shortest first."""
    steps = list(dis.get_instructions(code))
    ends = {s.argval: s.offset for s in steps if s.opcode in _JUMPS and s.argval <= s.offset}
    stores = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
    loops = []
    for first, last in ends.items():
        inside = (s for s in steps if first <= s.offset <= last and s.opname.startswith(stores))
        name = next((step.argval for step in inside), "")
        loops.append((first, last, name[0] if isinstance(name, tuple) else name))
    return sorted(loops, key=lambda loop: loop[1] - loop[0])


@functools.lru_cache(maxsize=4096)
def _names_called(code: types.CodeType) -> dict[int, Name]:
    """By offset. It follows the bytecode with a stack of names in place of values."""
    found: dict[int, Name] = {}
    at_targets: dict[int, list[Name]] = {}
    stack: list[Name] = []
    previous = None
    for step in dis.get_instructions(code):
        if previous and previous.opname.startswith(_ALWAYS_LEAVE):
            stack = at_targets.get(step.offset, [])
        if step.opcode in _JUMPS:
            effect = dis.stack_effect(step.opcode, step.arg, jump=True)
            at_targets[step.argval] = _resized(stack, effect)
        before, stack = stack, _resized(stack, dis.stack_effect(step.opcode, step.arg, jump=False))
        top = before[-1] if before else None
        if step.opname.startswith("CALL") and not step.opname.startswith("CALL_INTRINSIC"):
            # From 3.11 on a call takes two places, of which either may be empty.
            places = before[max(0, len(stack) - 1) :][: 2 if sys.version_info >= (3, 11) else 1]
            name = next((each for each in reversed(places) if each != _NULL), None)
            found[step.offset] = name
            if previous and previous.opname == "PRECALL":
                found[previous.offset] = name
            stack[-1:] = [name and ("", *name)]  # A loop over the result is in that call too.
        elif step.opname in _WORK_ON_THE_TOP:
            found[step.offset] = top[1:] if top and not top[0] else top
        else:
            if step.opname.startswith(_OPERATORS):
                found[step.offset] = (_OPERATOR,)
            _load(step, stack, top, len(stack) - len(before))
        previous = step
    return found


def _resized(stack: list[Name], effect: int) -> list[Name]:
    return [*stack, *[None] * effect] if effect >= 0 else stack[:effect]


def _load(step: dis.Instruction, stack: list[Name], top: Name, added: int) -> None:
    """Put on the stack the names that this instruction loads."""
    if step.opname == "PUSH_NULL":
        stack[-1] = _NULL
    elif step.opname == "STORE_FAST_LOAD_FAST":
        stack[-1:] = [(step.argval[1],)]
    elif step.opname.startswith(_VARIABLES):
        names = step.argval if isinstance(step.argval, tuple) else [step.argval] * added
        stack[-added:] = [(name,) for name in names]
    elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SPECIAL"):
        attribute = step.argrepr if step.opname == "LOAD_SPECIAL" else step.argval
        stack[-1 - added :] = [(*(top or ("",)), attribute)] * (1 + added)
    elif step.opname == "COPY" and len(stack) > step.argval:
        stack[-1] = stack[-1 - step.argval]
    elif step.opname == "SWAP" and len(stack) >= step.argval:
        stack[-1], stack[-step.argval] = stack[-step.argval], stack[-1]
    elif step.opname != "GET_ITER" and not step.opname.startswith(_LEAVE_THE_TOP):
        stack[-1:] = [None]


def _attribute(owner: Any, name: str) -> Any:
    if owner is _MISSING:
        return _MISSING
    value = inspect.getattr_static(owner, name, _MISSING)
    if type(value) is types.MemberDescriptorType and not issubclass(type(owner), type):
        return value.__get__(owner)
    return _MISSING if type(value) in (property, types.GetSetDescriptorType) else value


def _describe(value: Any, owner: Any) -> str:
    kind = type(value)  # isinstance would ask a proxy for its __class__.
    if kind is functools.partial:
        return _describe(value.func, _MISSING)
    if kind in (types.MethodType, staticmethod, classmethod):
        return _describe(value.__func__, getattr(value, "__self__", owner))
    if kind is types.FunctionType:
        return ""  # It has a frame of its own, which has just begun or ended.
    if issubclass(kind, type):
        return f"{value.__module__}.{value.__name__}"
    if not _is_routine(value):
        return f"{kind.__module__}.{kind.__name__}"
    bound = getattr(value, "__self__", None)
    module = getattr(value, "__module__", None)
    if not module and hasattr(value, "__objclass__"):
        module = value.__objclass__.__module__
    for holder in (bound, owner):
        if not module and holder is not None and holder is not _MISSING:
            is_module = issubclass(type(holder), types.ModuleType)
            module = holder.__name__ if is_module else type(holder).__module__
    return f"{module or _module_that_has(value)}.{value.__name__}"


@functools.lru_cache(maxsize=1024)
def _module_that_has(function: Any) -> str:
    """OpenCV's functions and NumPy's ufuncs do not say. The one that made it was imported first."""
    for name, module in list(sys.modules.items()):
        if name != "__main__" and _attribute(module, function.__name__) is function:
            return name
    return ""
