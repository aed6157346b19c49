"""YOLO's labels: a text file for each image, with a data.yaml or only a list of names."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from perfkit.engine import storage
from perfkit.engine.errors import FileError
from perfkit.engine.tables import plural, some_of
from perfkit.experiments.evaluate.dataset import (
    ABSENT,
    TRAINING_NOTE,
    Dataset,
    best_split,
    files_in,
    rank_of,
    split_of,
    with_boxes,
)
from perfkit.paths import read_text
from perfkit.tasks import labels

# As Label Studio and labelImg, CVAT and Darknet, and Roboflow name it.
_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")


def read(path: Path) -> Dataset:
    document = labels.parse(read_text(path, "data set"))
    if not isinstance(document, dict):
        raise ValueError("it is not YAML with names and val")
    names = labels.names_in({"names": document.get("names")})
    names = names or tuple(map(str, range(int(document["nc"]))))
    splits = {key: split_of(key) for key, value in document.items() if value and split_of(key)}
    key = min(splits, key=lambda each: (rank_of(splits[each]), len(each)), default="val")
    root = document.get("path") or ""
    bases = [path.parent / root, path.parent, path.parent.parent / root]
    images: list[Path] = []
    absent, notes, whole_folders = [], [], True
    for entry in document[key] if isinstance(document[key], list) else [document[key]]:
        found = _resolved(entry, bases)
        if not found:
            raise FileError(f"{key} is {entry}, which is not in {bases[0]}. Fix it in {path.name}.")
        if split_of(*PureWindowsPath(entry).parts[-2:]) not in (None, split_of(*found.parts[-2:])):
            notes.append(f"{key} is {entry}, which is not there, so {found} was taken for it.")
        if found.is_dir():
            images += files_in(found)
            continue
        whole_folders = False
        for line in filter(None, map(str.strip, read_text(found, "list").splitlines())):
            if image := _resolved(line, [found.parent, path.parent]):
                images.append(image)
            else:
                absent.append(PureWindowsPath(line).name)
    trained_on = [document[each] for each in splits if splits[each] == "train"]
    if document[key] in trained_on:
        notes.append(TRAINING_NOTE)
    keypoints = "kpt_shape" in document
    return _labelled(path.name, names, images, absent, notes, keypoints, whole_folders)


def read_folder(folder: Path) -> Dataset | None:
    """A folder of labels with no data.yaml, or `None` if it is no such folder."""
    lists = [f for depth in ("", "*/", "*/*/") for n in _NAME_FILES for f in folder.glob(depth + n)]
    if not lists and not any(folder.glob("[lL]abels/")) and not any(folder.glob("*/[lL]abels/")):
        return None
    images, notes = best_split(files_in(folder), folder)
    files = list(filter(None, map(_LabelFiles().of, images)))
    if not files:
        return None
    if lists:
        names = labels.read_labels(lists[0])
    else:
        ids = (words[0] for file in files for words in _lines(file).values())
        count = 1 + max((int(each) for each in ids if re.fullmatch(r"\d{1,4}", each)), default=0)
        names = tuple(map(str, range(count)))
    return _labelled(folder.name, names, images, [], notes, False, True)


def _labelled(
    name: str,
    names: Sequence[str],
    images: list[Path],
    absent: list[str],
    notes: list[str],
    keypoints: bool,
    whole_folders: bool,
) -> Dataset:
    found = _LabelFiles()
    files = {image: found.of(image) for image in images}
    if images and not any(files.values()):
        raise FileError(
            f"The images of {name} have no label files. Expected {images[0].stem}.txt beside "
            f"{images[0]}, or in a folder called labels in place of images."
        )
    lines = {image: _lines(file) if file else {} for image, file in files.items()}
    # Six values may be a triangle, or a box with a score and a track's id, which is whole.
    every = [words for own in lines.values() for words in own.values()]
    tracked = all(len(words) == 7 and words[6].isdecimal() for words in every)
    rows, left_out = {}, defaultdict(list, {ABSENT: absent})
    for image, own in lines.items():
        boxes = {n: _row(words, len(names), keypoints or tracked) for n, words in own.items()}
        if bad := [number for number, row in boxes.items() if not row]:
            reason = (
                f"a label line that is not a class from 0 to {len(names) - 1}, and then a "
                "centre and a size from 0 to 1"
            )
            left_out[reason].append(f"{image.name} (line {bad[0]})")
        else:
            rows[image] = list(boxes.values())
    samples, unusable = with_boxes(rows, dict.fromkeys(rows, (1, 1)))
    if bare := [image.name for image, file in files.items() if not file]:
        count = plural(len(bare), "image")
        notes.append(f"{count} with no label file counted as empty: {some_of(bare, 3)}.")
    strays = found.others(set(files.values())) if whole_folders else []
    if strays:
        notes.append(f"Label files with no image were left out: {some_of(strays, 3)}.")
    return Dataset(name, dict(enumerate(names)), samples, (*notes, *unusable), True, left_out)


def _resolved(written: str, bases: Sequence[Path]) -> Path | None:
    """A path as it is written, or else its longest tail that exists here.

    Data sets are moved with another machine's paths in them, and Roboflow adds a stray `../`.
    """
    parts = PureWindowsPath(written).parts
    tails = [written.replace("\\", "/"), *("/".join(parts[n:]) for n in range(1, len(parts)))]
    candidates = (base / tail for tail in tails for base in bases)
    return next((storage.absolute(each) for each in candidates if os.path.exists(each)), None)


class _LabelFiles:
    """Finds each image's label file, whatever the case of its suffix and of its folder's name."""

    def __init__(self) -> None:
        self._in = functools.cache(self._listed)

    @staticmethod
    def _listed(folder: Path) -> dict[str, Path]:
        return {file.stem: file for file in folder.glob("*.[tT][xX][tT]")}

    def of(self, image: Path) -> Path | None:
        parts = image.parent.parts
        folders = [image.parent]
        if places := [place for place, part in enumerate(parts) if part.lower() == "images"]:
            before, after = parts[: places[-1]], parts[places[-1] + 1 :]
            folders[:0] = [Path(*before, name, *after) for name in ("labels", "Labels")]
        return next(filter(None, (self._in(folder).get(image.stem) for folder in folders)), None)

    def others(self, used: set[Path | None]) -> list[str]:
        """The names of the label files that lie beside these, and belong to no image."""
        folders = {file.parent for file in used if file}
        beside = (file for folder in folders for file in self._in(folder).values())
        return sorted(f.name for f in beside if f not in used and f.name != "classes.txt")


def _lines(file: Path) -> dict[int, list[str]]:
    """The words of each line, by its number."""
    lines = enumerate(read_text(file, "label file").splitlines(), start=1)
    words = {number: line.partition("#")[0].split() for number, line in lines}
    return {number: own for number, own in words.items() if own}


def _row(words: list[str], classes: int, only_a_box: bool) -> list[float]:
    """An object's corners and class, from a box or from around a polygon. Empty if it is bad."""
    try:
        class_id, *values = (float(word.strip(",").replace(",", ".")) for word in words)
    except ValueError:
        return []
    if len(values) < 4 or class_id not in range(classes) or not np.max(np.abs(values[:4])) < 1.5:
        return []
    # No point of a polygon is as large as a keypoint's visibility of 2, or as most tracks' ids.
    if len(values) < 6 or only_a_box or max(values) >= 2:
        x, y, width, height = values[:4]
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2, class_id, 0]
    points = np.reshape(values[: len(values) // 2 * 2], (-1, 2))
    if not np.isfinite(points).all():
        return []
    return [*points.min(axis=0), *points.max(axis=0), class_id, 0]
