"""`choose`: the cell that each chapter starts with."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import ipywidgets as w
from traitlets import TraitError

from perfkit import runtimes
from perfkit.config import check_seconds
from perfkit.engine import storage
from perfkit.engine.decoder import name_of
from perfkit.engine.errors import without_passwords
from perfkit.engine.tables import Table
from perfkit.ipython import current_cell
from perfkit.models.catalog import CLASSIFIER, first_at_hand
from perfkit.models.load import ModelLike, is_remote
from perfkit.models.model import Model
from perfkit.widgets import controls
from perfkit.widgets.snapshot import Bundle, Memory, Snapshot, of_tables

T = TypeVar("T")


class Choice:
    """The controls of `choose`. Each attribute is what its control shows at that moment.

    Reading a model or a video that cannot be used is an error.

    Attributes:
        device: A device's name.
        model: A catalog name, a path or a `Model`.
        video: A path.
        seconds: How long each measurement should last.

    Example:
        >>> pk.choose(seconds=2).seconds
        2.0
    """

    def __init__(
        self, model: Any, video: storage.PathLike | None, device: str | None, seconds: float
    ) -> None:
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
        self._memory, self._last = Memory("choice"), Memory("last-choice", shared=True)
        self._used: dict[str, dict[object, str]] = {}  # What each cell last read of each choice.
        self._uses_video = video is not None
        self._offered: dict[str, Any] = {}
        self._note = w.HTML()
        self._reset = controls.button("Reset", lambda: self._set(self._defaults))
        self._offer = controls.button("", lambda: self._set(self._offered))
        parts = [controls.row(self._device, self._seconds), self._model.box, self._video.field]
        parts += [self._video.problem, controls.row(self._note, self._reset, self._offer)]
        self._snapshot = Snapshot(parts, self._snapshot_bundles)
        self._restore()
        for field in self._fields.values():
            field.observe(self._changed, "value")
        self._changed()

    @property
    def device(self) -> str:
        return self._use("Device", self._device.value)

    @property
    def model(self) -> Model | str:
        return self._use("Model", self._model.value)

    @property
    def video(self) -> str:
        self._uses_video = True
        self._refresh()
        return self._use("Video", self._video.value)

    @property
    def seconds(self) -> float:
        """How long each measurement should last."""
        return self._use("Seconds", self._seconds.value)

    def _values(self) -> dict[str, Any]:
        values = {name: field.value for name, field in self._fields.items()}
        return values | {"model": self._model.source}

    def _set(self, values: Mapping[str, Any]) -> None:
        for name in (name for name in self._fields if name in values):
            if name == "model":
                self._model.source = values[name]
            else:
                with contextlib.suppress(TraitError):  # A device that is no longer there.
                    self._fields[name].value = values[name]

    def _restore(self) -> None:
        """Bring back the reader's choices, except where they have since edited the argument."""
        saved = self._memory.load()
        then, now = saved.get("defaults", {}), _without_passwords(self._defaults)
        kept = {k: v for k, v in saved.get("own", {}).items() if then.get(k) == now.get(k)}
        if then.get("model") != now["model"]:
            kept.pop("shape", None)
        self._set(kept)

    def _own(self) -> dict[str, Any]:
        return {k: v for k, v in self._values().items() if v != self._defaults[k]}

    def _changed(self, _: Any = None) -> None:
        values, last = self._values(), self._last.load()
        own, defaults = map(_without_passwords, (self._own(), self._defaults))
        self._memory.save({"defaults": defaults, "own": own})
        mine = {}
        if os.path.exists(values["model"]) and not self._model.problem.value:
            mine = {"model": os.path.abspath(values["model"]), "shape": values["shape"]}
        elif "model" in own and is_remote(values["model"]):
            mine = {"model": values["model"], "shape": ""}
        if values["video"] and os.path.exists(self._video.source) and not self._video.problem.value:
            mine["video"] = os.path.abspath(self._video.source)
        self._last.save(last | mine)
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


def _without_passwords(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: without_passwords(v) if isinstance(v, str) else v for k, v in values.items()}


def choose(
    model: ModelLike = CLASSIFIER,
    video: storage.PathLike | None = None,
    device: str | None = None,
    seconds: float | None = None,
    *,
    fallback: str | None = None,
) -> Choice:
    """Show controls for a notebook's device, model, video and length of measurement.

    What the reader chooses is kept for that cell, until they press Reset or edit the argument.

    Args:
        model: The model to start with.
        video: The video to start with. By default the sample clip, with its control hidden until
            a cell asks for the video.
        device: The device to start with. By default a GPU, or else the CPU.
        seconds: How long each measurement should last.
        fallback: The model to start with if `model` is a catalog name that cannot be downloaded.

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
    return Choice(
        model, video, device, check_seconds("seconds", seconds) or controls.default_seconds()
    )
