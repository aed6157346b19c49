"""The explorer's settings. It offers only what the chosen device supports."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as w

from perfkit.config import FIELDS, HINTS, RESULT_FIELDS, THEN_FIELDS, Config, as_text
from perfkit.engine import storage
from perfkit.engine.errors import installed
from perfkit.runtimes.device import Devices
from perfkit.widgets import controls
from perfkit.widgets.actions import Order

_MODES = [
    ("the model alone", "model"),
    ("video, end to end", "video"),
    ("video, and save it", "save"),
]
DEFAULT = ""  # A menu whose value is `None` goes blank.
_FOR_VIDEO = tuple(dict.fromkeys((*RESULT_FIELDS, *THEN_FIELDS)))
_MENUS = {name: setting.menu for name, setting in FIELDS.items() if setting.menu is not None}


class SettingsForm:
    def __init__(
        self, model: Any, video: storage.PathLike | None, device: str | None, devices: Devices
    ) -> None:
        self._choices: dict[tuple[str, str], Mapping[str, Sequence[Any]]] = {
            (each.runtime, each.name): each.choices for each in devices._supported
        }
        several = {"hint": HINTS, "cache": (True, False)}
        self._choices["openvino", "AUTO"] = several
        device = controls.starting_device(device)
        self._choices.setdefault(("openvino", device), several)
        labels = [(n if r == "openvino" else f"{n} ({r})", (r, n)) for r, n in self._choices]

        self.model = controls.ModelBox(model, sized_by_video=True)
        self.video = controls.VideoBox(video)
        self.mode = w.Dropdown(options=_MODES, value="video", **controls.labelled("Measure"))
        self.device = w.Dropdown(
            options=labels, value=("openvino", device), **controls.labelled("Device")
        )
        self.settings = {name: w.Dropdown(**controls.labelled(name.title())) for name in _MENUS}
        self.cache = w.Checkbox(True, **controls.labelled("Compile cache"))
        self.for_video = {name: _control(name) for name in (*_FOR_VIDEO, "shape")}
        self.then = w.Text(placeholder="a second model, on each box", **controls.labelled("Then"))
        self.for_video["shape"].description = "Input shape"
        self.approximate = w.Checkbox(False, **controls.labelled("Tune may skip"))
        self.approximate.tooltip = (
            "Let Tune search the input's size, the stride and adaptivity too."
        )
        of_first = [each for name, each in self.for_video.items() if name not in THEN_FIELDS]
        self._video_row = controls.row(*of_first, self.approximate, self.then)
        self._then_row = controls.row(*(self.for_video[name] for name in THEN_FIELDS))
        self._given_second = getattr(model, "then", None)  # A `Model`, which has its own task.
        self.then.value = self._given_second.name if self._given_second else ""
        self.then.observe(self._offer, "value")
        seconds = controls.default_seconds()
        self.seconds = controls.seconds_box(seconds)
        self.seconds.tooltip = "For the model alone. Tune and Why? take several times this."
        self.frames = w.BoundedIntText(
            max(2, round(12 * seconds)), min=1, max=10**9, **controls.labelled("Frames")
        )
        self.device.observe(self._offer, "value")
        self.mode.observe(self._offer, "value")
        self._offer()
        self.settings["hint"].value = "throughput"
        self.box = w.VBox(
            [
                self.model.box,
                controls.row(self.video.field, self.mode),
                self.video.problem,
                controls.row(
                    self.device, *self.settings.values(), self.seconds, self.frames, self.cache
                ),
                self._video_row,
                self._then_row,
            ],
            layout=w.Layout(max_width="720px"),
        )

    def _offer(self, _: Any = None) -> None:
        choices = {**_MENUS, **self._choices[self.device.value]}
        for name, menu in self.settings.items():
            values = [v for v in choices.get(name, ()) if v != "int8" or installed("nncf")]
            options = [(str(v).upper() if name == "hint" else str(v), v) for v in values]
            if name != "hint":
                options.insert(0, ("1" if name == "batch" else "the device's choice", DEFAULT))
            kept = menu.value
            menu.options = options
            menu.index = next((i for i, (_, value) in enumerate(options) if value == kept), 0)
            menu.disabled = len(options) < 2
        could = not self.cache.disabled
        self.cache.disabled = True not in choices.get("cache", ())
        self.cache.value = not self.cache.disabled and (self.cache.value or not could)
        for control in (self.frames, self._video_row):
            controls.show(control, self.mode.value != "model")
        controls.show(self._then_row, self.mode.value != "model" and bool(self.then.value.strip()))

    def apply(self, config: Config) -> None:
        """Set the controls to a config, adding any value that a menu lacks."""
        for key in self._choices:
            if key == (config.runtime, config.device):
                self.device.value = key
        for name, menu in self.settings.items():
            value = getattr(config, name) or DEFAULT
            if name == "batch" and value == 1:
                value = DEFAULT
            if value and value not in dict(menu.options).values():
                menu.options, menu.disabled = [*menu.options, (str(value), value)], False
            if value or name != "hint":
                menu.value = value
        self.cache.value = bool(config.cache) and not self.cache.disabled
        for name in _FOR_VIDEO:
            _set(self.for_video[name], name, getattr(config, name))
        shape = config.shape[0][1] if config.shape and len(config.shape) == 1 else None
        _set(self.for_video["shape"], "shape", shape)

    def order(self) -> Order:
        runtime, device = self.device.value
        settings: dict[str, Any] = {
            name: menu.value or None for name, menu in self.settings.items()
        }
        if self.mode.value != "model":
            settings |= {name: _value_of(control) for name, control in self.for_video.items()}
        second = self._second()
        if second is None:  # Their controls are hidden.
            settings |= dict.fromkeys(THEN_FIELDS)
        config = Config(runtime, device, cache=self.cache.value, **settings)
        return Order(
            self.model.value,
            self.video.value,
            self.mode.value,
            config,
            self.seconds.value,
            self.frames.value,
            approximate=self.approximate.value and self.mode.value != "model",
            then=second,
        )

    def _second(self) -> Any:
        name = self.then.value.strip()
        if not name or self.mode.value == "model":
            return None
        given = self._given_second
        return given if given and name == given.name else name


def _control(name: str) -> Any:
    setting, label = FIELDS[name], controls.labelled(name.replace("_", " ").capitalize())
    if setting.kind is float:
        return w.BoundedFloatText(0, min=0, max=3600, step=0.5, **label)
    if setting.kind is bool:
        return w.Checkbox(False, **label)
    if setting.kind is int:
        return w.BoundedIntText(1, min=1, max=1000, **label)
    return w.Text(placeholder=setting.placeholder, **label)


def _set(control: Any, name: str, value: Any) -> None:
    if isinstance(control, w.Checkbox):
        control.value = bool(value)
    elif isinstance(control, w.BoundedIntText | w.BoundedFloatText):
        control.value = value or control.min
    else:
        control.value = as_text(name, value)


def _value_of(control: Any) -> Any:
    """`None` for a control that is as it started."""
    if isinstance(control, w.BoundedIntText) and control.value == 1:
        return None
    return control.value or None
