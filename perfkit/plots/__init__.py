"""Results in, matplotlib `Axes` out. Reach these through `.plot()`."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes

from perfkit.errors import ConfigError
from perfkit.plots import flows, loads, one_run, side_by_side
from perfkit.plots.charts import chart
from perfkit.plots.loads import cameras
from perfkit.plots.side_by_side import launches
from perfkit.results.flow import Flow
from perfkit.results.run import Run
from perfkit.results.runs import Runs

__all__ = ["cameras", "chart", "draw_flow", "draw_run", "draw_runs", "launches"]

Kinds = Mapping[str, Callable[[Any, Axes | None], Axes]]

_OF_A_RUN: Kinds = {
    "latency": one_run.latency,
    "distribution": lambda run, ax: side_by_side.distribution(Runs([run]), ax),
    "timeline": one_run.timeline,
    "stages": one_run.stages,
    "monitor": one_run.monitor,
}
_OF_RUNS: Kinds = {
    "fps": side_by_side.fps,
    "tradeoff": side_by_side.tradeoff,
    "distribution": side_by_side.distribution,
    "load": loads.latency_by_load,
}


def draw_run(run: Run, kind: str | None, ax: Axes | None) -> Axes:
    if run.fps and not run.rounds and kind is None:  # A log has its figures, and no samples.
        return side_by_side.fps(Runs([run]), ax)
    if not run.rounds or not len(run.rounds[0].lane):
        raise ConfigError(f"{run.name} has no samples to plot. {run.error or ''}".strip())
    return _pick(_OF_A_RUN, kind or ("stages" if run.video else "latency"))(run, ax)


def draw_runs(runs: Runs, kind: str | None, ax: Axes | None) -> Axes:
    if not any(run.fps for run in runs):
        raise ConfigError("None of these runs has a figure to plot. Their table says why.")
    usual = "load" if all(run.load for run in runs) else "fps"
    return _pick(_OF_RUNS, kind or usual)(runs, ax)


def draw_flow(flow: Flow, kind: str | None, ax: Axes | None) -> Axes:
    return _pick({"graph": flows.graph, "timeline": flows.timeline}, kind or "graph")(flow, ax)


def _pick(kinds: Kinds, kind: str) -> Callable[[Any, Axes | None], Axes]:
    if kind not in kinds:
        raise ConfigError(f"There is no plot {kind!r} here; expected one of {', '.join(kinds)}.")
    return kinds[kind]
