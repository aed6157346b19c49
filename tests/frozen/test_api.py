"""The released names and signatures. Each line of api.txt must hold for ever; add to it freely."""

import importlib
import inspect
import re
from collections.abc import Sequence
from pathlib import Path

import perfkit as pk
from perfkit.cli import commands
from perfkit.tasks.base import SETTINGS

PINNED = Path(__file__).with_name("api.txt").read_text("utf-8").splitlines()
MANUAL = "".join(page.read_text("utf-8") for page in Path(__file__).parents[2].glob("docs/*.md"))
# Users get these from calls, and never import them. If one moves, only this table changes.
HOMES = {
    "experiments.comparison": ("Comparison",),
    "experiments.compare_scripts": ("ScriptComparison",),
    "experiments.evaluate.evaluation": ("Evaluation",),
    "experiments.diagnose.diagnosis": ("Diagnosis", "Finding"),
    "experiments.diagnose.script.script_diagnosis": ("ScriptDiagnosis",),
    "experiments.layer_errors": ("LayerErrors",),
    "experiments.versions": ("Versions",),
    "engine.pipeline": ("Result",),
    "progress": ("Progress",),
    "experiments.capacity": ("Capacity",),
    "results.trace_stats": ("Flow",),
    "folder.run_folder": ("FileResult", "FolderRun"),
    "results.video_record": ("Gap", "SourceFigures", "ModelFigures"),
    "runtimes.device": ("Device", "Devices"),
    "experiments.compile_times": ("Launches",),
    "results.profile": ("Profile",),
    "engine.whole_image": ("Classes", "Attributes", "Points"),
    "engine.maps": ("Mask", "Depth"),
    "results.run": ("Obtained",),
    "results.samples": ("Percentiles",),
    "engine.task": ("View",),
    "engine.tensors": ("Port",),
    "experiments.tune.tuning": ("Tuning",),
    "engine.canvas": ("Canvas",),
    "engine.frame": ("Frame",),
    "widgets.chooser": ("Choice",),
    "widgets.explorer": ("Explorer",),
}
MADE_BY_USERS = ("Config", "Detections", "Runs", "Task", "Trace")


def owner(name):
    for module, names in HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"perfkit.{module}"), name)
    return getattr(pk, name)


def members(kind):
    inherited = {n for base in (Exception, Sequence) if issubclass(kind, base) for n in dir(base)}
    own = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())} - inherited
    return {name for name in own if not name.startswith("_")}


def signature(function):
    """Without annotations, and with defaults that read the same on every machine."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        default = each.default
        if isinstance(default, Path) or (callable(default) and default is not each.empty):
            default = f"<{getattr(default, '__name__', None) or default.name}>"
        parameters += [each.replace(annotation=each.empty, default=default)] * (each.name != "self")
    return str(inspect.Signature(parameters))


def describe(name):
    first, _, member = name.partition(".")
    thing = owner(first)
    if member:
        assert member in members(thing), f"{name} is gone"
        thing = getattr(thing, member, None)
    return name + (signature(thing) if inspect.isfunction(thing) or name in MADE_BY_USERS else "")


def today():
    names = list(pk.__all__)
    for name in pk.__all__:
        if inspect.isclass(kind := getattr(pk, name)):
            names += [f"{name}.{member}" for member in members(kind)]
    lines = {*map(describe, names), *(f"setting {name}" for name in SETTINGS)}
    for name, command in commands.commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        shape = "".join(
            f" {'ARG' if p.required else '[ARG]'}{'...' * (p.nargs < 0)}" for p in arguments
        )
        lines.add(f"perfkit {name}{shape}")
        for option in (p for p in command.params if p not in arguments):
            value = "" if option.is_flag else " VALUE"
            lines |= {f"perfkit {name} {o}{value}" for o in (*option.opts, *option.secondary_opts)}
    return lines


def extends(new, old):
    """Whether every call of the old signature still means the same."""
    if old.startswith("perfkit "):  # A command may take further arguments, if they are optional.
        return new.startswith(f"{old} [")

    def parts(line):
        name, _, inside = line.removesuffix(")").partition("(")
        listed = re.findall(r"(?:[^,(]|\([^)]*\))+", inside.replace(", ", ","))
        star = next((i for i, each in enumerate(listed) if each.startswith("*")), len(listed))
        return name, listed[:star], set(listed[star:]) - {"*"}

    (name, places, keywords), (old_name, old_places, old_keywords) = parts(new), parts(old)
    added = [*places[len(old_places) :], *(keywords - old_keywords)]
    kept = places[: len(old_places)] == old_places and keywords >= old_keywords
    return name == old_name and kept and all("=" in each or "**" in each for each in added)


def test_everything_that_was_released_is_still_there():
    now = today()
    now |= {describe(line.partition("(")[0]) for line in PINNED if re.match(r"\w+\.", line)}
    gone = set(PINNED) - now
    assert not [line for line in gone if not any(extends(new, line) for new in now)]


def test_only_optional_parameters_extend_a_signature():
    assert extends("f(a, b=1, c=2, *, e=4, d=3, **s)", "f(a, b=1, *, d=3, **s)")
    for broken in ("f(a, c=2, b=1)", "f(a, b=2)", "f(a, b=1, *, c)", "f(a, *, b=1)", "g(a, b=1)"):
        assert not extends(broken, "f(a, b=1)")


def test_nothing_is_public_by_accident():
    assert not today() - set(PINNED)


def test_the_manual_names_every_one():
    names = [line.partition("(")[0] for line in PINNED if not re.match("perfkit |setting ", line)]
    words = set(re.findall(r"\w+", " ".join(re.findall("(?s)```.*?```|`[^`]+`", MANUAL))))
    assert not [name for name in names if name.rpartition(".")[2] not in words]
