"""Pascal VOC: an XML file for each image."""

import math
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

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

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Path) -> Dataset | None:
    """The labelled images below a folder, or `None` if it holds no such XML."""
    texts = {file: read_text(file, "label file") for file in files_in(folder, [".xml"])}
    files = [file for file, text in texts.items() if "<annotation" in text and "<size" in text]
    if not any("<bndbox" in text for text in texts.values()):
        return None
    files += [file for file, text in texts.items() if "<bndbox" in text and "<size" not in text]
    images = files_in(folder) or files_in(folder.parent)  # It may be the folder Annotations.
    by_stem = defaultdict(list)
    for image in images:
        by_stem[image.stem].append(image)
    chosen, notes = _listed(files, folder) or best_split(files, folder)
    objects, sizes, left_out = {}, {}, defaultdict(list)
    for file in chosen:
        try:
            root = ElementTree.fromstring(texts[file].strip())
            boxes = [_object(each) for each in root.findall("object")]
            width, height = (_number(root, f"size/{side}", "0") for side in ("width", "height"))
        except (ElementTree.ParseError, ValueError):
            left_out["damaged XML, or a box that is not four numbers"].append(file.name)
            continue
        # Files are often renamed, and the name inside is then stale.
        named = PureWindowsPath(root.findtext("filename") or "").stem
        if found := _nearest(by_stem.get(file.stem) or by_stem.get(named, []), file):
            objects[found], sizes[found] = boxes, (width, height)
        else:
            left_out[ABSENT].append(file.name)
    if not any(split_of(*file.relative_to(folder).parent.parts) for file in chosen):
        kept, more = best_split(objects, folder.parent)  # The images may be split in their place.
        objects = {image: objects[image] for image in kept}
        notes += [note for note in more if note not in notes]
    names = sorted({name for boxes in objects.values() for name, _, _ in boxes})
    rows = {
        image: [[*corners, names.index(name), difficult] for name, corners, difficult in boxes]
        for image, boxes in objects.items()
    }
    samples, unusable = with_boxes(rows, sizes)
    stems = {file.stem for file in files} | {image.stem for image in objects}
    folders = {image.parent for image in objects}
    if bare := [each.name for each in images if each.parent in folders and each.stem not in stems]:
        notes.append(f"Passed over {plural(len(bare), 'image')} with no XML: {some_of(bare, 3)}.")
    if difficult := sum(row[5] for own in rows.values() for row in own):
        notes.append(f"Objects marked as difficult count neither way: {difficult:,.0f}.")
    return Dataset(
        folder.name, dict(enumerate(names)), samples, (*notes, *unusable), left_out=left_out
    )


def _listed(files: list[Path], folder: Path) -> tuple[list[Path], list[str]] | None:
    """The files of the split to score, if ImageSets lists the splits."""
    lists = [f for f in folder.rglob("ImageSets/Main/*.txt") if "_" not in f.stem]
    for listing in sorted(lists, key=lambda each: (rank_of(split_of(each.stem)), each)):
        lines = read_text(listing, "list").splitlines()
        wanted = {PureWindowsPath(line.strip()).name for line in lines}
        inside = [f for f in files if f.is_relative_to(listing.parents[2]) and f.stem in wanted]
        if inside:
            training = [TRAINING_NOTE] if split_of(listing.stem) == "train" else []
            return inside, [f"The images are those that {listing.name} lists.", *training]
    return None


def _nearest(images: list[Path], file: Path) -> Path | None:
    """Of images with the right name, the label file's own: never a mask, or another split's."""

    def split(path: Path, beside: Path) -> str | None:
        return split_of(*(part for part in path.parent.parts if part not in beside.parts))

    pictures = (image for image in images if "Segmentation" not in image.parent.name)
    own = (i for i in pictures if not split(file, i) or split(i, file) in (None, split(file, i)))
    return max(own, key=lambda image: len({*image.parts} & {*file.parts}), default=None)


def _object(element: ElementTree.Element) -> tuple[str, list[float], float]:
    corners = [_number(element, f"bndbox/{corner}") for corner in _CORNERS]
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return (element.findtext("name") or "").strip(), corners, float(difficult)


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    value = float((element.findtext(path) or "").strip() or default)
    if not math.isfinite(value):
        raise ValueError(path)
    return value
