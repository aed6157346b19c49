"""`choose`: the cell that each chapter starts with."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import ipywidgets as w

from perfkit import runtimes
from perfkit.config import check_seconds
from perfkit.engine import storage
from perfkit.engine.decoder import is_address_or_webcam, name_of
from perfkit.engine.errors import FileError
from perfkit.engine.tables import Table
from perfkit.ipython import current_cell
from perfkit.models.catalog import CLASSIFIER, first_at_hand
from perfkit.models.load import ModelLike, is_remote, load_model
from perfkit.models.model import Model
from perfkit.paths import home
from perfkit.widgets import controls, needs
from perfkit.widgets.cell_state import CellState, choices, own_choices
from perfkit.widgets.needs import checked
from perfkit.widgets.snapshot import Bundle, Snapshot, of_tables

T = TypeVar("T")

CLIP_FRAMES_A_SECOND, MIN_CLIP_FRAMES = 25, 12  # For each of the chosen seconds, and at least.


class Choice:
    """The controls of `choose`. Each attribute is what its control shows at that moment.

    Reading a model or a video that cannot be used is an error.

    Attributes:
        device: A device's name.
        model: A catalog name, a path or a `Model`.
        video: A path.
        clip: The path of a short part of the video, from where the model first finds something.
        seconds: How long each measurement should last.

    Example:
        >>> pk.choose(seconds=2).seconds
        2.0
    """

    def __init__(
        self,
        model: Any,
        video: storage.PathLike | None,
        device: str | None,
        seconds: float,
        needed: Collection[str] = (),
    ) -> None:
        self._needed = needed
        self._found_out: dict[object, Any] = {}  # Of the choices so far, since it takes inference.
        found = runtimes.devices()
        device = controls.starting_device(device)
        options = list(dict.fromkeys([*(each.name for each in found._supported), "AUTO", device]))
        self._device = w.Dropdown(options=options, value=device, **controls.labelled("Device"))
        self._seconds = controls.seconds_box(seconds)
        self._model, self._video = controls.ModelBox(model), controls.VideoBox(video)
        self._fields = {
            "device": self._device,
            "seconds": self._seconds,
            "model": self._model.field,
            "shape": self._model.shape,
            "video": self._video.field,
        }
        self._defaults = self._values()
        self._state = CellState("choice")
        self._used: dict[str, dict[object, str]] = {}  # What each cell last read of each choice.
        self._uses_video = video is not None
        self._offered: dict[str, Any] = {}
        self._note = w.HTML()
        self._reset = controls.button("Reset", lambda: self._set(self._defaults))
        self._offer = controls.button("", lambda: self._set(self._offered))
        parts = [controls.row(self._device, self._seconds), self._model.box, self._video.field]
        parts += [self._video.problem, controls.row(self._note, self._reset, self._offer)]
        self._snapshot = Snapshot(parts, self._snapshot_bundles, self._state)
        self._set(own_choices(self._state.load(), self._defaults))
        for field in self._fields.values():
            field.observe(self._changed, "value")
        self._changed()

    @property
    def device(self) -> str:
        return self._use("Device", self._device.value)

    @property
    def model(self) -> Model | str:
        model = self._use("Model", self._model.value)
        local = self._model.local() if isinstance(model, str) else model
        if local and self._uses_video and not local.task:
            model = self._once(needs.read_by_trying, local, self._video.source) or model
        if set(self._needed) & set(needs.OF_THE_MODEL):
            self._once(needs.check_model, load_model(model), self._needed, self._device.value)
        return model

    @property
    def video(self) -> str:
        self._uses_video = True
        self._refresh()
        video = self._use("Video", self._video.value)
        if "video file" in self._needed:
            needs.check_video_file(video)
        if "objects" in self._needed:
            self._first_with_objects(video)
        return video

    @property
    def clip(self) -> str:
        video, count = self.video, max(MIN_CLIP_FRAMES, round(CLIP_FRAMES_A_SECOND * self.seconds))
        stem = "camera" if is_address_or_webcam(video) else Path(video).stem
        first = self._first_with_objects(video)
        path = self.output(f"{stem}-{count}-frames-from-{first}.mp4")  # Runs know it by its name.
        recipe = video, _changed_at(video)
        if self._found_out.get(path) != (recipe, _changed_at(path)):
            needs.cut(video, first, count, Path(path))
            self._found_out[path] = recipe, _changed_at(path)
        return path

    def output(self, name: str) -> str:
        """Name a file to write in the folder `output`, so that it harms no model or video in use.

        Args:
            name: Such as `boxes.mp4`.

        Returns:
            Its path. If the chosen model or video lies there, the name gets a number.
        """
        model, folder = self._model.local(), Path("output")
        files = model.files if model else ()
        chosen = [file.resolve() for file in (*files, Path(self._video.source))]
        folder.mkdir(exist_ok=True)
        path, number = folder / name, 1
        # An IR is several files of one stem, and a program is a folder with a model in it.
        while any(
            path.resolve() in file.parents or path.resolve().with_suffix("") == file.with_suffix("")
            for file in chosen
        ):
            number += 1
            path = (folder / name).with_stem(f"{Path(name).stem}-{number}")
        return path.as_posix()

    def _first_with_objects(self, video: str) -> int:
        model, is_needed = load_model(self.model), "objects" in self._needed
        return self._once(needs.first_with_objects, model, video, self._device.value, is_needed)

    def _once(self, function: Callable[..., T], model: Model, *arguments: Any) -> T:
        changed_at = _changed_at(self._video.source)
        key = function, model.hash, model.inputs, repr(model.task), changed_at, *arguments
        if key not in self._found_out:
            self._found_out[key] = function(model, *arguments)
        return self._found_out[key]

    @property
    def seconds(self) -> float:
        """How long each measurement should last."""
        return self._use("Seconds", self._seconds.value)

    def _values(self) -> dict[str, Any]:
        values = {name: field.value for name, field in self._fields.items()}
        return values | {"model": self._model.source}

    def _set(self, values: Mapping[str, Any]) -> None:
        controls.set_values(self._fields, self._model, values)

    def _own(self) -> dict[str, Any]:
        return {k: v for k, v in self._values().items() if v != self._defaults[k]}

    def _changed(self, _: Any = None) -> None:
        values, own, last = self._values(), self._own(), _last_choice()
        self._state.save(choices(values, self._defaults))
        mine = {}
        if os.path.exists(values["model"]) and not self._model.problem.value:
            mine = {"model": os.path.abspath(values["model"]), "shape": values["shape"]}
        elif "model" in own and is_remote(values["model"]):
            mine = {"model": values["model"], "shape": ""}
        if values["video"] and os.path.exists(self._video.source) and not self._video.problem.value:
            mine["video"] = os.path.abspath(self._video.source)
        if current_cell() and last | mine != last:
            with contextlib.suppress(FileError):  # It is only a convenience.
                storage.write_text(_last_choice_file(), json.dumps(last | mine), overwrite=True)
        self._offered = {
            name: value
            for name, value in last.items()
            if name not in mine and value != values[name] and (name != "video" or self._uses_video)
        }
        self._refresh()

    def _shown(self) -> dict[str, str]:
        shown = {"Device": self._device.value, "Model": self._model.name}
        if self._uses_video:
            shown["Video"] = name_of(self._video.source)
        return shown | {"Seconds": f"{self._seconds.value:g}"}

    def _use(self, name: str, value: T) -> T:
        used, cell, shown = self._used.setdefault(name, {}), current_cell(), self._shown()[name]
        if used.get(cell) != shown:
            used[cell] = shown
            self._refresh()
        return value

    def _refresh(self) -> None:
        own, shown = self._own(), self._shown()
        for name, field in self._fields.items():
            (field.add_class if name in own else field.remove_class)("perfkit-own")
        words = f"Your own {', '.join(own)}, kept for this notebook." if own else ""
        if any(set(used.values()) != {shown[name]} for name, used in self._used.items()):
            words += " Run the cells below again to use what is shown."
        self._note.value = words
        names = [Path(self._offered[k]).name for k in ("model", "video") if k in self._offered]
        self._offer.description = f"Use your last: {', '.join(names)}"
        controls.show(self._offer, names)
        controls.show(self._reset, own)
        controls.show(self._video.field, self._uses_video or "video" in own)
        self._snapshot.refresh()

    def _snapshot_bundles(self) -> list[Bundle]:
        rows = []
        for name, shown in self._shown().items():
            used = dict.fromkeys(self._used.get(name, {}).values())
            rows.append((name, ", and in other cells ".join(used) or shown))
        return [of_tables([Table("Choices (run this cell to change them)", rows)])]

    def _ipython_display_(self) -> None:
        self._snapshot.display()


def _changed_at(path: str) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _last_choice_file() -> Path:
    """The model and video that were last chosen in any notebook, which the next one offers."""
    return home() / "notebooks" / "last-choice.json"


def _last_choice() -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_last_choice_file().read_text("utf-8"))) if current_cell() else {}
    return {}


def choose(
    model: ModelLike = CLASSIFIER,
    video: storage.PathLike | None = None,
    device: str | None = None,
    seconds: float | None = None,
    *,
    fallback: str | None = None,
    needs: str | Collection[str] = (),
) -> Choice:
    """Show controls for a notebook's device, model, video and length of measurement.

    What the reader chooses is kept in the notebook, until they press Reset or edit the argument.

    Args:
        model: The model to start with.
        video: The video to start with. By default the sample clip, with its control hidden until
            a cell asks for the video.
        device: The device to start with. By default a GPU, or else the CPU.
        seconds: How long each measurement should last.
        fallback: The model to start with if `model` is a catalog name that cannot be downloaded.
        needs: What the notebook cannot do without: a `detector`, an `onnx` or `float` model,
            `one input`, a `video file`, `objects` in it, or an optional package such as `nncf`. A
            cell that asks for a model or a video that does not fit stops with one line.

    Returns:
        A `Choice`, which shows as the controls.

    Example:
        >>> choice = pk.choose("model.xml", device="CPU")
        >>> run = pk.benchmark(choice.model, device=choice.device, max_frames=10)
    """
    if fallback and isinstance(model, str):
        model, note = first_at_hand(model, fallback)
        if note:
            print(note)
    length = check_seconds("seconds", seconds) or controls.default_seconds()
    return Choice(model, video, device, length, checked(needs))
