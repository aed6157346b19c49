"""The settings of one run."""

import dataclasses
import itertools
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack, cast

from perfkit.engine.errors import ConfigError, did_you_mean, warn
from perfkit.settings import ConfigSettings, lists_settings

RUNTIMES = ("openvino", "onnxruntime", "opencv", "torch")
HINTS = ("latency", "throughput", "cumulative_throughput")
PRECISIONS = ("f32", "bf16", "f16", "int8")

MAX_CONFIGS = 10_000  # In a sweep.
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
LEVERS = ("stride", "adaptive", "track", "classes", "region")  # They change a video's results.
VIDEO_FIELDS = ("hwaccel", *LEVERS)  # They do nothing to the model alone.
_LIMITS = {
    "batch": 2**31 - 1,
    "streams": 1024,
    "threads": 4096,
    "requests": 4096,
    "stride": 100_000,
}

# Input names with their dimensions. The name is empty for "the only input".
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Config:
    """The settings of one run. A field left at `None` is chosen for you.

    Args:
        runtime: `openvino`, `onnxruntime`, `opencv` or `torch`.
        device: Such as `CPU`, `GPU.1` or `AUTO`.
        hint: `latency`, `throughput` or `cumulative_throughput`.
        precision: `f32`, `bf16`, `f16` or `int8`.
        shape: Such as `(1, 3, 416, 416)`, or a dict of shapes by input name.
        batch: The number of frames in one inference.
        streams: How many inferences the device works on at once.
        threads: The number of CPU threads for inference.
        requests: How many inferences are kept in flight.
        cache: The compile cache: `True`, `False` or a folder.
        properties: The runtime's own settings, by name.
        hwaccel: Decode video in hardware: `True`, or a kind such as `cuda` or `d3d11va`.
        stride: Infer every Nth frame of a video, and fill in the others.
        adaptive: Infer more frames where the scene changes, and fewer where nothing moves.
        track: Give each object an id that follows it from frame to frame.
        classes: Keep only these classes, by name or id.
        region: Look only at this part of the frame: `(x0, y0, x1, y1)` in its pixels.

    Example:
        >>> config = pk.Config(device="cpu", precision="FP32")
        >>> config.replace(batch=4)
        Config(device='CPU', precision='f32', batch=4)
    """

    runtime: str = "openvino"
    device: str | None = None
    hint: str | None = None
    precision: str | None = None
    shape: Any = None
    batch: int | None = None
    streams: int | None = None
    threads: int | None = None
    requests: int | None = None
    cache: Any = True
    properties: Any = ()
    hwaccel: bool | str = False
    stride: int | None = None
    adaptive: bool = False
    track: bool = False
    classes: Any = None
    region: Any = None

    def __post_init__(self) -> None:
        clean = {
            "runtime": _choice("runtime", self.runtime or RUNTIMES[0], RUNTIMES),
            "device": _device(self.device),
            "hint": _choice("hint", self.hint, HINTS),
            "precision": _choice("precision", self.precision, PRECISIONS),
            "shape": parse_shapes(self.shape),
            "cache": _cache(self.cache),
            "properties": _properties(self.properties),
            "hwaccel": self.hwaccel.lower()
            if isinstance(self.hwaccel, str)
            else bool(self.hwaccel),
            "adaptive": _flag("adaptive", self.adaptive),
            "track": _flag("track", self.track),
            "classes": _classes(self.classes),
            "region": _region(self.region),
            **{
                name: check_count(name, getattr(self, name), most) for name, most in _LIMITS.items()
            },
        }
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    @lists_settings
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
        return (self.stride or 1) > 1 or (self.adaptive and not self.stride)

    def _without_levers(self) -> "Config":
        return dataclasses.replace(
            self, stride=None, adaptive=False, track=False, classes=None, region=None
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, which `Config(**...)` and `--config` read."""
        shape = self.shape and {name: list(dims) for name, dims in self.shape}
        listed = {k: v for k, v in dataclasses.asdict(self).items() if v or k not in VIDEO_FIELDS}
        return {**listed, "shape": shape, "properties": dict(self.properties)}

    def changed(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        default = Config().to_dict()
        return {name: value for name, value in self.to_dict().items() if value != default.get(name)}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{k}={v!r}' for k, v in self.changed().items())})"


FIELDS = tuple(field.name for field in dataclasses.fields(Config))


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
    unused = [name for name in VIDEO_FIELDS if getattr(config, name) and name not in but]
    if named := [name for name in unused if keywords.get(name)]:
        raise ConfigError(
            f"{' and '.join(named)} cannot apply to {subject}. Leave that out, or use run_video."
        )
    if unused:
        warn(f"The config's {' and '.join(unused)} cannot apply to {subject}, and is left out.")
    return dataclasses.replace(config, **{name: getattr(Config, name) for name in unused})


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


def _device(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"device is {value!r}; expected a name such as CPU, GPU.1 or AUTO.")
    return "".join(value.split()).upper()


def _flag(name: str, value: Any) -> bool:
    if value not in (None, True, False):
        raise ConfigError(f"{name} is {value!r}; expected True or False.")
    return bool(value)


def _classes(value: Any) -> tuple[str | int, ...] | None:
    if value is None:
        return None
    items = (
        value.split(",")
        if isinstance(value, str)
        else value
        if isinstance(value, Iterable)
        else [value]
    )
    words = [str(item).strip() for item in items]
    if not words or not all(words) or isinstance(value, bool | float):
        raise ConfigError(f"classes is {value!r}; expected names or ids, such as person,car.")
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _region(value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    try:
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else value
        x0, y0, x1, y1 = corners = tuple(round(float(part)) for part in parts)
        if not (0 <= x0 < x1 - 1 and 0 <= y0 < y1 - 1):
            raise ValueError(corners)
    except (TypeError, ValueError, OverflowError) as error:
        raise ConfigError(
            f"region is {value!r}; expected its corners in pixels as x0,y0,x1,y1, such as "
            "100,50,740,410."
        ) from error
    return corners


def _cache(value: Any) -> bool | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fsdecode(value)
    raise ConfigError(f"cache is {value!r}; expected True, False or a folder.")


def _properties(value: Any) -> tuple[tuple[str, str | int | float | bool], ...]:
    try:
        pairs = dict(value or ())
    except (TypeError, ValueError) as error:
        raise ConfigError(f"properties is {value!r}; expected a dict by name.") from error
    for name, setting in pairs.items():
        if (
            not isinstance(name, str)
            or not isinstance(setting, str | int | float)
            or setting != setting
        ):
            raise ConfigError(
                f"Property {name!r} is {setting!r}; expected a name with text, a number or a "
                "boolean, such as {'ENABLE_CPU_PINNING': False}."
            )
    return tuple(sorted(pairs.items()))
