"""The controls that the chooser and the explorer share, and the models uploaded through them."""

import contextlib
import hashlib
import html
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import ipywidgets as w
from traitlets import TraitError

from perfkit import artifacts
from perfkit.config import Config
from perfkit.engine import decoder, storage
from perfkit.engine.errors import ConfigError, ModelError, PerfkitError
from perfkit.engine.sources import Source
from perfkit.footage import SAMPLE_VIDEO
from perfkit.models import files
from perfkit.models.catalog import CATALOG
from perfkit.models.load import is_remote, load_model
from perfkit.models.model import Model
from perfkit.paths import home, relative_url
from perfkit.runtimes.openvino.devices import preferred

MAX_SECONDS = 3600


def _is_upload(path: str) -> bool:
    return Path(path).is_relative_to(home() / "models" / "uploads")


class Uploads:
    """The files that have come so far for one model."""

    def __init__(self) -> None:
        self._waiting: dict[str, Any] = {}

    def add(self, uploads: Iterable[Any]) -> Path:
        """The model's file once it is whole. Until then, an error says what is missing."""
        new = {re.split(r"[/\\:]", upload["name"])[-1]: upload["content"] for upload in uploads}
        if len(_models_in(new)) > 1:
            raise ConfigError(f"Uploaded {', '.join(new)}; expected one model, with its weights.")
        replaced = _models_in(self._waiting) if _models_in(new) else []
        self._waiting = {k: v for k, v in self._waiting.items() if k not in replaced} | new
        if not (models := _models_in(self._waiting)):
            raise ConfigError(
                f"Got {', '.join(new)}. Now upload its model ({', '.join(files.SUFFIXES)})."
            )
        path = self._stored() / models[0]
        if missing := [file.name for file in files.weight_files(path) if not file.exists()]:
            raise ConfigError(f"Got {path.name}. Now upload its weights, {', '.join(missing)}.")
        self._waiting = {}
        return path

    def _stored(self) -> Path:
        def write(folder: Path) -> None:
            for name, content in self._waiting.items():
                (folder / name).write_bytes(content)

        key = sorted((n, hashlib.sha256(data).hexdigest()) for n, data in self._waiting.items())
        return artifacts.cached("uploads", key, write)


def _models_in(names: Iterable[str]) -> list[str]:
    return [name for name in names if Path(name).suffix.lower() in files.SUFFIXES]


def labelled(name: str, width: str = "230px") -> dict[str, Any]:
    layout = w.Layout(width=width, max_width="100%")
    return {"description": name, "style": {"description_width": "80px"}, "layout": layout}


def row(*children: Any) -> w.HBox:
    return w.HBox(children, layout=w.Layout(flex_flow="row wrap", align_items="center"))


def text(words: object, kind: str = "") -> str:
    """Anyone's words as HTML that shows them as they are."""
    return f'<span class="tex2jax_ignore mathjax_ignore {kind}">{html.escape(str(words))}</span>'


def default_seconds() -> float:
    """How long the course measures for. PERFKIT_SECONDS changes it for every chapter at once."""
    with contextlib.suppress(ValueError):
        seconds = float(os.environ.get("PERFKIT_SECONDS") or 4)
        if 0 < seconds < MAX_SECONDS:
            return seconds
    raise ConfigError("PERFKIT_SECONDS is set; expected a number of seconds, such as 0.5.")


def seconds_box(seconds: float) -> Any:
    return w.BoundedFloatText(seconds, min=0.01, max=MAX_SECONDS, **labelled("Seconds"))


def starting_device(device: str | None) -> str:
    """The one asked for, else the one that a run would choose."""
    return Config(device=device).device or preferred()[0]


def button(name: str, action: Callable[[], object], tooltip: str = "", width: str = "auto") -> Any:
    made = w.Button(description=name, tooltip=tooltip, layout=w.Layout(width=width))
    made.on_click(lambda _: action())
    return made


def link(path: Path) -> str:
    """A file that was written, as HTML that opens it. JupyterLab may not reach one elsewhere."""
    if not path.is_relative_to(Path.cwd()):
        return text(path.as_posix())
    name, address = relative_url(path, Path.cwd(), quoted=True), relative_url(path, Path.cwd())
    return f'<a class="perfkit-file" target="_blank" href="{address}">{text(name)}</a>'


def set_values(fields: Mapping[str, Any], model: "ModelBox", values: Mapping[str, Any]) -> None:
    """Set these controls, in the order of `fields`."""
    for name in (name for name in fields if name in values):
        if name == "model":
            model.source = values[name]
        else:
            with contextlib.suppress(TraitError):  # A device that is no longer there.
                value = values[name]
                fields[name].value = tuple(value) if isinstance(value, list) else value


def show(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def _path(typed: str) -> str:
    """Windows puts quotes around a path that is copied, and OpenCV does not know `~`."""
    return os.path.expanduser(typed.strip().strip("\"'"))


class ModelBox:
    """A catalog name, a path or an upload, and a shape if the model leaves it open.

    With `sized_by_video`, a super-resolution model needs no shape.
    """

    def __init__(self, model: Any, sized_by_video: bool = False) -> None:
        named = isinstance(model, str | os.PathLike)
        name = os.fspath(model) if named else f"{getattr(model, 'name', 'model')} (as passed in)"
        self._known: dict[str, Any] = {} if named else {name: model}  # By the name that is shown.
        self._sized_by_video = sized_by_video
        hint = "A catalog name, a path, or a Hugging Face name"
        self.field = w.Text(name, placeholder=hint, **labelled("Model", "464px"))
        self.shape = w.Text(**labelled("Shape", "464px"))
        self._menu = w.Dropdown(
            options=[("Catalog…", ""), *((n, n) for n in (*self._known, *CATALOG))],
            layout=w.Layout(width="120px"),
        )
        self._menu.observe(self._picked, "value")
        self._uploads = Uploads()
        self.upload = w.FileUpload(
            multiple=True, layout=w.Layout(width="106px"), tooltip="For IR, the .xml and the .bin"
        )
        self.upload.observe(self._uploaded, "value")
        self.problem = w.HTML()
        self.box = w.VBox([row(self.field, self._menu, self.upload), self.shape, self.problem])
        self.field.observe(self._changed, "value")
        self.shape.observe(self._check, "value")
        self._changed()

    @property
    def source(self) -> str:
        """What was chosen, as text that can be remembered."""
        known = self._known.get(self.field.value)
        return known if isinstance(known, str) else _path(self.field.value)

    @source.setter
    def source(self, source: str) -> None:
        if not _is_upload(source):
            self.field.value = source
            return
        name = f"{Path(source).name} (uploaded)"
        self._known[name] = source
        self.field.value = name
        self._changed()  # It may be another file of the same name.

    @property
    def name(self) -> str:
        shape = f", at {self.shape.value}" if self.shape.value else ""
        return Path(_path(self.field.value)).name + shape

    def named(self, source: str) -> Any:
        """The model that a `source` stands for, unread."""
        return self._known.get(source, source)

    @property
    def value(self) -> Model | str:
        """The model. One that cannot be used is an error."""
        chosen = self._known.get(self.field.value, self.source)
        if self.shape.value:
            return load_model(chosen, shape=self.shape.value.split(";"))
        self.local()
        return chosen

    def local(self) -> Model | None:
        """The model, unless it would have to be downloaded or traced."""
        chosen = self._known.get(self.field.value, self.source)
        if not chosen:
            raise ConfigError("No model is chosen. Type a path, or pick one from the catalog.")
        if isinstance(chosen, str):
            return None if is_remote(chosen) else load_model(chosen)
        return chosen if isinstance(chosen, Model) else None

    def _changed(self, _: Any = None) -> None:
        offer = ""
        with contextlib.suppress(PerfkitError):
            model = self.local()
            if model and not (self._sized_by_video and model.task):
                offer = _shape_to_offer(model)
        self.shape.value = offer
        show(self.shape, offer)
        self._check()

    def _check(self, _: Any = None) -> None:
        self.problem.value = _problem_with(lambda: self.value)

    def _picked(self, change: Any) -> None:
        if change.new:
            self.field.value, self._menu.value = change.new, ""

    def _uploaded(self, change: Any) -> None:
        uploads = change.new
        if isinstance(uploads, dict):  # As ipywidgets 7 gives them, which Colab has.
            uploads = [{"name": name, "content": each["content"]} for name, each in uploads.items()]
        if uploads:
            try:
                self.source = str(self._uploads.add(uploads))
            except PerfkitError as error:
                self.problem.value = text(error, "perfkit-error")
            self.upload.set_trait("value", type(self.upload.value)())


def _shape_to_offer(model: Model) -> str:
    try:
        model.fixed()
    except ModelError:
        ports = model._example().inputs
        names = [f"{port.name}=" if len(ports) > 1 else "" for port in ports]
        return "; ".join(n + p.shape_text.strip("[]") for n, p in zip(names, ports, strict=True))
    return ""


def video_of(typed: str) -> str:
    return _path(typed) or str(SAMPLE_VIDEO)


class VideoBox:
    def __init__(self, video: storage.PathLike | None) -> None:
        if not isinstance(video, str | os.PathLike | None):
            raise ConfigError(f"video is a {type(video).__name__}; expected a path.")
        own = video is not None and os.fspath(video) != os.fspath(SAMPLE_VIDEO)
        typed = os.fspath(video) if video and own else ""
        hint = "The sample clip, or type the path of your own"
        self.field = w.Text(typed, placeholder=hint, **labelled("Video", "464px"))
        self.problem = w.HTML()
        self.field.observe(self._check, "value")
        self._check()

    @property
    def source(self) -> str:
        return video_of(self.field.value)

    @property
    def value(self) -> str:
        """The video. A file that gives no frame is an error. A camera is not opened for this."""
        if not decoder.is_address_or_webcam(self.source):
            with contextlib.closing(Source(self.source)) as source:
                next(source.frames())
        return self.source

    def _check(self, _: Any = None) -> None:
        self.problem.value = _problem_with(lambda: self.value)


def _problem_with(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except PerfkitError as error:
        return text(error, "perfkit-error")
    return ""
