"""`sweep`: every combination of some settings, here or on every machine of a cluster."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from perfkit.bench import pacing
from perfkit.bench import rounds as interleaved
from perfkit.config import FIELDS, Config, duration, merge, whole
from perfkit.errors import ConfigError
from perfkit.fleet.sweeping import on_every_machine
from perfkit.models.loading import ModelLike, is_function, load_with
from perfkit.progress import Listener, listening
from perfkit.results.runs import Runs
from perfkit.worker import Worker

MAX_CONFIGS = 10_000


def sweep(
    model: ModelLike,
    *,
    config: Config | Iterable[Config] | None = None,
    inputs: Any = None,
    rate: float | Iterable[float] | None = None,
    arrivals: str | Iterable[str] | None = None,
    seconds: float | None = None,
    rounds: int | None = None,
    timeout: float = 300,
    client: Any = None,
    progress: bool | Listener = False,
    **settings: Any,
) -> Runs:
    """Benchmark each combination of the settings that are given as lists.

    The rows take turns in shuffled rounds, so that the machine's drift falls on all alike:
    three to six rounds of a second, until every row has settled. `rounds` fixes their number, and
    `seconds` a row's total. A row that fails, crashes, or outlasts a turn by `timeout` seconds
    says so in `status` and `error`, and the rest go on. Ctrl-C returns what had finished.

    `device="all"` is each device of the machine. With `client`, a Dask client or a scheduler's
    address, the sweep runs on every machine of the cluster.
    """
    seconds, rounds = duration("seconds", seconds), whole("rounds", rounds)
    duration("timeout", timeout)
    if is_function(model):
        raise ConfigError("A callable has no settings to sweep. Use benchmark(function).")
    varied = {name: settings.pop(name) for name in FIELDS if name in settings}
    rows = _grid({"config": config, "rate": rate, "arrivals": arrivals, **varied})
    loaded, _ = load_with(model, None, settings)
    plan = interleaved.Plan(loaded, rows, inputs, seconds, rounds, timeout)
    with listening(progress) as tell:
        if client is not None:
            return Runs(on_every_machine(plan, client, tell))
        with Worker() as worker:
            return Runs(interleaved.carry_out(plan, worker.call, tell))


def _grid(settings: Mapping[str, Any]) -> list[interleaved.Row]:
    axes = {name: choices(name, value) for name, value in settings.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CONFIGS:
        raise ConfigError(
            f"This sweep has {count:,} or more configurations; the limit is {MAX_CONFIGS:,}. "
            "Give fewer values."
        )
    rows = []
    for values in itertools.product(*axes.values()):
        row = dict(zip(axes, values, strict=True))
        load = pacing.load_of(row.pop("rate"), row.pop("arrivals"))
        rows.append((merge(row.pop("config"), row), load))
    return rows


def choices(name: str, value: Any) -> list[Any]:
    """A setting's values, whether it was given one or several."""
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value]
    values = list(itertools.islice(value, MAX_CONFIGS + 1))
    if not values:
        raise ConfigError(f"{name} is empty, which leaves nothing to measure. Give a value.")
    if name == "shape":  # One shape is itself a list: of sizes, or of differently named inputs.
        named = {c.partition("=")[0] for c in values if isinstance(c, str) and "=" in c}
        if isinstance(values[0], numbers.Number) or len(named) == len(values):
            return [values]
    return values
