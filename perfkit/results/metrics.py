"""The facts of a run, and which of them each table, the summary and a comparison show.

A `Metric` says how to read one. To show a new one, add it to `METRICS`, and its key to a list.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.config import RESULT_FIELDS, as_text
from perfkit.engine.tables import cell, number, size
from perfkit.machine.readings import SENSORS

if TYPE_CHECKING:
    from perfkit.results.run import Run


@dataclass(frozen=True)
class Metric:
    """A table's column. `read` gives its value, or `None` for a run that does not have it."""

    key: str
    name: str
    unit: str
    read: Callable[["Run"], Any]

    @property
    def heading(self) -> str:
        return f"{self.name} {self.unit}".rstrip()


def obtained(run: "Run") -> dict[str, Any]:
    """The settings that the runtime gave. One that another tool's log does not tell is `None`."""
    settings = dataclasses.asdict(run.obtained)
    if run.origin != "perfkit":
        settings |= {name: None for name in ("batch", "requests") if name not in run.reported}
    return settings


def environment(run: "Run") -> dict[str, Any]:
    """The facts of its machine, with the memory in words."""
    facts = dict(run.environment)
    if isinstance(facts.get("memory_bytes"), int):
        facts["memory"] = size(facts.pop("memory_bytes"))
    return facts


def _obtained(name: str) -> Callable[["Run"], Any]:
    return lambda run: obtained(run)[name] if run.rounds or run.fps else None


def _batch(run: "Run") -> int | None:
    """The frames in one inference, those that the device joined by itself included."""
    batch = _obtained("batch")(run)
    return batch and batch * (run.obtained.auto_batch or 1)


def _by_device(name: str) -> Callable[["Run"], Any]:
    def read(run: "Run") -> Any:
        each = [f"{part.name} {cell(getattr(part, name))}" for part in run.obtained.by_device]
        return cell(each) if each else _obtained(name)(run)

    return read


def _interval(run: "Run") -> str | None:
    return " to ".join(map(number, run.fps_interval)) if run.fps_interval else None


def _hardware(run: "Run") -> str | None:
    return cell(list(run.environment.get("devices", {}).values())) or None


def _inferred(run: "Run") -> str | None:
    return f"{run.inferred / run.frames:.0%}" if run.video else None


def _listed(name: str) -> Callable[["Run"], Any]:
    return lambda run: as_text(name, getattr(run.config, name)) or None


def _second(run: "Run") -> str | None:
    if not run.then:
        return None
    got = run.then.obtained
    batch = [f"batch {got.batch}"] if got.batch > 1 else []
    return cell([run.then.name, *got.execution_devices, got.precision, *batch])


def _runtime(run: "Run") -> str:
    return "tensorrt" if run.origin == "trtexec" else run.config.runtime


def _cache(run: "Run") -> bool | None:
    return bool(run.config.cache) if run.origin == "perfkit" else None


METRICS = {
    metric.key: metric
    for metric in (
        Metric("model", "Model", "", lambda run: run.name),
        Metric("scope", "Measured", "", lambda run: "end to end" if run.video else "model only"),
        Metric("fps", "FPS", "", lambda run: run.status if run.fps is None else run.fps),
        Metric("interval", "95% interval", "", _interval),
        Metric("quality", "Quality", "", lambda run: run.quality and str(run.quality)),
        Metric("p50", "p50", "ms", lambda run: run.latency_ms.p50),
        Metric("p99", "p99", "ms", lambda run: run.latency_ms.p99),
        Metric("age_p99", "Age p99", "ms", lambda run: run.age_ms and run.age_ms.p99),
        Metric("dropped", "Dropped", "", lambda run: run.dropped if run.video else None),
        Metric("inferred", "Inferred", "", _inferred),
        Metric("track", "Tracked", "", lambda run: run.video and bool(run.config.track)),
        Metric("classes", "Classes", "", _listed("classes")),
        Metric("region", "Region", "", _listed("region")),
        Metric("tiles", "Tiles", "", _listed("tiles")),
        Metric("then", "Then", "", _second),
        Metric("then_every", "Then every", "s", lambda run: run.config.then_every),
        Metric("read_s", "Read", "s", lambda run: run.read_s),
        Metric("compile_s", "Compile", "s", lambda run: run.compile_s),
        Metric("first_inference_ms", "First inference", "ms", lambda run: run.first_inference_ms),
        Metric("device", "Device", "", lambda run: cell(run.execution_devices) or None),
        Metric("hint", "Hint", "", _obtained("hint")),
        Metric("precision", "Precision", "", _by_device("precision")),
        Metric("streams", "Streams", "", _by_device("streams")),
        Metric("requests", "Requests", "", _obtained("requests")),
        Metric("batch", "Batch", "", _batch),
        Metric("threads", "Threads", "", _obtained("threads")),
        Metric("runtime", "Runtime", "", _runtime),
        Metric(
            "properties", "Properties", "", lambda run: cell(dict(run.config.properties)) or None
        ),
        Metric("cache", "Cache", "", _cache),
        Metric("inputs", "Input", "", lambda run: cell(run.obtained.inputs) or None),
        Metric("video", "Video", "", lambda run: run.video and run.video.name),
        Metric("saved", "Saved", "", lambda run: run.video and "encode" in run.video.stages),
        Metric("machine", "Machine", "", lambda run: run.machine),
        Metric("hardware", "Hardware", "", _hardware),
    )
}

SPEED = ("fps", "p50")  # In the tables of tune, compare, versions and capacity.
LAUNCH = ("read_s", "compile_s", "first_inference_ms")
EXPLORER = (*SPEED, "p99")  # It adds those of the settings that differ.
HOVER = ("quality", "fps", "interval", "p50", "p99")  # The settings follow.
SETTINGS = (
    "model",
    "scope",
    "video",
    "saved",
    "runtime",
    "device",
    "hint",
    "precision",
    "streams",
    "threads",
    "requests",
    "batch",
    "cache",
    "inputs",
    "machine",
    "inferred",
    "track",
    "classes",
    "region",
    "tiles",
    "then",
    "then_every",
    "properties",
)


def side_by_side(runs: Sequence["Run"]) -> list[str]:
    """The keys of a table of these runs."""
    keys = ["fps", "interval", "p50", "p99", "device", "precision", "streams", "requests"]
    if any(run.quality for run in runs):
        keys.insert(0, "quality")
    if any(run.video and run.video.live for run in runs):
        keys += ["dropped", "age_p99"]
    if any(run.video and run.config._skips_frames for run in runs):
        keys.append("inferred")
    if any(run.obtained.auto_batch for run in runs):
        keys.append("batch")
    if any(run.machine for run in runs):
        keys += ["machine", "hardware"]
    return keys


def headings(keys: Sequence[str]) -> list[str]:
    return [METRICS[key].heading for key in keys]


def values(run: "Run", keys: Sequence[str]) -> list[Any]:
    return [METRICS[key].read(run) for key in keys]


def by_key(run: "Run", keys: Sequence[str]) -> dict[str, Any]:
    return {key: METRICS[key].read(run) for key in keys}


def input_size(run: "Run") -> str | None:
    """The sides of its model's picture, such as `640×384`."""
    shapes = re.findall(r"\[\d+,(\d+),(\d+),(\d+)\]", " ".join(run.obtained.inputs))
    sides = [side for side in (shapes[0] if shapes else ()) if int(side) > 4]
    return "×".join(reversed(sides)) if len(sides) == 2 else None


def told_apart(runs: Sequence["Run"]) -> list["Run"]:
    """The runs, with the start of a model's hash in its name where two models share one."""
    contents: dict[str, set[str]] = {}
    for run in runs:
        if run._content:
            contents.setdefault(run.name, set()).add(run._content)
    return [
        dataclasses.replace(run, name=f"{run.name} ({run._content[:6]})")
        if run._content and len(contents[run.name]) > 1
        else run
        for run in runs
    ]


def differing(runs: Sequence["Run"]) -> list[str]:
    """The keys of the settings in which these runs differ."""
    seen = {key: {METRICS[key].read(run) for run in runs} for key in SETTINGS}
    # The scope and the batch say that already.
    for key in ("video", "saved", "inputs", "inferred", "track"):
        seen[key].discard(None)
    if len(seen["batch"]) == len(seen["inputs"]):
        seen["inputs"].clear()
    return [key for key, found in seen.items() if len(found) > 1]


def conditions(run: "Run") -> dict[str, Any]:
    """All that may explain a change of speed, under the names that a comparison gives it."""
    machine = environment(run)
    machine.pop("time", None)
    facts = {f"{name} version": v for name, v in machine.pop("versions", {}).items()}
    facts |= {f"{name} driver": v for name, v in machine.pop("drivers", {}).items()}
    hardware = list(machine.pop("devices", {}).values())
    settings = {name: value for name, value in obtained(run).items() if "cache" not in name}
    del settings["by_device"]
    asked = run.config.to_dict()
    facts |= {
        **machine,
        "hardware": hardware or None,
        "model": run.name,
        "model hash": run.model_hash and run.model_hash[:12],
        "measured by": run.origin,
        "runtime": _runtime(run),
        "properties": dict(run.config.properties) or None,
        **settings,
        "measured": f"{run.video.name}, end to end" if run.video else "the model alone",
        "load": run.load and str(run.load),
        "live": bool(run.video and run.video.live),
        "saves the video": METRICS["saved"].read(run),
        **{name: asked.get(name) for name in RESULT_FIELDS},
        "second model": _second(run),
        "compile cache": _cache(run),
        "machine": run.machine,
    }
    return {name.replace("_", " "): value for name, value in facts.items()}


def summary(run: "Run") -> dict[str, Any]:
    """A run's figures as plain data. The keys are released, so only add to them."""
    facts = {
        "name": run.name,
        "status": run.status,
        "error": run.error,
        "fps": run.fps,
        "fps_interval": run.fps_interval,
        "model_fps": run.model_fps,
        "stable": run.stable,
        "frames": run.frames,
        "latency_ms": dataclasses.asdict(run.latency_ms),
        **by_key(run, LAUNCH),
        "warmup_s": run.warmup_s,
        **obtained(run),
        "notes": run.notes,
        "runtime": _runtime(run),
    }
    if run.origin != "perfkit":
        facts |= {"origin": run.origin, "reported": dict(run.reported)}
        facts |= {"frames": run.frames or None, "stable": None, "fell_back": None}
    if run.load:
        facts |= vars(run.load)
    if run.machine:
        facts["machine"] = run.machine
    if run.contention:
        facts["contention"] = dataclasses.asdict(run.contention)
    if run.quality:
        facts |= {"quality": run.quality.value, "quality_measure": run.quality.measure}
    if run.profile:
        facts["layers"] = [dataclasses.asdict(layer) for layer in run.profile.layers]
    if run.readings:
        facts["sensors"] = {name: run.readings.mean(name) for name in SENSORS}
    if run.video and run.age_ms:
        facts |= {
            "inferred": run.inferred,
            "tracks": run.tracks,
            "dropped": run.dropped,
            "received": run.frames + run.dropped,
            "sources": [dataclasses.asdict(source) for source in run.sources],
            "age_ms": dataclasses.asdict(run.age_ms),
            "stages": dict(run.stages),
            "found": dict(run.video.found),
            "models": [dataclasses.asdict(model) for model in run.models],
            "then_found": dict(run.video.then_found),
            "guessed": run.video.guessed,
            "decoder": run.video.sources[0].decoder,
            "video": next(iter(run.video.outs), None),
            "detections": run.video.detections,
        }
    return facts
