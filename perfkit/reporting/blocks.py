"""The blocks of a page, and a notebook's cells and saved outputs, as HTML. Nothing is executed."""

import base64
import dataclasses
import logging
import re
from pathlib import Path
from typing import Any

from markupsafe import Markup
from pygments.formatters import HtmlFormatter

from perfkit.engine.encoder import CONTAINERS
from perfkit.engine.errors import FileError, VideoError, short_message
from perfkit.engine.tables import Table, readable
from perfkit.paths import read_text, relative_url
from perfkit.results.page import Block, Code, Fold, Hotspot, Picture, Plot, Video, drawn
from perfkit.video.preview import preview_of

# Hovering is pure CSS, since a page runs no script.
STYLE = """
.perfkit-plot { position: relative; width: fit-content; max-width: 100%; margin: 8px 0; }
.perfkit-plot img { display: block; margin: 0; max-width: 100%; }
.perfkit-spot { position: absolute; border-radius: 7px; }
.perfkit-spot > span { display: none; position: absolute; z-index: 9; padding: 6px 9px;
  white-space: pre; font: 12px/1.35 system-ui, sans-serif; color: #fff; background: #1f2430;
  border: 1px solid #8a909c; border-radius: 5px; pointer-events: none; }
.perfkit-spot:hover, .perfkit-spot:focus { outline: 2px solid #8a909c; }
.perfkit-spot:hover > span, .perfkit-spot:focus > span { display: block; }
"""

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NEEDS_A_KERNEL = (WIDGET_VIEW, "application/javascript")


def to_html(block: Block, folder: Path) -> Markup:
    """A block's HTML, for a page that lies in `folder`."""
    match block:
        case Table():
            return Markup(block.to_html())
        case Plot():
            return to_html(drawn(block), folder)
        case Picture():
            image = _image("svg+xml", readable(block.svg).encode(), block.title)
            spots = Markup("").join(map(_hotspot, block.hotspots))
            classes = "perfkit-plot tex2jax_ignore mathjax_ignore"
            return Markup('<div class="{}">{}{}</div>').format(classes, image, spots)
        case Code():
            return Markup('<pre class="tex2jax_ignore mathjax_ignore">{}</pre>').format(block.text)
        case Video():
            return _player(block, folder)
        case Fold():
            inside = Markup("").join(to_html(each, folder) for each in block.blocks)
            fold = Markup("<details><summary>{}</summary>{}</details>")
            return fold.format(block.summary, inside)


def _hotspot(spot: Hotspot) -> Markup:
    place = f"left:{spot.left}%;top:{spot.top}%;width:{spot.width}%;height:{spot.height}%"
    # The text opens towards the middle, so that it stays on the picture.
    across = "right:50%" if spot.left + spot.width / 2 > 50 else "left:50%"
    down = "bottom:100%" if spot.top > 45 else "top:100%"
    html = '<span class="perfkit-spot" tabindex="0" style="{}"><span style="{};{}">{}</span></span>'
    return Markup(html).format(place, across, down, readable(spot.text))


def _player(block: Video, folder: Path) -> Markup:
    video = Path(block.path)
    # A run that was shared may have come with its video, in the same folder.
    for candidate in (video, folder / video.name):
        try:
            shown = preview_of(dataclasses.replace(block, path=str(candidate)), 10, 576)
        except VideoError:
            continue
        if candidate.suffix.lower() in CONTAINERS:
            return Markup(shown.to_html(folder))
        return _image("jpeg", shown.poster, candidate.name)
    return Markup(Table("", notes=[f"The video {video.name} is no longer there."]).to_html())


def _image(kind: str, data: bytes, alt: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(alt, kind, encoded)


def code_style() -> str:
    light, dark = (
        HtmlFormatter(style=style, nobackground=True).get_token_style_defs(".highlight")
        for style in ("default", "github-dark")
    )
    return (
        f"@media not (prefers-color-scheme: dark) {{{' '.join(light)}}}\n"
        f"@media (prefers-color-scheme: dark) {{{' '.join(dark)}}}"
    )


def render(path: Path, folder: Path) -> tuple[str | None, str]:
    """The notebook's first heading, and its HTML for a page that lies in `folder`."""
    import nbformat  # This takes seconds.
    from nbconvert import HTMLExporter

    text = read_text(path, "notebook")
    try:
        notebook: Any = nbformat.reads(text, as_version=4)
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                for kind in _NEEDS_A_KERNEL:  # What is left is the picture or table saved with it.
                    output.get("data", {}).pop(kind, None)
        exporter = HTMLExporter(
            template_name="basic",
            embed_images=True,
            exclude_anchor_links=True,
            exclude_input_prompt=True,
            exclude_output_prompt=True,
        )
        # It would complain of each plot's missing alt text.
        exporter.log = logging.Logger("nbconvert", logging.ERROR)
        body, _ = exporter.from_notebook_node(notebook, {"metadata": {"path": str(path.parent)}})
    except Exception as error:  # nbformat reports damage as whatever Python happened to raise.
        raise FileError(
            f"{path.name} is not a readable notebook ({short_message(error)}). "
            "Open it in JupyterLab and save it again."
        ) from error
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(r"^# (.+)", prose, re.MULTILINE)
    return heading and heading[1], _relink(body, path.parent, folder)


def _relink(body: str, origin: Path, folder: Path) -> str:
    """Links are written from the notebook's folder, and the page may lie in another."""
    return re.sub(
        r'<a href="(?![\w+.-]+:|[#/])([^"]+)"',
        lambda link: f'<a href="{relative_url(origin / link[1], folder, quoted=True)}"',
        body,
    )
