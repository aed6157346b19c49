"""From a path to labelled images, in whichever format they are."""

import contextlib
import os
from pathlib import Path

from perfkit import storage
from perfkit.errors import ConfigError, FileError
from perfkit.experiments.evaluate import class_folders, coco, voc, yolo
from perfkit.experiments.evaluate.dataset import Dataset, is_hidden, rank_of, split_of
from perfkit.tasks.base import Task
from perfkit.tasks.classification import Classification

_READERS = {".json": coco.read, ".yaml": yolo.read, ".yml": yolo.read}


def read_dataset(data: storage.PathLike, task: Task | None = None) -> Dataset:
    """The `task` decides where class folders have boxes too."""
    if not isinstance(data, str | os.PathLike):
        raise ConfigError(f"data is a {type(data).__name__}; expected a path.")
    path = storage.absolute(data)
    path = (_index_in(path) or path) if path.is_dir() else path
    if not (path.is_dir() or (path.is_file() and path.suffix.lower() in _READERS)):
        raise FileError(
            f"{data} is not {'labelled data' if path.exists() else 'there'}. Expected COCO JSON, a "
            "YOLO data.yaml, a folder of Pascal VOC or YOLO labels, or a folder with a folder of "
            "images for each class."
        )
    try:
        if path.is_file():
            return _READERS[path.suffix.lower()](path)
        if isinstance(task, Classification):
            with contextlib.suppress(FileError):
                return class_folders.read(path)
        return voc.read(path) or yolo.read_folder(path) or class_folders.read(path)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"{path} is not whole labelled data ({what}). Export it again.") from error


def _index_in(folder: Path) -> Path | None:
    """The file that describes a data set, if the folder has one."""

    def order(file: Path) -> tuple[int, bool, Path]:
        return (
            rank_of(split_of(*file.relative_to(folder).parts)),
            "instances" not in file.name,
            file,
        )

    for patterns in (["data*.y*ml"], ["*.json", "*/*.json"], ["*.y*ml"]):
        for file in sorted((f for each in patterns for f in folder.glob(each)), key=order):
            marks = ('"annotations"', '"categories"') if file.suffix == ".json" else ("names",)
            if any(map(is_hidden, file.relative_to(folder).parts)) or "caption" in file.name:
                continue
            text = storage.read_text(file, "data set")
            if all(mark in text for mark in marks):
                return file
    return None
