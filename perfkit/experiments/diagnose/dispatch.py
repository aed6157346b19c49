"""`diagnose`: working out what it was given, and which checks apply."""

import contextlib
import dataclasses
import runpy
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Unpack

from perfkit.bench import second_model
from perfkit.bench.benchmark import check_callable
from perfkit.bench.workload import Workload, check_video_settings
from perfkit.config import Config, check_seconds
from perfkit.engine.errors import ConfigError, ModelError
from perfkit.engine.storage import PathLike
from perfkit.engine.tensors import Port
from perfkit.experiments.diagnose.checks import check
from perfkit.experiments.diagnose.diagnosis import (
    CAUSES,
    MODEL,
    SLOW_LINE,
    Diagnosis,
    Finding,
    check_cause,
    unchecked,
)
from perfkit.experiments.diagnose.script.diagnose import diagnose_script
from perfkit.experiments.diagnose.script.launch import Script, script_of
from perfkit.experiments.diagnose.subjects import (
    CallableSubject,
    LogSubject,
    ModelSubject,
    RunSubject,
    Subject,
    TraceSubject,
)
from perfkit.experiments.interleave import SessionPool
from perfkit.footage import frames_from
from perfkit.ipython import stoppable
from perfkit.models import inputs, trial
from perfkit.models.load import is_function, load_for_model_only, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, ignore_progress, progress_listener
from perfkit.results.formats.logs import is_record, open_record
from perfkit.results.page import UntilCtrlC
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace import Trace
from perfkit.settings import Settings, lists_settings

SECONDS = 8
SHAPES = 8
OF_SECOND = ("fallback", "device")


@stoppable
@lists_settings
def diagnose(
    subject: Any,
    video: PathLike | None = None,
    *,
    args: Sequence[Any] | None = None,
    python: PathLike | None = None,
    causes: str | Iterable[str] | None = None,
    shapes: Sequence[Any] | None = None,
    seconds: float | None = None,
    timeout: float = 600,
    annotate: bool = True,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> Diagnosis:
    """Find out why something is slow, and test the remedies that perfkit can apply.

    Args:
        subject: A script, `"script.py:function"`, a model, a callable without arguments, a `Run`,
            a `Trace`, or the path of a saved run, a log or a stage CSV.
        video: The video that the model is run on.
        args: A script's own arguments.
        python: The interpreter or virtual environment to run a script in. It needs no perfkit.
        causes: Check only these, such as `["warmup", "idle"]`.
        shapes: The shapes that the model meets, if its input's size varies.
        seconds: The length of the main run, 8 by default. The other experiments scale with it.
            A script runs to its end, unless this limits it.
        timeout: The seconds to wait for one experiment.
        annotate: Whether end to end includes drawing the results and writing a video.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The settings that you run the model with. The hint is `throughput` by default.

    Returns:
        A `Diagnosis`, with the costliest of its `findings` first.

    Example:
        >>> diagnosis = pk.diagnose("model.xml", causes="fallback", device="CPU", seconds=0.2)
        >>> diagnosis["fallback"].status
        'clear'
    """
    listed = [causes] if isinstance(causes, str) else causes or CAUSES
    wanted = list(dict.fromkeys(map(check_cause, listed)))
    length = check_seconds("seconds", seconds) or SECONDS
    check_seconds("timeout", timeout)
    for_models = {"video": video, "shapes": shapes, "config": config, **settings}
    given = [name for name, value in for_models.items() if value is not None]
    if script := script_of(subject, args, python):
        if given:
            raise ConfigError(
                f"{', '.join(given)} cannot apply to a script, which has its own settings. Pass "
                "its arguments as args, or on the command line after --."
            )
        others = [cause for cause in wanted if cause not in (SLOW_LINE, "fallback")]
        if causes and others and (python or not script.function):
            raise ConfigError(
                f"A script is checked for {SLOW_LINE} and fallback, and not for {others[0]}."
            )
        return _script(script, others, length if script.function else seconds, timeout)
    if args or python or SLOW_LINE in wanted:
        raise ConfigError(
            f"Arguments, python and {SLOW_LINE} are for a script, whose name ends in .py."
        )
    if record := _record(subject):
        if given:
            raise ConfigError(f"{', '.join(given)} cannot apply to what is already recorded.")
        if not causes and record.run and record.run.then:
            wanted.append(MODEL)
        return _run_checks(record, wanted, ignore_progress)
    with progress_listener(progress) as on_progress:
        on_progress(Progress("Watching a run", 0, len(wanted) + 1))
        if is_function(subject):
            check_callable(subject, for_models)
            return _run_checks(CallableSubject(subject, length), wanted, on_progress)
        if video is not None and not inputs.is_footage(video):
            raise ConfigError("diagnose reads its video many times. Pass the path of one.")
        load = load_with_config if video else load_for_model_only
        model, asked = load(subject, config, settings)
        asked = asked.replace(
            hint=asked.hint or ("latency" if asked.requests == 1 else "throughput")
        )
        varied = _shapes(model, asked, shapes, video)
        workload = Workload.of(varied[0] if varied else model, asked, video, on_progress)
        if video:
            check_video_settings(workload.model, asked)
        with SessionPool(timeout, annotate) as pool:
            if not model.then:
                return _run_checks(
                    ModelSubject(workload, varied, length, pool), wanted, on_progress
                )
            return _of_pair(
                workload, wanted if causes else [*wanted, MODEL], length, pool, on_progress
            )


def _of_pair(
    workload: Workload, wanted: list[str], seconds: float, pool: SessionPool, on_progress: Listener
) -> Diagnosis:
    """The first model gets every check, and the second those of its device."""
    config, footage = workload.config, workload.footage
    assert footage
    frames = partial(frames_from, footage, trial.OWN_FRAMES)
    second = second_model.settled(workload.model, config, frames, footage, on_progress)
    workload = dataclasses.replace(workload, model=workload.model._followed_by(second))
    subject = ModelSubject(workload, [], seconds, pool)
    whole = _run_checks(subject, wanted, on_progress)
    own = [cause for cause in wanted if cause in OF_SECOND]
    checks = {each.cause: each for each in whole.checks}
    if own and whole.status == "ok":
        alone = ModelSubject(
            Workload.of(second, config._of_second(), footage), [], seconds / 4, pool
        )
        for each in _run_checks(alone, own, on_progress).checks:
            if each.found and not checks[each.cause].found:
                better = each.config and config.replace(
                    then_device=each.config.device, then_batch=each.config.batch
                )
                evidence = f"Of {second.name}, the second model: {each.evidence}"
                checks[each.cause] = dataclasses.replace(each, evidence=evidence, config=better)
    note = (
        f"The checks starved and model are of both models, and {' and '.join(OF_SECOND)} of each. "
        f"The others are of {workload.model.name}; diagnose {second.name} alone for its own."
    )
    return dataclasses.replace(whole, checks=list(checks.values()), notes=[*whole.notes, note])


def _script(script: Script, others: list[str], seconds: float | None, timeout: float) -> Diagnosis:
    """A function that can run in this interpreter also gets the checks of a callable."""
    found = diagnose_script(script, seconds, timeout)
    if not script.function or script.python or not others or found.status != "ok":
        return found
    try:
        with SessionPool(timeout) as pool:
            more = pool.call(_function_checks, script, others, seconds)
    except KeyboardInterrupt:
        return dataclasses.replace(found, status="interrupted")
    return dataclasses.replace(found, checks=[*found.checks, *more.checks], run=more.run)


def _function_checks(script: Script, wanted: list[str], seconds: float) -> Diagnosis:
    sys.path.insert(0, str(script.file.parent))
    sys.argv = [str(script.file), *script.args]
    function = runpy.run_path(str(script.file))[script.function or ""]
    return _run_checks(CallableSubject(function, seconds), wanted, ignore_progress)


def _record(subject: Any) -> Subject | None:
    """The subject, if it is something that was recorded earlier."""
    if is_record(subject):
        subject = open_record(subject)
    if isinstance(subject, Runs):
        if len(subject) != 1:
            raise ConfigError(f"These are {len(subject)} runs. Diagnose one, such as runs[0].")
        subject = subject[0]
    if isinstance(subject, Run):
        is_log = subject.origin != "perfkit" and subject.fps
        return LogSubject(subject) if is_log else RunSubject(subject)
    return TraceSubject(subject) if isinstance(subject, Trace) else None


def _run_checks(subject: Subject, wanted: list[str], on_progress: Listener) -> Diagnosis:
    made: dict[str, Finding] = {}
    with UntilCtrlC() as work:
        # Drift is measured again at once, while whatever caused it still holds.
        for cause in sorted(wanted, key=lambda cause: cause != "drift"):
            on_progress(Progress(f"Checking {cause}", len(made) + 1, len(wanted) + 1))
            made[cause] = check(cause, subject)
    listed = [made.get(cause) or unchecked(cause, "It was stopped first.") for cause in wanted]
    name = subject.run.name if subject.run else "The trace"
    return Diagnosis(name, listed, subject.run, work.status, subject.notes)


def _shapes(model: Model, config: Config, given: Sequence[Any] | None, video: Any) -> list[Model]:
    """The model at each shape that it will meet. One that is left open will meet any."""
    if given is not None:
        if isinstance(given, str) or len(given) < 2 or config.shape:
            raise ConfigError(
                "shapes takes a list of two or more, such as ['1,3,224,224', '1,3,256,320'], in "
                "place of shape."
            )
        return list(dict.fromkeys(model.reshape(shape).fixed() for shape in given))
    if config.shape or video or not any(port.dynamic for port in model.inputs):
        return []
    try:
        usual = model.fixed()
    except ModelError:
        usual = model._example()
    varied = []
    for step in range(SHAPES):
        shape = {
            port.name: _grown(declared, port.dims, 8 * step)
            for declared, port in zip(model.inputs, usual.inputs, strict=True)
        }
        with contextlib.suppress(ModelError):  # Many graphs take only multiples of some size.
            varied.append(model.reshape(shape))
    return list(dict.fromkeys(varied))


def _grown(declared: Port, dims: Sequence[int], extra: int) -> list[int]:
    """Only the open dimensions grow, and not those as small as a batch or the channels."""
    pairs = zip(declared.shape or (-1,) * len(dims), dims, strict=True)
    return [size + extra if was < 0 and size > 3 else size for was, size in pairs]
