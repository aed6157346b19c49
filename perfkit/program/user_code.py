"""A user's function, with the imports, constants and functions that it names, as source."""

import ast
import dis
import importlib.metadata
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from perfkit.engine.errors import ConfigError


@dataclass
class UserCode:
    """`parts` are statements by the name that each defines, in the order to write them."""

    name: str
    parts: dict[str, str] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)

    @property
    def text(self) -> str:
        lines = sorted(
            part for part in self.parts.values() if part.startswith(("import ", "from "))
        )
        rest = [part for part in self.parts.values() if part not in lines]
        return "\n\n\n".join(filter(None, ["\n".join(lines), *rest])) + "\n"


def copied(function: Callable[..., Any]) -> UserCode:
    """What a program without perfkit needs to call it. Whatever cannot be written is refused."""
    code = UserCode(getattr(function, "__name__", ""))
    if not inspect.isfunction(function) or not code.name.isidentifier():
        raise ConfigError("Only a function that was made with def can be written into a program.")
    _add_function(code, function)
    return code


def _add_function(code: UserCode, function: Any) -> None:
    try:
        source = textwrap.dedent(inspect.getsource(function)).strip()
    except OSError as error:
        raise ConfigError(f"The source of {function.__name__} cannot be found.") from error
    code.parts[function.__name__] = ""
    known = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    tree = ast.parse(source)
    # Its decorators, defaults and annotations are worked out outside it.
    header: Any = ast.parse(source).body[0]
    header.body = []
    outside = ast.walk(header)
    names = {node.id for node in outside if isinstance(node, ast.Name)}
    names.update(_global_names(function.__code__), function.__code__.co_freevars)
    for name in sorted(names & known.keys()):
        if name not in code.parts:
            _add(code, name, known[name], function)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            _require(code, getattr(node, "module", None) or node.names[0].name)
    del code.parts[function.__name__]  # It comes after all that it needs.
    code.parts[function.__name__] = source


def _global_names(compiled: CodeType) -> Iterator[str]:
    yield from (
        each.argval for each in dis.get_instructions(compiled) if each.opname == "LOAD_GLOBAL"
    )
    for inner in compiled.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _add(code: UserCode, name: str, value: Any, user: Any) -> None:
    home, own_name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    alias = "" if own_name == name else f" as {name}"
    if inspect.ismodule(value):
        _require(code, value.__name__)
        code.parts[name] = f"import {own_name}{alias}"
    elif inspect.isfunction(value) and home == user.__module__ and own_name == name:
        _add_function(code, value)
    elif (
        home
        and home != user.__module__
        and getattr(sys.modules.get(home), own_name or "", None) is value
    ):
        _require(code, home)
        code.parts[name] = f"from {home} import {own_name}{alias}"
    elif _is_literal(value):
        code.parts[name] = f"{name} = {value!r}"
    else:
        raise ConfigError(
            f"{user.__name__} uses {name} ({type(value).__name__}), which cannot be written into "
            "a program. Make it inside the function."
        )


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _require(code: UserCode, module: str) -> None:
    top = module.partition(".")[0]
    packages = importlib.metadata.packages_distributions().get(top)
    if top == "perfkit" or not (packages or top in sys.stdlib_module_names):
        raise ConfigError(f"{code.name} uses {module}, which the program will not have.")
    code.packages.update(packages or ())
