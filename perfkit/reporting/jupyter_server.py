"""What `perfkit lab` adds to the Jupyter server, so that saved and exported pages are whole."""

import contextlib
import json
from pathlib import Path
from typing import Any

import nh3

from perfkit import artifacts
from perfkit.paths import home

COPY = "perfkit_copy"  # In an output's metadata: the name of the snapshot that it shows.
_ATTRIBUTES = {
    **nh3.ALLOWED_ATTRIBUTES,
    "*": {"class", "id", "title", "style"},
    "video": {"src", "controls", "muted", "loop", "playsinline"},
}


def copy_file(name: str) -> Path:
    """Where a kernel keeps the latest MIME bundle of a widget's snapshot."""
    return home() / "notebooks" / "copies" / f"{artifacts.digest(name)}.json"


def refresh_copies(model: dict[str, Any], **_: Any) -> None:
    """Before a notebook is saved, bring its snapshots up to date.

    The kernel updates them in the page, but a page that was reloaded no longer hears of that.
    """
    notebook = model.get("content") if model.get("type") == "notebook" else None
    for cell in notebook["cells"] if notebook else ():
        for output in cell.get("outputs", ()):
            if name := output.get("metadata", {}).get(COPY):
                with contextlib.suppress(OSError, ValueError):
                    output["data"] = json.loads(copy_file(name).read_text("utf-8"))


def clean_html(html: object) -> str:
    """The sanitiser of Export as HTML. nbconvert's own turns even a paragraph into raw tags."""

    def embedded_media_only(tag: str, name: str, value: str) -> str | None:
        return None if name == "href" and "data:" in "".join(value.lower().split()) else value

    return nh3.clean(
        str(html),
        tags=nh3.ALLOWED_TAGS | {"video"},
        attributes=_ATTRIBUTES,
        attribute_filter=embedded_media_only,
        url_schemes=nh3.ALLOWED_URL_SCHEMES | {"data"},
        filter_style_properties={"text-align", "margin", "margin-top", "max-width"},
    )
