"""`sweep`: every combination of some settings, here or on every machine of a cluster."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from perfkit import runtimes
from perfkit.bench import loops
from perfkit.bench.benchmark import measure
from perfkit.bench.workload import Workload
from perfkit.cluster.machines import on_every_machine
from perfkit.config import FIELDS, MAX_CONFIGS, Config, check_count, check_seconds, merge, values_of
from perfkit.errors import ConfigError, PerfkitError
from perfkit.experiments.interleave import Candidate, interleave
from perfkit.ipython import stoppable
from perfkit.models.inputs import Inputs
from perfkit.models.load import ModelLike, is_function, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.run import Load, Run
from perfkit.results.runs import Runs
from perfkit.settings import GridSettings, lists_settings
from perfkit.worker import Call, Worker

MIN_ROUNDS, MAX_ROUNDS = 3, 6
ROUND_S = 1.0

Row = tuple[Config, Load | None]


@dataclass(frozen=True)
class Plan:
    """What a sweep measures, and for how long. `seconds` is one row's total."""

    model: Model
    rows: list[Row]
    inputs: Inputs
    seconds: float | None
    rounds: int | None
    timeout: float


def measure_row(
    model: Model, config: Config, inputs: Inputs, seconds: float, load: Load | None, verify: bool
) -> Run:
    """One round of one row. The workload is settled on the machine that has the device."""
    return measure(Workload.of(model, config, inputs), seconds, load=load, verify=verify)


def _measure_rows(plan: Plan, call: Call, on_progress: Listener) -> list[Run]:
    """A run for each row, on one machine."""
    seconds = plan.seconds
    planned = plan.rounds or min(MAX_ROUNDS, max(MIN_ROUNDS, round(1.5 * (seconds or 6))))
    round_s = seconds / planned if seconds else ROUND_S
    rows: list[Run] = []
    candidates: list[Candidate] = []

    def add(config: Config, load: Load | None) -> Candidate:
        def one_round() -> Run:
            row = (plan.model, config, plan.inputs, round_s, load, not candidate.rounds)
            return call(measure_row, *row, timeout=plan.timeout + round_s)

        rows.append(Run(plan.model.name, config, load=load))
        candidates.append(candidate := Candidate(one_round))
        return candidate

    def select(alive: list[Candidate], done: int) -> list[Candidate]:
        may_end = done >= MIN_ROUNDS and not plan.rounds and not seconds
        settled = may_end and all(c.run and c.run.stable and not c.run.load for c in alive)
        return [] if settled or done == planned else alive

    def report(done: float) -> None:
        on_progress(Progress(f"Round {int(done) + 1}", done, planned))

    for config, load in plan.rows:
        try:
            for each in _on_each_device(config, call, plan.timeout):
                add(each, load)
        except PerfkitError as error:
            add(config, load).fail(error)
        except KeyboardInterrupt:
            return [Run(plan.model.name, c, load=at, status="interrupted") for c, at in plan.rows]
    return interleave(candidates, select, report, drop_failed=True).rows(rows)


def _on_each_device(config: Config, call: Call, timeout: float) -> list[Config]:
    if config.device != "ALL":
        return [config]
    devices = call(runtimes.devices, config.runtime, timeout=timeout)._supported
    return [config.replace(device=device.name) for device in devices]


@stoppable
@lists_settings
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
    **settings: Unpack[GridSettings],
) -> Runs:
    """Benchmark each combination of the settings that are given as lists.

    The rows are interleaved in shuffled rounds, so that the machine's drift falls on all alike. A
    row that fails says so in `status` and `error`, and the rest go on. Ctrl-C returns what had
    finished.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        config: A `Config`, or a list of them. Keywords override it.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        rate: Frames offered a second, or a list of such rates.
        arrivals: With `rate`: `paced`, `poisson`, or a list of both.
        seconds: The time for each row, over all rounds.
        rounds: Their number. By default three to six of a second, until every row has settled.
        timeout: The seconds by which a row may outlast a round before it is stopped.
        client: A Dask client or a scheduler's address, to sweep on every machine of a cluster.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: A value or a list for each field of `Config`. `device="all"` is every device.

    Returns:
        `Runs`, with one run for each combination.

    Example:
        >>> runs = pk.sweep("model.xml", hint=["latency", "throughput"], seconds=0.1, rounds=1)
        >>> runs.labels
        ['latency', 'throughput']
    """
    seconds, rounds = check_seconds("seconds", seconds), check_count("rounds", rounds)
    check_seconds("timeout", timeout)
    if is_function(model):
        raise ConfigError("A callable has no settings to sweep. Use benchmark(function).")
    rest = dict(settings)
    varied = {name: rest.pop(name) for name in FIELDS if name in rest}
    rows = _grid({"config": config, "rate": rate, "arrivals": arrivals, **varied})
    loaded, _ = load_with_config(model, None, rest)
    plan = Plan(loaded, rows, inputs, seconds, rounds, timeout)
    with progress_listener(progress) as on_progress:
        if client is not None:
            job = partial(_measure_rows, plan)
            return Runs(on_every_machine(job, (loaded, inputs), client, on_progress))
        with Worker() as worker:
            return Runs(_measure_rows(plan, worker.call, on_progress))


def _grid(settings: Mapping[str, Any]) -> list[Row]:
    axes = {name: values_of(name, value) for name, value in settings.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CONFIGS:
        raise ConfigError(
            f"This sweep has {count:,} or more configurations; the limit is {MAX_CONFIGS:,}. "
            "Give fewer values."
        )
    rows = []
    for values in itertools.product(*axes.values()):
        row = dict(zip(axes, values, strict=True))
        load = loops.load_of(row.pop("rate"), row.pop("arrivals"))
        rows.append((merge(row.pop("config"), row), load))
    return rows
