"""What `diagnose` returns for a script: its speed, its annotated source, and the waterfall."""

import html
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perfkit.experiments.diagnose.result import Diagnosis
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.recording import Place
from perfkit.results.chart import Chart
from perfkit.results.run import Run
from perfkit.tables import Block, Code, Plot, Table, number, readable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WHOLE_FILE_LINES, CONTEXT_LINES, WATERFALL_STEPS = 70, 2, 4
_KINDS = {"infer": "model", "wait": "model", "idle": "waits", "camera": "waits"}


@dataclass(frozen=True, repr=False)
class ScriptDiagnosis(Diagnosis):
    """Why a script is slow. It is a `Diagnosis` whose findings have a `file` and a `line`.

    Attributes:
        frames: The frames that its model inferred.
        fps: Frames a second in the steady state, or `None` if it had no loop.
        model_fps: What that would be if only the model took time.
        startup_s: The seconds until its first result.
        models: For each model: `name`, `file`, `runtime`, `device`, `hint`, `precision`, `calls`.
        lines: For each line that took time: `file`, `line`, `ms_per_frame`, `model_ms_per_frame`,
            `waiting_ms_per_frame`, and `once_ms` outside the loop.
        alone: The fastest run of the model's file alone, if the file is known.

    Example:
        >>> _ = open("app.py", "w").write("import time\\ntime.sleep(1)")
        >>> pk.diagnose("app.py").findings[0].line
        2
    """

    frames: int = 0
    fps: float | None = None
    model_fps: float | None = None
    startup_s: float | None = None
    models: Sequence[Mapping[str, Any]] = ()
    lines: Sequence[Mapping[str, Any]] = ()
    alone: Run | None = None
    _ending: str = ""  # How the script ended, if not as it should.
    _startup: Mapping[str, float] = field(default_factory=dict)
    _headroom: str = ""
    _listings: Mapping[str, str] = field(default_factory=dict)
    _waterfall: Chart | None = None

    @property
    def verdict(self) -> str:
        words = [self._ending]
        if self.fps and self.model_fps:
            words.append(
                f"It does {number(self.fps)} FPS, and its model could do {number(self.model_fps)}."
            )
        elif self.fps:
            words.append(f"It makes {number(self.fps)} calls a second.")
        if not self.models:
            words.append("No inference was seen.")
        named = [
            f"{Place(each.file, each.line or 0)} ({each.stage})" if each.file else each.cause
            for each in self.findings
        ]
        if named or self["slow-line"].status == "clear":
            words.append(f"Found: {', '.join(named)}." if named else "No line stands out.")
        return " ".join(filter(None, words))

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        first = self.models[0] if self.models else {}
        own = ("frames", "fps", "model_fps", "startup_s", "models", "lines")
        return {
            **super().summary(),
            **{name: getattr(self, name) for name in own},
            **{name: first.get(name) for name in ("runtime", "device", "hint", "precision")},
            "startup": self._startup,
            "alone": self.alone and {"config": self.alone.config.to_dict(), **self.alone.summary()},
            "headroom": self._headroom,
        }

    def _blocks(self) -> list[Block]:
        return self._parts([Plot(self.plot)] if self._waterfall else [])

    def _parts(self, waterfall: Sequence[Block]) -> list[Block]:
        title, *rest = super()._tables()
        parts: list[Block] = [title, *rest[: len(self.findings)]]
        for name, listing in self._listings.items():
            parts += [Table(name), Code(listing)]
        steps = ", ".join(f"{name} {number(value)} s" for name, value in self._startup.items())
        facts = [
            (
                "Start-up",
                self.startup_s and f"{number(self.startup_s)} s to the first result: {steps}",
            ),
            (
                "Steady state",
                self.fps and self.frames and f"{number(self.fps)} FPS; {self.frames} frames in all",
            ),
            ("A faster model?", self._headroom),
        ]
        keys = ("name", "runtime", "device", "hint", "precision", "calls")
        rows = [[model[key] or "not known" for key in keys] for model in self.models]
        header = ("Model", "Runtime", "Ran on", "Hint", "Precision", "Calls")
        if rows:
            parts += [Table("What ran", rows, header), Table("", [row for row in facts if row[1]])]
        others = rest[len(self.findings) :] if len(self.checks) > len(self.findings) + 1 else []
        return [*parts, *waterfall, *others]

    def _with_waterfall_as_table(self) -> list[Block]:
        if not self._waterfall:
            return self._parts([])
        rows = list(zip(*self._waterfall.series[""], strict=True))
        return self._parts([Table(self._waterfall.title, rows, ("After", "FPS"))])

    def _tables(self) -> list[Table]:
        return [part for part in self._with_waterfall_as_table() if isinstance(part, Table)]

    def __repr__(self) -> str:
        parts = self._with_waterfall_as_table()
        return "\n\n".join(p.to_text() if isinstance(p, Table) else readable(p.text) for p in parts)  # type: ignore[union-attr]

    def _repr_html_(self) -> str:
        code = '<pre class="tex2jax_ignore mathjax_ignore" style="white-space:pre">{}</pre>'
        return "".join(
            p.to_html(plain=True)
            if isinstance(p, Table)
            else code.format(html.escape(readable(p.text)))  # type: ignore[union-attr]
            for p in self._with_waterfall_as_table()
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the waterfall from the model's FPS down to the program's.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        return self._waterfall.plot(ax) if self._waterfall else super().plot(ax)


def lines_of(seen: Attribution) -> list[dict[str, Any]]:
    rows = []
    for place, time in sorted(seen.lines.items()):
        kinds: Counter[str] = Counter()
        for activity, seconds in time.steady.items():
            kinds[_KINDS.get(activity, "own")] += (
                1e3 * seen.share(seconds) * seen.seconds / seen.frames
            )  # type: ignore[assignment]
        row = {"ms_per_frame": kinds["own"], "model_ms_per_frame": kinds["model"]}
        row |= {"waiting_ms_per_frame": kinds["waits"], "once_ms": 1e3 * time.once}  # type: ignore[dict-item]
        if any(row.values()):
            rows.append({**place._asdict(), **{name: float(ms) for name, ms in row.items()}})
    return rows


def listings(seen: Attribution, marked: set[Place], folder: str) -> dict[str, str]:
    """Each file with milliseconds beside its lines. A long one shows only what took time."""
    timed = {Place(row["file"], row["line"]): row for row in lines_of(seen)}
    columns = {
        "ms_per_frame": "own",
        "model_ms_per_frame": "model",
        "waiting_ms_per_frame": "waits",
    }
    columns = {key: name for key, name in columns.items() if any(r[key] for r in timed.values())}
    title = "ms a frame, and once outside the loop" if columns else "ms"
    columns["once_ms"], found = "once", {}
    for file in dict.fromkeys(place.file for place in timed):
        source, own = seen.sources[file].lines, [at.line for at in timed if at.file == file]
        rows, previous = ["".join(f"{name:>7}" for name in columns.values())], 0
        for line, text in enumerate(source, 1):
            if len(source) <= WHOLE_FILE_LINES or any(abs(line - n) <= CONTEXT_LINES for n in own):
                row = timed.get(Place(file, line), {})
                values = ((row.get(key, 0), 0 if key == "once_ms" else 1) for key in columns)
                cells = "".join(
                    f"{v:7.{digits}f}" if v >= 0.05 else " " * 7 for v, digits in values
                )
                rows += [" " * len(cells) + "    ..."] * (line > previous + 1)
                mark, previous = ">" if Place(file, line) in marked else " ", line
                rows.append(f"{cells} {mark}{line:>4}  {text}".rstrip())
        inside = file.startswith(os.path.join(folder, ""))
        found[f"{os.path.relpath(file, folder) if inside else file}: {title}"] = "\n".join(rows)
    return found


def waterfall(seen: Attribution, named: Mapping[Place, float]) -> Chart | None:
    """`named` has the share of the steady state for lines that are findings."""
    share = seen.share(seen.totals["model"])
    if not seen.steady or not share:
        return None
    steps: Counter[str] = Counter()
    for (places, _), seconds in seen.blamed.items() if not named else ():
        steps[str(places[-1])] += seen.share(seconds)  # type: ignore[assignment]
    steps.update({str(place): cost for place, cost in named.items()})
    steps["waiting for the camera"] = seen.share(seen.totals["camera"])  # type: ignore[assignment]
    fps = seen.frames / seen.seconds
    levels = {"the model, as it is run": fps / share}
    for label, cost in steps.most_common(WATERFALL_STEPS):
        if cost >= 0.02:
            share = min(1.0, share + cost)
            levels[label] = fps / share
    levels |= {"all other lines": fps, "the program": fps}
    title, series = "From the model's FPS to the program's", (list(levels), list(levels.values()))
    return Chart(
        "waterfall", title, "frames a second", "", {"": series}, next(iter(steps.most_common(1)))[0]
    )
