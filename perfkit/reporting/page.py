"""`report`: results and notebooks into one HTML file."""

import base64
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.axes import Axes

import perfkit
from perfkit import storage
from perfkit.comparison.verdicts import Comparison
from perfkit.diagnosis.findings import Diagnosis, Finding
from perfkit.environments.outcome import Versions
from perfkit.errors import ConfigError, VideoError
from perfkit.plots import look
from perfkit.reporting.privacy import scrub
from perfkit.results.cameras import Capacity
from perfkit.results.folder import FolderRun
from perfkit.results.inventory import Devices
from perfkit.results.launches import Launches
from perfkit.results.layers import Profile
from perfkit.results.opening import open_record
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.results.trace import Trace
from perfkit.results.views import machine_table
from perfkit.tables import Table, Tabular
from perfkit.tuning.outcome import Tuning
from perfkit.video.encoding import CONTAINERS
from perfkit.video.previews import preview

MOST_DETAILED, MOST_PLAYERS = 24, 4


def report(
    items: Any, out: storage.PathLike, *, title: str | None = None, overwrite: bool = False
) -> Path:
    """Write one HTML file that works offline, without home folders or user names.

    `items` is a run, a sweep, any other result, the path of a saved run or of a notebook, or a
    list of these. Runs that follow one another are compared in one table.
    """
    listed = list(items) if _is_list(items) else [items]
    if not listed:
        raise ConfigError("There is nothing to report. Pass runs, or paths of runs or notebooks.")
    sources = [item for item in listed if isinstance(item, str | os.PathLike)]
    target = check_target(out, overwrite, sources)
    return storage.write_text(target, render(listed, target.parent, title), overwrite)


def check_target(path: storage.PathLike, overwrite: bool, sources: Iterable[Any] = ()) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError("The page's name comes second, as in report(runs, 'page.html').")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"Cannot write a report as {path}: expected a name that ends in .html.")
    return storage.check_output(path, overwrite, keep=sources)


def render(items: Iterable[Any], folder: Path, title: str | None = None) -> str:
    sections, headings, style = [], [], ""
    for item in _grouped(items):
        if isinstance(item, Path):
            from perfkit.reporting import notebooks

            heading, body = notebooks.render(item, folder)
            headings.append(heading)
            sections.append({"heading": None, "blocks": [Markup(body)]})
            style = notebooks.code_style()
        else:
            sections.append(section(item, folder))
    own_heading = headings[0] if headings and sections[0]["heading"] is None else None
    loader = jinja2.PackageLoader("perfkit.reporting", ".")
    page = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    return scrub(
        page.render(
            title=title or own_heading or "perfkit report",
            show_title=bool(title or not own_heading),
            sections=sections,
            code_style=Markup(style),
            version=perfkit.__version__,
        )
    )


def _is_list(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str | Tabular)


def _grouped(items: Iterable[Any]) -> Iterator[Any]:
    loose: list[Run] = []
    for item in [*map(_loaded, items), None]:
        if isinstance(item, Run):
            loose.append(item)
            continue
        if loose:
            yield Runs(loose) if len(loose) > 1 else loose[0]
            loose = []
        if item is not None:
            yield item


def _loaded(item: Any) -> Any:
    if isinstance(item, str | os.PathLike):
        return (
            storage.absolute(item) if Path(item).suffix.lower() == ".ipynb" else open_record(item)
        )
    if not isinstance(item, Tabular):
        raise ConfigError(
            f"A {type(item).__name__} cannot go in a report. Expected a perfkit result, or the "
            "path of a saved run or a notebook."
        )
    return item


def section(item: Tabular, folder: Path) -> dict[str, Any]:
    blocks = [Markup(item._repr_html_())]
    heading = type(item).__name__
    if isinstance(item, Run):
        heading = f"{item.name} on {item.video.name}" if item.video else item.name
        blocks = _run(item, folder)
    elif isinstance(item, Runs):
        heading, blocks = "Side by side", blocks + _comparison(item, folder)
    elif isinstance(item, Capacity):
        heading = "How many cameras"
        blocks += [figure(item.plot)] if item.trials else []
    elif isinstance(item, FolderRun):
        heading = "A folder of videos"
    elif isinstance(item, Launches):
        heading, blocks = "The compile cache", [*blocks, figure(item.plot)]
    elif isinstance(item, Devices):
        heading = "This machine"
        blocks += [_fold(f"{d.name} in detail", [Markup(d._repr_html_())]) for d in item]
    elif isinstance(item, Diagnosis):
        heading, blocks = "Why it is not faster", _diagnosis(item)
    elif isinstance(item, Trace):
        blocks += [figure(partial(item.plot, kind)) for kind in ("graph", "timeline")]
    elif isinstance(item, Versions):
        if any(run.fps for run in item.runs):
            blocks.append(figure(item.plot))
    elif isinstance(item, Comparison | Profile | Finding):
        if getattr(item, "picture", True):
            blocks.append(figure(lambda ax: item.plot(ax=ax)))
    elif isinstance(item, Tuning):
        heading, blocks = (
            "The fastest configuration",
            [*blocks, figure(lambda ax: item.plot(ax=ax))],
        )
        if item.winner:
            blocks.append(_fold("Plain code", [Markup("<pre>{}</pre>").format(item.code())]))
    blocks += [Markup(machine_table(run, folded=True).to_html()) for run in _measured_by(item)]
    return {"heading": heading, "blocks": blocks}


def _measured_by(item: Tabular) -> list[Run]:
    """The runs that say where a result was measured, if its own tables do not."""
    runs: list[Run | None] = []
    if isinstance(item, Comparison):
        runs = [item.a[0], item.b[0]]
    elif isinstance(item, Tuning):
        runs = [item.winner or item.runs[0]]
    elif isinstance(item, Diagnosis):
        runs = [item.run]
    elif isinstance(item, Launches):
        runs = [item.cold[0]]
    return [run for run in runs if run and run.environment]


def _diagnosis(diagnosis: Diagnosis) -> list[Markup]:
    """Each finding with its picture under it."""
    blocks = [Markup(table.to_html()) for table in diagnosis._tables()]
    for place, finding in enumerate(diagnosis.findings, start=1):
        if finding.picture:
            blocks[place] += figure(finding.plot)
    return blocks


def _comparison(runs: Runs, folder: Path) -> list[Markup]:
    blocks = []
    if any(run.fps for run in runs):
        blocks.append(figure(lambda ax: runs.plot("fps", ax)))
    if len(timed := [run for run in runs if run.latency_ms.p50]) > 1:
        kind = "load" if all(run.load for run in timed) else "tradeoff"
        blocks.append(figure(lambda ax: runs.plot(kind, ax)))
    for index, (label, run) in enumerate(zip(runs.labels, runs, strict=True)):
        details = _run(run, folder) if index < MOST_DETAILED else [Markup(run._repr_html_())]
        blocks.append(_fold(f"{label} in detail", details, opened=bool(run.video)))
    return blocks


def _run(run: Run, folder: Path) -> list[Markup]:
    blocks = [Markup(run._repr_html_())]
    if run.video:
        blocks[:0] = [_player(Path(out), folder) for out in run.video.outs[:MOST_PLAYERS]]
    if any(samples.count for samples in run.rounds):
        kinds: tuple[str, ...] = ("latency", "distribution")
        kinds = ("stages", "timeline", "latency") if run.video else kinds
        if run.readings:
            kinds = tuple("monitor" if kind == "latency" else kind for kind in kinds)
        blocks += [figure(partial(run.plot, kind)) for kind in kinds]
    return blocks


def _player(video: Path, folder: Path) -> Markup:
    # A run that was shared may have come with its video, in the same folder.
    for candidate in (video, folder / video.name):
        try:
            shown = preview(candidate, height=576)
        except VideoError:
            continue
        if candidate.suffix.lower() in CONTAINERS:
            return Markup(shown.to_html(folder))
        return _image("jpeg", shown.poster, candidate.name)
    return Markup(Table("", notes=[f"The video {video.name} is no longer there."]).to_html())


def figure(draw: Callable[[Axes], Axes]) -> Markup:
    titles: list[str] = []
    picture = look.png(lambda ax: titles.append(draw(ax).get_title("left")))
    return _image("png", picture, titles[0])


def _image(kind: str, data: bytes, alt: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(alt, kind, encoded)


def _fold(summary: str, blocks: list[Markup], opened: bool = False) -> Markup:
    fold = Markup("<details{}><summary>{}</summary>{}</details>")
    return fold.format(" open" * opened, summary, Markup("").join(blocks))
