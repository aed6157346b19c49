"""What the layer check cannot see: imports through strings, and packages that are not declared."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in ROOT.glob("perfkit/**/*.py")
}


def levels_of(module):
    """For each container that holds the module, its layer's number, counted from the top."""
    levels = {}
    for contract in PROJECT["tool"]["importlinter"]["contracts"]:
        for container in contract.get("containers", ()):
            for level, layer in enumerate(contract["layers"]):
                names = (f"{container}.{name}." for name in re.findall(r"\w+", layer))
                if f"{module}.".startswith(tuple(names)):
                    levels[container] = level
    return levels


def strings_that_point_up(module, tree):
    """Names of higher modules in its strings, and strings that could be made into any name."""
    nodes = list(ast.walk(tree))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    own, found = levels_of(module), []
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node in docstrings:
                continue
            if node.value == "perfkit.":
                found.append(node.value)
            for name in re.findall(r"\bperfkit(?:\.\w+)+", node.value):
                if any(level < own.get(key, 0) for key, level in levels_of(name).items()):
                    found.append(name)
        is_import = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module")
        if is_import and len(node.args) + len(node.keywords) > 1:  # It is relative.
            found.append(ast.unparse(node))
    return found


def test_no_string_import_points_up():
    found = {name: strings_that_point_up(name, tree) for name, tree in SOURCES.items()}
    del found["perfkit.__init__"]  # It stands above every layer.
    assert {name: strings for name, strings in found.items() if strings} == {}


@pytest.mark.parametrize(
    ("module", "code", "points_up"),
    [
        ("perfkit.ipython", "import_module('perfkit.experiments.sweep')", True),
        ("perfkit.experiments.sweep", "name = 'perfkit.experiments.tune.tuner'", True),
        ("perfkit.paths", "__import__(f'perfkit.{name}')", True),
        ("perfkit.paths", "importlib.import_module('.cli', __package__)", True),
        ("perfkit.runtimes.__init__", "import_module(f'perfkit.runtimes.{name}')", False),
    ],
)
def test_a_string_that_points_up_is_caught(module, code, points_up):
    assert bool(strings_that_point_up(module, ast.parse(code))) == points_up


def canonical(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


def imported_by(nodes):
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"perfkit", *sys.stdlib_module_names}


def test_every_imported_package_is_declared():
    """One that is only in an extra is imported inside a function, or by its runtime's adapter."""
    project, providers = PROJECT["project"], metadata.packages_distributions()
    core = set(map(canonical, project["dependencies"]))
    extras = {k: v for k, v in project["optional-dependencies"].items() if k != "dev"}
    optional = {canonical(requirement) for listed in extras.values() for requirement in listed}

    def undeclared(names, declared):
        return {n for n in names if not declared & set(map(canonical, [n, *providers.get(n, ())]))}

    for module, tree in SOURCES.items():
        assert not undeclared(imported_by(ast.walk(tree)), core | optional), module
        assert undeclared(imported_by(tree.body), core) <= {module.rpartition(".")[2]}, module
