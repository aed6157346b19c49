"""The model, the machine and the settings of runs, for a reader who does not know perfkit."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from perfkit.config import Config, as_text
from perfkit.engine.tables import cell, plural, some_of
from perfkit.results import metrics

if TYPE_CHECKING:
    from perfkit.results.run import Run

Facts = dict[str, str]

_RUNTIMES = {
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "opencv": "OpenCV",
    "torch": "PyTorch",
    "tensorrt": "TensorRT",
}
_PHRASES: Mapping[str, Callable[[Any], str]] = {
    "runtime": lambda name: _RUNTIMES.get(name, name),
    "device": "on {}".format,
    "hint": lambda hint: f"the {hint.upper()} hint",
    "precision": "{} precision".format,
    "shape": lambda shapes: "an input of " + " and ".join(map(_sides, shapes.values())),
    "batch": "batches of {}".format,
    "streams": lambda count: plural(count, "stream"),
    "threads": lambda count: plural(count, "thread"),
    "requests": lambda count: f"{plural(count, 'request')} in flight",
    "cache": lambda folder: "a compile cache of its own" if folder else "no compile cache",
    "properties": cell,
    "hwaccel": lambda _: "decoding in hardware",
    "stride": "one frame in {} inferred".format,
    "adaptive": lambda _: "more frames inferred where the scene changes",
    "track": lambda _: "tracking",
    "classes": lambda names: f"only the classes {cell(names)}",
    "region": lambda region: f"only the region {as_text('region', region)}",
    "tiles": lambda grid: f"{as_text('tiles', grid)} tiles",
    "then_every": "the second model every {:g} s for each track".format,
    "then_device": "the second model on {}".format,
    "then_precision": "the second model in {}".format,
    "then_batch": "the second model in batches of {}".format,
}


def _sides(dims: Sequence[int]) -> str:
    return "×".join(map(str, dims))


def phrases(config: Config) -> list[str]:
    """Each setting that is not at its default."""
    return [_PHRASES[name](value) for name, value in config.changed().items()]


def settings(config: Config) -> str:
    return ", ".join(phrases(config)) or "the defaults"


def _obtained(run: "Run") -> list[str]:
    """What ran, which may not be what was asked for."""
    got = metrics.obtained(run)
    if not run.model_hash and run.origin == "perfkit":  # A callable has its own.
        return ["a function, with settings of its own"]
    shown = {name: got[name] for name in ("hint", "precision", "requests")}
    shown["batch"] = got["batch"] if got["batch"] != 1 else None
    values = run.config.changed() | shown | {"shape": None}
    values |= {"runtime": metrics.METRICS["runtime"].read(run)}
    values["device"] = " and ".join(run.execution_devices) or None
    return [say(values[name]) for name, say in _PHRASES.items() if values.get(name) is not None]


def _model(run: "Run") -> str:
    size = f" at {metrics.input_size(run)}" if metrics.input_size(run) else ""
    return run.name + size + (f", then {_model(run.then)}" if run.then else "")


def machine(facts: Mapping[str, Any]) -> str:
    """From a run's `environment`."""
    parts = [*dict.fromkeys(facts.get("devices", {}).values())]
    cores = facts.get("cpu_quota") or facts.get("cores")
    parts += [f"{cores:g} CPU core{'' if cores == 1 else 's'}"] if cores else []
    return cell([*parts, facts["system"]] if facts.get("system") else parts)


def facts(runs: Sequence["Run"]) -> Facts:
    """What the runs have in common, and briefly what they do not."""
    if not runs:
        return {}
    each = [_obtained(run) for run in runs if run.fps] or [phrases(runs[0].config)]
    shared = [phrase for phrase in each[0] if all(phrase in own for own in each)]
    rest = dict.fromkeys(
        cell([p for p in own if p not in shared]) or "nothing more" for own in each
    )
    varied = ""
    if len(rest) > 3:
        varied = f"the others were tried in {len(rest)} combinations"
    elif len(rest) > 1:
        varied = "with " + ", against ".join(f"({each})" for each in rest)
    found = {
        "Model": [_model(run) for run in metrics.told_apart(runs)],
        "Video": [run.video.name for run in runs if run.video],
        "Machine": [
            ": ".join(filter(None, [run.machine, machine(run.environment) or "not recorded"]))
            for run in [run for run in runs if run.environment.get("devices")] or runs
        ],
    }
    words = {name: some_of(list(dict.fromkeys(values)), 4) for name, values in found.items()}
    words["Settings"] = "; ".join(filter(None, [cell(shared), varied]))
    return {name: text for name, text in words.items() if text}
