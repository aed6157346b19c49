"""Labelled images: COCO JSON, a YOLO data.yaml, or a folder of class folders."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from perfkit import storage
from perfkit.errors import ConfigError, FileError
from perfkit.tables import some_of
from perfkit.tasks import labels
from perfkit.tensors import Array
from perfkit.video.source import IMAGE_SUFFIXES

SPLITS = ("val", "valid", "validation", "test")  # The first that is there is used.


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its truth: one class, or boxes with a class each.

    `xyxy` is in the pixels of an image of `size`, or of the file itself if that is `None`.
    """

    path: Path
    class_ids: Array
    xyxy: Array | None = None
    size: tuple[float, float] | None = None
    crowds: Array | None = None  # COCO's boxes around many objects, which count neither way.


@dataclass(frozen=True)
class Dataset:
    name: str
    names: Mapping[int, str]
    samples: Sequence[Sample]
    notes: tuple[str, ...] = ()
    numbered_as_models: bool = False  # Its ids are those that a model trained on it gives.

    @property
    def has_boxes(self) -> bool:
        return self.samples[0].xyxy is not None

    def split(self, most: int) -> tuple[list[Path], "Dataset"]:
        """Up to a quarter of the images, to calibrate on, and the data set without them."""
        taken = set(self.samples[:: max(4, -(-len(self.samples) // most))])
        rest = [sample for sample in self.samples if sample not in taken] or self.samples
        paths = [sample.path for sample in self.samples if sample in taken]
        return paths, dataclasses.replace(self, samples=rest)


def read_dataset(data: storage.PathLike) -> Dataset:
    if not isinstance(data, str | os.PathLike):
        raise ConfigError(f"data is a {type(data).__name__}; expected a path.")
    path = storage.absolute(data)
    path = (_index_in(path) or path) if path.is_dir() else path
    reader = {".json": _coco, ".yaml": _yolo, ".yml": _yolo}.get(path.suffix.lower())
    if not path.exists() or not (path.is_dir() or reader):
        raise FileError(
            f"{data} is not {'labelled data' if path.exists() else 'there'}. Expected COCO JSON, a "
            "YOLO data.yaml, or a folder with a folder of images for each class."
        )
    try:
        return _class_folders(path) if path.is_dir() or not reader else reader(path)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FileError(f"{path} is not whole labelled data ({what}). Export it again.") from error


def _index_in(folder: Path) -> Path | None:
    """The file that describes a data set, if the folder has one."""
    patterns = ("data*.y*ml", "annotations/instances_val*.json", "annotations/instances*.json")
    roboflow = [f"{split}/_annotations.coco.json" for split in (".", *SPLITS)]
    for pattern in (*patterns, *roboflow, "*.y*ml", "annotations/*.json", "*.json"):
        for file in sorted(folder.glob(pattern)):
            mark = '"annotations"' if file.suffix == ".json" else "names"
            if file.name[0] != "." and mark in storage.read_text(file, "data set"):
                return file
    return None


def _images_in(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(f for f in files if not any(p[0] == "." for p in f.relative_to(folder).parts))


def _class_folders(folder: Path) -> Dataset:
    inner = next((folder / split for split in SPLITS if (folder / split).is_dir()), folder)
    inner = inner if any(each.is_dir() for each in inner.iterdir()) else folder
    shown = (each for each in sorted(inner.iterdir()) if each.is_dir() and each.name[0] != ".")
    classes = {
        each.name: files
        for each in shown
        if each.name != "__MACOSX" and (files := _images_in(each))
    }
    if not classes or "images" in classes:
        raise FileError(
            f"{folder} has no folder of images for each class. For boxes, name the COCO JSON or "
            "the YOLO data.yaml."
        )
    samples = [
        Sample(file, np.array([index]))
        for index, files in enumerate(classes.values())
        for file in files
    ]
    notes = (f"The images are those in {inner.name}.",) * (inner != folder)
    return Dataset(folder.name, dict(enumerate(classes)), samples, notes, True)


def _coco(path: Path) -> Dataset:
    document = json.loads(storage.read_text(path, "data set"))
    if not isinstance(document, dict):
        raise ValueError("it is a list, as a model's results are")
    # Ids may be numbers in one place and text in another.
    order = {str(category["id"]): index for index, category in enumerate(document["categories"])}
    names = dict(enumerate(str(category["name"]) for category in document["categories"]))
    rows: dict[str, list[list[float]]] = {str(image["id"]): [] for image in document["images"]}
    strays = 0
    for box in document["annotations"]:
        image, category = str(box["image_id"]), order.get(str(box["category_id"]))
        if image not in rows or category is None or len(box.get("bbox") or ()) < 4:
            strays += 1
            continue
        x, y, width, height = map(float, box["bbox"][:4])
        rows[image].append([x, y, x + width, y + height, category, int(box.get("iscrowd") or 0)])
    files = [PureWindowsPath(image["file_name"]) for image in document["images"]]
    samples, missing = [], []
    for image, file, found in zip(document["images"], files, _located(files, path), strict=True):
        table = np.array(rows[str(image["id"])]).reshape(-1, 6)
        sides = float(image.get("width") or 0), float(image.get("height") or 0)
        if found:
            size = sides if all(sides) else None
            samples.append(
                Sample(found, table[:, 4].astype(int), table[:, :4], size, table[:, 5] > 0)
            )
        else:
            missing.append(file.name)
    if not samples:
        raise FileError(
            f"None of the images that {path.name} lists ({some_of(missing, 2)}) is in "
            f"{path.parent}, or in a folder beside it. Put them there."
        )
    notes = [f"Left out, since their files were not found: {some_of(missing)}."] * bool(missing)
    notes += [f"{strays:,} annotations have no box, image or category, and were left out."] * bool(
        strays
    )
    return Dataset(path.name, names, samples, tuple(notes))


def _located(files: Sequence[PureWindowsPath], index: Path) -> list[Path | None]:
    """Each image's file. COCO JSON does not say which folder holds them."""
    split = index.stem.rpartition("_")[2]
    above = index.parent.parent
    named = [
        base / sub
        for base in (index.parent, above)
        for sub in ("", split, f"images/{split}", "images", "data")
    ]
    folders = [*named, *sorted(index.parent.glob("*/")), *sorted(above.glob("*/"))]
    for forms in ([file.as_posix() for file in files], [file.name for file in files]):
        best = max(folders, key=lambda folder: sum(os.path.isfile(folder / f) for f in forms[:50]))
        found = [best / form if os.path.isfile(best / form) else None for form in forms]
        if any(found):
            break
    return found


def _yolo(path: Path) -> Dataset:
    document = labels.parse(storage.read_text(path, "data set"))
    if not isinstance(document, dict):
        raise ValueError("it is not YAML with names and val")
    names = labels.names_in({"names": document.get("names")})
    names = names or tuple(map(str, range(int(document["nc"]))))
    split = next((key for key in (*SPLITS, "train") if document.get(key)), "val")
    entries = document[split] if isinstance(document[split], list) else [document[split]]
    images = [file for entry in entries for file in _listed(entry, path, document.get("path", ""))]
    files = [_label_file(image) for image in images]
    if not any(file.is_file() for file in files):
        where = f"no label file such as {files[0]}" if files else "no images"
        raise FileError(f"The {split} set of {path.name} has {where}. Check the folders.")
    samples = []
    for image, file in zip(images, files, strict=True):  # An image without a file has no objects.
        rows = _rows(file, len(names), "kpt_shape" in document) if file.is_file() else ()
        table = np.array(list(rows)).reshape(-1, 5)
        samples.append(Sample(image, table[:, 0].astype(int), table[:, 1:], (1, 1)))
    notes = ("It has no val set, so these are the training images, which flatter.",) * (
        split == "train"
    )
    return Dataset(path.name, dict(enumerate(names)), samples, notes, True)


def _listed(entry: str, index: Path, root: str) -> list[Path]:
    """The images of a split, which is a folder or a list in a text file."""
    found = _resolved(entry, [index.parent / root, index.parent, index.parent.parent / root])
    if found.is_dir():
        return _images_in(found)
    lines = filter(None, map(str.strip, storage.read_text(found, "list of images").splitlines()))
    return [_resolved(line, [found.parent, index.parent]) for line in lines]


def _resolved(written: str, bases: Sequence[Path]) -> Path:
    """A path as it is written, or else its longest tail that exists here.

    Data sets are moved with another machine's paths in them, and Roboflow adds a stray `../`.
    """
    parts = PureWindowsPath(written).parts
    tails = [written.replace("\\", "/"), *("/".join(parts[n:]) for n in range(1, len(parts)))]
    for candidate in (base / tail for tail in tails for base in bases):
        if os.path.exists(candidate):
            return storage.absolute(candidate)
    raise FileError(f"{written} is not in {bases[0]}. Mend the path in the data set's file.")


def _label_file(image: Path) -> Path:
    parts = list(image.with_suffix(".txt").parts)
    if places := [place for place, part in enumerate(parts) if part == "images"]:
        parts[places[-1]] = "labels"
    return (
        Path(*parts)
        if Path(*parts).is_file() or not image.with_suffix(".txt").is_file()
        else image.with_suffix(".txt")
    )


def _rows(file: Path, classes: int, keypoints: bool) -> Iterator[list[Any]]:
    """Each object's class and corners, from a box, or from around a polygon."""
    for number, line in enumerate(storage.read_text(file, "label file").splitlines(), start=1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            class_id, *values = (float(word.strip(",").replace(",", ".")) for word in words)
        except ValueError:
            class_id, values = -1, []
        if (
            len(values) < 4
            or class_id not in range(classes)
            or not np.max(np.abs(values[:4])) < 1.5
        ):
            raise FileError(
                f"Line {number} of {file} is {line.strip()[:60]!r}. Expected a class from 0 to "
                f"{classes - 1}, and then a centre and a size from 0 to 1."
            )
        if len(values) < 6 or keypoints:
            x, y, width, height = values[:4]
            yield [class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
            yield [class_id, *points.min(axis=0), *points.max(axis=0)]
