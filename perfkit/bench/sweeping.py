"""Every combination of some settings, measured in interleaved rounds in a worker process."""

import dataclasses
import itertools
import math
import numbers
import random
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from perfkit.bench.single import measure
from perfkit.config import FIELDS, Config, duration, merge, whole
from perfkit.errors import ConfigError, PerfkitError
from perfkit.models.loading import ModelLike, is_function, load_with
from perfkit.progress import Listener, Progress, listening
from perfkit.results.run import Run, Status
from perfkit.results.runs import Runs
from perfkit.worker import Worker, WorkerCrashed, WorkerTimeout

MAX_CONFIGS = 10_000
LEAST_ROUNDS, MOST_ROUNDS = 3, 6
ROUND_S = 1.0


def sweep(
    model: ModelLike,
    *,
    config: Config | Iterable[Config] | None = None,
    inputs: Any = None,
    seconds: float | None = None,
    rounds: int | None = None,
    timeout: float = 300,
    progress: bool | Listener = False,
    **settings: Any,
) -> Runs:
    """Benchmark each combination of the settings that are given as lists.

    The rows take turns in shuffled rounds, so that the machine's drift falls on all alike:
    three to six rounds of a second, until every row has settled. `rounds` fixes their number, and
    `seconds` a row's total. A row that fails, crashes, or outlasts a turn by `timeout` seconds
    says so in `status` and `error`, and the rest go on. Ctrl-C returns what had finished.
    """
    seconds, rounds = duration("seconds", seconds), whole("rounds", rounds)
    duration("timeout", timeout)
    if is_function(model):
        raise ConfigError("A callable has no settings to sweep. Use benchmark(function).")
    configs = _grid(config, {name: settings.pop(name) for name in FIELDS if name in settings})
    loaded, _ = load_with(model, None, settings)
    planned = rounds or min(MOST_ROUNDS, max(LEAST_ROUNDS, round(1.5 * (seconds or MOST_ROUNDS))))
    turn_s = seconds / planned if seconds else ROUND_S
    rows: dict[int, Run] = {}
    with Worker() as worker, listening(progress) as tell:

        def visit(index: int) -> Run:
            earlier, limit = rows.get(index), timeout + turn_s
            try:
                run = worker.call(
                    *(measure, loaded, configs[index], inputs, turn_s),
                    verify=not earlier,
                    timeout=limit,
                )
            except PerfkitError as error:
                failed = earlier or Run(loaded.name, configs[index])
                return dataclasses.replace(failed, status=status_of(error), error=str(error))
            return _joined(earlier, run) if earlier else run

        try:
            for number in range(planned):
                alive = [i for i in range(len(configs)) if i not in rows or rows[i].status == "ok"]
                adaptive = number >= LEAST_ROUNDS and not rounds and not seconds
                if adaptive and all(rows[index].stable for index in alive):
                    break
                for turn, index in enumerate(random.Random().sample(alive, len(alive))):
                    tell(Progress(f"Round {number + 1}", number + turn / len(alive), planned))
                    rows[index] = visit(index)
        except KeyboardInterrupt:
            for index, asked in enumerate(configs):
                if (row := rows.get(index, Run(loaded.name, asked))).status == "ok":
                    rows[index] = dataclasses.replace(row, status="interrupted")
    series = secrets.token_hex(8)
    return Runs(dataclasses.replace(rows[index], series=series) for index in range(len(configs)))


def _grid(config: Any, settings: Mapping[str, Any]) -> list[Config]:
    axes = {"config": choices("config", config)}
    axes |= {name: choices(name, value) for name, value in settings.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CONFIGS:
        raise ConfigError(
            f"This sweep has {count:,} or more configurations; the limit is {MAX_CONFIGS:,}. "
            "Give fewer values."
        )
    return [
        merge(base, dict(zip(settings, values, strict=True)))
        for base, *values in itertools.product(*axes.values())
    ]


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


def _joined(earlier: Run, later: Run) -> Run:
    if (later.execution_devices, later.model_hash) != (
        earlier.execution_devices,
        earlier.model_hash,
    ):
        error = "The device in use or the model's files changed between rounds. Sweep again."
        return dataclasses.replace(earlier, status="error", error=error)
    return earlier.joined(later)


def status_of(error: PerfkitError) -> Status:
    if isinstance(error, WorkerCrashed):
        return "crashed"
    return "timeout" if isinstance(error, WorkerTimeout) else "error"
