"""From whatever names a model to a `Model`."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard, Unpack

import openvino as ov

from perfkit import artifacts
from perfkit.config import Config, merge, without_video_settings
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, ModelError, did_you_mean
from perfkit.engine.requests import ports_of
from perfkit.engine.settings import TaskSettings
from perfkit.engine.task import NMS_SETTINGS, SETTINGS, Task
from perfkit.models import catalog, download, files, hub, ir, recorded, shapes, torch_module
from perfkit.models.model import Model
from perfkit.paths import home
from perfkit.settings import lists_settings

ModelLike: TypeAlias = Model | ov.Model | storage.PathLike

TASK_KEYWORDS = ("task", *SETTINGS, *NMS_SETTINGS, "then")
MODEL_ONLY = "a measurement of the model alone"


@lists_settings
def load_model(
    model: ModelLike,
    *,
    shape: Any = None,
    batch: int | None = None,
    task: Task | type[Task] | str | None = None,
    then: ModelLike | None = None,
    **task_settings: Unpack[TaskSettings],
) -> Model:
    """Load a model, and work out how frames go in and results come out.

    Args:
        model: A catalog name, a file, `hf:owner/repo/file`, a Hugging Face model's name, an
            `ov.Model`, or a PyTorch module or exported program.
        shape: The input's shape, or a dict of shapes by input name. A PyTorch module needs one.
        batch: The number of frames in one inference.
        task: A name such as `ssd` or `classification`, or a `Task` of your own.
        then: A second model to run on each box. Each call that takes this model then has it.
        **task_settings: Overrides of perfkit's guesses about the task.

    Returns:
        A `Model`, which every other call takes.

    Example:
        >>> model = pk.load_model("model.xml", batch=2, threshold=0.7)
        >>> model.inputs[0].shape, model.task.name
        ((2, 3, 64, 64), 'ssd')
    """
    if torch_module.is_one(model):
        model = _of_module(model, shape)
    loaded = model if isinstance(model, Model) else _load(model)
    if shape is not None or batch is not None:
        loaded = loaded.reshape(shape, batch=batch)
    if task is not None or task_settings:
        loaded = loaded.with_task(task, **task_settings)
    if then is not None:
        second = load_model(then)
        if second.then:
            raise ConfigError(f"then is {second.name}, which has a second model itself. Give one.")
        loaded = loaded._followed_by(second)
    return loaded


def load_with_config(
    model: ModelLike, config: Any, settings: Mapping[str, Any]
) -> tuple[Model, Config]:
    """Share out a call's keywords between the config and the model's task."""
    for_task = {name: settings[name] for name in TASK_KEYWORDS if settings.get(name) is not None}
    merged = config_of(config, settings)
    if torch_module.is_one(model):
        model = _of_module(model, settings.get("shape") or merged.shape)
    return load_model(model, **for_task), merged


def load_for_model_only(
    model: ModelLike, config: Any, settings: Mapping[str, Any], but: Iterable[str] = ()
) -> tuple[Model, Config]:
    """As `load_with_config`, for a call that obeys none of a video's settings `but` these."""
    kept = without_video_settings(config_of(config, settings), settings, MODEL_ONLY, but)
    return load_with_config(model, config, settings)[0]._alone(MODEL_ONLY), kept


def config_of(config: Any, settings: Mapping[str, Any]) -> Config:
    """A call's config, without its keywords for the task."""
    return merge(config, {k: v for k, v in settings.items() if k not in TASK_KEYWORDS})


def is_function(thing: object) -> TypeGuard[Callable[[], object]]:
    """Whether it is a callable to time as it is. Models can be called too."""
    return callable(thing) and not isinstance(thing, Model) and not torch_module.is_one(thing)


def is_remote(source: str) -> bool:
    """Whether it names a model that may have to be downloaded."""
    return source.startswith("hf:") or source.lower() in catalog.CATALOG or hub.is_name(source)


def _of_module(module: Any, shape: Any) -> Model:
    name = type(module).__name__
    path, inputs, count = torch_module.keep(module, shape)
    inputs = shapes.wanted(name, inputs, None, None)
    return Model(
        name, name, (path,), inputs, torch_module.outputs_of(path, inputs, name), count, {}
    )


def _load(source: object) -> Model:
    if isinstance(source, ov.Model):
        return _read(_keep(source), source.get_friendly_name())
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"The model is a {type(source).__name__}; expected a catalog name, a path, "
            "hf:owner/repo/file, an openvino.Model or a PyTorch module."
        )
    name = str(source).lower()
    if isinstance(source, str):
        if hub.is_name(source):
            name = catalog.HUB_NAMES.get(name.removeprefix("hf:"), name)
        if entry := catalog.CATALOG.get(name):
            model = _read(catalog.fetch(name), name, name)
            facts = recorded.facts_of({"task": entry.task, **entry.settings}, "the catalog")
            return dataclasses.replace(
                model, _usual_size=entry.size, _recorded={**model._recorded, **facts}
            )
        if hub.is_name(source):
            return _read(hub.fetch(source), source.partition("@")[0].rpartition("/")[2], source)
        if source.startswith("hf:"):
            return _read(download.fetch_reference(source), source=source)
    path = storage.absolute(source)
    if os.path.isdir(path):  # Exporters often write a folder with one model in it.
        inside = sorted(f for f in path.iterdir() if f.suffix.lower() in files.SUFFIXES)
        if not inside and hub.holds_weights(path):
            return _read(hub.converted(path, path.name), path.name, path.name)
        if len(inside) != 1:
            listed = ", ".join(file.name for file in inside[:8]) or "no model file"
            raise ModelError(f"{source} is a folder that holds {listed}. Name the file to load.")
        path = inside[0]
    if not os.path.exists(path):
        near = [file.name for suffix in files.SUFFIXES for file in path.parent.glob(f"*{suffix}")]
        guess = did_you_mean(path.name, near) or did_you_mean(name, catalog.CATALOG)
        raise ModelError(
            f"There is no file {source}, and no such model in the catalog."
            f"{guess} The catalog has {', '.join(catalog.CATALOG)}. "
            "For the Hugging Face hub, write owner/repo, or hf:owner/repo/file."
        )
    return _read(path)


def _read(path: Path, name: str | None = None, source: str | None = None) -> Model:
    name = name or path.stem
    found = files.files_of(path)
    graph = ir.read(path)
    inputs = shapes.wanted(name, ports_of(graph.inputs, "input"), None, None)
    ir.reshape(graph, inputs, name)
    outputs = ports_of(graph.outputs, "output")
    count, facts = ir.parameter_count(graph), recorded.read(graph, path)
    return Model(
        name, source or path.name, found, inputs, outputs, count, ir.metadata(graph), facts
    )


def _keep(graph: ov.Model) -> Path:
    """Write a model from memory to perfkit's home, unchanged, so that workers can read it."""
    try:
        home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=home()) as drafts:
            ov.save_model(graph, Path(drafts, "model.xml"), compress_to_fp16=False)
            saved = sorted(Path(drafts).iterdir())

            def move_in(folder: Path) -> None:
                for file in saved:
                    shutil.move(file, folder)

            return artifacts.cached("from-memory", files.content_hash(saved), move_in) / "model.xml"
    except (OSError, RuntimeError) as error:
        raise ModelError(
            f"Cannot keep the model in {home()}: {error}. Set PERFKIT_HOME to a folder with room."
        ) from error
