"""`report`: results and notebooks into one HTML file."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jinja2
import mistune
from markupsafe import Markup

import perfkit
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError
from perfkit.engine.tables import Tabular
from perfkit.progress import Listener, Progress, ignore_progress, progress_listener
from perfkit.redact import scrub
from perfkit.reporting import blocks
from perfkit.results.formats.logs import open_record
from perfkit.results.formats.run_json import load_answer
from perfkit.results.page import Answer, Block, Fold, Reportable, Video
from perfkit.results.run import Run
from perfkit.results.runs import Runs

OPENING_VIDEOS = 2  # The latest open the page. Any others stay with their runs.
_MARKDOWN = mistune.create_markdown(escape=True, plugins=["table", "strikethrough"])


def report(
    items: Any,
    out: storage.PathLike,
    *,
    title: str | None = None,
    intro: str | None = None,
    overwrite: bool = False,
    progress: bool | Listener = False,
) -> Path:
    """Write results as one HTML page that works offline, without home folders or user names.

    It opens with each answer, and the model, machine and settings that it holds for. The details
    fold below.

    Args:
        items: Any result, the path of a saved result or of a notebook, or a list of these. Runs
            that follow one another are compared in one table.
        out: A name that ends in .html.
        title: The heading of the page.
        intro: Your own words for the top of the page, in Markdown.
        overwrite: Replace an existing file.
        progress: `True` for a progress bar, or a function that is given each `Progress`.

    Returns:
        The path of the page.

    Example:
        >>> run = pk.benchmark("model.xml", max_frames=100)
        >>> pk.report(run, "page.html", title="My model").name
        'page.html'
    """
    listed = list(items) if _is_list(items) else [items]
    if not listed:
        raise ConfigError("There is nothing to report. Pass runs, or paths of runs or notebooks.")
    if not isinstance(intro, str | None):
        raise ConfigError(f"intro is a {type(intro).__name__}; expected text, in Markdown.")
    sources = [item for item in listed if isinstance(item, str | os.PathLike)]
    target = check_target(out, overwrite, sources)
    with progress_listener(progress) as on_progress:
        page = render(listed, target.parent, title, intro, on_progress)
    return storage.write_text(target, page, overwrite)


def check_target(path: storage.PathLike, overwrite: bool, sources: Iterable[Any] = ()) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError("The page's name comes second, as in report(runs, 'page.html').")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"Cannot write a report as {path}: expected a name that ends in .html.")
    return storage.check_output(path, overwrite, keep=sources)


def render(
    items: Iterable[Any],
    folder: Path,
    title: str | None = None,
    intro: str | None = None,
    on_progress: Listener = ignore_progress,
) -> str:
    sections: list[dict[str, Any]] = []
    headings, style = [], ""
    parts = [(item, [] if isinstance(item, Path) else item._blocks()) for item in _grouped(items)]
    videos = [video for _, inside in parts for video in _videos(inside)][-OPENING_VIDEOS:]
    done, total = itertools.count(), len(videos) + sum(len(inside) for _, inside in parts)

    def to_html(block: Block) -> Markup:
        on_progress(Progress("Drawing the report", next(done), total))
        return blocks.to_html(block, folder)

    for item, inside in parts:
        if isinstance(item, Path):
            heading, body = blocks.render(item, folder)
            headings.append(heading)
            sections.append({"heading": None, "blocks": [Markup(body)]})
            style = blocks.code_style()
        else:
            html = [to_html(block) for block in _without(videos, inside)]
            answer = {"heading": item._heading, "verdict": item._verdict, "facts": item._facts()}
            sections.append(answer | {"blocks": html})
    own_heading = headings[0] if headings and sections[0]["heading"] is None else None
    loader = jinja2.PackageLoader("perfkit.reporting", ".")
    page = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    return scrub(
        page.render(
            title=title or own_heading or "perfkit report",
            show_title=bool(title or not own_heading),
            sections=sections,
            intro=Markup(_MARKDOWN(intro or "")),
            videos=[to_html(video) for video in videos],
            style=Markup(blocks.STYLE + style),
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
        if Path(item).suffix.lower() == ".ipynb":
            return storage.absolute(item)
        record = open_record(item)
        saved = isinstance(record, Runs) and all(run.origin == "perfkit" for run in record)
        answer = load_answer(item) if saved else None
        if answer and not answer.facts:  # An older file does not say which run it is about.
            answer = dataclasses.replace(answer, facts=record._facts())
        return answer or record
    if not isinstance(item, Tabular):
        raise ConfigError(
            f"A {type(item).__name__} cannot go in a report. Expected a perfkit result, or the "
            "path of a saved run or a notebook."
        )
    if isinstance(item, Reportable):
        return item
    return Answer(type(item).__name__, "", item._tables())  # Such as a model or a prediction.


def _videos(inside: Iterable[Block]) -> Iterator[Video]:
    for block in inside:
        if isinstance(block, Video):
            yield block
        elif isinstance(block, Fold):
            yield from _videos(block.blocks)


def _without(videos: list[Video], inside: Iterable[Block]) -> list[Block]:
    return [
        Fold(block.summary, _without(videos, block.blocks)) if isinstance(block, Fold) else block
        for block in inside
        if block not in videos
    ]
