"""Labelled images, and what the readers of every format share."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from perfkit.errors import FileError
from perfkit.tables import plural, some_of
from perfkit.tensors import Array
from perfkit.video.frame import Frame
from perfkit.video.source import IMAGE_SUFFIXES, frames_from

# The words for each split. The first split that a data set has is the one that is scored.
SPLITS = {
    "val": ("val", "valid", "validation", "validate", "minival"),
    "test": ("test", "testing"),
    "train": ("train", "training", "trainval"),
}
TRAINING_NOTE = "These are the training images, which flatter a model that was trained on them."
_FILLER = re.compile(
    r"((data)?sets?|data|images?|imgs?|labels?|annotations?|annots?|split|list|coco|json|txt)$"
)
ABSENT = "a missing file"
OVERSHOOT, STALE_SHARE = 0.1, 0.05  # Of an image's side, and of the images.


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its truth: one class, or boxes with a class each.

    `xyxy` is in the pixels of an image of `size`, or of the file itself if that is `None`.
    """

    path: Path
    class_ids: Array
    xyxy: Array | None = None
    size: tuple[float, float] | None = None
    crowds: Array | None = None  # Boxes that count neither way, such as COCO's around a crowd.


@dataclass(frozen=True)
class Dataset:
    name: str
    names: Mapping[int, str]
    samples: Sequence[Sample]
    notes: tuple[str, ...] = ()
    numbered_as_models: bool = False  # Its ids are those that a model trained on it gives.
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Images, by the reason.
    scored: frozenset[int] | None = None  # The only classes that count, if not all.

    def __post_init__(self) -> None:
        if not self.samples:
            why = " ".join(left_out_notes(self.left_out)) or "Check its folders."
            raise FileError(f"{self.name} has no image to score. {why}")

    @property
    def has_boxes(self) -> bool:
        return self.samples[0].xyxy is not None

    @cached_property
    def has_stale_sizes(self) -> bool:
        """Whether many images' boxes reach well past the size that their labels give."""
        past = [
            (each.xyxy[:, 2:] > np.multiply(each.size, 1 + OVERSHOOT)).any()
            for each in self.samples
            if each.size and each.xyxy is not None
        ]
        return bool(sum(past) > STALE_SHARE * len(past))

    @property
    def folder(self) -> Path:
        """The folder that holds all of its images."""
        return Path(os.path.commonpath([sample.path.parent for sample in self.samples]))

    def some(self, most: int | None) -> "Dataset":
        """At most so many images, from all over it."""
        if not most or most >= len(self.samples):
            return self
        places = np.linspace(0, len(self.samples) - 1, most).round().astype(int)
        return dataclasses.replace(self, samples=[self.samples[place] for place in places])

    def frames(self, count: int) -> list[Frame]:
        """Up to so many of its images, from all over it."""
        return frames_from([sample.path for sample in self.samples], count)

    def split(self, most: int) -> tuple[list[Path], "Dataset"]:
        """Up to a quarter of the images, to calibrate on, and the data set without them."""
        taken = set(self.samples[:: max(4, -(-len(self.samples) // most))])
        rest = [sample for sample in self.samples if sample not in taken] or self.samples
        paths = [sample.path for sample in self.samples if sample in taken]
        return paths, dataclasses.replace(self, samples=rest)


def left_out_notes(left_out: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"Left out {plural(len(names), 'image')} for {reason}: {some_of(names, 3)}."
        for reason, names in left_out.items()
        if names
    ]


def with_boxes(
    rows: Mapping[Path, Sequence[Sequence[float]]], sizes: Mapping[Path, tuple[float, float]]
) -> tuple[list[Sample], list[str]]:
    """Samples from each image's rows of corners, class and crowd, and notes on unusable rows."""
    samples, repeated, empty = [], 0, 0
    for path, listed in rows.items():
        table = np.array(list(dict.fromkeys(map(tuple, listed))), float).reshape(-1, 6)
        sized = table[(table[:, 2:4] > table[:, :2]).all(axis=1)]
        repeated += len(listed) - len(table)
        empty += len(table) - len(sized)
        size = sizes[path] if all(sizes[path]) else None
        samples.append(Sample(path, sized[:, 4].astype(int), sized[:, :4], size, sized[:, 5] > 0))
    notes = []
    if repeated:
        notes.append(f"Boxes that repeat another were left out: {repeated:,}.")
    if empty:
        notes.append(f"Boxes without a width or a height were left out: {empty:,}.")
    return samples, notes


def split_of(*names: str) -> str | None:
    """The split that the last such name is of, as `val2017` is, and `train_station` is not."""
    for name in reversed(names):
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        words = [_FILLER.sub("", word) for word in re.findall(r"[a-z]{2,}", spaced)]
        last = next(filter(None, reversed(words)), "")
        if split := next((split for split, spellings in SPLITS.items() if last in spellings), None):
            return split
    return None


def rank_of(split: str | None) -> int:
    """What is of no split comes after val and test, and before train."""
    return ["val", "test", None, "train"].index(split)


def best_split(files: Iterable[Path], root: Path) -> tuple[list[Path], list[str]]:
    """Of some files below a folder, those of the split to score, and notes on the choice."""
    splits = {file: split_of(*file.relative_to(root).parent.parts) for file in files}
    counts = Counter(splits.values())
    best = min(counts, key=rank_of, default=None)
    if best in (None, "train"):  # A lone folder called train may well be of trains.
        return list(splits), [TRAINING_NOTE] if counts["train"] > counts[None] else []
    others = [file.name for file, split in splits.items() if split is None]
    notes = [f"Passed over, as not of the {best} set: {some_of(others, 3)}."] if others else []
    return [file for file, split in splits.items() if split == best], notes


def files_in(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files below a folder, without those that the system hides there."""
    files = (file for file in folder.rglob("*") if file.suffix.lower() in suffixes)
    return sorted(f for f in files if not any(map(is_hidden, f.relative_to(folder).parts)))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
