"""`versions`: comparing environments, and finding the package that made the difference."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from perfkit.config import Config, check_seconds
from perfkit.errors import ConfigError, MissingPackage, PerfkitError
from perfkit.experiments.compare.run import NOISE
from perfkit.experiments.comparison import Comparison, judge
from perfkit.experiments.interleave import MIN_ROUNDS, ROUND_S, Candidate, Outcome, interleave
from perfkit.experiments.versions import venvs
from perfkit.experiments.versions.probe_client import ProbeClient, job_for
from perfkit.experiments.versions.result import Swap, Versions
from perfkit.experiments.versions.venvs import Environment, Spec
from perfkit.ipython import stoppable
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.settings import ConfigSettings, lists_settings
from perfkit.tables import numbered

Start = Callable[[], ProbeClient]


@stoppable
@lists_settings
def versions(
    subject: Any,
    specs: Sequence[Spec],
    *,
    blame: bool = False,
    seconds: float = 6,
    timeout: float = 120,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[ConfigSettings],
) -> Versions:
    """Measure a model or a function in several Python environments, in interleaved rounds.

    An environment that fails to install, crashes or hangs is a row with its reason. Ctrl-C returns
    what had finished.

    Args:
        subject: A model, `"script.py:function"`, or a function that has its imports inside.
        specs: The environments. Each is requirements such as `"openvino==2025.4.1 numpy<2"`, a
            requirements file, or the path of an interpreter or a virtual environment.
        blame: For a good and a bad environment: swap each package that differs into the good one.
        seconds: How long to measure each.
        timeout: The seconds to wait for an answer.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`.

    Returns:
        `Versions`, with a run for each environment and their `comparisons`.

    Example:
        >>> import sys
        >>> result = pk.versions("model.xml", [sys.executable], seconds=0.2)
        >>> result.runs[0].status
        'ok'
    """
    seconds, timeout = (
        check_seconds("seconds", seconds) or 6,
        check_seconds("timeout", timeout) or 120,
    )
    listed = [specs] if isinstance(specs, str | os.PathLike) else list(specs)
    if not listed or (blame and len(listed) != 2):
        wanted = "two environments, the good and then the bad" if blame else "an environment"
        raise ConfigError(f"Expected {wanted}, such as openvino==2025.4.1; got {len(listed)}.")
    environments, job = (
        [Environment.of(spec) for spec in listed],
        job_for(subject, config, dict(settings)),
    )
    names = numbered([environment.label for environment in environments])
    also = [] if job.get("function") else ["numpy"]

    def starter(environment: Environment, **more: Any) -> Start:
        return lambda: ProbeClient(environment.build(also), job | more, timeout)

    with progress_listener(progress) as on_progress:
        starts = dict(zip(names, map(starter, environments), strict=True))
        runs, used = _measure(starts, seconds, on_progress)
        measured = [run for run in runs if run.fps]
        comparisons = {run.name: judge(measured[:1], [run], NOISE) for run in measured[1:]}
        result = Versions(Runs(runs), comparisons)
        if not blame or any(run.status != "ok" for run in runs):
            return result
        whole = comparisons[names[1]]
        if whole.verdict not in ("slower", "faster"):
            note = "The two do not surely differ, so there is nothing to blame. Try more seconds."
            return dataclasses.replace(result, notes=(note,))

        def swapped(package: str, version: str) -> Comparison:
            good, bad = environments
            folder = venvs.overlay(good.build(also), package, version, bad.sources)
            pair = {"good": starter(good), package: starter(good, overlay=[str(folder)])}
            both, _ = _measure(pair, seconds, on_progress)
            if both[0].status == "interrupted":
                raise KeyboardInterrupt
            if failed := next((run for run in both if run.error), None):
                raise PerfkitError(failed.error)
            return judge(both[:1], both[1:], NOISE)

        swaps = _blame(whole, used, swapped)
    return dataclasses.replace(result, swaps=swaps, notes=(_conclusion(swaps),))


def _measure(
    starts: Mapping[str, Start], seconds: float, on_progress: Listener
) -> tuple[list[Run], set[str]]:
    """A run for each environment, and the packages that any of them imported."""
    probes: dict[str, ProbeClient] = {}
    round_s = min(2 * ROUND_S, seconds / (2 * MIN_ROUNDS))
    used: set[str] = set()

    def one_round(name: str) -> Run:
        return dataclasses.replace(probes[name].measure(round_s), name=name)

    def select(alive: list[Candidate], done: int) -> list[Candidate]:
        least = min((each.spent_s for each in alive), default=seconds)
        on_progress(Progress("Measuring in rounds", least, seconds))
        return alive if done < MIN_ROUNDS or least < seconds else []

    @contextlib.contextmanager
    def as_its_failure(candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except MissingPackage:
            raise
        except PerfkitError as error:
            candidate.fail(error)

    candidates = {name: Candidate(partial(one_round, name)) for name in starts}
    outcome = Outcome(list(candidates.values()), 0, interrupted=True)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        for name, candidate in candidates.items():
            on_progress(Progress(f"Preparing {name}"))
            with as_its_failure(candidate):
                probes[name] = stack.enter_context(contextlib.closing(starts[name]()))
        finished = interleave(list(candidates.values()), select, drop_failed=True)
        finished.check()
        for name, candidate in candidates.items():
            if candidate.run and not candidate.error:
                with as_its_failure(candidate):
                    last = probes[name].ask({"imported": True})
                    used.update(last["imported"])
                    rms = tuple(last["output_rms"])
                    candidate.run = dataclasses.replace(candidate.run, output_rms=rms)
        outcome = finished
    for candidate in candidates.values():
        if candidate.error:  # Its rounds do not pair up with the others'.
            candidate.run = None
    return outcome.rows([Run(name, Config()) for name in starts]), used


def _blame(
    whole: Comparison, used: set[str], swapped: Callable[[str, str], Comparison]
) -> tuple[Swap, ...]:
    good, bad = (dict(runs[0].environment["versions"]) for runs in (whole.a, whole.b))
    swaps, stopped = [], False
    for package in sorted(name for name in good | bad if good.get(name) != bad.get(name)):
        swap = Swap(package, good.get(package), bad.get(package))
        if package not in used or swap.bad is None or stopped:
            note = "never imported" if package not in used else "not tried: the bad one lacks it"
            swaps.append(dataclasses.replace(swap, note="stopped first" if stopped else note))
            continue
        try:
            found = swapped(package, swap.bad)
        except (PerfkitError, KeyboardInterrupt) as error:
            stopped = isinstance(error, KeyboardInterrupt)
            swaps.append(dataclasses.replace(swap, note=str(error) or "stopped first"))
            continue
        share = math.log(found.ratio) / math.log(whole.ratio)
        explains = found.verdict == whole.verdict and share >= 0.5
        swaps.append(dataclasses.replace(swap, comparison=found, explains=explains))
    return tuple(swaps)


def _conclusion(swaps: Sequence[Swap]) -> str:
    if guilty := [f"{s.package} {s.good} → {s.bad}" for s in swaps if s.explains]:
        return f"The difference comes from {' and '.join(guilty)}."
    return (
        "No one package explains half of the difference. It may take two together, or lie in "
        "Python itself or in a package that could not be swapped."
    )
