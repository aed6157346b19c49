"""What `diagnose` returns for a script: its speed, where its time goes, and its source."""

import html
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perfkit.engine.tables import Table, cell, number, readable
from perfkit.experiments.diagnose.diagnosis import (
    MIN_COST,
    SLOW_LINE,
    Diagnosis,
    Finding,
    tables_of,
)
from perfkit.experiments.diagnose.script import parts
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.recording import Place
from perfkit.results.in_words import Facts
from perfkit.results.page import Block, Chart, Code, Plot
from perfkit.results.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WHOLE_FILE_LINES, CONTEXT_LINES = 70, 1
WORTH_SHOWING = 0.01  # Of its column, for a line in a long file.
OWN, MODEL, WAITS, ONCE = "ms_per_frame", "model_ms_per_frame", "waiting_ms_per_frame", "once_ms"
CALLED = "called_ms_per_frame"
_COLUMNS = {OWN: "own", CALLED: "called", MODEL: "model", WAITS: "waits", ONCE: "once"}

SHARE_ROWS, WATERFALL_STEPS, SMALLEST_SHARE = 8, 4, 0.02
LIMIT = 0.5  # Models that take this share together are the limit.
WORTH_TUNING = 0.2
UNEXPLAINED = 0.25  # With this share that belongs to nobody, that is the verdict.
_WHAT_RAN = ("runtime", "device", "hint", "precision")
_COMMANDS = {
    "tune": "tune tries more settings, and checks their answers.",
    "export": "export writes a program that reads, infers and draws at the same time.",
}


def lines_of(seen: Attribution) -> list[dict[str, Any]]:
    """What each line took on any thread, whether or not that held the program up.

    A quick loop's time stands on its first line. Its own lines are too short to tell apart.
    """
    rows: dict[Place, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_COLUMNS, 0.0))
    for ledger in (seen.ledger, *seen.outside):
        places = parts.places_of(seen, ledger.spent)
        for entry, seconds in ledger.spent.items():
            place = places[entry]
            if not seconds or not place:
                continue
            if ledger is seen.ledger and seen.frames:
                column = WAITS if entry.activity in ("idle", "camera", "user") else OWN
                rows[place][MODEL if entry.model else column] += 1e3 * seconds / seen.frames
                for caller in set(seen.places(entry.stack)[:-1]) - {place} - seen.to_a_model:
                    rows[caller][CALLED] += 1e3 * seconds / seen.frames
            else:
                rows[place][ONCE] += 1e3 * seconds
    return [{**place._asdict(), **row} for place, row in sorted(rows.items())]


def listings(
    seen: Attribution, lines: Sequence[Mapping[str, Any]], marked: set[Place], folder: str
) -> dict[str, str]:
    """By title, each file that took time. A long one shows only the lines that did."""
    timed = {Place(row["file"], row["line"]): row for row in lines}
    columns = [key for key in _COLUMNS if key == ONCE or any(row[key] for row in lines)]
    frame_ms = 1e3 / seen.fps if seen.fps else 0.0
    whole_ms = 1e3 * seen.recording.seconds
    shown = marked | {
        place
        for place, row in timed.items()
        if row[OWN] + row[CALLED] + row[MODEL] + row[WAITS] > WORTH_SHOWING * frame_ms
        or row[ONCE] > WORTH_SHOWING * whole_ms
    }
    unit = f"ms for each {seen.unit}, and once outside the loop" if len(columns) > 1 else "ms"
    found = {}
    for file in sorted({place.file for place in shown}):
        source = seen.sources[file].lines
        wanted = [place.line for place in shown if place.file == file]
        rows, previous = ["".join(f"{_COLUMNS[key]:>7}" for key in columns)], 0
        for line, text in enumerate(source, 1):
            is_near = any(abs(line - each) <= CONTEXT_LINES for each in wanted)
            if len(source) > WHOLE_FILE_LINES and not is_near:
                continue
            cells = "".join(_cell(timed.get(Place(file, line), {}), key) for key in columns)
            if line > previous + 1:
                rows.append(" " * len(cells) + "    ...")
            previous = line
            mark = ">" if Place(file, line) in marked else " "
            rows.append(f"{cells} {mark}{line:>4}  {text}".rstrip())
        inside = file.startswith(os.path.join(folder, ""))
        found[f"{os.path.relpath(file, folder) if inside else file}: {unit}"] = "\n".join(rows)
    return found


def _cell(row: Mapping[str, Any], key: str) -> str:
    value, digits = row.get(key, 0), (0 if key == ONCE else 1)
    return f"{value:7.{digits}f}" if round(value, digits) else " " * 7


@dataclass(frozen=True, repr=False)
class ScriptDiagnosis(Diagnosis):
    """Why a script is slow. It is a `Diagnosis` whose findings have a `file` and a `line`.

    Attributes:
        frames: The frames that its first model inferred.
        fps: Frames a second in the steady state, or `None` if it had no loop. Where no frames are
            seen being read, it counts the first model's inputs.
        model_fps: What that would be if only the models took time.
        startup_s: The seconds until its first result.
        shares: The parts of its time, which add up to 1, the largest first. Each has a `stage`, a
            `share`, the name of its `model` if it is one, a `file`, a `line`, and whether it is
            `spread` over other lines too.
        models: For each model: `name`, `file`, `runtime`, `device`, `hint`, `precision`, `calls`,
            its `share`, the `ceiling` on what a faster one could gain, and `commands` to try.
        lines: For each line that took time: `file`, `line`, `ms_per_frame`, `model_ms_per_frame`,
            `waiting_ms_per_frame`, `called_ms_per_frame` in the script's own functions, and
            `once_ms` outside the steady state.
        alone: The fastest run of the costliest model's file alone, if the file is known.

    Example:
        >>> _ = open("app.py", "w").write("import time\\ntime.sleep(1)")
        >>> largest = pk.diagnose("app.py").shares[0]
        >>> largest["stage"], largest["line"]
        ('a pause', 2)
    """

    frames: int = 0
    fps: float | None = None
    model_fps: float | None = None
    startup_s: float | None = None
    models: Sequence[Mapping[str, Any]] = ()
    lines: Sequence[Mapping[str, Any]] = ()
    alone: Run | None = None
    shares: Sequence[Mapping[str, Any]] = ()
    _opening: str = ""  # A bad end, its speed, and a device that did not run.
    _outside: str = ""  # That its loop is a small part of its work.
    _unit: str = "frame"  # What `fps` counts.
    _paced_elsewhere: bool = False  # By another thread than the model's.
    _judged: bool = False  # It had a loop that ran for long enough.
    _startup: Mapping[str, float] = field(default_factory=dict)
    _headroom: str = ""
    _machine: str = ""
    _listings: Mapping[str, str] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        """A device that did not run comes first, and what happens only once comes last."""
        by_cost = super().findings
        return sorted(by_cost, key=lambda f: (not _is_a_device(f), f.cost_of == "that call"))

    @property
    def model_is_the_limit(self) -> bool:
        """Whether its models take at least half of the steady state."""
        return self._judged and self._share_of(parts.MODEL) >= LIMIT

    def _share_of(self, stage: parts.Stage) -> float:
        return sum(part["share"] for part in self.shares if part["stage"] == stage.name)

    @property
    def verdict(self) -> str:
        named = [
            f"{Place(each.file, each.line or 0)} ({each.stage})" if each.file else each.cause
            for each in self.findings
            if not _is_a_device(each)
        ]
        found = f"Found: {', '.join(named)}." if named else ""
        shares = self._where_the_time_goes
        if shares and self._outside:
            shares = f"In its loop, {shares[0].lower()}{shares[1:]}"
        return " ".join(filter(None, [self._opening, shares, self._outside, found]))

    @property
    def _where_the_time_goes(self) -> str:
        if not self.shares or (self.fps and not self._judged):
            return ""
        nobody, camera = self._share_of(parts.NOBODY), self._share_of(parts.CAMERA)
        if nobody >= UNEXPLAINED:
            return f"{nobody:.0%} of the time belongs to no line or model that could be seen."
        if camera >= MIN_COST and self.fps:
            waits = f"It waits for a camera or a stream {camera:.0%} of the time"
            return f"{waits}, so that sets its FPS."
        if self.model_is_the_limit:
            models = [part for part in self.shares if part["model"]]
            large = [part for part in models if part["share"] >= 0.05]
            each = ", and ".join(f"{part['model']} takes {part['share']:.0%}" for part in large)
            return f"The {'models are' if large[1:] else 'model is'} the limit: {each}."
        top = self.shares[0]
        of = "the time" if self.fps else "the whole run"
        words = f"The largest part is {_label(top)}, with {top['share']:.0%} of {of}"
        if self._paced_elsewhere and not top["model"]:
            words += ", on a thread that cannot keep up with the model"
        elif self.models and self.fps and not top["model"]:
            words += f"; inference takes {self._share_of(parts.MODEL):.0%}"
        return f"{words}."

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        first = self.models[0] if self.models else {}
        own = ("frames", "fps", "model_fps", "startup_s", "models", "lines", "shares")
        return {
            **super().summary(),
            **{name: getattr(self, name) for name in own},
            **{name: first.get(name) for name in _WHAT_RAN},
            "model_is_the_limit": self.model_is_the_limit,
            "startup": self._startup,
            "alone": self.alone and {"config": self.alone.config.to_dict(), **self.alone.summary()},
            "headroom": self._headroom,
        }

    def _facts(self) -> Facts:
        names = cell([model["name"] for model in self.models]) or "none was seen"
        ran = [cell([model[key] for key in _WHAT_RAN if model[key]]) for model in self.models]
        facts = {"Script": self.subject, "Model": names, "Machine": self._machine}
        return facts | ({"Settings": "; ".join(dict.fromkeys(ran))} if any(ran) else {})

    def _blocks(self) -> list[Block]:
        return [*self._parts(), *([Plot(self.plot)] if self._waterfall else [])]

    def _parts(self) -> list[Table | Code]:
        devices = tables_of(filter(_is_a_device, self.findings))
        lines = tables_of(each for each in self.findings if not _is_a_device(each))
        findings, headroom = [*lines, *self._remedy_parts()], self._headroom_parts()
        ranked = [*headroom, *findings] if self.model_is_the_limit else [*findings, *headroom]
        parts = [self._title(), *devices, *self._share_tables(), *ranked]
        for name, listing in self._listings.items():
            parts += [Table(name), Code(listing)]
        parts += self._model_tables()
        of_a_callable = any(check.cause not in (SLOW_LINE, "fallback") for check in self.checks)
        return [*parts, *self._other_checks()] if of_a_callable else parts

    def _remedy_parts(self) -> list[Table | Code]:
        commands = sorted({each.command for each in self.findings if each.command})
        title = "To test a remedy (it runs both scripts several times)"
        note = "MENDED is your mended copy of the script. For an imported file, copy the folder."
        return _with_commands(title, [note], commands)

    def _share_tables(self) -> list[Table]:
        large = [part for part in self.shares[:SHARE_ROWS] if part["share"] >= SMALLEST_SHARE]
        rows = [(_label(part), part["share"]) for part in large]
        left = sum(part["share"] for part in self.shares[len(large) :])
        if left >= 0.005:
            rows.append(("all the rest", left))
        if not self.fps:
            table = [(f"{share:.0%}", label) for label, share in rows]
            return [Table("Where the whole run goes", table, ("Share", "Part"))] if rows else []
        timed = [(f"{share:.0%}", 1e3 * share / self.fps, label) for label, share in rows]
        return [Table(f"What each {self._unit} waits for", timed, ("Share", "ms", "Part"))]

    def _headroom_parts(self) -> list[Table | Code]:
        if not self._headroom:
            return []
        large = [model for model in self.models if model["share"] >= WORTH_TUNING]
        large.sort(key=lambda model: -model["share"])
        unread = ", ".join(model["name"] for model in large if not model["commands"])
        notes = [self._headroom]
        if unread:
            notes.append(
                f"perfkit saw no file of {unread} that it can read. To tune or export a network, "
                "give perfkit its ONNX, OpenVINO IR or TFLite file."
            )
        commands = [command for model in large for command in model["commands"]]
        what = [words for name, words in _COMMANDS.items() if f"perfkit {name} " in str(commands)]
        next_steps = _with_commands("To try next", what, commands)
        return [Table("A faster model?", notes=notes), *next_steps]

    def _model_tables(self) -> list[Table]:
        rows = []
        for model in self.models:
            facts = [model[key] or "not known" for key in _WHAT_RAN]
            most = f"{model['ceiling']:.2f}×" if (model["ceiling"] or 20) < 20 else "over 20×"
            rows.append([model["name"], *facts, model["calls"], f"{model['share']:.0%}", most])
        header = ("Model", "Runtime", "Ran on", "Hint", "Precision", "Calls", "Share", "Ceiling")
        steps = ", ".join(f"{name} {number(value)} s" for name, value in self._startup.items())
        startup = f"Start-up: {number(self.startup_s)} s to the first result, with {steps}."
        return [Table("What ran", rows, header, [startup])] if rows else []

    def __repr__(self) -> str:
        parts = self._parts()
        return "\n\n".join(p.to_text() if isinstance(p, Table) else readable(p.text) for p in parts)

    def _repr_html_(self) -> str:
        code = '<pre class="tex2jax_ignore mathjax_ignore" style="white-space:pre">{}</pre>'
        return "".join(
            part.to_html(plain=True)
            if isinstance(part, Table)
            else code.format(html.escape(readable(part.text)))
            for part in self._parts()
        )

    @property
    def _waterfall(self) -> Chart | None:
        share = self._share_of(parts.MODEL)
        if not self.fps or not share or self._paced_elsewhere:
            return None
        others = [part for part in self.shares if not part["model"]]
        levels = {"the model, as it is run": self.fps / share}
        steps = [part for part in others[:WATERFALL_STEPS] if part["share"] >= SMALLEST_SHARE]
        for part in steps:
            share += part["share"]
            levels[_label(part)] = self.fps / share
        levels |= {"all other lines": self.fps, "the program": self.fps}
        series = {"": (list(levels), list(levels.values()))}
        title, worst = "From the model's FPS to the program's", _label(steps[0]) if steps else None
        return Chart("waterfall", title, f"{self._unit}s a second", "", series, worst)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the waterfall from the model's FPS down to the program's.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        return self._waterfall.plot(ax) if self._waterfall else super().plot(ax)


def _with_commands(title: str, notes: list[str], commands: list[str]) -> list[Table | Code]:
    return [Table(title, notes=notes), Code("\n".join(commands))] if commands else []


def _is_a_device(finding: Finding) -> bool:
    """Whether it is of a line that asked for a device that did not run."""
    return finding.cause != SLOW_LINE and bool(finding.file)


def _label(part: Mapping[str, Any]) -> str:
    what = f"the model {part['model']}" if part["model"] else part["stage"]
    if part["share"] < MIN_COST:  # It is too small to be called slow.
        what = what.replace("a slow ", "a ")
    more = " and other lines" if part["spread"] else ""
    return f"{what} at {Place(part['file'], part['line'])}{more}" if part["file"] else what
