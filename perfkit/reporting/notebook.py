"""A notebook's cells and saved outputs as HTML. Nothing is executed."""

import logging
import re
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from perfkit import storage
from perfkit.errors import FileError, short_message

_NEEDS_A_KERNEL = ("application/vnd.jupyter.widget-view+json", "application/javascript")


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
    text = storage.read_text(path, "notebook")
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
            "Open it in JupyterLab "
            "and save it again."
        ) from error
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(r"^# (.+)", prose, re.MULTILINE)
    return heading and heading[1], _relink(body, path.parent, folder)


def _relink(body: str, origin: Path, folder: Path) -> str:
    """Links are written from the notebook's folder, and the page may lie in another."""
    return re.sub(
        r'<a href="(?![\w+.-]+:|[#/])([^"]+)"',
        lambda link: f'<a href="{storage.link(origin / link[1], folder, quoted=True)}"',
        body,
    )
