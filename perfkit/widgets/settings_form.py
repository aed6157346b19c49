"""The explorer's settings. It offers only what the chosen device supports."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as w

from perfkit.config import FIELDS, HINTS, RESULT_FIELDS, THEN_FIELDS, Config, as_text
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, installed
from perfkit.models.load import TASK_KEYWORDS
from perfkit.runtimes.device import Devices
from perfkit.widgets import controls
from perfkit.widgets.actions import Chosen, Order, Subject

_MODES = [
    ("the model alone", "model"),
    ("video, end to end", "video"),
    ("video, and save it", "save"),
]
DEFAULT = ""  # A menu whose value is `None` goes blank.
_FOR_VIDEO = tuple(dict.fromkeys((*RESULT_FIELDS, *THEN_FIELDS)))
# What More takes: the settings that have no control, or one that cannot hold every value.
_OF_THE_TASK = tuple(name for name in TASK_KEYWORDS if name != "then")
_OF_THE_CONFIG = ("properties", "hwaccel", "cache", "shape")
_OF_THE_ORDER = ("out_height", "min_agreement")
_MORE = (*_OF_THE_TASK, *_OF_THE_CONFIG, *_OF_THE_ORDER)
_CHOSEN = ("model", "shape", "video", "mode", "then", "more")
_SEVERAL = {"hint": HINTS, "cache": (True, False)}
_MENUS = {name: setting.menu for name, setting in FIELDS.items() if setting.menu is not None}


class SettingsForm:
    def __init__(
        self, model: Any, video: storage.PathLike | None, device: str | None, devices: Devices
    ) -> None:
        self._choices: dict[tuple[str, str], Mapping[str, Sequence[Any]]] = {
            (each.runtime, each.name): each.choices for each in devices._supported
        }
        self._choices["openvino", "AUTO"] = _SEVERAL
        device = controls.starting_device(device)
        self._choices.setdefault(("openvino", device), _SEVERAL)
        labels = [(n if r == "openvino" else f"{n} ({r})", (r, n)) for r, n in self._choices]

        self.model = controls.ModelBox(model, sized_by_video=True)
        self.video = controls.VideoBox(video)
        self.mode = w.Dropdown(options=_MODES, value="video", **controls.labelled("Measure"))
        self.device = w.Dropdown(
            options=labels, value=("openvino", device), **controls.labelled("Device")
        )
        self.settings = {name: w.Dropdown(**controls.labelled(name.title())) for name in _MENUS}
        self.cache = w.Checkbox(True, **controls.labelled("Compile cache"))
        self.for_video = {name: _control(name) for name in _FOR_VIDEO}
        self.shape = _control("shape")
        hint = "Other settings, such as threshold=0.3, color='bgr'"
        self.more = w.Text(placeholder=hint, **controls.labelled("More", "464px"))
        self.then = w.Text(placeholder="a second model, on each box", **controls.labelled("Then"))
        self.shape.description = "Input shape"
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
        self.seconds.tooltip = "For the model alone. Why? takes several times this."
        self.budget = w.BoundedFloatText(
            15 * seconds, min=0.1, max=86_400, **controls.labelled("Budget")
        )
        self.budget.tooltip = "The seconds that Tune may take."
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
                    self.device,
                    *self.settings.values(),
                    self.shape,
                    self.cache,
                    self.seconds,
                    self.frames,
                    self.budget,
                ),
                self._video_row,
                self._then_row,
                self.more,
            ],
            layout=w.Layout(max_width="720px"),
        )
        # In the order of setting them: the model resets its shape, and the device its menus.
        self.fields = {
            "model": self.model.field,
            "shape": self.model.shape,
            "video": self.video.field,
            "mode": self.mode,
            "device": self.device,
            **self.settings,
            "input_shape": self.shape,
            "cache": self.cache,
            **self.for_video,
            "then": self.then,
            "approximate": self.approximate,
            "seconds": self.seconds,
            "frames": self.frames,
            "budget": self.budget,
            "more": self.more,
        }

    @property
    def labels(self) -> dict[str, str]:
        """For each setting, the control that takes it."""
        own = {name: field.description for name, field in self.fields.items()}
        return dict.fromkeys(_MORE, self.more.description) | own | {"shape": self.shape.description}

    def values(self) -> dict[str, Any]:
        """What each control holds, as JSON."""
        values = {name: field.value for name, field in self.fields.items()}
        return values | {"model": self.model.source, "device": list(self.device.value)}

    def set(self, values: Mapping[str, Any]) -> None:
        controls.set_values(self.fields, self.model, values)
        for name in self.settings.keys() & values.keys():
            self._choose(name, values[name])

    def _choose(self, name: str, value: Any) -> None:
        """Set a menu, adding a value that it lacks."""
        menu = self.settings[name]
        if value not in dict(menu.options).values():
            menu.options, menu.disabled = [*menu.options, (str(value), value)], False
        menu.value = value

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
        """Set the controls so that they give this config. More takes what no other can."""
        device = config.runtime, config.device or self.device.value[1]
        if device not in self._choices:
            self._choices[device] = _SEVERAL
            self.device.options = [*self.device.options, (device[1], device)]
        self.device.value = device
        if self.mode.value == "model" and any(getattr(config, name) for name in _FOR_VIDEO):
            self.mode.value = "video"
        for name in self.settings:
            value = getattr(config, name) or DEFAULT
            if value or name != "hint":
                self._choose(name, DEFAULT if (name, value) == ("batch", 1) else value)
        self.cache.value = bool(config.cache) and not self.cache.disabled
        for name in _FOR_VIDEO:
            _set(self.for_video[name], name, getattr(config, name))
        (name, dims), *_ = config.shape or [("", None)]
        self.shape.value = f"{name}={as_text('shape', dims)}".lstrip("=")
        more = {k: v for k, v in _keywords(self.more.value).items() if k not in _OF_THE_CONFIG}
        shown, wanted = self._config({}).to_dict(), config.to_dict()
        more |= {k: wanted[k] for k in _OF_THE_CONFIG if wanted.get(k) != shown.get(k)}
        self.more.value = ", ".join(f"{name}={value!r}" for name, value in more.items())

    def _config(self, more: Mapping[str, Any]) -> Config:
        settings: dict[str, Any] = {
            name: menu.value or None for name, menu in self.settings.items()
        }
        if self.mode.value != "model":
            settings |= {name: _value_of(control) for name, control in self.for_video.items()}
        if not self.then.value.strip():  # Their controls are hidden.
            settings |= dict.fromkeys(THEN_FIELDS)
        settings |= {"cache": self.cache.value, "shape": self.shape.value or None}
        settings |= {name: more[name] for name in _OF_THE_CONFIG if name in more}
        return Config(*self.device.value, **settings)

    @property
    def chosen(self) -> Chosen:
        values = self.values()
        return {name: values[name] for name in _CHOSEN}

    def subject(self, chosen: Chosen) -> Subject:
        task = {k: v for k, v in _keywords(chosen["more"]).items() if k in _OF_THE_TASK}
        then: Any = chosen["then"].strip() if chosen["mode"] != "model" else ""
        if self._given_second and then == self._given_second.name:
            then = self._given_second
        model, video = self.model.named(chosen["model"]), controls.video_of(chosen["video"])
        return Subject(model, chosen["shape"], task, then or None, video)

    def order(self) -> Order:
        more = _keywords(self.more.value)
        self.model.local()  # A model that is not there is an error.
        return Order(
            self.subject(self.chosen),
            self.chosen,
            self._config(more),
            self.seconds.value,
            self.frames.value,
            self.budget.value,
            approximate=self.approximate.value and self.mode.value != "model",
            **{name: more.get(name) for name in _OF_THE_ORDER},
        )


def _keywords(text: str) -> dict[str, Any]:
    """Settings as Python writes them in a call. Nothing is executed."""
    try:
        call: Any = ast.parse(f"f({text})", mode="eval").body
        found = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        if call.args:
            raise ValueError(text)
    except (SyntaxError, ValueError, AttributeError) as error:
        raise ConfigError(
            f"More holds {text}; expected names with values, and quotes around words, such as "
            "threshold=0.3, color='bgr'."
        ) from error
    for name in found.keys() - set(_MORE):
        raise ConfigError(f"More takes {', '.join(_MORE)}; not {name}.")
    return found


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
