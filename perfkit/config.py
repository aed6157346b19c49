"""The settings of one run, and the checks of their values.

A setting is declared once, as a field of `Config`. Its check, its line in `help()`, its option on
the command line and its control in the explorer follow from that. A type checker runs no code, so
it also needs the setting's line in `ConfigKeywords`.
"""

import contextlib
import dataclasses
import itertools
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, Never, TypedDict, TypeVar, Unpack, cast

from perfkit.engine.errors import ConfigError, did_you_mean, warn
from perfkit.engine.settings import VideoSettings
from perfkit.engine.storage import PathLike

RUNTIMES = ("openvino", "onnxruntime", "opencv", "torch")
HINTS = ("latency", "throughput", "cumulative_throughput")
PRECISIONS = ("f32", "bf16", "f16", "int8")

MAX_CONFIGS = 10_000  # In a sweep.
MAX_TILES = 1024
_SPELLINGS = {
    "tput": "throughput",
    "ctput": "cumulative_throughput",
    "fp32": "f32",
    "float32": "f32",
    "fp16": "f16",
    "float16": "f16",
    "bfloat16": "bf16",
    "i8": "int8",
    "ort": "onnxruntime",
    "cv2": "opencv",
    "pytorch": "torch",
}

# Input names with their dimensions. The name is empty for "the only input".
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def check_count(name: str, value: Any, most: float = math.inf) -> int | None:
    """Check an optional count."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ConfigError(f"{name} is {value!r}; expected a whole number from 1 up.")
    if int(value) > most:
        raise ConfigError(f"{name} is {value}; expected at most {most:,}.")
    return int(value)


def check_number(name: str, value: Any, unit: str = "", zero: bool = False) -> float | None:
    """Check an optional number above 0, or with `zero`, from 0 up."""
    if value is None:
        return None
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not 0 <= float(value) < math.inf or not (value or zero):
        least = "from 0 up" if zero else "above 0"
        raise ConfigError(f"{name} is {value!r}; expected a number {unit}{least}.")
    return float(value)


def check_seconds(name: str, value: Any) -> float | None:
    """Check an optional time in seconds."""
    return check_number(name, value, "of seconds ")


def parse_shapes(value: Any) -> Shapes | None:
    """Read `(1, 3, 416, 416)`, `"1,3,416,416"`, `["ids=1,128", ...]` or a dict by input name."""
    if value is None:
        return None
    try:
        if isinstance(value, Mapping):
            pairs = list(value.items())
        elif isinstance(value, str):
            pairs = [value.rpartition("=")[::2]]
        elif all(isinstance(item, numbers.Number) for item in value):
            pairs = [("", value)]
        else:
            pairs = [it.rpartition("=")[::2] if isinstance(it, str) else it for it in value]
        shapes = {str(name).strip(): _dimensions(dims) for name, dims in pairs}
        if len(shapes) != len(pairs) or not shapes:
            raise ValueError("an input is given twice")
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"shape is {value!r}; expected whole numbers from 1 up, such as 1,3,416,416, "
            "or name=1,128 once for each input."
        ) from error
    return tuple(sorted(shapes.items()))


def _dimensions(dims: Any) -> tuple[int, ...]:
    parts = re.split(r"\s*[,x×]\s*|\s+", dims.strip("[]() ")) if isinstance(dims, str) else dims
    sizes = tuple(int(str(part)) for part in parts)
    if not all(0 < size < 2**31 for size in sizes):
        raise ValueError(sizes)
    return sizes


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str | None:
    if value is None:
        return None
    word = str(getattr(value, "name", value)).strip().lower().replace("-", "_")
    word = _SPELLINGS.get(word, word)
    if word not in choices:
        raise ConfigError(f"{name} is {value!r}; expected one of {', '.join(choices)}.")
    return word


def _device(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{name} is {value!r}; expected a name such as CPU, GPU.1 or AUTO.")
    return "".join(value.split()).upper()


def _flag(name: str, value: Any) -> bool:
    if value not in (None, True, False):
        raise ConfigError(f"{name} is {value!r}; expected True or False.")
    return bool(value)


def _classes(name: str, value: Any) -> tuple[str | int, ...] | None:
    if value is None:
        return None
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, Iterable):
        items = [items]
    words = [str(item).strip() for item in items]
    if not words or not all(words) or isinstance(value, bool | float):
        raise ConfigError(f"{name} is {value!r}; expected names or ids, such as person,car.")
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _track(name: str, value: Any) -> Any:
    if hasattr(value, "update") and not isinstance(value, type):
        raise ConfigError(
            f"{name} is a {type(value).__name__}; expected a function that makes one, such as its "
            "class, since each source needs a tracker of its own."
        )
    return value if callable(value) else _flag(name, value)


def _regions(name: str, value: Any) -> tuple[Any, ...] | None:
    """One region, or one for each source. As text, those are apart by semicolons."""
    if isinstance(value, str) and ";" in value:
        value = [part.strip() or None for part in value.split(";")]
    is_list = isinstance(value, list | tuple) and all(
        each is None or ("," in each if isinstance(each, str) else isinstance(each, Sized))
        for each in value
    )
    return (
        tuple(_region(name, each) for each in value) if is_list and value else _region(name, value)
    )


def _region(name: str, value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    try:
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else value
        x0, y0, x1, y1 = corners = tuple(round(float(part)) for part in parts)
        if not (0 <= x0 < x1 - 1 and 0 <= y0 < y1 - 1):
            raise ValueError(corners)
    except (TypeError, ValueError, OverflowError) as error:
        raise ConfigError(
            f"{name} is {value!r}; expected its corners in pixels as x0,y0,x1,y1, such as "
            "100,50,740,410."
        ) from error
    return corners


def _tiles(name: str, value: Any) -> tuple[int, ...] | str | None:
    if value is None or (isinstance(value, str) and value.strip().lower() == "auto"):
        return value and "auto"
    with contextlib.suppress(TypeError, ValueError):
        grid = _dimensions(value.lower() if isinstance(value, str) else value)
        if len(grid) == 2 and math.prod(grid) <= MAX_TILES:
            return grid
    raise ConfigError(
        f"{name} is {value!r}; expected auto, or the numbers of columns and rows, such as (3, 2) "
        f"or 3x2, for at most {MAX_TILES:,} tiles."
    )


def _cache(name: str, value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fsdecode(value)
    raise ConfigError(f"{name} is {value!r}; expected True, False or a folder.")


def _properties(name: str, value: Any) -> tuple[tuple[str, str | int | float | bool], ...]:
    try:
        pairs = dict(value or ())
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name} is {value!r}; expected a dict by name.") from error
    for key, setting in pairs.items():
        is_nan = isinstance(setting, float) and math.isnan(setting)
        if not isinstance(key, str) or not isinstance(setting, str | int | float) or is_nan:
            raise ConfigError(
                f"Property {key!r} is {setting!r}; expected a name with text, a number or a "
                "boolean, such as {'ENABLE_CPU_PINNING': False}."
            )
    return tuple(sorted(pairs.items()))


@dataclass(frozen=True)
class Setting:
    """What `Config`, `help()`, the command line and the explorer know of one setting.

    Attributes:
        help: What it means, with values in backticks.
        check: Takes its name and a value, and gives the value to keep or raises `ConfigError`.
        kind: How it is typed. A `list` is an option that may be repeated.
        group: What obeys it. `results` is for the settings that change a video's results.
        option: Arguments for `click.option`, and its `flag`, where the command line differs.
        menu: If the explorer has a menu for it, the values to offer where the device lists none.
        placeholder: What the explorer's empty text box shows.
    """

    help: str
    check: Callable[[str, Any], Any] = lambda _, value: value
    kind: type = str
    group: Literal["runtime", "decoder", "results", "second", "task"] = "runtime"
    option: Mapping[str, str] = dataclasses.field(default_factory=dict)
    menu: tuple[int, ...] | None = None
    placeholder: str = ""


def _setting(*args: Any, default: object = None, **keywords: Any) -> Any:
    """A field of `Config`, from the arguments of `Setting`."""
    return dataclasses.field(default=default, metadata={"setting": Setting(*args, **keywords)})


Words = TypeVar("Words")
Counts = TypeVar("Counts")
Others = TypeVar("Others")


class ConfigKeywords(TypedDict, Generic[Words, Counts, Others], total=False):
    """The fields of `Config` as keywords. Its parameters are the lists that a sweep also takes."""

    runtime: str | Words | None
    device: str | Words | None
    hint: str | Words | None
    precision: str | Words | None
    shape: Any
    batch: int | Counts | None
    streams: int | Counts | None
    threads: int | Counts | None
    requests: int | Counts | None
    cache: bool | PathLike | Others | None
    properties: Mapping[str, str | int | float | bool] | Others | None
    hwaccel: bool | str | None
    stride: int | None
    adaptive: bool | None
    track: bool | Callable[[], Any] | None
    classes: str | int | Sequence[str | int] | None
    region: str | Sequence[Any] | None
    tiles: str | tuple[int, int] | None
    then_every: float | None
    then_device: str | Words | None
    then_precision: str | Words | None
    then_batch: int | Counts | None


class ConfigSettings(ConfigKeywords[Never, Never, Never]):
    """One value for each field of `Config`."""


@dataclass(frozen=True)
class Config:
    """The settings of one run. A field left at `None` is chosen for you.

    Example:
        >>> config = pk.Config(device="cpu", precision="FP32")
        >>> config.replace(batch=4)
        Config(device='CPU', precision='f32', batch=4)
    """

    runtime: str = _setting(
        "`openvino` (the default), `onnxruntime`, `opencv` or `torch`.",
        lambda name, value: _choice(name, value or RUNTIMES[0], RUNTIMES),
        default=RUNTIMES[0],
    )
    device: str | None = _setting(
        "Such as `CPU`, `GPU.1` or `AUTO:GPU,CPU`. By default a GPU, or else the CPU.", _device
    )
    hint: str | None = _setting(
        "`latency`, `throughput` or `cumulative_throughput`.",
        partial(_choice, choices=HINTS),
        menu=(),
    )
    precision: str | None = _setting(
        "`f32`, `bf16`, `f16` or `int8`. By default the device's own.",
        partial(_choice, choices=PRECISIONS),
        menu=(),
    )
    shape: Any = _setting(
        "Such as `(1, 3, 416, 416)`, or a dict of shapes by input name.",
        lambda _, value: parse_shapes(value),
        kind=list,
        option={"help": "Such as 1,3,416,416, or name=1,128 once for each input."},
        placeholder="the model's",
    )
    batch: int | None = _setting(
        "The number of frames in one inference.",
        partial(check_count, most=2**31 - 1),
        kind=int,
        menu=(2, 4, 8, 16, 32),
    )
    streams: int | None = _setting(
        "How many inferences the device works on at once; not cameras.",
        partial(check_count, most=1024),
        kind=int,
        menu=(),
    )
    threads: int | None = _setting(
        "The number of CPU threads for inference.",
        partial(check_count, most=4096),
        kind=int,
        menu=(),
    )
    requests: int | None = _setting(
        "How many inferences are kept in flight.",
        partial(check_count, most=4096),
        kind=int,
        menu=(1, 2, 3, 4, 6, 8, 12, 16, 32),
    )
    cache: Any = _setting(
        "The compile cache: `True` (the default), `False` or a folder.",
        _cache,
        default=True,
        kind=bool,
        option={"help": "Reuse compiles. Default: yes."},
    )
    properties: Any = _setting(
        "The runtime's own settings, by name.",
        _properties,
        default=(),
        kind=list,
        option={"flag": "--property", "metavar": "NAME=VALUE"},
    )
    hwaccel: bool | str = _setting(
        "Decode video in hardware: `True`, or a kind such as `cuda` or `d3d11va`.",
        lambda _, value: value.lower() if isinstance(value, str) else bool(value),
        default=False,
        group="decoder",
        option={"metavar": "KIND", "help": "Decode in hardware: auto, or such as cuda."},
    )
    stride: int | None = _setting(
        "Infer every Nth frame of a video, and fill in the others.",
        partial(check_count, most=100_000),
        kind=int,
        group="results",
    )
    adaptive: bool = _setting(
        "Infer more frames where the scene changes, and fewer where nothing moves.",
        _flag,
        default=False,
        kind=bool,
        group="results",
    )
    track: Any = _setting(
        "Give each object an id that follows it. In Python, also a function that makes a tracker.",
        _track,
        default=False,
        kind=bool,
        group="results",
    )
    classes: Any = _setting(
        "Keep only these classes, by name or id, such as `person,car`.",
        _classes,
        kind=list,
        group="results",
        placeholder="all",
    )
    region: Any = _setting(
        "Look only at this part of the frame: `(x0, y0, x1, y1)`. Sources may each have one.",
        _regions,
        group="results",
        option={"metavar": "X0,Y0,X1,Y1"},
        placeholder="x0,y0,x1,y1",
    )
    tiles: Any = _setting(
        "Infer a large frame in overlapping parts: `(columns, rows)`, or `auto`.",
        _tiles,
        group="results",
        option={
            "metavar": "3x2",
            "help": "Infer a large frame in so many columns and rows, or auto.",
        },
        placeholder="3x2 or auto",
    )
    then_every: float | None = _setting(
        "With `track`, use the second model's result for a track again for so many seconds.",
        check_seconds,
        kind=float,
        group="results",
        option={"metavar": "SECONDS"},
    )
    then_device: str | None = _setting(
        "The second model's device. By default the first's.",
        _device,
        group="second",
        placeholder="the same",
    )
    then_precision: str | None = _setting(
        "The second model's precision. By default the first's, unless that is `int8`.",
        partial(_choice, choices=PRECISIONS),
        group="second",
        placeholder="the same",
    )
    then_batch: int | None = _setting(
        "The number of crops in one inference of the second model, from any frames and sources.",
        partial(check_count, most=4096),
        kind=int,
        group="second",
    )

    def __post_init__(self) -> None:
        for name, setting in FIELDS.items():
            object.__setattr__(self, name, setting.check(name, getattr(self, name)))

    def replace(self, **settings: Unpack[ConfigSettings]) -> "Config":
        """Change some settings.

        Args:
            **settings: The new values.

        Returns:
            A new `Config`.
        """
        for name in settings:
            if name not in FIELDS:
                raise ConfigError(
                    f"There is no setting {name!r}.{did_you_mean(name, FIELDS)} "
                    f"The settings are {', '.join(FIELDS)}. For other arguments, see help()."
                )
        return dataclasses.replace(self, **cast(dict[str, Any], settings))

    @property
    def _skips_frames(self) -> bool:
        return video_settings(self).step > 1

    @property
    def _reuses_results(self) -> bool:
        """Whether a frame's result depends on the frames around it."""
        return self._skips_frames or bool(self.then_every or (self.adaptive and self.tiles))

    def _of_second(self) -> "Config":
        """The settings of the second model."""
        same_device = self.then_device in (None, self.device)
        inherited = self.precision if same_device and self.precision != "int8" else None
        return Config(
            self.runtime,
            self.then_device or self.device,
            self.hint,
            self.then_precision or inherited,
            batch=self.then_batch,
            threads=self.threads if same_device else None,
            cache=self.cache,
            properties=self.properties if same_device else (),
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, which `Config(**...)` and `--config` read. Any tracker is `True`."""
        shape = self.shape and {name: list(dims) for name, dims in self.shape}
        values = {**vars(self), "track": bool(self.track)}
        listed = {k: v for k, v in values.items() if v or k not in VIDEO_FIELDS}
        return {**listed, "shape": shape, "properties": dict(self.properties)}

    def changed(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        default = Config().to_dict()
        return {name: value for name, value in self.to_dict().items() if value != default.get(name)}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{k}={v!r}' for k, v in self.changed().items())})"


FIELDS: dict[str, Setting] = {f.name: f.metadata["setting"] for f in dataclasses.fields(Config)}
RESULT_FIELDS = tuple(name for name, setting in FIELDS.items() if setting.group == "results")
THEN_FIELDS = tuple(name for name in FIELDS if name.startswith("then_"))
VIDEO_FIELDS = tuple(name for name, setting in FIELDS.items() if setting.group != "runtime")


def merge(config: Config | Mapping[str, Any] | None, settings: Mapping[str, Any]) -> Config:
    """Combine a `config=` argument with keywords, which win."""
    if isinstance(config, Mapping):
        config = Config().replace(**config)
    if not isinstance(config, Config | None):
        best = ", such as its .best" if hasattr(config, "best") else ""
        raise ConfigError(f"config is a {type(config).__name__}; expected a Config or dict{best}.")
    return (config or Config()).replace(**{k: v for k, v in settings.items() if v is not None})


def without_video_settings(
    config: Config, keywords: Mapping[str, Any], subject: str, but: Iterable[str] = ()
) -> Config:
    """The config for a call that runs no video, other than `but` the settings that it obeys.

    One that was given as a keyword is refused. One that came in a whole config, such as a tuning's
    best, is left out with a warning.
    """
    but = tuple(but)
    unused = [name for name in VIDEO_FIELDS if getattr(config, name) and name not in but]
    refused = unused if "then" in but else [*unused, "then"]
    if named := [name for name in refused if keywords.get(name)]:
        raise ConfigError(
            f"{' and '.join(named)} cannot apply to {subject}. Leave that out, or use run_video."
        )
    if unused:
        warn(f"The config's {' and '.join(unused)} cannot apply to {subject}, and is left out.")
    return dataclasses.replace(config, **{name: getattr(Config, name) for name in unused})


def values_of(name: str, value: Any) -> list[Any]:
    """A setting's values, whether it was given one or several."""
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value]
    values = list(itertools.islice(value, MAX_CONFIGS + 1))
    if not values:
        raise ConfigError(f"{name} is empty, which leaves nothing to measure. Give a value.")
    if name == "shape":  # One shape is itself a list: of sizes, or of differently named inputs.
        named = {c.partition("=")[0] for c in values if isinstance(c, str) and "=" in c}
        if isinstance(values[0], numbers.Number) or len(named) == len(values):
            return [values]
    return values


def as_text(name: str, value: Any) -> str:
    """A setting's value, as the command line and the explorer take it."""
    if not isinstance(value, tuple):
        return "" if value is None else str(value)
    if name == "region" and not isinstance(value[0], int):
        return ";".join(as_text(name, each) for each in value)
    return ("x" if name == "tiles" else ",").join(map(str, value))


def video_settings(config: Config) -> VideoSettings:
    names = (field.name for field in dataclasses.fields(VideoSettings))
    return VideoSettings(**{name: getattr(config, name) for name in names})
