"""`report`: results and notebooks into one HTML file."""

import base64
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.axes import Axes

import perfkit
from perfkit import storage
from perfkit.errors import ConfigError, VideoError
from perfkit.plots.style import png
from perfkit.reporting.redact import scrub
from perfkit.results.formats.detect import open_record
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.tables import Block, Code, Fold, Plot, Table, Tabular, Video
from perfkit.video.encoder import CONTAINERS
from perfkit.video.preview import preview


def report(
    items: Any, out: storage.PathLike, *, title: str | None = None, overwrite: bool = False
) -> Path:
    """Write results as one HTML page that works offline, without home folders or user names.

    Args:
        items: Any result, the path of a saved run or of a notebook, or a list of these. Runs that
            follow one another are compared in one table.
        out: A name that ends in .html.
        title: The heading of the page.
        overwrite: Replace an existing file.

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
            from perfkit.reporting import notebook

            heading, body = notebook.render(item, folder)
            headings.append(heading)
            sections.append({"heading": None, "blocks": [Markup(body)]})
            style = notebook.code_style()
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
    """A result's part of a page that lies in `folder`."""
    return {"heading": item._heading, "blocks": [_html(b, folder) for b in item._blocks()]}


def _html(block: Block, folder: Path) -> Markup:
    match block:
        case Table():
            return Markup(block.to_html())
        case Plot():
            return figure(lambda ax: block.draw(ax=ax))
        case Code():
            return Markup("<pre>{}</pre>").format(block.text)
        case Video():
            return _player(Path(block.path), folder)
        case Fold():
            inside = Markup("").join(_html(each, folder) for each in block.blocks)
            fold = Markup("<details{}><summary>{}</summary>{}</details>")
            return fold.format(" open" if block.opened else "", block.summary, inside)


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
    picture = png(lambda ax: titles.append(draw(ax).get_title("left")))
    return _image("png", picture, titles[0])


def _image(kind: str, data: bytes, alt: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(alt, kind, encoded)
