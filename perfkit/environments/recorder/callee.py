"""Which native function a frame is in, and which variable its loop turns.

A native function has no frame. So the bytecode is read to find the name that is being called, such
as `self.writer.write`, and that name is looked up in the frame. None of the user's code runs.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import types
from typing import Any, Optional, Tuple

Name = Optional[Tuple[str, ...]]  # A variable and its attributes. "" stands for any other value.
OPERATOR = "operator.operator"
_NULL, _MISSING = ("<null>",), object()
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_LEAVE_THE_TOP = ("POP_", "STORE_", "JUMP", "KW_NAMES", "PRECALL", "NOP", "NOT_TAKEN", "EXTENDED")
_ALWAYS_LEAVE = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")
_WORK_ON_THE_TOP = ("FOR_ITER", "BEFORE_WITH", "SETUP_WITH")
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "STORE_SUBSCR", "STORE_SLICE")
_PASS_CALLS_ON = (".", "builtins.", "_functools.", "_operator.")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def callee(frame: Any) -> str:
    """As `module.function`. The module is empty if it is not known, and all is for plain Python."""
    name = _names_called(frame.f_code).get(frame.f_lasti)
    if not name:
        return ""
    if name == (OPERATOR,):
        return OPERATOR
    value, owner = _look_up(frame, name)
    return f".{name[-1]}" if value is _MISSING else _describe(value, owner)


def calling_back(frame: Any) -> str:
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


def loop_variable(frame: Any) -> str | None:
    """The first variable that the innermost loop around this instruction sets."""
    loops = _loops(frame.f_code)
    return next((name for first, last, name in loops if first <= frame.f_lasti <= last), None)


@functools.lru_cache(maxsize=4096)
def _loops(code: types.CodeType) -> list[tuple[int, int, str]]:
    """The first and last offset of each loop and its variable, the shortest loop first."""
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
                found[step.offset] = (OPERATOR,)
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
