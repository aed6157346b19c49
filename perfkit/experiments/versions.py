"""`versions`: comparing environments, and finding the package that made the difference."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from perfkit.config import Config, check_seconds
from perfkit.engine.errors import ConfigError, MissingPackage, PerfkitError
from perfkit.engine.tables import Table, cell, numbered
from perfkit.experiments import venvs
from perfkit.experiments.compare import NOISE
from perfkit.experiments.comparison import Comparison, judge
from perfkit.experiments.interleave import MIN_ROUNDS, ROUND_S, Candidate, Outcome, interleave
from perfkit.experiments.venvs import Environment, ProbeClient, Spec, job_for
from perfkit.ipython import stoppable
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results import metrics
from perfkit.results.in_words import Facts
from perfkit.results.page import Plot, Reportable, UntilCtrlC
from perfkit.results.run import Run
from perfkit.results.run_diff import differences
from perfkit.results.runs import Runs
from perfkit.settings import ConfigSettings, lists_settings
from perfkit.stats import Ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Start = Callable[[], ProbeClient]


@dataclass(frozen=True)
class Swap:
    """The good environment with one package as the bad one has it, or why that was not measured."""

    package: str
    good: str | None
    bad: str | None
    comparison: Comparison | None = None
    note: str = ""
    explains: bool = False


@dataclass(frozen=True, repr=False)
class Versions(Reportable):
    """Several environments side by side, as `versions` returns them.

    Attributes:
        runs: One run for each environment.
        comparisons: Each against the first, by name.
        swaps: With `blame`, the result of swapping each package.
        culprits: The packages that explain the difference.

    Example:
        >>> import sys
        >>> pk.versions("model.xml", [sys.executable], seconds=0.1).culprits
        []
    """

    runs: Runs
    comparisons: Mapping[str, Comparison]
    swaps: tuple[Swap, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def culprits(self) -> list[str]:
        """The packages that each explain half of the difference or more, on their own."""
        return [swap.package for swap in self.swaps if swap.explains]

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "runs": [
                run.summary() | {"versions": run.environment.get("versions")} for run in self.runs
            ],
            "comparisons": [{"name": name, **c.summary()} for name, c in self.comparisons.items()],
            "swaps": [
                {**vars(swap), "comparison": swap.comparison and swap.comparison.summary()}
                for swap in self.swaps
            ],
            "culprits": self.culprits,
            "notes": self.notes,
        }

    def _tables(self) -> list[Table]:
        measured = [run for run in self.runs if run.fps]
        rows = [
            (run.name, *metrics.values(run, metrics.SPEED), _said(self.comparisons.get(run.name)))
            for run in self.runs
        ]
        notes = [f"{run.name}: {run.error}" for run in self.runs if run.error]
        notes += self.notes
        header = ("Environment", *metrics.headings(metrics.SPEED), "Against the first")
        tables = [Table("Environments, measured in interleaved rounds", rows, header, notes)]
        if self.swaps:
            lines = [(s.package, s.good, s.bad, _said(s.comparison) or s.note) for s in self.swaps]
            header = ("Package", "Good", "Bad", "The good environment, with only this swapped")
            tables.append(Table("One package at a time", lines, header))
        facts = [(what, *values) for what, values in differences(measured) if what != "model"]
        if facts:
            names = ("", *(run.name for run in measured))
            tables.append(Table("What differs", facts, names, folded=len(facts) > 20))
        return tables

    @property
    def _verdict(self) -> str:
        if self.culprits:
            return f"The difference comes from {cell(self.culprits)}."
        said = (f"{name} against the first: {_said(c)}" for name, c in self.comparisons.items())
        return "; ".join(said) or self.runs.verdict

    def _facts(self) -> Facts:
        models = cell(list(dict.fromkeys(run.model_source or "a function" for run in self.runs)))
        return self.runs._facts() | {"Model": models, "Environments": cell(self.runs.labels)}

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot)] if any(run.fps for run in self.runs) else []

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each environment's FPS.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        return self.runs.plot("fps", ax)


def _said(comparison: Comparison | None) -> str | None:
    if comparison is None:
        return None
    return f"{comparison.verdict}, {Ratio(comparison.ratio, comparison.interval).times()}"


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
    seconds = check_seconds("seconds", seconds) or 6
    timeout = check_seconds("timeout", timeout) or 120
    listed = [specs] if isinstance(specs, str | os.PathLike) else list(specs)
    if not listed or (blame and len(listed) != 2):
        wanted = "two environments, the good and then the bad" if blame else "an environment"
        raise ConfigError(f"Expected {wanted}, such as openvino==2025.4.1; got {len(listed)}.")
    environments = [Environment.of(spec) for spec in listed]
    job = job_for(subject, config, dict(settings))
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

        return _with_blame(result, used, swapped)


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


def _with_blame(
    result: Versions, used: set[str], swapped: Callable[[str, str], Comparison]
) -> Versions:
    (whole,) = result.comparisons.values()
    if whole.verdict not in ("slower", "faster"):
        note = "The two do not surely differ, so there is nothing to blame. Try more seconds."
        return dataclasses.replace(result, notes=(note,))

    def tried(swap: Swap) -> Swap:
        if swap.package not in used:
            return dataclasses.replace(swap, note="never imported")
        if swap.bad is None:
            return dataclasses.replace(swap, note="not tried: the bad one lacks it")
        try:
            found = swapped(swap.package, swap.bad)
        except PerfkitError as error:
            return dataclasses.replace(swap, note=str(error))
        share = math.log(found.ratio) / math.log(whole.ratio)
        explains = found.verdict == whole.verdict and share >= 0.5
        return dataclasses.replace(swap, comparison=found, note="", explains=explains)

    good, bad = (dict(run.environment["versions"]) for run in result.runs)
    differing = sorted(name for name in good | bad if good.get(name) != bad.get(name))
    swaps = [Swap(name, good.get(name), bad.get(name), note="stopped first") for name in differing]
    with UntilCtrlC() as work:
        for index, swap in enumerate(swaps):
            swaps[index] = tried(swap)
    runs = result.runs
    if work.status == "interrupted":
        runs = Runs([dataclasses.replace(run, status="interrupted") for run in runs])
    return Versions(runs, result.comparisons, tuple(swaps), (_conclusion(swaps, work.status),))


def _conclusion(swaps: Sequence[Swap], status: str) -> str:
    if culprits := [f"{s.package} {s.good} → {s.bad}" for s in swaps if s.explains]:
        return f"The difference comes from {' and '.join(culprits)}."
    if status == "interrupted":
        return "Stopped early, before every package had been tried."
    return (
        "No one package explains half of the difference. It may take two together, or lie in "
        "Python itself or in a package that could not be swapped."
    )
