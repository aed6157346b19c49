"""`sweep`: every combination of some settings, here or on every machine of a cluster."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from perfkit import runtimes
from perfkit.bench import loops
from perfkit.bench.benchmark import measure
from perfkit.bench.workload import Workload
from perfkit.cluster.client import on_every_machine
from perfkit.config import (
    FIELDS,
    MAX_CONFIGS,
    RESULT_FIELDS,
    Config,
    check_count,
    check_seconds,
    merge,
    values_of,
    without_video_settings,
)
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.engine.storage import PathLike
from perfkit.experiments.evaluate.accuracy import SCORED_SETTINGS, accuracy
from perfkit.experiments.evaluate.dataset import Dataset, over_shared_classes
from perfkit.experiments.evaluate.formats import read_dataset
from perfkit.experiments.interleave import Candidate, interleave
from perfkit.experiments.output_check import (
    how_they_agree,
    predict_enough,
    predict_on,
    rated,
    strictly,
)
from perfkit.ipython import stoppable
from perfkit.models.inputs import Inputs, is_footage
from perfkit.models.load import MODEL_ONLY, ModelLike, is_function, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.run import Load, Quality, Run
from perfkit.results.runs import Runs
from perfkit.settings import GridSettings, lists_settings
from perfkit.worker import Call, Worker

MIN_ROUNDS, MAX_ROUNDS = 3, 6
ROUND_S = 1.0

CHECKED_FRAMES = 32

Row = tuple[Model, Config, Load | None]


@dataclass(frozen=True)
class Plan:
    """What a sweep measures, and for how long. `seconds` is one row's total."""

    rows: list[Row]
    inputs: Inputs
    seconds: float | None
    rounds: int | None
    timeout: float
    rated: bool = False  # Whether each row gets a `Quality`.
    dataset: Dataset | None = None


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
    models: list[Model] = []
    candidates: list[Candidate] = []

    def add(model: Model, config: Config, load: Load | None) -> Candidate:
        def one_round() -> Run:
            row = (model, config, plan.inputs, round_s, load, not candidate.rounds)
            return call(measure_row, *row, timeout=plan.timeout + round_s)

        rows.append(Run(model.name, config, load=load))
        models.append(model)
        candidate = Candidate(one_round)
        candidates.append(candidate)
        return candidate

    def select(alive: list[Candidate], done: int) -> list[Candidate]:
        may_end = done >= MIN_ROUNDS and not plan.rounds and not seconds
        settled = may_end and all(c.run and c.run.stable and not c.run.load for c in alive)
        return [] if settled or done == planned else alive

    def report(done: float) -> None:
        on_progress(Progress(f"Round {int(done) + 1}", done, planned))

    for model, config, load in plan.rows:
        try:
            for each in _on_each_device(config, call, plan.timeout):
                add(model, each, load)
        except PerfkitError as error:
            add(model, config, load).fail(error)
        except KeyboardInterrupt:
            return [Run(m.name, c, load=at, status="interrupted") for m, c, at in plan.rows]
    outcome = interleave(candidates, select, report, drop_failed=True)
    runs = outcome.rows(rows)
    if plan.rated and not outcome.interrupted:
        on_progress(Progress("Checking results"))
        try:
            return _with_quality(runs, models, plan, call)
        except KeyboardInterrupt:
            return [dataclasses.replace(run, status="interrupted") for run in runs]
    return runs


def _with_quality(runs: list[Run], models: list[Model], plan: Plan, call: Call) -> list[Run]:
    """Each run with its accuracy, or without labels, its agreement with the largest model."""
    workloads = {
        index: Workload.of(model, run.config, plan.inputs)
        for index, (run, model) in enumerate(zip(runs, models, strict=True))
        if run.fps
    }

    def size(index: int) -> tuple[int, bool]:
        model = workloads[index].model
        return model.parameters * math.prod(model._image.dims[1:]), not model.quantized

    dataset = plan.dataset and over_shared_classes(
        plan.dataset, [workload.model for workload in workloads.values()]
    )
    largest = max(workloads, key=size, default=0)
    reference = functools.cache(lambda: call(predict_enough, workloads[largest], CHECKED_FRAMES))

    def quality_of(index: int) -> tuple[Quality | None, Sequence[str]]:
        model, config = workloads[index].model, workloads[index].config
        if dataset:
            scored = call(accuracy, model, config, dataset)
            return scored._quality, scored.notes
        count, expected = reference()
        own = expected if index == largest else call(predict_on, workloads[index], count)
        found = how_they_agree(own, expected, model, workloads[largest].model)
        value = strictly(found)
        if value is None:
            return None, [f"Its results were not compared: {found}."]
        where = name_of(workloads[index].footage or "the sample clip")
        note = (
            f"Agreement is with run {largest + 1}, by {found.measure}, on {found.frames} "
            f"frames of {where}. It is not accuracy."
        )
        return Quality("agreement", value), [note]

    runs = list(runs)
    for index in workloads:
        try:
            quality, notes = quality_of(index)
        except PerfkitError as error:
            quality, notes = None, [f"Its results could not be checked: {error}"]
        runs[index] = rated(runs[index], quality, notes)
    return runs


def _on_each_device(config: Config, call: Call, timeout: float) -> list[Config]:
    if config.device != "ALL":
        return [config]
    devices = call(runtimes.devices, config.runtime, timeout=timeout)._supported
    return [config.replace(device=device.name) for device in devices]


@stoppable
@lists_settings
def sweep(
    model: ModelLike | Sequence[ModelLike],
    *,
    config: Config | Iterable[Config] | None = None,
    inputs: Any = None,
    data: PathLike | None = None,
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
        model: A `Model`, or anything that `load_model` takes, or a list of them.
        config: A `Config`, or a list of them. Keywords override it.
        inputs: A video or an image, or the model's own arrays. By default they are generated.
        data: Labelled images, as `evaluate` takes them, for each row's accuracy. Without them, rows
            of several models or shapes get their agreement with the largest.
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
    varied = {name: rest.pop(name) for name in FIELDS if name in rest and name not in RESULT_FIELDS}
    rows = _grid({"config": config, "rate": rate, "arrivals": arrivals, **varied})
    of_results = {name: rest.pop(name) for name in RESULT_FIELDS if name in rest}
    obeyed = () if data is None else SCORED_SETTINGS
    rows = [
        (without_video_settings(merge(each, of_results), settings, MODEL_ONLY, obeyed), load)
        for each, load in rows
    ]
    if data is not None and client is not None:
        raise ConfigError("Accuracy is measured on this machine. Give data or client, not both.")
    listed = values_of("model", model) if isinstance(model, list | tuple) else [model]
    loaded = [load_with_config(each, None, rest)[0] for each in listed]
    dataset = None if data is None else read_dataset(data, loaded[0].task)
    if len({each.name for each in loaded}) < len(loaded):  # Every export is called best or model.
        loaded = [
            dataclasses.replace(m, name=f"{m.path.parent.name}/{m.path.name}") for m in loaded
        ]
    differ = len(loaded) > 1 or len({config.shape for config, _ in rows}) > 1
    with_quality = bool(dataset) or (
        differ and client is None and (inputs is None or is_footage(inputs))
    )
    every = [(each, *row) for each in loaded for row in rows]
    plan = Plan(every, inputs, seconds, rounds, timeout, with_quality, dataset)
    with progress_listener(progress) as on_progress:
        if client is not None:
            job = partial(_measure_rows, plan)
            return Runs(on_every_machine(job, (*loaded, inputs), client, on_progress))
        with Worker() as worker:
            return Runs(_measure_rows(plan, worker.call, on_progress))


def _grid(settings: Mapping[str, Any]) -> list[tuple[Config, Load | None]]:
    axes = {name: values_of(name, value) for name, value in settings.items()}
    count = math.prod(map(len, axes.values()))
    if count > MAX_CONFIGS:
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
