"""`export`: a folder with a program, its model, its labels and its requirements."""

import importlib.metadata
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import jinja2
import openvino as ov

from perfkit import artifacts, engine
from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.second_model import doubts_of
from perfkit.bench.session_check import open_checked
from perfkit.bench.workload import settled_on
from perfkit.config import Config, video_settings
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError, short_message, warn
from perfkit.engine.frame import Frame
from perfkit.engine.pipeline import Result
from perfkit.engine.task import NMS_SETTINGS, Task
from perfkit.footage import sample, sample_frame
from perfkit.models import recorded, trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.program.user_code import UserCode, copied
from perfkit.results.run import Obtained
from perfkit.runtimes.openvino import RUNTIME
from perfkit.settings import KEYWORDS, Settings, lists_settings
from perfkit.tasks import registry

ENGINE = Path(engine.__file__).parent
MODULES = tuple(f"engine/{file.name}" for file in sorted(ENGINE.glob("*.py")))
FILES = ("model.bin", "model.xml", "labels.txt", "requirements.txt", *MODULES, "app.py")
SECOND_FILES = ("then.bin", "then.xml", "then-labels.txt")
_BROUGHT = {"av", "numpy", "openvino", "opencv-python", "opencv-python-headless"}
REQUIREMENTS = ("av>=18.1.1", "numpy>=1.26", "opencv-python-headless>=4.8.1.78")
ANY_SIZE = (256, 256)  # To check a model at, whose program follows the frames' size.
_VALUES = {
    "classification": "Classes: its labels, scores and class_ids, the likeliest first",
    "embedding": "the vector, as an array",
    "attributes": "Attributes: its labels, and its outputs by name",
    "landmarks": "Points: its xy",
    "semantic-segmentation": "Mask: its class_ids and shares",
    "depth": "Depth: its values",
    "super-resolution": "the enlarged picture, as a BGR array",
}
_HELP = {
    "classes": 'Keep only these classes, by name or id, such as ["person", "car"].',
    "track": "Give each object an id. Or a function that makes a tracker of your own.",
}
_BOXES = "Detections: its xyxy, scores, class_ids, labels, track_ids and then"


@lists_settings
def export(
    model: ModelLike,
    out: storage.PathLike,
    *,
    video: storage.PathLike | None = None,
    overwrite: bool = False,
    metric: Callable[[list[Result]], Any] | None = None,
    config: Config | None = None,
    **settings: Unpack[Settings],
) -> Path:
    """Write a program that runs a model over a video or a camera, and needs no perfkit.

    Args:
        model: Anything that `load_model` takes. Its task has to be a built-in one.
        out: The folder for `app.py`, the engine that it runs on, the model, its labels and
            `requirements.txt`.
        video: Typical footage. INT8 is calibrated on it, and the model is checked on it.
        overwrite: Replace those files if they exist.
        metric: A function of a source's results, as `tune` takes one. The program prints its value.
        config: Settings as one `Config`. Keywords override it.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        The folder.

    Example:
        >>> folder = pk.export("model.xml", "my-app", stride=4)
        >>> "STRIDE = 4" in (folder / "app.py").read_text()
        True
    """
    loaded, asked = load_with_config(model, config, settings)
    if asked.runtime != "openvino":
        raise ConfigError(
            f"export writes an OpenVINO program, not one for {asked.runtime}. Leave runtime out."
        )
    if callable(asked.track):
        raise ConfigError(
            "The tracker is your own, so perfkit cannot write it out. Export with track=True, and "
            "set TRACK in app.py to the function that makes yours."
        )
    code = copied(metric) if metric else None
    folder, both = storage.absolute(out), [each for each in (loaded, loaded.then) if each]
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{out} is a file; expected a folder.")
    names = [*(SECOND_FILES if loaded.then else ()), *(["metric.py"] if code else ()), *FILES]
    for name in names:
        storage.check_output(folder / name, overwrite, [f for each in both for f in each.files])
    config = asked.replace(hint=asked.hint or "throughput")
    if video_settings(config).is_uneven:
        config = RUNTIME.for_uneven_load(config)
    open_size = _open_size(loaded, config)
    seen = config.replace(region=_one_region(config) if video else None)  # Not in the sample clip.
    frames = [f._in_region(seen.region) for f in sample(video, trial.OWN_FRAMES)] if video else []
    size = frames[0]._size(None) if frames and not config.tiles else None
    if open_size == "frame" and not (size or loaded._usual_size):
        size = ANY_SIZE
    loaded = settled_on(loaded, seen, size, lambda: frames or [sample_frame()], video)
    parts = [_checked("", loaded, config, frames, open_size)]
    if loaded.then:
        own = RUNTIME.for_uneven_load(config._of_second())
        parts.append(_checked("then", loaded.then, own, frames, None))
    _write(folder, names, parts, code, overwrite)
    return folder


def _one_region(config: Config) -> Any:
    return None if video_settings(config).has_several_regions else config.region


def _open_size(model: Model, config: Config) -> Any:
    """How the input is to follow the frames' size, as `ExportedModel` takes that."""
    small, large = (model._input_size(config, size) for size in ((64, 32), (128, 256)))
    if small == large or config.tiles:
        return None
    if "size" not in model._recorded:
        return "frame"
    return tuple(model._recorded["size"].value), model._recorded["stride"].value


@dataclass(frozen=True)
class _Part:
    """One of a program's models. Its `role` is empty for the first, and `then` for the second."""

    role: str
    model: Model
    config: Config
    got: Obtained
    open_size: Any
    caveats: list[str]

    @property
    def task(self) -> Task:
        return self.model.require_task()

    @property
    def xml(self) -> str:
        return f"{self.role or 'model'}.xml"

    @property
    def labels(self) -> str:
        return f"{self.role}-labels.txt".lstrip("-")

    @property
    def properties(self) -> dict[str, Any]:
        return RUNTIME.properties(self.config)

    @property
    def details(self) -> dict[str, Any]:
        """What perfkit learned of the model."""
        names = ["mean", "scale", "output_names", "_class_count", "_traits", "_channels_last"]
        names += [*NMS_SETTINGS, *(f"_{name}" for name in registry.DETAILS)]
        known = {name: vars(self.task)[name] for name in names if name in vars(self.task)}
        return json.loads(json.dumps(known, default=lambda array: array.tolist()))

    @property
    def cache(self) -> str | None:
        """The name of its folder in the program's cache, if the cache was seen to be safe."""
        if self.got.cache_check != "passed" or self.model.quantized or self.open_size:
            return None
        return artifacts.digest((self.model.hash, self.model.inputs, repr(self.task)))

    def graph(self) -> ov.Model:
        model = self.model
        # The CPU's quicker way to scale pixels has the input's size built in.
        graph = RUNTIME.read(model, pixel_inputs(model), self.config, bool(self.open_size))
        facts = {name: v for name, v in model._recorded.items() if name not in ("size", "stride")}
        recorded.write(graph, self.task.replace(mean=0, scale=1), facts)
        return graph


def _checked(role: str, model: Model, config: Config, frames: list[Frame], open_size: Any) -> _Part:
    task = model.require_task()
    if not registry.built_in(task):
        raise ConfigError(
            f"The task {task.name} is your own, so perfkit cannot write it out. Export with the "
            "nearest built-in task, and put your code into that program's loop."
        )
    doubts = [warn(doubt) for doubt in (doubts_of(model) if role else task._doubts)]
    checked = open_checked(model, config, frames, later=lambda: frames)
    with checked.compiled.session as session:
        got = checked.compiled.run().obtained
    caveats = [*doubts, *model.notes, *session.notes]
    return _Part(role, model, checked.config.replace(device=got.device), got, open_size, caveats)


def _write(
    folder: Path, names: list[str], parts: list[_Part], code: UserCode | None, overwrite: bool
) -> None:
    packages = [*REQUIREMENTS]
    if any(part.task._resample is not None for part in parts):
        packages.append("pillow")
    packages.append(f"openvino=={importlib.metadata.version('openvino')}")
    further = sorted(code.packages - _BROUGHT) if code else []
    packages += [f"{name}>={importlib.metadata.version(name)}" for name in further]
    packages.append("# For HEIC photos, add pillow-heif.")
    texts = {
        "app.py": _app(parts, code),
        "requirements.txt": "".join(f"{package}\n" for package in packages),
        **{name: (ENGINE.parent / name).read_text("utf-8") for name in MODULES},
        **({"metric.py": code.text} if code else {}),
    }
    for part in parts:
        texts[part.labels] = "".join(f"{' '.join(n.splitlines())}\n" for n in part.task.labels)
    graphs = {part.xml: part.graph() for part in parts}
    try:
        (folder / "engine").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as drafts:
            for name, graph in graphs.items():
                ov.save_model(graph, Path(drafts, name), False)
            for name, text in texts.items():
                storage.write_text(Path(drafts, name), text, False)
            for name in names:
                storage.commit(Path(drafts, name), folder / name, overwrite)
    except (OSError, RuntimeError) as error:
        raise FileError(
            f"Cannot write {folder}: {short_message(error)}. Check the free space."
        ) from error


def _app(parts: list[_Part], code: UserCode | None) -> str:
    first, *second = parts
    templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    templates.filters |= {"repr": repr, "kind": lambda task: type(task).__name__}
    template = templates.from_string(Path(__file__).with_name("app.py.jinja").read_text("utf-8"))
    kinds = {type(part.task) for part in parts}
    return template.render(
        first=first,
        second=next(iter(second), None),
        imports=sorted((kind.__module__.rpartition(".")[2], kind.__name__) for kind in kinds),
        meaning=_VALUES.get(first.task.name, _BOXES),
        video_settings=[
            (name, value, _HELP.get(name, KEYWORDS[name].help))
            for name, value in vars(video_settings(first.config)).items()
        ],
        metric=code and code.name,
        version=ov.get_version(),
        caveats=list(dict.fromkeys(line for part in parts for line in part.caveats)),
    )
