"""`compile_times`: what the compile cache saves, measured in fresh processes."""

import dataclasses
import statistics
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from perfkit.bench.benchmark import measure
from perfkit.bench.workload import Workload
from perfkit.config import Config, check_count, check_seconds
from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import Table, number
from perfkit.ipython import stoppable
from perfkit.models.load import ModelLike, load_for_model_only
from perfkit.results import metrics
from perfkit.results.metrics import METRICS
from perfkit.results.page import Reportable, UntilCtrlC
from perfkit.results.run import Run
from perfkit.settings import Settings, lists_settings
from perfkit.worker import Worker

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Launches(Reportable):
    """Cold and cached launches, as `compile_times` returns them.

    Attributes:
        cold: A run for each new process that compiled with an empty cache.
        cached: A run for each that had a filled one.
        speedup: How many times faster the cached compile is.

    Example:
        >>> seconds = pk.compile_times("model.xml", rounds=1).cached[0].compile_s
    """

    cold: tuple[Run, ...]
    cached: tuple[Run, ...]
    status: str = "ok"

    _heading = "The compile cache"

    @property
    def speedup(self) -> float:
        """How many times faster the cached compile is, by the medians."""
        figures = self.summary()
        return figures["cold"]["compile_s"] / figures["cached"]["compile_s"]

    def summary(self) -> dict[str, Any]:
        """For `cold` and `cached`: the median of each step, and whether all were cache hits."""
        return {
            name: {key: statistics.median(map(METRICS[key].read, runs)) for key in metrics.LAUNCH}
            | {"from_cache": all(run.from_cache for run in runs)}
            for name, runs in (("cold", self.cold), ("cached", self.cached))
        }

    @property
    def _verdict(self) -> str:
        if not self.summary()["cached"]["from_cache"]:
            return "The runtime did not report a cache hit, so both rows are cold compiles."
        count = len(self.cold)
        basis = f"medians of {count} fresh processes" if count > 1 else "one fresh process"
        return (
            f"Compiling cold took {number(self.speedup)}× as long as from the cache ({basis} each)."
        )

    def _tables(self) -> list[Table]:
        first = self.cold[0]
        rows = [(name, *steps.values()) for name, steps in self.summary().items()]
        header = ("Launch", *metrics.headings(metrics.LAUNCH), "Runtime reports a hit")
        title = f"{first.name} on {', '.join(first.execution_devices)}: cold against cached"
        return [Table(title, rows, header, [self._verdict, *first.notes, *self._stop_notes])]

    def _subjects(self) -> tuple[Run, ...]:
        return tuple(
            dataclasses.replace(run, config=run.config.replace(cache=True)) for run in self.cold[:1]
        )

    def _measured_by(self) -> tuple[Run, ...]:
        return self.cold[:1]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the time to the first result, step by step.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        from perfkit.plots import style

        figures = self.summary()
        steps = np.array(
            [[f["read_s"], f["compile_s"], f["first_inference_ms"] / 1e3] for f in figures.values()]
        )
        cold, cached = totals = steps.sum(axis=1)
        title = (
            f"The first result came after {number(cold, 's')} cold, {number(cached, 's')} cached"
        )
        ax = style.axes(ax, title, "seconds", height=2.3)
        starts = steps.cumsum(axis=1) - steps
        bars: list[Any] = [
            ax.barh([0, 1], steps[:, i], 0.62, starts[:, i], color=color, edgecolor="white")
            for i, color in enumerate((style.SKY, style.ORANGE, style.BLUE))
        ]
        style.rows(ax, list(figures))
        ax.set_xlim(0, 1.05 * totals.max())
        style.legend(ax, bars, ["read", "compile", "first inference"])
        return ax


@stoppable
@lists_settings
def compile_times(
    model: ModelLike,
    *,
    config: Config | None = None,
    rounds: int = 3,
    timeout: float = 600,
    **settings: Unpack[Settings],
) -> Launches:
    """Measure what the compile cache saves at launch.

    Each launch is a new process, and your own cache is left alone. Ctrl-C returns the rounds that
    had finished.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        config: Settings as one `Config`. Keywords override it.
        rounds: How often to launch with an empty cache, and then with the cache that this filled.
        timeout: The seconds to wait for one launch.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        `Launches`, with the `cold` and `cached` runs and their `speedup`.

    Example:
        >>> launches = pk.compile_times("model.xml", rounds=1)
        >>> launches.cold[0].from_cache
        False
    """
    check_count("rounds", rounds)
    check_seconds("timeout", timeout)
    loaded, asked = load_for_model_only(model, config, settings)
    if asked.cache is not True:
        raise ConfigError("compile_times uses a temporary cache of its own. Leave cache out.")
    workload = Workload.of(loaded, asked)

    def launch(cache: str) -> Run:
        cached = workload.with_config(asked.replace(cache=cache))
        with Worker() as worker:
            return worker.call(measure, cached, first_only=True, verify=False, timeout=timeout)

    pairs = []
    with UntilCtrlC() as work:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
                pairs.append((launch(folder), launch(folder)))
    if not pairs:
        raise KeyboardInterrupt
    cold, cached = zip(*pairs, strict=True)
    return Launches(cold, cached, work.status)
