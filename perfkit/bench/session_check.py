"""Checking the session that will really run against one plain f32 request.

The same few pictures go through both. So one comparison covers the streams, the batch, the
precision, the cache and the scaling that was compiled in, whatever the fault may be.
"""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import openvino as ov

from perfkit import artifacts
from perfkit.bench import answers, loops
from perfkit.bench.answers import Outputs, Pictures
from perfkit.bench.compiled import WITHOUT_INT8_KERNELS, Compiled, open_session
from perfkit.config import Config
from perfkit.engine import storage
from perfkit.engine.boxes import MIN_IOU
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import (
    ConfigError,
    DeviceError,
    FileError,
    ModelError,
    PerfkitWarning,
    warn,
)
from perfkit.engine.frame import Frame
from perfkit.engine.predictions import Detections
from perfkit.engine.predictor import has_nan
from perfkit.engine.tensors import Array
from perfkit.footage import frames_from, sample_frame
from perfkit.models import inputs
from perfkit.models.model import Model
from perfkit.paths import home
from perfkit.results.run import CheckOutcome
from perfkit.results.samples import Samples
from perfkit.tasks import registry
from perfkit.tasks.agreement import difference, overlaps

# The gaps that pass: of the raw outputs, and of a detector's scores.
EXACT, ROUNDED = (0.02, 0.05), (0.1, 0.2)
NOISE_MARGIN = 1.5  # Over the gap that one level of the pixels makes.
LOWEST_SCORE, MAX_BOXES = 0.05, 100
OWN_FRAMES = 2
MAX_PLACES = 4  # Of a batch, that are compared.
MAX_KEPT_BYTES = 2**26  # Of a plain request's outputs, for the next launch.
LOWER_PRECISIONS = ("bf16", "f16")
INCONCLUSIVE = (
    "The check against a plain f32 request was inconclusive: on the frames that were tried, the "
    "model finds nothing, always answers alike, or changes as much when the pixels change by one "
    "level. Other footage may tell."
)


@dataclass(frozen=True)
class Checked:
    """An open session, the settings that it came to, and the time of its very first inference."""

    compiled: Compiled
    config: Config
    first_call: Samples | None = None
    fallback: str = ""  # In words, if the settings that were asked for failed.

    def refuse_a_fallback(self) -> None:
        if self.fallback:
            raise ModelError(
                "It gives other results than one plain f32 request. "
                f"It gives the same {self.fallback}."
            )


def open_checked(
    model: Model,
    config: Config,
    frames: Sequence[Frame],
    open_with: Callable[[Config], Compiled] | None = None,
    clock: loops.Clock = time.perf_counter,
    later: Callable[[], Sequence[Frame]] | None = None,
) -> Checked:
    """Compile it and check it on the user's `frames`. If it fails, fall back, or else refuse.

    If those frames show too little, it is checked on the `later` ones.
    """
    open_with = open_with or (lambda each: open_session(model, each, True, clock))
    check = _Check(model, config, frames[:OWN_FRAMES], later)
    compiled = open_with(config)
    with contextlib.ExitStack() as unless_kept:
        unless_kept.callback(compiled.session.close)
        try:
            checked = check.of(compiled, config, clock)
        except DeviceError as error:  # The run itself will say which frame it fails on.
            note = f"Its results were not checked against a plain f32 request. {error}"
            unless_kept.close()
            return Checked(_noting(open_with(config), warn(note)), config)
        passed = checked.compiled.check != "failed"
        if config.precision in LOWER_PRECISIONS and not passed:  # It was asked for, so it stands.
            passed = check.passes(config.replace(precision="f32"), open_with)
        if passed:
            check.note_cost(checked.compiled)
            if checked.compiled.in_int8 and config.precision == "f32":
                _noting(
                    compiled, f"{model.name} is quantised, so f32 holds only for its other layers."
                )
            unless_kept.pop_all()
            return checked
        fallbacks = list(_fallbacks(compiled, config))
    for words, other in fallbacks:
        with contextlib.ExitStack() as unless_kept, contextlib.suppress(ConfigError, DeviceError):
            compiled = open_with(other)
            unless_kept.callback(compiled.session.close)
            checked = check.of(compiled, other, clock)
            if checked.compiled.check != "failed":
                note = (
                    f"With these settings, {model.name} gives other results than one plain f32 "
                    f"request on the CPU. It gives the same {words}, so it runs that way."
                )
                kept = dataclasses.replace(_noting(checked.compiled, warn(note)), config=config)
                unless_kept.pop_all()
                return dataclasses.replace(checked, compiled=kept, fallback=words)
    raise _refusal(compiled)


def check_apart(compiled: Compiled, footage: storage.PathLike | None) -> None:
    """For a benchmark: refuse a batch that mixes frames up, and say what a lower precision costs.

    It runs in sessions of its own, so that the first inference being timed is really the first.
    """
    model, config = compiled.model, compiled.config
    if compiled.batch == 1 and config.precision not in LOWER_PRECISIONS:
        return
    config = config.replace(device=compiled.session.obtained().device)
    if model.quantized and config.precision not in LOWER_PRECISIONS:
        config = config.replace(precision="int8")  # Its INT8 kernels are what is to be timed.
    check = _Check(model, config, frames_from(footage, OWN_FRAMES) if footage else ())

    def open_with(each: Config) -> Compiled:
        return open_session(model, each, True, float)

    passed = check.passes(config, open_with)
    check.note_cost(compiled)
    # Only a difference in f32 is the graph's fault.
    plain = config.replace(device="CPU", precision="f32")
    if compiled.batch > 1 and not passed and not check.passes(plain, open_with):
        raise _refusal(compiled)


def require(model: Model, config: Config, frames: Sequence[Frame]) -> None:
    """Refuse settings that a run would fall back from."""
    with warnings.catch_warnings(action="ignore", category=PerfkitWarning):
        checked = open_checked(model, config, [each._in_region(config.region) for each in frames])
    checked.compiled.session.close()
    checked.refuse_a_fallback()


def _int8_is_in_doubt(model: Model, config: Config) -> bool:
    """Whether the model came quantised, and INT8 was not asked for."""
    return model.quantized and config.precision != "int8" and config.runtime == "openvino"


def _noting(compiled: Compiled, note: str) -> Compiled:
    compiled.session.notes.append(note)
    return compiled


def _fallbacks(compiled: Compiled, config: Config) -> Iterator[tuple[str, Config]]:
    """Other settings to try, from those that cost the least speed."""
    got = compiled.session.obtained()
    if got.from_cache:
        yield "without the cache", config.replace(cache=False)
    config = config.replace(cache=False)
    if got.precision != "f32" and config.precision not in LOWER_PRECISIONS:
        words = "with its float layers in f32" if compiled.in_int8 else "in f32"
        yield words, config.replace(precision="f32")
    dropped = ", and without your properties" if config.properties else ""
    single = config.replace(hint="latency", streams=None, threads=None, requests=1, properties=None)
    yield f"with the hint latency and one request{dropped}", single
    if got.precision != "f32" or got.device != "CPU":
        yield "with one request in f32 on the CPU", single.replace(device="CPU", precision="f32")
    if _int8_is_in_doubt(compiled.model, config):
        words = (
            "with its INT8 layers in f32 (slower, and precision int8 turns it off; INT8 can "
            "overflow on a CPU without VNNI)"
        )
        yield words, single.replace(device="CPU", precision="f32", properties=WITHOUT_INT8_KERNELS)


def _refusal(compiled: Compiled) -> ModelError:
    if compiled.batch > 1:
        return ModelError(
            f"At batch {compiled.batch}, {compiled.model.name} does not give each frame the result "
            "that it gets alone. Use batch 1, or export the model with a dynamic batch."
        )
    return ModelError(
        f"With its scaling compiled in, {compiled.model.name} gives other results than on pixels "
        f"that were scaled beforehand, with every setting that was tried. That is a fault in "
        f"{compiled.config.runtime}. Try another version of it, or another runtime."
    )


class _Check:
    """The pictures of one model's check, and what a plain request makes of them."""

    def __init__(
        self,
        model: Model,
        config: Config,
        frames: Sequence[Frame],
        later: Callable[[], Sequence[Frame]] | None = None,
    ) -> None:
        self._model, self._config, self._later = model, config, later
        self._task = registry.built_in(model.task)
        self._int8_kernels = not _int8_is_in_doubt(model, config)
        self._use(frames)

    def _use(self, frames: Sequence[Frame]) -> None:
        self._pictures = _pictures(self._model, frames)
        self._count = answers.count_of(self._pictures)
        self._expected: list[Outputs] = []
        self._dithered: list[Outputs] = []
        self._first_found: list[Outputs] = []

    def of(self, compiled: Compiled, config: Config, clock: loops.Clock) -> Checked:
        session = compiled.session
        first = [0] * compiled.batch
        session.fill(0, answers.inputs_for(self._model, self._pictures, session.inputs(0), first))
        loop = loops.BlockingLoop(session.infer, clock)
        loops.first_call(loop)
        outcome = self._outcome(compiled)
        if outcome == "inconclusive" and self._later and not self._model._stateful:
            self._use(self._later())
            self._later = None
            outcome = self._outcome(compiled)
        if outcome == "inconclusive":
            _noting(compiled, INCONCLUSIVE)
        checked = dataclasses.replace(compiled, check=outcome)
        return Checked(checked, config, loop.recorder.samples())

    def passes(self, config: Config, open_with: Callable[[Config], Compiled]) -> bool:
        """Whether a session of its own does not fail. One that cannot run shows no fault."""
        with (
            warnings.catch_warnings(action="ignore", category=PerfkitWarning),
            contextlib.suppress(ConfigError, DeviceError),
        ):
            compiled = open_with(config)
            with compiled.session:
                return self.of(compiled, config, float).compiled.check != "failed"
        return True

    def note_cost(self, compiled: Compiled) -> None:
        """If a lower precision was asked for, say what it cost in the first session checked."""
        precision = self._config.precision
        got = compiled.session.obtained().precision
        if precision in LOWER_PRECISIONS and got != "f32" and self._expected:
            sides = self._first_found, self._expected
            _noting(compiled, warn(answers.cost_of(precision, self._model, *sides, self._pictures)))

    def _outcome(self, compiled: Compiled) -> CheckOutcome:
        if self._model._stateful:
            compiled.session.use_state(-1)  # A new state, as the plain request has.
        found = answers.of_session(compiled, self._pictures)
        self._first_found = self._first_found or found[: self._count]
        exact = compiled.session.obtained().precision == "f32" and not self._model.quantized
        allowed = np.array(EXACT if exact else ROUNDED)
        places = np.linspace(0, compiled.batch - 1, MAX_PLACES).round()
        chosen = [i for i in range(len(found)) if i % compiled.batch in places or i < self._count]

        def gap(answered: Sequence[Outputs], indices: Sequence[int]) -> Array:
            return np.max([self._gap(answered[i], i % self._count, exact) for i in indices], axis=0)

        self._expected = self._expected or self._kept_or_plain()
        if self._task and not isinstance(self._pictures, int):
            views = map(inputs.view_of, self._pictures)
            self._task._settle(list(zip(self._expected, views, strict=True)))
        if (gap(found, chosen) > allowed).any() and not self._dithered:
            self._ask_again()
        worst = gap(found, chosen)
        if (worst <= allowed).all():
            return "passed" if self._would_show_a_fault(exact) else "inconclusive"
        # A model with random operations or near-ties differs from itself too.
        noise = gap(self._dithered, range(self._count))
        return (
            "inconclusive"
            if (worst <= np.maximum(allowed, NOISE_MARGIN * noise)).all()
            else "failed"
        )

    def _would_show_a_fault(self, exact: bool) -> bool:
        """A model that answers every picture alike, or finds nothing, would pass with any."""
        first = self._expected[0]
        if not any(difference(each, first, whole=True) for each in self._expected):
            return False
        boxes = (self._boxes(each, index) for index, each in enumerate(self._expected))
        return exact or any(each is None or len(each) for each in boxes)

    def _gap(self, found: Outputs, index: int, exact: bool) -> tuple[float, float]:
        expected = self._expected[index]
        raw = difference(found, expected)
        ours, theirs = self._boxes(found, index), self._boxes(expected, index)
        if ours is None or theirs is None:
            return raw, 0.0
        # A detector's coordinates dwarf its scores, and rounding reorders its list of boxes.
        lost = _unmatched_score(ours, theirs) + _unmatched_score(theirs, ours)
        broken = has_nan(found) and not has_nan(expected)
        scores = np.inf if broken else lost / max(1.0, theirs.scores[:MAX_BOXES].sum())
        return raw if exact else 0.0, scores

    def _boxes(self, outputs: Outputs, index: int) -> Detections | None:
        """For a detector, its weak boxes too."""
        if not isinstance(self._task, Detection) or isinstance(self._pictures, int):
            return None
        wide = self._task.replace(threshold=LOWEST_SCORE)
        wide._every_class = True
        return wide.decode(outputs, inputs.view_of(self._pictures[index]))

    def _plain(self, pictures: Pictures) -> list[Outputs]:
        return answers.of_plain_request(
            self._model, self._config.runtime, pictures, self._int8_kernels
        )

    def _ask_again(self) -> None:
        """A fresh answer from the plain request, and one for pictures that no eye tells apart."""
        if isinstance(self._pictures, int):
            self._expected, self._dithered = self._plain(self._count), self._plain(self._count)
            return
        random = np.random.default_rng(0)
        dithered = [each ^ random.integers(0, 2, each.shape, np.uint8) for each in self._pictures]
        both = self._plain([*self._pictures, *dithered])
        self._expected, self._dithered = both[: self._count], both[self._count :]

    def _kept_or_plain(self) -> list[Outputs]:
        """The latest answer for each model is kept, so that a cached launch compiles nothing."""
        model, pictures = self._model, self._pictures
        if not self._config.cache or isinstance(pictures, int):
            return self._plain(pictures)
        scaling = model.task and model.task._pixel_input(model._image)
        asked = (
            self._config.runtime,
            ov.get_version(),
            scaling,
            self._int8_kernels,
            artifacts.digest_of_arrays(pictures),
        )
        path = home() / "models" / "checks" / f"{model.hash[:24]}.npz"
        key = artifacts.digest(asked)
        with contextlib.suppress(Exception), np.load(path) as kept:  # It may be absent or damaged.
            ends = range(len(model.outputs))
            return [[kept[f"{key} {i} {end}"] for end in ends] for i in range(self._count)]
        expected = self._plain(pictures)
        arrays = {f"{key} {i} {n}": a for i, own in enumerate(expected) for n, a in enumerate(own)}
        if sum(array.nbytes for array in arrays.values()) < MAX_KEPT_BYTES:
            with contextlib.suppress(FileError), storage.writing(path) as draft:
                np.savez(draft, allow_pickle=False, **arrays)
        return expected


def _pictures(model: Model, frames: Sequence[Frame]) -> Pictures:
    """The user's first frames, a darker mirror image, and a frame with known objects in it."""
    if not model._takes_frames:
        return 3
    own = [inputs.fitted(model, frame) for frame in frames]
    sample = inputs.fitted(model, sample_frame())
    mirrored = (own or [sample])[0][:, ::-1]
    return [*own, sample] if len(own) > 1 else [*own, mirrored - mirrored // 4, sample]


def _unmatched_score(ours: Detections, theirs: Detections) -> float:
    """By how much our best boxes outscore the same boxes of theirs, in all."""
    ours, theirs = ours[:MAX_BOXES], theirs[: 3 * MAX_BOXES]
    same = overlaps(ours, theirs) >= MIN_IOU
    partners = (same * theirs.scores).max(axis=1, initial=LOWEST_SCORE)
    return float((ours.scores - partners).clip(0).sum())
