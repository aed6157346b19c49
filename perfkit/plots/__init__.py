"""Results in, matplotlib `Axes` out. Reach these through `.plot()`."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes

from perfkit.engine.errors import ConfigError
from perfkit.plots import trace
from perfkit.plots.runs import accuracy, distribution, fps, latency_by_load, tradeoff
from perfkit.plots.single_run import latency, monitor, stages, timeline
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace_stats import Flow

Kinds = Mapping[str, Callable[[Any, Axes | None], Axes]]

_OF_A_RUN: Kinds = {
    "latency": latency,
    "distribution": lambda run, ax: distribution(Runs([run]), ax),
    "timeline": timeline,
    "stages": stages,
    "monitor": monitor,
}
_OF_RUNS: Kinds = {
    "fps": fps,
    "tradeoff": tradeoff,
    "distribution": distribution,
    "load": latency_by_load,
    "accuracy": accuracy,
}


def draw_run(run: Run, kind: str | None, ax: Axes | None) -> Axes:
    if run.fps and not run.rounds and kind is None:  # A log has its figures, and no samples.
        return fps(Runs([run]), ax)
    if not run.rounds or not len(run.rounds[0].lane):
        raise ConfigError(f"{run.name} has no samples to plot. {run.error or ''}".strip())
    return _pick(_OF_A_RUN, kind or ("stages" if run.video else "latency"))(run, ax)


def draw_runs(runs: Runs, kind: str | None, ax: Axes | None) -> Axes:
    if not any(run.fps for run in runs):
        raise ConfigError("None of these runs has a figure to plot. Their table says why.")
    usual = "load" if all(run.load for run in runs) else "fps"
    usual = "accuracy" if any(run.quality for run in runs) else usual
    return _pick(_OF_RUNS, kind or usual)(runs, ax)


def draw_flow(flow: Flow, kind: str | None, ax: Axes | None) -> Axes:
    return _pick({"graph": trace.graph, "timeline": trace.timeline}, kind or "graph")(flow, ax)


def _pick(kinds: Kinds, kind: str) -> Callable[[Any, Axes | None], Axes]:
    if kind not in kinds:
        raise ConfigError(f"There is no plot {kind!r} here; expected one of {', '.join(kinds)}.")
    return kinds[kind]
