"""The controls that the chooser and the explorer share."""

import hashlib
import html
import os
import re
from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit import artifacts, storage
from perfkit.config import Config
from perfkit.errors import ConfigError, PerfkitError
from perfkit.models import files
from perfkit.models.catalog import CATALOG
from perfkit.models.model import Model
from perfkit.video.source import SAMPLE_VIDEO


def labelled(name: str, width: str = "230px") -> dict[str, Any]:
    layout = w.Layout(width=width, max_width="100%")
    return {"description": name, "style": {"description_width": "72px"}, "layout": layout}


def row(*children: Any) -> w.HBox:
    return w.HBox(children, layout=w.Layout(flex_flow="row wrap", align_items="center"))


def text(words: object, kind: str = "") -> str:
    """Anyone's words as HTML that shows them as they are."""
    return f'<span class="tex2jax_ignore mathjax_ignore {kind}">{html.escape(str(words))}</span>'


def default_seconds() -> float:
    """How long the course measures for. PERFKIT_SECONDS changes it for every chapter at once."""
    try:
        if 0 < (seconds := float(os.environ.get("PERFKIT_SECONDS") or 4)) < 3600:
            return seconds
    except ValueError:
        pass
    raise ConfigError("PERFKIT_SECONDS is set; expected a number of seconds, such as 0.5.")


def starting_device(device: str | None, names: list[str]) -> str:
    """The one asked for, else a GPU, else the CPU. Many models do not compile on an NPU."""
    return Config(device=device).device or next((n for n in names if "GPU" in n), "CPU")


def _path(typed: str) -> str:
    return typed.strip().strip("\"'")  # Windows puts quotes around a path that is copied.


class ModelBox:
    """A catalog name, a path or an upload. A `Model` that was passed in is offered by its name."""

    def __init__(self, model: Any) -> None:
        named = isinstance(model, str | os.PathLike)
        name = os.fspath(model) if named else f"{getattr(model, 'name', 'model')} (as passed in)"
        self._objects: dict[str, Any] = {} if named else {name: model}
        hint = "A catalog name, a path, or hf:owner/repo/file"
        self.field = w.Text(name, placeholder=hint, **labelled("Model", "464px"))
        self._menu = w.Dropdown(
            options=[("Catalog…", ""), *((n, n) for n in (*self._objects, *CATALOG))],
            layout=w.Layout(width="120px"),
        )
        self._menu.observe(self._picked, "value")
        self.upload = w.FileUpload(
            multiple=True, layout=w.Layout(width="106px"), tooltip="For IR, pick the .xml and .bin"
        )
        self.upload.observe(self._uploaded, "value")
        self._problem = w.HTML()
        self.box = row(self.field, self._menu, self.upload, self._problem)

    @property
    def value(self) -> Model | str:
        return self._objects.get(self.field.value, _path(self.field.value))

    def _picked(self, change: Any) -> None:
        if change.new:
            self.field.value, self._menu.value = change.new, ""

    def _uploaded(self, change: Any) -> None:
        if not change.new:
            return
        try:
            self.field.value, self._problem.value = str(_keep(change.new)), ""
        except (PerfkitError, OSError) as error:
            self._problem.value = text(error, "perfkit-error")
        self.upload.value = ()


def _keep(uploads: Any) -> Path:
    names = [re.split(r"[/\\:]", upload["name"])[-1] for upload in uploads]
    models = [name for name in names if Path(name).suffix.lower() in files.SUFFIXES]
    if len(models) != 1:
        raise ConfigError(
            f"Uploaded {', '.join(names)}; expected one model ({', '.join(files.SUFFIXES)}), "
            "with its weights if they are in a file of their own."
        )
    contents = {name: upload["content"] for name, upload in zip(names, uploads, strict=True)}

    def write(folder: Path) -> None:
        for name, content in contents.items():
            (folder / name).write_bytes(content)

    key = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in contents.items())
    return artifacts.cached("uploads", key, write) / models[0]


class VideoBox:
    def __init__(self, video: storage.PathLike | None) -> None:
        if not isinstance(video, str | os.PathLike | None):
            raise ConfigError(f"video is a {type(video).__name__}; expected a path.")
        own = video is not None and os.fspath(video) != os.fspath(SAMPLE_VIDEO)
        typed = os.fspath(video) if video and own else ""
        hint = "The sample clip, or type the path of your own"
        self.field = w.Text(typed, placeholder=hint, **labelled("Video", "464px"))

    @property
    def value(self) -> str:
        return _path(self.field.value) or str(SAMPLE_VIDEO)
