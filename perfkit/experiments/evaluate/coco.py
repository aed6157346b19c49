"""COCO JSON."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from perfkit.engine import predictions
from perfkit.engine.errors import FileError
from perfkit.engine.tables import readable, some_of
from perfkit.experiments.evaluate.dataset import (
    ABSENT,
    TRAINING_NOTE,
    Dataset,
    split_of,
    with_boxes,
)
from perfkit.paths import read_text

LOOKED_FOR = 50  # Files, in each folder that may hold the images.


def read(path: Path) -> Dataset:
    document = json.loads(read_text(path, "data set"))
    if not isinstance(document, dict):
        raise ValueError("it is a list, as a model's results and Label Studio's own JSON are")
    names = dict(enumerate(readable(str(each["name"])) for each in document["categories"]))
    by_id, notes = _rows_by_image(document)
    images = document["images"]
    files = [PureWindowsPath(image["file_name"]) for image in images]
    owners = defaultdict(set)
    for image, file in zip(images, files, strict=True):
        owners[str(image["id"])].add(file)
    located, doubts = _located(files, path)
    rows: dict[Path, list[list[float]]] = defaultdict(list)
    sizes, left_out = {}, defaultdict(list)
    for image, file, found in zip(images, files, located, strict=True):
        own = by_id[str(image["id"])]
        if not found:
            left_out[ABSENT].append(file.name)
        elif len(owners[str(image["id"])]) > 1:
            left_out["an id that another has too"].append(file.name)
        elif not np.isfinite(own).all():
            left_out["a box that is not four numbers"].append(file.name)
        else:
            rows[found] += own
            sizes[found] = float(image.get("width") or 0), float(image.get("height") or 0)
    if 0 < max((max(row[:4]) for own in rows.values() for row in own), default=0) < 1.5:
        sizes = dict.fromkeys(sizes, (1, 1))
        notes.append("Its boxes run from 0 to 1, so they were taken as shares of each image.")
    samples, unusable = with_boxes(rows, sizes)
    return Dataset(path.name, names, samples, (*doubts, *notes, *unusable), left_out=left_out)


def _rows_by_image(document: dict[str, Any]) -> tuple[dict[str, list[list[float]]], list[str]]:
    # Ids may be numbers in one place and text in another.
    order = {str(category["id"]): index for index, category in enumerate(document["categories"])}
    rows: dict[str, list[list[float]]] = {str(image["id"]): [] for image in document["images"]}
    strays = turned = 0
    for box in document["annotations"]:
        image, category = str(box["image_id"]), order.get(str(box["category_id"]))
        if image not in rows or category is None or len(box.get("bbox") or ()) < 4:
            strays += 1
            continue
        x, y, width, height = map(_number, box["bbox"][:4])
        corners = [x, y, x + width, y + height]
        attributes = box.get("attributes")
        if isinstance(attributes, dict) and attributes.get("rotation"):  # CVAT's, in degrees.
            angle = math.radians(float(attributes["rotation"]))
            centred = np.array([[x + width / 2, y + height / 2, width, height, angle]])
            (points,) = predictions.corners_of(centred)
            corners = [*points.min(axis=0), *points.max(axis=0)]
            turned += 1
        rows[image].append([*corners, category, int(box.get("iscrowd") or 0)])
    notes = []
    if strays:
        notes.append(f"Annotations with no box, image or category were left out: {strays:,}.")
    if turned:
        notes.append(f"Rotated boxes were scored as the upright box around each: {turned:,}.")
    return rows, notes


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _located(files: Sequence[PureWindowsPath], index: Path) -> tuple[list[Path | None], list[str]]:
    """Each image's file, and any doubt about them. COCO JSON does not say which folder has them."""
    split, above = split_of(index.parent.name, index.stem), index.parent.parent
    notes = [TRAINING_NOTE] if split == "train" else []
    bases = (index.parent, above)
    folders = [*bases, *(each for base in bases for each in sorted(base.glob("*/")))]
    holders = [f for f in folders[2:] if f.name.lower() in ("images", "data") or split_of(f.name)]
    folders += [each for holder in holders for each in sorted(holder.glob("*/"))]
    splits = {folder: split_of(*folder.relative_to(above).parts) for folder in folders}
    # Train and val often have pictures of the same names.
    named = [folder for folder in splits if index.stem.endswith(f"_{folder.name}")]
    named += [folder for folder in splits if index.stem == folder.name]
    own = [folder for folder in splits if split and splits[folder] == split]
    neutral = [folder for folder in splits if not split or not splits[folder]]
    for group in ([index.parent], named, [*own, *neutral], list(splits)):
        for forms in ([file.as_posix() for file in files], [file.name for file in files]):
            if len(set(forms)) < len(set(files)):  # Without their folders, some are one name.
                continue
            counts = [sum(os.path.isfile(f / name) for name in forms[:LOOKED_FOR]) for f in group]
            if not any(counts):
                continue
            best, *rivals = (f for f, n in zip(group, counts, strict=True) if n == max(counts))
            if split and splits[best] not in (split, None):
                notes.append(
                    f"{index.name} is of the {split} set, but its images were found only in "
                    f"{best}. If those are other pictures of the same names, the figures are wrong."
                )
            elif rivals and splits[rivals[0]] == splits[best] and not os.path.isabs(forms[0]):
                notes.append(
                    f"{rivals[0]} has images of the same names as {best}, whose were taken. To be "
                    f"sure of them, put {index.name} into their folder."
                )
            return [best / name if os.path.isfile(best / name) else None for name in forms], notes
    raise FileError(
        f"None of the images that {index.name} lists ({some_of([f.name for f in files], 2)}) is in "
        f"{index.parent}, or in a folder beside it. Put them there."
    )
