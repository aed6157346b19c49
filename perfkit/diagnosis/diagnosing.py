"""`diagnose`: working out what it was given, and which checks apply."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from perfkit.bench.filling import settle
from perfkit.bench.single import check_callable
from perfkit.bench.turns import Arena
from perfkit.config import Config, duration
from perfkit.diagnosis import records
from perfkit.diagnosis.experiments import Experiments, OfCallable
from perfkit.diagnosis.findings import CAUSES, Diagnosis, Finding, check_cause, unchecked
from perfkit.diagnosis.of_model import OfModel
from perfkit.errors import ConfigError, ModelError, PerfkitError
from perfkit.models import inputs
from perfkit.models.loading import is_function, load_with
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, listening
from perfkit.results.opening import is_record, open_record
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace import Trace
from perfkit.storage import PathLike

SECONDS = 8
SHAPES = 8


def diagnose(
    subject: Any,
    video: PathLike | None = None,
    *,
    causes: str | Iterable[str] | None = None,
    shapes: Sequence[Any] | None = None,
    seconds: float | None = None,
    timeout: float = 600,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Any,
) -> Diagnosis:
    """Find out why something is slow, and test the remedies that perfkit can apply.

    `subject` is a model, a callable without arguments, a `Run`, a `Trace`, or the path of a saved
    run, a log or a stage CSV. For a model, give the `video` and the settings that you run it with
    (the hint is THROUGHPUT unless you say), and `shapes` if its input's size varies. `causes`
    limits the checks. `seconds` is the main run's length, 8 by default; the rest scales with it.
    """
    listed = [causes] if isinstance(causes, str) else causes or CAUSES
    wanted = list(dict.fromkeys(map(check_cause, listed)))
    length = duration("seconds", seconds) or SECONDS
    duration("timeout", timeout)
    for_models = {"video": video, "shapes": shapes, "config": config, **settings}
    if (record := _record(subject)) is not None:
        if given := [name for name, value in for_models.items() if value is not None]:
            raise ConfigError(f"{', '.join(given)} cannot apply to what is already recorded.")
        return _of_record(record, wanted)
    with listening(progress) as tell:
        if is_function(subject):
            check_callable(subject, for_models)
            return _carry_out(OfCallable(subject, length), wanted, "a callable", tell)
        if video is not None and not inputs.is_footage(video):
            raise ConfigError("diagnose reads its video many times. Pass the path of one.")
        model, asked = load_with(subject, config, settings)
        asked = asked.replace(
            hint=asked.hint or ("latency" if asked.requests == 1 else "throughput")
        )
        varied = _shapes(model, asked, shapes, video)
        model, _ = settle(varied[0] if varied else model, asked, video, tell)
        if video:
            model.require_task()
        with Arena(timeout) as arena:
            return _carry_out(OfModel(model, asked, video, varied, length, arena), wanted, "", tell)


def _record(subject: Any) -> Run | Trace | None:
    if is_record(subject):
        subject = open_record(subject)
    if isinstance(subject, Runs):
        if len(subject) != 1:
            raise ConfigError(f"These are {len(subject)} runs. Diagnose one, such as runs[0].")
        return subject[0]
    return subject if isinstance(subject, Run | Trace) else None


def _of_record(record: Run | Trace, wanted: list[str]) -> Diagnosis:
    if isinstance(record, Run):
        run, checks, notes = record, records.of_run(record), []
    else:
        flow = record.flow
        run, checks, notes = None, records.of_trace(flow, record._readings(flow.origin)), flow.notes
    done = {check.cause: check for check in checks}
    why = f"A {'run' if run else 'trace'} cannot show it. Diagnose the model itself."
    listed = [done.get(cause) or unchecked(cause, why) for cause in wanted]
    return Diagnosis(run.name if run else "The trace", listed, run, notes=notes)


def _carry_out(experiments: Experiments, wanted: list[str], kind: str, tell: Listener) -> Diagnosis:
    tell(Progress("Watching a run", 0, len(wanted) + 1))
    name = experiments.run.name
    checks: dict[str, Finding] = {}
    # Drift looks again at once, while whatever caused it still holds.
    order = sorted(wanted, key=lambda cause: cause != "drift")
    with contextlib.suppress(KeyboardInterrupt):
        for done, cause in enumerate(order, start=1):
            tell(Progress(f"Checking {cause}", done, len(wanted) + 1))
            check = getattr(experiments, cause.replace("-", "_"), None)
            try:
                why = f"It cannot be seen from outside {kind}. Diagnose the model, or a Trace."
                checks[cause] = check() if check else unchecked(cause, why)
            except PerfkitError as error:
                checks[cause] = unchecked(cause, str(error))
    status = "ok" if len(checks) == len(wanted) else "interrupted"
    listed = [checks.get(cause) or unchecked(cause, "It was stopped first.") for cause in wanted]
    return Diagnosis(name, listed, experiments.run, status)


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
            port.name: [
                size + 8 * step * (was < 0 and size > 3)
                for was, size in zip(open_.shape or (-1,) * len(port.dims), port.dims, strict=True)
            ]
            for open_, port in zip(model.inputs, usual.inputs, strict=True)
        }
        with contextlib.suppress(ModelError):  # Many graphs take only multiples of some size.
            varied.append(model.reshape(shape))
    return list(dict.fromkeys(varied))
