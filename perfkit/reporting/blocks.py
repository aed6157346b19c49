"""The blocks of a page as HTML, for a report and for the explorer."""

import base64
from pathlib import Path

from markupsafe import Markup

from perfkit.errors import VideoError
from perfkit.results.answer import drawn
from perfkit.tables import Block, Code, Fold, Hotspot, Picture, Plot, Table, Video, readable
from perfkit.video.encoder import CONTAINERS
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
            return _player(Path(block.path), folder)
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


def _player(video: Path, folder: Path) -> Markup:
    # A run that was shared may have come with its video, in the same folder.
    for candidate in (video, folder / video.name):
        try:
            shown = preview_of(candidate, 10, 576)
        except VideoError:
            continue
        if candidate.suffix.lower() in CONTAINERS:
            return Markup(shown.to_html(folder))
        return _image("jpeg", shown.poster, candidate.name)
    return Markup(Table("", notes=[f"The video {video.name} is no longer there."]).to_html())


def _image(kind: str, data: bytes, alt: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(alt, kind, encoded)
