"""`versions`: environments in turns, and the search for the package that made the difference."""

import contextlib
import dataclasses
import math
import os
import random
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from perfkit.bench.turns import LEAST_ROUNDS, TURN_S
from perfkit.comparison.comparing import NOISE
from perfkit.comparison.verdicts import Comparison, judge
from perfkit.config import Config, duration
from perfkit.environments import building
from perfkit.environments.building import Environment, Spec
from perfkit.environments.jobs import job_for
from perfkit.environments.outcome import Swap, Versions
from perfkit.environments.remote import Remote
from perfkit.errors import ConfigError, MissingPackage, PerfkitError
from perfkit.progress import Listener, Progress, listening
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tables import numbered
from perfkit.worker import status_of

Start = Callable[[], Remote]


def versions(
    subject: Any,
    specs: Sequence[Spec],
    *,
    blame: bool = False,
    seconds: float = 6,
    timeout: float = 120,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Any,
) -> Versions:
    """Measure a model or a function in several environments, which take turns.

    `subject` is a model, `"script.py:function"`, or a function that has its imports inside. A spec
    is requirements such as `"openvino==2025.4.1 numpy<2"`, a requirements file, or the path of an
    interpreter or a virtual environment. `seconds` is the measuring for each. One that fails to
    install, crashes, or gives no answer in `timeout` seconds is a row with its reason.

    With `blame`, there are two specs, good and bad, and each package that differs is then swapped
    into the good one alone. Ctrl-C returns what had finished.
    """
    seconds, timeout = duration("seconds", seconds) or 6, duration("timeout", timeout) or 120
    listed = [specs] if isinstance(specs, str | os.PathLike) else list(specs)
    if not listed or (blame and len(listed) != 2):
        wanted = "two environments, the good and then the bad" if blame else "an environment"
        raise ConfigError(f"Expected {wanted}, such as openvino==2025.4.1; got {len(listed)}.")
    environments, job = (
        [Environment.of(spec) for spec in listed],
        job_for(subject, config, settings),
    )
    names = numbered([environment.label for environment in environments])
    also = [] if job.get("function") else ["numpy"]

    def starter(environment: Environment, **more: Any) -> Start:
        return lambda: Remote(environment.build(also), job | more, timeout)

    with listening(progress) as tell:
        starts = dict(zip(names, map(starter, environments), strict=True))
        runs, used = _race(starts, seconds, tell)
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
            folder = building.overlay(good.build(also), package, version, bad.sources)
            pair = {"good": starter(good), package: starter(good, overlay=[str(folder)])}
            both, _ = _race(pair, seconds, tell)
            if both[0].status == "interrupted":
                raise KeyboardInterrupt
            if failed := next((run for run in both if run.error), None):
                raise PerfkitError(failed.error)
            return judge(both[:1], both[1:], NOISE)

        swaps = _blame(whole, used, swapped)
    return dataclasses.replace(result, swaps=swaps, notes=(_conclusion(swaps),))


def _race(
    starts: Mapping[str, Start], seconds: float, tell: Listener
) -> tuple[list[Run], set[str]]:
    """A run for each environment, and the packages that any of them imported."""
    runs = {name: Run(name, Config()) for name in starts}
    remotes: dict[str, Remote] = {}
    used: set[str] = set()
    turn_s, series = min(2 * TURN_S, seconds / (2 * LEAST_ROUNDS)), secrets.token_hex(8)

    @contextlib.contextmanager
    def one_row(name: str) -> Any:
        try:
            yield
        except MissingPackage:
            raise
        except PerfkitError as error:
            runs[name] = Run(name, Config(), status=status_of(error), error=str(error))

    with contextlib.ExitStack() as stack:
        try:
            for name, start in starts.items():
                tell(Progress(f"Preparing {name}"))
                with one_row(name):
                    remotes[name] = start()
                    stack.callback(remotes[name].close)
            done = 0
            while alive := [name for name in remotes if not runs[name].error]:
                least = min(runs[name].seconds for name in alive)
                if done >= LEAST_ROUNDS and least >= seconds:
                    break
                tell(Progress("Taking turns", least, seconds))
                for name in random.sample(alive, len(alive)):
                    with one_row(name):
                        turn = dataclasses.replace(
                            remotes[name].turn(turn_s), name=name, series=series
                        )
                        runs[name] = runs[name]._joined(turn) if done else turn
                done += 1
            for name in alive:
                with one_row(name):
                    last = remotes[name].ask({"imported": True})
                    used.update(last["imported"])
                    runs[name] = dataclasses.replace(
                        runs[name], output_rms=tuple(last["output_rms"])
                    )
        except KeyboardInterrupt:
            for name, run in runs.items():
                runs[name] = run if run.error else dataclasses.replace(run, status="interrupted")
    return list(runs.values()), used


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
