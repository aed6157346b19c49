"""The rows of a sweep, measured on one machine in interleaved rounds."""

import dataclasses
import random
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perfkit import hardware
from perfkit.bench.single import measure
from perfkit.config import Config
from perfkit.errors import PerfkitError
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress
from perfkit.results.run import Load, Run
from perfkit.worker import status_of

LEAST_ROUNDS, MOST_ROUNDS = 3, 6
ROUND_S = 1.0

Row = tuple[Config, Load | None]
Call = Callable[..., Any]  # As `Worker.call`: a function, its arguments, and `timeout=`.


@dataclass(frozen=True)
class Plan:
    """`seconds` is a row's total. With neither that nor `rounds`, it ends when all have settled."""

    model: Model
    rows: list[Row]
    inputs: Any
    seconds: float | None
    rounds: int | None
    timeout: float


def carry_out(plan: Plan, call: Call, tell: Listener) -> list[Run]:
    """A run for each row. One that fails says so, and Ctrl-C returns what had finished."""
    seconds = plan.seconds
    planned = plan.rounds or min(MOST_ROUNDS, max(LEAST_ROUNDS, round(1.5 * (seconds or 6))))
    turn_s = seconds / planned if seconds else ROUND_S
    runs = [Run(plan.model.name, config, load=load) for config, load in plan.rows]

    def visit(earlier: Run) -> Run:
        try:
            run = call(
                *(measure, plan.model, earlier.config, plan.inputs, turn_s),
                load=earlier.load,
                verify=not earlier.rounds,
                timeout=plan.timeout + turn_s,
            )
        except PerfkitError as error:
            return dataclasses.replace(earlier, status=status_of(error), error=str(error))
        return _with_later(earlier, run) if earlier.rounds else run

    try:
        runs = [each for run in runs for each in _on_each_device(run, call, plan.timeout)]
        for number in range(planned):
            alive = [index for index, run in enumerate(runs) if run.status == "ok"]
            adaptive = number >= LEAST_ROUNDS and not plan.rounds and not seconds
            if adaptive and all(runs[index].stable and not runs[index].load for index in alive):
                break
            for turn, index in enumerate(random.Random().sample(alive, len(alive))):
                tell(Progress(f"Round {number + 1}", number + turn / len(alive), planned))
                runs[index] = visit(runs[index])
    except KeyboardInterrupt:
        runs = [
            dataclasses.replace(r, status="interrupted") if r.status == "ok" else r for r in runs
        ]
    series = secrets.token_hex(8)
    return [dataclasses.replace(run, series=series) for run in runs]


def _on_each_device(run: Run, call: Call, timeout: float) -> list[Run]:
    if run.config.device != "ALL":
        return [run]
    try:
        names = call(hardware.devices, run.config.runtime, timeout=timeout).names
    except PerfkitError as error:
        return [dataclasses.replace(run, status=status_of(error), error=str(error))]
    return [dataclasses.replace(run, config=run.config.replace(device=name)) for name in names]


def _with_later(earlier: Run, later: Run) -> Run:
    if any(getattr(earlier, x) != getattr(later, x) for x in ("execution_devices", "model_hash")):
        error = "The device in use or the model's files changed between rounds. Sweep again."
        return dataclasses.replace(earlier, status="error", error=error)
    return earlier._joined(later)
