"""`evaluate`: a model's accuracy on labelled images."""

import contextlib
import dataclasses
import re
from collections import deque
from collections.abc import Iterator
from typing import Unpack

import numpy as np

from perfkit.bench.benchmark import measure
from perfkit.bench.workload import Workload
from perfkit.config import Config, check_count
from perfkit.errors import ConfigError, VideoError, warn
from perfkit.experiments.evaluate.datasets import Dataset, Sample, read_dataset
from perfkit.experiments.evaluate.mistakes import Gallery
from perfkit.experiments.evaluate.result import Evaluation
from perfkit.experiments.evaluate.scores import MeanAP, TopK
from perfkit.ipython import stoppable
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.pipeline.run import stream
from perfkit.progress import Listener, Progress, ignore_progress, progress_listener
from perfkit.settings import Settings, lists_settings
from perfkit.storage import PathLike
from perfkit.tables import some_of
from perfkit.tasks import labels
from perfkit.tasks.base import BuiltIn, Task
from perfkit.tasks.boxes import Detections
from perfkit.tasks.classification import Classes, Classification
from perfkit.tasks.detection import Detection
from perfkit.tasks.predictions import ids_by_name
from perfkit.video.frame import Frame
from perfkit.video.images import read_image

# mAP is taken over every score, with more overlap allowed than a picture would want.
LOWEST_SCORE, NMS_IOU = 0.001, 0.65
CALIBRATION_IMAGES = 24
SPEED_S = 1.5


@stoppable
@lists_settings
def evaluate(
    model: ModelLike,
    data: PathLike,
    *,
    max_images: int | None = None,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> Evaluation:
    """Measure how much a detector or a classifier gets right.

    Classes are matched by name. Ctrl-C scores the images that had finished.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        data: COCO JSON, a YOLO `data.yaml`, or a folder with a folder of images for each class.
        max_images: Take only this many, from all over the data.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        An `Evaluation`, with `map` and `map50`, or `top1` and `top5`.

    Example:
        >>> pk.evaluate("model.xml", "data.yaml", labels=["other", "square"]).images
        4
    """
    dataset, most = read_dataset(data), check_count("max_images", max_images)
    if most and most < len(dataset.samples):
        places = np.linspace(0, len(dataset.samples) - 1, most).round().astype(int)
        dataset = dataclasses.replace(dataset, samples=[dataset.samples[i] for i in places])
    loaded, asked = load_with_config(model, config, settings)
    with progress_listener(progress) as on_progress:
        loaded = settled(loaded, asked, dataset, on_progress)
        result = accuracy(loaded, asked, dataset, on_progress)
        if result.status != "ok":
            return result
        timed = Workload(loaded, asked.replace(hint=asked.hint or "throughput"))
        run = measure(timed, SPEED_S, verify=False, on_progress=on_progress)
    return dataclasses.replace(result, run=dataclasses.replace(run, quality=result._quality))


def settled(
    model: Model, config: Config, dataset: Dataset, on_progress: Listener = ignore_progress
) -> Model:
    """The model at the config's shape and precision. INT8 is calibrated on some of the images."""
    model = model.fixed(config)
    class_table(model.require_task(), dataset)  # Before the work of quantising.
    if config.precision != "int8" or model.quantized:
        return model
    return Workload.for_video(model, config, calibration_of(dataset)[0], (1, 1), on_progress).model


def calibration_of(dataset: Dataset) -> tuple[list[Frame], Dataset]:
    """Some images to calibrate INT8 on, and the data without them."""
    paths, rest = dataset.split(CALIBRATION_IMAGES)
    frames = []
    for path in paths:
        with contextlib.suppress(VideoError):
            frames.append(Frame((read_image(path),)))
    return frames, rest


def class_table(task: Task, dataset: Dataset) -> tuple[dict[int, int], list[str]]:
    """The model's class for each of the data's that it has, and notes on how they were matched."""
    kind = Detection if dataset.has_boxes else Classification
    if isinstance(task, BuiltIn) and not isinstance(task, kind):
        holds = "boxes" if dataset.has_boxes else "one class for each image"
        raise ConfigError(f"{dataset.name} holds {holds}, but the model's task is {task.name}.")
    keys, names = list(dataset.names), list(dataset.names.values())
    if len(task.labels) in (1000, 1001) and all(re.fullmatch(r"n\d{8}", name) for name in names):
        synsets = ids_by_name(names, labels.shipped("imagenet-synsets"))
        ids = [each if each < 0 else each + len(task.labels) - 1000 for each in synsets]
    else:
        ids = ids_by_name(names, task.labels)
    if max(ids) >= 0:
        return {key: own for key, own in zip(keys, ids, strict=True) if own >= 0}, []
    if all(name.isdecimal() for name in names):
        return {key: int(name) for key, name in dataset.names.items()}, []
    if not any(task.labels) and dataset.numbered_as_models:
        return {key: key for key in keys}, [
            warn("The model has no names, so classes were matched by their order.")
        ]
    raise ConfigError(
        f"No class of {dataset.name} ({some_of(names, 4)}) has a name that the model has "
        f"({some_of(task.labels, 4) or 'it has none'}). Give its names with --labels (labels=)."
    )


def accuracy(
    model: Model, config: Config, dataset: Dataset, on_progress: Listener = ignore_progress
) -> Evaluation:
    """Score a model that is settled already."""
    task = model.require_task()
    table, notes = class_table(task, dataset)
    scorer = _Scorer(task, dataset, table)
    wide = task.replace(threshold=LOWEST_SCORE if dataset.has_boxes else 0)
    if isinstance(wide, Detection) and wide.nms_iou:
        wide.nms_iou = max(wide.nms_iou, NMS_IOU)
    waiting: deque[Sample] = deque()
    unreadable: list[str] = []

    def frames() -> Iterator[Frame]:
        for sample in dataset.samples:
            try:
                frame = Frame((read_image(sample.path),), file=sample.path.name)
            except VideoError:
                unreadable.append(sample.path.name)
                continue
            waiting.append(sample)
            yield frame

    status = "ok"
    try:
        with contextlib.closing(
            stream(frames(), model, task=wide, config=config._without_levers(), live=False)
        ) as results:
            for result in results:
                scorer.add(waiting.popleft(), result.frame, result.value)
                on_progress(Progress("Evaluating", scorer.images, len(dataset.samples)))
    except KeyboardInterrupt:
        if not scorer.images:
            raise
        status = "interrupted"
        notes.append("Stopped early; the figures cover the images that had finished.")
    notes += [warn(note) for note in dataset.notes]
    if unreadable:
        notes.append(warn(f"Left out, since they cannot be read: {some_of(unreadable)}."))
    return scorer.result(model, status, notes)


class _Scorer:
    """Takes each image's result, in the model's class ids."""

    def __init__(self, task: Task, dataset: Dataset, table: dict[int, int]) -> None:
        self._task, self._dataset, self._table = task, dataset, table
        self._mean_ap, self._top_k, self._gallery = MeanAP(), TopK(), Gallery()
        self._seen: set[int] = set()
        self._notes: dict[str, None] = {}
        self.images = 0
        # A model may have one name twice, as for a class that is id 0 or 1.
        self._first_named = ids_by_name(task.labels, task.labels) if dataset.has_boxes else []

    def add(self, sample: Sample, frame: Frame, found: object) -> None:
        if not isinstance(found, Detections if self._dataset.has_boxes else Classes):
            raise ConfigError(
                f"The task {self._task.name} gives no result that {self._dataset.name} can score."
            )
        self._seen.update(sample.class_ids.tolist())
        ids = np.array([self._table.get(each, -1) for each in sample.class_ids.tolist()], int)
        names = tuple(self._dataset.names[each] for each in sample.class_ids.tolist())
        if isinstance(found, Detections):
            self._add_boxes(sample, frame, found, ids, names)
        elif ids[0] >= 0:
            self._top_k.add(int(ids[0]), found.class_ids.tolist())
            self.images += 1
            if found.class_ids[0] != ids[0]:
                self._gallery.add_classes(frame, names[0], found)

    def _add_boxes(
        self,
        sample: Sample,
        frame: Frame,
        found: Detections,
        ids: np.ndarray,
        names: tuple[str, ...],
    ) -> None:
        assert sample.xyxy is not None
        zoom = np.divide((frame.width, frame.height), sample.size or (frame.width, frame.height))
        if sample.size != (1, 1) and abs(zoom[0] / zoom[1] - 1) > 0.05:
            self._notes[
                "Some images have other proportions than the data says. Are they turned?"
            ] = None
        if found._extras:
            self._notes[
                "The figures are of the boxes. Keypoints, masks and angles are not scored."
            ] = None
        truth = Detections(sample.xyxy * np.tile(zoom, 2), np.ones(len(ids)), ids, names)[ids >= 0]
        crowds = (np.zeros(len(ids), bool) if sample.crowds is None else sample.crowds)[ids >= 0]
        known = self._first_named
        own = [
            known[i] if 0 <= i < len(known) and known[i] >= 0 else i
            for i in found.class_ids.tolist()
        ]
        found = Detections(found.xyxy, found.scores, np.array(own), found.labels)
        found = found[np.isin(found.class_ids, list(self._table.values()))]
        self._mean_ap.add(truth, crowds, found)
        self._gallery.add_boxes(
            frame, truth[~crowds], truth[crowds], found.filter(min_score=self._task.threshold)
        )
        self.images += 1

    def result(self, model: Model, status: str, notes: list[str]) -> Evaluation:
        dataset = self._dataset
        if not self._seen & self._table.keys():
            raise ConfigError(f"{dataset.name} has no object of any class that the model knows.")
        scores = (self._mean_ap if dataset.has_boxes else self._top_k).scores()
        name_of = {own: dataset.names[key] for key, own in reversed(self._table.items())}
        unmatched = tuple(dataset.names[key] for key in sorted(self._seen - self._table.keys()))
        if unmatched:
            notes.append(
                warn(f"The model has no class named {some_of(unmatched)}, so they are left out.")
            )
        if dataset.has_boxes:
            notes.append(
                f"mAP counts boxes from a score of {LOWEST_SCORE}; the mistakes are at the "
                f"threshold of {self._task.threshold:g}."
            )
        keys = ("map", "map50") if dataset.has_boxes else ("top1", "top5")
        return Evaluation(
            model.name, dataset.name, self.images, scores.interval,
            {name_of[key]: figures for key, figures in scores.by_class.items()},
            unmatched, self._gallery.mistakes,
            (*model.notes, *self._task._notes, *notes, *self._notes),
            status=status, **dict(zip(keys, (scores.main, scores.loose), strict=True)),  # type: ignore[arg-type]
        )  # fmt: skip
