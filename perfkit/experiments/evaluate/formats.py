"""From a path to labelled images, in whichever format they are. Class folders are read here."""

import contextlib
import os
from pathlib import Path

import numpy as np

from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError
from perfkit.engine.sources import IMAGE_SUFFIXES
from perfkit.engine.tables import some_of
from perfkit.engine.task import Task
from perfkit.engine.whole_image import Classification
from perfkit.experiments.evaluate import coco, voc, yolo
from perfkit.experiments.evaluate.dataset import (
    TRAINING_NOTE,
    Dataset,
    Sample,
    files_in,
    is_hidden,
    rank_of,
    split_of,
)
from perfkit.paths import read_text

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
                return _read_classes(path)
        return voc.read(path) or yolo.read_folder(path) or _read_classes(path)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"{path} is not whole labelled data ({what}). Export it again.") from error


def _index_in(folder: Path) -> Path | None:
    """The file that describes a data set, if the folder has one."""

    def order(file: Path) -> tuple[int, bool, Path]:
        split = split_of(*file.relative_to(folder).parts)
        return rank_of(split), "instances" not in file.name, file

    for patterns in (["data*.y*ml"], ["*.json", "*/*.json"], ["*.y*ml"]):
        for file in sorted((f for each in patterns for f in folder.glob(each)), key=order):
            marks = ('"annotations"', '"categories"') if file.suffix == ".json" else ("names",)
            if any(map(is_hidden, file.relative_to(folder).parts)) or "caption" in file.name:
                continue
            text = read_text(file, "data set")
            if all(mark in text for mark in marks):
                return file
    return None


def _read_classes(folder: Path) -> Dataset:
    inner = _holder(folder)
    listed = {each.name: files_in(each) for each in _folders_in(inner)}
    classes = {name: files for name, files in listed.items() if files}
    only_splits = len(classes) > 1 and all(map(split_of, classes))
    if not classes or only_splits or "images" in map(str.lower, classes):
        raise FileError(
            f"{folder} has no folder of images for each class, and no labels that perfkit reads: "
            "COCO JSON, a YOLO data.yaml or classes.txt, or Pascal VOC's XML files."
        )
    # A model is trained on every split's classes, and val may lack one.
    names = set(classes)
    for other in _folders_in(inner.parent) if split_of(inner.name) else ():
        theirs = {each.name for each in _folders_in(other)}
        if split_of(other.name) and theirs & set(classes):
            names |= theirs
    ids = {name: index for index, name in enumerate(sorted(names))}
    samples = [Sample(file, np.array([ids[name]])) for name in classes for file in classes[name]]
    notes = [TRAINING_NOTE] if split_of(*inner.relative_to(folder.parent).parts) == "train" else []
    within = [{each.name for each in _folders_in(inner / name)} for name in classes]
    shared = set.intersection(*within)
    if len(shared) > 1:
        notes.append(
            f"{some_of(list(classes), 3)} were taken for the classes, but each holds the folders "
            f"{some_of(sorted(shared), 3)}. If those are the classes, name the folder above them."
        )
    return Dataset(folder.name, dict(enumerate(ids)), samples, tuple(notes), True)


def _holder(folder: Path) -> Path:
    """The folder that holds the classes, which may be a split's, or be wrapped in another."""
    # A folder with images of its own is a class, even if it is called train.
    inside = [each for each in _folders_in(folder) if _folders_in(each) and not _has_images(each)]
    splits = [each for each in inside if split_of(each.name)]
    others = (each for each in _folders_in(folder) if not split_of(each.name) and files_in(each))
    if splits and not (any(others) and all(split_of(each.name) == "train" for each in splits)):
        return _holder(min(splits, key=lambda each: rank_of(split_of(each.name))))
    return _holder(inside[0]) if inside and len(_folders_in(folder)) == 1 else folder


def _folders_in(folder: Path) -> list[Path]:
    return sorted(each for each in folder.glob("*/") if each.is_dir() and not is_hidden(each.name))


def _has_images(folder: Path) -> bool:
    shown = (each for each in folder.iterdir() if not is_hidden(each.name))
    return any(each.suffix.lower() in IMAGE_SUFFIXES for each in shown)
