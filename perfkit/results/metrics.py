"""`Metric`: a figure that a table can show of a run. A table is a list of their keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.engine.tables import cell, number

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


def _obtained(name: str) -> Callable[["Run"], Any]:
    return lambda run: getattr(run.obtained, name) if run.rounds or run.fps else None


def _batch(run: "Run") -> int | None:
    """The frames in one inference, those that the device joined by itself included."""
    return run.obtained.batch * (run.obtained.auto_batch or 1) if run.rounds or run.fps else None


def _by_device(name: str) -> Callable[["Run"], Any]:
    def read(run: "Run") -> Any:
        each = [f"{part.name} {cell(getattr(part, name))}" for part in run.obtained.by_device]
        return cell(each) if each else _obtained(name)(run)

    return read


def _interval(run: "Run") -> str | None:
    return " to ".join(map(number, run.fps_interval)) if run.fps_interval else None


def _hardware(run: "Run") -> str | None:
    return cell(list(run.environment.get("devices", {}).values())) or None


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
        Metric(
            "inferred", "Inferred", "", lambda run: run.video and f"{run.inferred / run.frames:.0%}"
        ),
        Metric("track", "Tracked", "", lambda run: run.video and run.config.track),
        Metric(
            "classes", "Classes", "", lambda run: run.config.classes and cell(run.config.classes)
        ),
        Metric("region", "Region", "", lambda run: run.config.region and cell(run.config.region)),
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
        Metric("runtime", "Runtime", "", lambda run: run.config.runtime),
        Metric("cache", "Cache", "", lambda run: bool(run.config.cache)),
        Metric("inputs", "Input", "", lambda run: cell(run.obtained.inputs) or None),
        Metric("video", "Video", "", lambda run: run.video and run.video.name),
        Metric("saved", "Saved", "", lambda run: run.video and "encode" in run.video.stages),
        Metric("machine", "Machine", "", lambda run: run.machine),
        Metric("hardware", "Hardware", "", _hardware),
    )
}

SPEED = ("fps", "p50")  # In the tables of tune, compare, versions and capacity.
RUNS = ("fps", "interval", "p50", "p99", "device", "precision", "streams", "requests")
LIVE_RUNS = ("dropped", "age_p99")
CLUSTER_RUNS = ("machine", "hardware")
EXPLORER = (*SPEED, "p99")  # It adds those of the settings that differ.
SETTINGS = (
    *("model", "scope", "video", "saved", "runtime", "device", "hint", "precision", "streams"),
    *("threads", "requests", "batch", "cache", "inputs", "machine"),
    *("inferred", "track", "classes", "region"),
)
LAUNCH = ("read_s", "compile_s", "first_inference_ms")


def headings(keys: Sequence[str]) -> list[str]:
    return [METRICS[key].heading for key in keys]


def values(run: "Run", keys: Sequence[str]) -> list[Any]:
    return [METRICS[key].read(run) for key in keys]


def differing(runs: Sequence["Run"]) -> list[str]:
    """The keys of the settings in which these runs differ."""
    seen = {key: {METRICS[key].read(run) for run in runs} for key in SETTINGS}
    for key in (
        "video",
        "saved",
        "inputs",
        "inferred",
        "track",
    ):  # The scope and the batch say that already.
        seen[key].discard(None)
    if len(seen["batch"]) == len(seen["inputs"]):
        seen["inputs"].clear()
    return [key for key, found in seen.items() if len(found) > 1]
