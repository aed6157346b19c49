"""Labelled images, and which of a model's classes each of their classes is."""

import contextlib
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ConfigError, FileError, PerfkitError
from perfkit.engine.frame import Frame
from perfkit.engine.predictions import ids_by_name
from perfkit.engine.sources import IMAGE_SUFFIXES
from perfkit.engine.tables import plural, some_of
from perfkit.engine.task import BuiltIn, Task
from perfkit.engine.tensors import Array
from perfkit.engine.whole_image import Classification
from perfkit.footage import frames_from
from perfkit.models.model import Model
from perfkit.tasks import labels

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

ENOUGH_TO_DOUBT_NAMES = 10  # Objects or images.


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

    def split(self, most: int) -> tuple["Dataset", "Dataset"]:
        """Up to a quarter of the images, to calibrate on, and the data set without them."""
        taken = set(self.samples[:: max(4, -(-len(self.samples) // most))])
        rest = [sample for sample in self.samples if sample not in taken] or self.samples
        few = [sample for sample in self.samples if sample in taken]
        return dataclasses.replace(self, samples=few), dataclasses.replace(self, samples=rest)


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


class Matching(NamedTuple):
    """The model's class for each of the data's that it has, and how that was found."""

    table: dict[int, int]
    how: str
    guessed: bool = False


def matching(task: Task, dataset: Dataset) -> Matching:
    kind = Detection if dataset.has_boxes else Classification
    if isinstance(task, BuiltIn) and not isinstance(task, kind):
        holds = "boxes" if dataset.has_boxes else "one class for each image"
        raise ConfigError(f"{dataset.name} holds {holds}, but the model's task is {task.name}.")
    if found := _by_name(task, dataset) or _by_number(task, dataset):
        return found
    theirs = f"class of {dataset.name} ({some_of(list(dataset.names.values()), 4)})"
    problem = f"No {theirs} has a name that the model has ({some_of(task.labels, 4)})."
    if not any(task.labels):
        problem = (
            f"The model has no names, so it is not known which of its classes is each {theirs}."
        )
    raise ConfigError(
        f"{problem} Give its names, in the order of its outputs, with --labels (labels=)."
    )


def _by_name(task: Task, dataset: Dataset) -> Matching | None:
    names = list(dataset.names.values())
    if len(task.labels) in (1000, 1001) and all(re.fullmatch(r"n\d{8}", name) for name in names):
        synsets = ids_by_name(names, labels.shipped("imagenet-synsets"))
        shift = len(task.labels) - 1000
        table = {k: i + shift for k, i in zip(dataset.names, synsets, strict=True) if i >= 0}
        return Matching(table, "by ImageNet's synsets") if table else None
    ids = ids_by_name(names, task.labels)
    by_stem = ids_by_name(list(map(_stem, names)), list(map(_stem, task.labels)))
    ids = [i if i >= 0 or other in ids else other for i, other in zip(ids, by_stem, strict=True)]
    table = {key: own for key, own in zip(dataset.names, ids, strict=True) if own >= 0}
    pairs = ((dataset.names[key], task.labels[own].partition(",")[0]) for key, own in table.items())
    unlike = [f"{theirs} as {ours}" for theirs, ours in pairs if theirs != ours]
    how = f"by name, with {some_of(unlike, 4)}" if unlike else "by name"
    return Matching(table, how) if table else None


def _stem(name: str) -> str:
    """What a regular plural has in common with its singular, as puppies has with puppy."""
    singular = re.sub(r"ies$", "y", name.lower())
    return re.sub(r"(?<=\w\w)(?<![su])s$|(?<=[sxh])e$|(?<=[sxh])es$", "", singular)


def _by_number(task: Task, dataset: Dataset) -> Matching | None:
    count = getattr(task, "_class_count", 0) or len(task.labels)
    numbers = {key: int(name) for key, name in dataset.names.items() if name.isdecimal()}
    all_numbers = len(numbers) == len(dataset.names)
    in_order = {key: key for key in dataset.names}
    if count == len(in_order) == 1 and not any(task.labels):
        return Matching(dict.fromkeys(in_order, 0), "as the only class of each", True)
    if dataset.has_boxes and dataset.numbered_as_models:  # Its label files hold the ids.
        if all_numbers or not any(task.labels):
            return Matching(in_order, "by the ids in its label files, for want of names", True)
    elif all_numbers and (not count or max(numbers.values()) < count):
        return Matching(numbers, "by taking their names for the model's ids", True)
    elif dataset.numbered_as_models and not any(task.labels) and count in (0, len(in_order)):
        order = some_of(list(dataset.names.values()), 4)
        return Matching(in_order, f"by the order of their names as text ({order})", True)
    return None


def over_shared_classes(dataset: Dataset, models: Iterable[Model]) -> Dataset:
    """The data with only the classes that all the models have, so that their figures compare."""
    known = []
    for model in models:
        with contextlib.suppress(PerfkitError):  # It is reported when it is scored.
            known.append(frozenset(matching(model.require_task(), dataset).table))
    if len(set(known)) < 2:
        return dataset
    return dataclasses.replace(dataset, scored=frozenset.intersection(*known))


def other_order(
    answers: Counter[tuple[int, int]], found: Matching, names: Mapping[int, str]
) -> str | None:
    """A warning if the answers fit another matching far better.

    `answers` counts each class of the data with the model's class for the same object or image.
    """
    usual = {key: own for (key, own), _ in reversed(answers.most_common())}
    total = answers.total()
    gain = sum(answers[key, own] - answers[key, found.table[key]] for key, own in usual.items())
    enough = found.guessed or total >= ENOUGH_TO_DOUBT_NAMES
    if not enough or len(set(usual.values())) < max(2, len(usual)) or gain <= 0.3 * total:
        return None
    moved = [f"{own} for {names[key]}" for key, own in usual.items() if own != found.table[key]]
    return (
        f"The model's classes seem to be in another order: it mostly answers {some_of(moved, 4)}. "
        "If so, the figures are wrong. Give its names, in the order of its outputs, with --labels "
        "(labels=)."
    )
