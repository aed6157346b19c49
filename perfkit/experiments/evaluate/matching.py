"""Which of a model's classes each of a data set's classes is."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from perfkit.errors import ConfigError, PerfkitError
from perfkit.experiments.evaluate.dataset import Dataset
from perfkit.models.model import Model
from perfkit.tables import some_of
from perfkit.tasks import labels
from perfkit.tasks.base import BuiltIn, Task
from perfkit.tasks.classification import Classification
from perfkit.tasks.detection import Detection
from perfkit.tasks.predictions import ids_by_name

ENOUGH_TO_DOUBT_NAMES = 10  # Objects or images.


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
