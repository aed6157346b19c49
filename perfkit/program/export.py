"""`export`: a folder with a program, its model, its labels and its requirements."""

import importlib.metadata
import json
import tempfile
from pathlib import Path
from typing import Any, Unpack

import jinja2
import openvino as ov

from perfkit import artifacts, engine
from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.session_check import open_checked
from perfkit.bench.workload import settled_on
from perfkit.config import Config, video_settings
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError, short_message, warn
from perfkit.engine.frame import Frame
from perfkit.engine.steps import check_settings
from perfkit.engine.task import NMS_SETTINGS
from perfkit.footage import sample, sample_frame
from perfkit.models import recorded, trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.results.run import Obtained
from perfkit.runtimes.openvino import RUNTIME
from perfkit.settings import KEYWORDS, Settings, lists_settings
from perfkit.tasks import registry

ENGINE = Path(engine.__file__).parent
MODULES = tuple(f"engine/{file.name}" for file in sorted(ENGINE.glob("*.py")))
FILES = ("model.bin", "model.xml", "labels.txt", "requirements.txt", *MODULES, "app.py")
REQUIREMENTS = ("av>=18.1.1", "numpy>=2.0", "opencv-python-headless>=4.10.0.84")
ANY_SIZE = (256, 256)  # To check a model at, whose program follows the frames' size.
_VALUES = {
    "classification": "Classes: its labels, scores and class_ids, the likeliest first",
    "embedding": "the vector, as an array",
    "landmarks": "Points: its xy",
    "semantic-segmentation": "Mask: its class_ids and shares",
    "depth": "Depth: its values",
    "super-resolution": "the enlarged picture, as a BGR array",
}
_HELP = {"classes": 'Keep only these classes, by name or id, such as ["person", "car"].'}
_BOXES = "Detections: its xyxy, scores, class_ids, labels and track_ids"


@lists_settings
def export(
    model: ModelLike,
    out: storage.PathLike,
    *,
    video: storage.PathLike | None = None,
    overwrite: bool = False,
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
    folder = storage.absolute(out)
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{out} is a file; expected a folder.")
    for name in FILES:
        storage.check_output(folder / name, overwrite, keep=loaded.files)
    config = asked.replace(hint=asked.hint or "throughput")
    if video_settings(config).step > 1:
        config = RUNTIME.for_uneven_load(config)
    open_size = _open_size(loaded, config)
    frames = list(sample(video, trial.OWN_FRAMES)) if video else []
    size = frames[0]._size(config.region) if frames else None
    if open_size == "frame" and not (size or loaded._usual_size):
        size = ANY_SIZE
    seen = config if frames else config.replace(region=None)  # It may lie outside the sample.
    loaded = settled_on(loaded, seen, size, lambda: frames or [sample_frame()], video)
    task = loaded.require_task()
    if not registry.built_in(task):
        raise ConfigError(
            f"The task {task.name} is your own, so perfkit cannot write it out. Export with the "
            "nearest built-in task, and put your code into that program's loop."
        )
    check_settings(video_settings(config), task)
    for doubt in task._doubts:
        warn(doubt)
    _write(folder, loaded, config, frames, open_size, overwrite)
    return folder


def _open_size(model: Model, config: Config) -> Any:
    """How the input is to follow the frames' size, as `ExportedModel` takes that."""
    small, large = (model._input_size(config, size) for size in ((64, 32), (128, 256)))
    if small == large:
        return None
    if "size" not in model._recorded:
        return "frame"
    return tuple(model._recorded["size"].value), model._recorded["stride"].value


def _write(
    folder: Path, model: Model, config: Config, frames: list[Frame], open_size: Any, overwrite: bool
) -> None:
    task = model.require_task()
    checked = open_checked(model, config, frames, later=lambda: frames)
    with checked.compiled.session as session:
        got = checked.compiled.run().obtained
    config = checked.config.replace(device=got.device)
    caveats = [*task._doubts, *model.notes, *session.notes]
    packages = [*REQUIREMENTS]
    if task._resample is not None:
        packages.append("pillow")
    packages.append(f"openvino=={importlib.metadata.version('openvino')}")
    packages.append("# For HEIC photos, add pillow-heif.")
    texts = {
        "app.py": _app(model, config, got, open_size, caveats),
        "labels.txt": "".join(f"{' '.join(label.splitlines())}\n" for label in task.labels),
        "requirements.txt": "".join(f"{package}\n" for package in packages),
        **{name: (ENGINE.parent / name).read_text("utf-8") for name in MODULES},
    }
    # The CPU's quicker way to scale pixels has the input's size built in.
    graph = RUNTIME.read(model, pixel_inputs(model), config, reshapable=bool(open_size))
    facts = {name: fact for name, fact in model._recorded.items() if name not in ("size", "stride")}
    recorded.write(graph, task.replace(mean=0, scale=1), facts)
    try:
        (folder / "engine").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as drafts:
            ov.save_model(graph, Path(drafts, "model.xml"), False)
            for name, text in texts.items():
                storage.write_text(Path(drafts, name), text, False)
            for name in FILES:
                storage.commit(Path(drafts, name), folder / name, overwrite)
    except (OSError, RuntimeError) as error:
        raise FileError(
            f"Cannot write {folder}: {short_message(error)}. Check the free space."
        ) from error


def _app(model: Model, config: Config, got: Obtained, open_size: Any, caveats: list[str]) -> str:
    task = model.require_task()
    names = ["mean", "scale", "output_names", "_class_count", "_traits", "_channels_last"]
    names += NMS_SETTINGS
    names += [f"_{name}" for name in registry.DETAILS]
    details = {name: vars(task)[name] for name in names if name in vars(task)}
    cached = got.cache_check == "passed" and not model.quantized and not open_size
    templates = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    templates.filters["repr"] = repr
    template = templates.from_string(Path(__file__).with_name("app.py.jinja").read_text("utf-8"))
    return template.render(
        task=task,
        kind=type(task).__name__,
        module=type(task).__module__.rpartition(".")[2],
        meaning=_VALUES.get(task.name, _BOXES),
        details=json.loads(json.dumps(details, default=lambda array: array.tolist())),
        config=config,
        properties=RUNTIME.properties(config),
        batch=got.batch,
        video_settings=[
            (name, value, _HELP.get(name, KEYWORDS[name].help))
            for name, value in vars(video_settings(config)).items()
        ],
        open_size=open_size,
        cache=cached and artifacts.digest((model.hash, model.inputs, repr(task))),
        version=ov.get_version(),
        caveats=caveats,
    )
