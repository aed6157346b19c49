"""Comparing two scripts, by running each several times in shuffled rounds."""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.errors import PerfkitError
from perfkit.engine.tables import Table, shortened
from perfkit.experiments.comparison import Comparison, mean_fps
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.launch import Script, ending, record, recorded
from perfkit.experiments.diagnose.script.notes import PILES_UP
from perfkit.experiments.diagnose.script.parts import places_of
from perfkit.experiments.diagnose.script.recording import Recording
from perfkit.experiments.interleave import MIN_ROUNDS, Candidate, interleave
from perfkit.experiments.script_answers import Sameness, same_answers
from perfkit.progress import Listener, Progress
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.results.run_diff import Difference

MAX_ROUNDS, PATIENCE_S = 10, 180
SHOWN_LINES, SMALLEST_CHANGE = 8, 0.03  # Of the slower script's time.
FRAMES, CALLS, INFERENCES, WHOLE = "frames", "calls", "inferences", "whole run"
_SPEED = {
    FRAMES: "the FPS",
    CALLS: "the calls a second",
    INFERENCES: "the inferences a second",
    WHOLE: "the speed over the whole run",
}


@dataclass(frozen=True, repr=False)
class ScriptComparison(Comparison):
    """Two scripts, as `compare` returns them. It is a `Comparison` with a run for each round.

    Attributes:
        same_answers: Whether the models gave the same answers on the same frames, or `None` if
            that could not be told. `results` has it in words.
        lines: The statements whose cost changed most. Each has its `code`, its place in `a` and
            in `b`, and its `a_ms` and `b_ms`, for a frame or for what else was counted.

    Example:
        >>> loop = "import time\\ndef frame(): time.sleep({})"
        >>> _ = open("a.py", "w").write(loop.format(0.05))
        >>> _ = open("b.py", "w").write(loop.format(0.01))
        >>> pk.compare("a.py:frame", "b.py:frame", seconds=0.3).verdict
        'faster'
    """

    same_answers: bool | None = None
    lines: Sequence[Mapping[str, Any]] = ()
    _counted: str = FRAMES
    _answers: str = ""
    _whole: stats.Ratio | None = None
    _differences: Sequence[Difference] = ()
    _notes: Sequence[str] = ()

    @property
    def differences(self) -> list[Difference]:
        return list(self._differences)

    @property
    def results(self) -> str:
        return self._answers

    @property
    def _measure(self) -> str:
        return _SPEED[self._counted]

    @property
    def _catch(self) -> str:
        catches = ["its models' answers differ"] if self.same_answers is False else []
        if self.verdict == "faster" and self._whole and self._whole.outcome() == "refuted":
            catches.append("its whole run is slower")
        return f", but {' and '.join(catches)}" if catches else ""

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            **super().summary(),
            "counted": self._counted,
            "whole_run_ratio": self._whole and self._whole.value,
            "same_answers": self.same_answers,
            "lines": self.lines,
            "notes": self._notes,
        }

    def _tables(self) -> list[Table]:
        rates = [mean_fps(self.a), mean_fps(self.b)]
        row = (f"{self._counted.capitalize()} a second", *rates)
        if self._counted == WHOLE:
            row = ("Seconds", *(1 / rate for rate in rates))
        notes = [self.method, self.results, *self._notes]
        if self._whole and self._counted != WHOLE:
            notes.append(f"From start to end, B has {self._whole.times('the speed')}.")
        header = ("", f"A: {self.a[0].name}", f"B: {self.b[0].name}")
        tables = [Table(self.headline, [row], header, notes)]
        if self.lines:
            rows = [
                (line["a_ms"], line["b_ms"], line["a"], line["b"], shortened(line["code"], 60))
                for line in self.lines
            ]
            header_of_lines = ("A ms", "B ms", "In A", "In B", "Statement")
            tables.append(Table("Lines that changed in cost", rows, header_of_lines))
        facts = [(what, *values) for what, values in self.differences]
        return [*tables, Table("What differs", facts, ("", "A", "B"))] if facts else tables


class _Side(Candidate):
    """A script, and what each of its rounds showed."""

    def __init__(self, script: Script, seconds: float) -> None:
        super().__init__(lambda: Run(script.name, Config()))
        self.script, self.seconds = script, seconds
        self.seen: list[Attribution] = []

    def measure_round(self) -> None:
        recording = record(self.script, self.seconds, quiet=True)
        self.seen.append(Attribution(_checked(self.script, recording)))

    def rates(self, counted: str, rounds: int) -> list[float]:
        return [_rate(seen, counted) for seen in self.seen[:rounds]]


def compare_scripts(a: Script, b: Script, seconds: float, on_progress: Listener) -> Comparison:
    on_progress(Progress("Running each script once, for its answers", 0, MIN_ROUNDS + 1))
    sameness = _answers_of(a, b, seconds)
    sides, began = [_Side(a, seconds), _Side(b, seconds)], time.monotonic()

    def go_on(alive: list[_Side], done: int) -> list[_Side]:
        if not done:
            return alive
        clear = _is_clear(_ratio(sides, _what_to_count(sides), done))
        enough = done >= MIN_ROUNDS and (clear or time.monotonic() > began + PATIENCE_S)
        return [] if enough or done == MAX_ROUNDS else alive

    def tell(done: float) -> None:
        total = max(MIN_ROUNDS, int(done) + 1) + 1
        on_progress(Progress("Running both scripts, in rounds", done + 1, total))

    outcome = interleave(sides, go_on, tell)
    if not outcome.rounds:
        outcome.check()
    result = _judge(sides, outcome.rounds, sameness)
    return dataclasses.replace(result, status="interrupted") if outcome.interrupted else result


def _is_clear(ratio: stats.Ratio) -> bool:
    """A large gain needs no narrow interval."""
    return stats.settled(*ratio) or ratio.margin < abs(math.log(ratio.value)) / 3


def _checked(script: Script, recording: Recording) -> Recording:
    if recording.status == "interrupted":
        raise KeyboardInterrupt
    if recording.failed_at_the_end:
        recording.notes.append(f"{script.name}: {ending(recording)}")
    elif recording.status not in ("ok", "limit"):
        raise PerfkitError(" ".join([f"{script.name}: {ending(recording)}", *recording.notes]))
    return recording


def _answers_of(a: Script, b: Script, seconds: float) -> Sameness:
    """From runs of their own, since saving the outputs takes time."""
    with recorded(a, seconds, quiet=True, answers=True) as before:
        _checked(a, before)
        with recorded(b, seconds, quiet=True, answers=True) as after:
            same, text = same_answers(before, _checked(b, after))
    if same:
        text += " What the scripts do with those outputs is not checked."
    return Sameness(same, text)


def _what_to_count(sides: Sequence[_Side]) -> str:
    """The rate of the loops, if they count the same thing. One may skip, tile or batch frames."""
    every = [seen for side in sides for seen in side.seen]
    pair = [side.seen[0] for side in sides]
    finished = all(seen.recording.status == "ok" for seen in every)

    def totals_match(total: Any) -> bool:
        low, high = sorted(map(total, pair))
        return not finished or low >= 0.95 * high

    if all(seen.fps for seen in every):
        if all(side.script.function for side in sides):
            return CALLS
        seeks = any(entry.activity == "seek" for seen in every for entry in seen.ledger.spent)
        by_reads = all(seen.counted == "read" for seen in every)
        if by_reads and totals_match(lambda s: len(s.recording.reads)) and (finished or not seeks):
            return FRAMES
        inferring = all(seen.steady(seen.calls) for seen in every)
        if inferring and totals_match(lambda seen: sum(call.frames for call in seen.calls)):
            return INFERENCES
    if not finished:
        raise PerfkitError(
            "The scripts have no loop over frames that can be compared, and one did not end within "
            f"{sides[0].seconds:g} s. Give more seconds."
        )
    return WHOLE


def _rate(seen: Attribution, counted: str) -> float:
    if counted == WHOLE:
        return 1 / seen.recording.seconds
    if counted == CALLS:
        rounds = seen.recording.rounds
        return (len(rounds) - 2) / (rounds[-1] - rounds[1])
    if counted == INFERENCES:
        inputs = sum(call.frames for call in seen.steady(seen.calls))
        return seen.done * inputs / seen.ledger.seconds
    return seen.fps or 0.0


def _ratio(sides: Sequence[_Side], counted: str, rounds: int) -> stats.Ratio:
    before, after = (side.rates(counted, rounds) for side in sides)
    return stats.paired_ratio(after, before)


def _judge(sides: Sequence[_Side], rounds: int, sameness: Sameness) -> ScriptComparison:
    counted = _what_to_count(sides)
    recordings = [seen.recording for side in sides for seen in side.seen]
    finished = all(recording.status == "ok" for recording in recordings)
    method = (
        f"Each script ran {rounds + 1} times: once for its answers, and then in shuffled rounds."
    )
    if any(recording.status == "limit" for recording in recordings):
        method += f" A run was stopped after {sides[0].seconds:g} s."
    contention = Contention.mean(recording.contention for recording in recordings)
    notes = [contention.warning] if contention and contention.warning else []
    notes += [f"In {side.script.name}: {PILES_UP}" for side in sides if side.seen[0].done < 1]
    a, b = (
        tuple(Run(s.script.name, Config(), reported={"fps": r}) for r in s.rates(counted, rounds))
        for s in sides
    )
    return ScriptComparison(
        a,
        b,
        *_ratio(sides, counted, rounds),
        method,
        same_answers=sameness.same,
        lines=_changed_lines(sides, counted),
        _counted=counted,
        _answers=sameness.text,
        _whole=_ratio(sides, WHOLE, rounds) if finished else None,
        _differences=_differences(*(side.seen[0] for side in sides)),
        _notes=[*notes, *dict.fromkeys(note for each in recordings for note in each.notes)],
    )


def _changed_lines(sides: Sequence[_Side], counted: str) -> list[dict[str, Any]]:
    """A statement is known by its text, since editing a script moves its lines."""
    (before, in_a), (after, in_b) = (_costs(side.seen, counted) for side in sides)
    least = SMALLEST_CHANGE * max(sum(before.values()), sum(after.values()))
    change = {code: abs(before[code] - after[code]) for code in before | after}
    return [
        {
            "code": code,
            "a": in_a.get(code),
            "b": in_b.get(code),
            "a_ms": before[code],
            "b_ms": after[code],
        }
        for code in sorted(change, key=change.__getitem__, reverse=True)[:SHOWN_LINES]
        if change[code] >= least
    ]


def _costs(rounds: Sequence[Attribution], counted: str) -> tuple[dict[str, float], dict[str, str]]:
    """By statement, its mean milliseconds and its place."""
    ms: dict[str, float] = defaultdict(float)
    places = {}
    for seen in rounds:
        whole = seen.recording.start, seen.recording.end
        ledger = seen.ledger_of(*whole) if counted == WHOLE else seen.ledger
        for entry, place in places_of(seen, ledger.blamed).items():
            if place:
                share = ledger.share(ledger.blamed[entry])
                code = seen.statement(place) or str(place)
                ms[code] += 1e3 * share / _rate(seen, counted) / len(rounds)
                places[code] = str(place)
    return ms, places


def _differences(a: Attribution, b: Attribution) -> list[Difference]:
    def listed(seen: Attribution, fact: str) -> str:
        models = seen.recording.models.values()
        return ", ".join(str(facts.get(fact) or "not known") for facts in models)

    return [
        ("model" if fact == "name" else fact, (listed(a, fact), listed(b, fact)))
        for fact in ("name", "runtime", "device", "hint", "precision")
        if listed(a, fact) != listed(b, fact)
    ]
