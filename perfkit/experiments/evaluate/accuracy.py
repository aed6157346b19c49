"""`evaluate`: a model's accuracy on labelled images."""

import contextlib
import dataclasses
import warnings
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Unpack

from perfkit.artifacts import digest
from perfkit.bench.benchmark import measure
from perfkit.bench.int8_repair import Labels
from perfkit.bench.quantize import Calibration
from perfkit.bench.session_check import LOWER_PRECISIONS
from perfkit.bench.workload import Workload, settled_on
from perfkit.config import Config, check_count, video_settings, without_video_settings
from perfkit.engine.detectors import Detection
from perfkit.engine.errors import ConfigError, PerfkitWarning, VideoError, warn
from perfkit.engine.frame import Frame
from perfkit.engine.sources import read_image
from perfkit.engine.steps import check_settings
from perfkit.engine.storage import PathLike
from perfkit.engine.task import BuiltIn
from perfkit.experiments.evaluate.dataset import Dataset, Sample, matching
from perfkit.experiments.evaluate.evaluation import Evaluation
from perfkit.experiments.evaluate.formats import read_dataset
from perfkit.experiments.evaluate.scoring import LOWEST_SCORE, Scorer
from perfkit.ipython import stoppable
from perfkit.models import trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, ignore_progress, progress_listener
from perfkit.settings import Settings, lists_settings
from perfkit.tasks.base import guessed, other_scalings
from perfkit.video.launch import pipeline_of, running

NMS_IOU = 0.65  # mAP allows more overlap than a picture would want.
SCORED_SETTINGS = ("classes", "region")  # Of those of a video, the ones that images obey.
CALIBRATION_IMAGES = 24
MAX_DROP = 0.01
RIVAL_IMAGES = 256  # To try other scalings on. An image with boxes tells as much as four without.
CLEAR_GAIN = 0.02  # In mAP or top-1.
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
        data: COCO JSON, a YOLO `data.yaml`, a folder of Pascal VOC or YOLO labels, or a folder
            with a folder of images for each class.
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
    loaded, asked = load_with_config(model, config, settings)
    asked = without_video_settings(asked, settings, "labelled images", but=SCORED_SETTINGS)
    loaded = loaded._alone("labelled images")
    dataset = read_dataset(data, loaded.task).some(check_count("max_images", max_images))
    with progress_listener(progress) as on_progress:
        loaded = settled(loaded, asked, dataset, on_progress)
        result = accuracy(loaded, asked, dataset, on_progress)
        if result.status != "ok":
            return result
        try:
            rivals = _better_guesses(loaded, asked, dataset, result, on_progress)
        except KeyboardInterrupt:
            return dataclasses.replace(result, status="interrupted")
        result = dataclasses.replace(result, notes=(*map(warn, rivals), *result.notes))
        timed = Workload(loaded, asked.replace(hint=asked.hint or "throughput"))
        run = measure(timed, SPEED_S, verify=False, on_progress=on_progress)
    return dataclasses.replace(result, run=dataclasses.replace(run, quality=result._quality))


def settled(
    model: Model, config: Config, dataset: Dataset, on_progress: Listener = ignore_progress
) -> Model:
    """The model at the config's shape and precision. INT8 is calibrated on some of the images."""
    model = tried(model.fixed(config), config, dataset)
    matching(model.require_task(), dataset)  # Before the work of quantising.
    if config.precision != "int8" or model.quantized:
        return model
    frames = partial(dataset.frames, trial.OWN_FRAMES)
    return settled_on(model, config, None, frames, calibration_of(dataset)[0], on_progress)


def tried(model: Model, config: Config, dataset: Dataset) -> Model:
    """The model with some of the images to prove its guesses on."""
    model = model._tried_on(lambda: dataset.frames(trial.OWN_FRAMES), config.region)
    check_settings(video_settings(config), model.require_task())
    return model


def calibration_of(
    dataset: Dataset, video: PathLike | None = None, max_drop: float = MAX_DROP
) -> tuple[Calibration, Dataset]:
    """Some images to calibrate and repair INT8 by, and the data without them.

    If there is a `video`, it is calibrated on that, and the images only judge the repair.
    """
    taken, rest = dataset.split(CALIBRATION_IMAGES)
    frames = []
    for sample in () if video else taken.samples:
        with contextlib.suppress(VideoError):
            frames.append(Frame((read_image(sample.path),)))
    key = digest([vars(sample) for sample in taken.samples])
    return Calibration([video or frames], Labels(partial(_score, taken), max_drop, key)), rest


def _score(dataset: Dataset, model: Model) -> float | None:
    config = Config(device="CPU", precision="f32", cache=False)
    with warnings.catch_warnings(action="ignore", category=PerfkitWarning):
        try:
            return accuracy(model, config, dataset)._quality.value
        except ConfigError:  # These few images hold nothing to score.
            return None


def accuracy(
    model: Model, config: Config, dataset: Dataset, on_progress: Listener = ignore_progress
) -> Evaluation:
    """Score a model that is at its shape and precision already."""
    model = tried(model, config, dataset)
    task = model.require_task()
    scorer = Scorer(task, dataset, config)
    wide = task.replace(threshold=LOWEST_SCORE if dataset.has_boxes else 0)
    if isinstance(wide, Detection):
        wide._every_class = wide._scored_by_every_class
        if "nms_iou" not in model._task_settings:
            wide.nms_iou = wide.nms_iou and max(wide.nms_iou, NMS_IOU)
    waiting: deque[Sample] = deque()
    unread: list[str] = []
    remarks: dict[str, None] = {}

    def frames() -> Iterator[Frame]:
        for sample in dataset.samples:
            try:
                image = read_image(sample.path, remarks.setdefault)
            except VideoError:
                unread.append(sample.path.name)
                continue
            waiting.append(sample)
            yield Frame((image,), file=sample.path.name)

    status, notes = "ok", [*model.notes, *task._notes]
    plain = config.replace(stride=None, adaptive=False, track=False, classes=None)
    pipeline = pipeline_of(frames(), plain)
    try:
        with running(pipeline, lambda: (model.with_task(wide), plain)) as launched:
            got = launched.compiled.session.obtained().precision
            for result in pipeline.results(launched.plan):
                scorer.add(waiting.popleft(), result.frame, result.value)
                on_progress(Progress("Evaluating", scorer.images, len(dataset.samples)))
    except KeyboardInterrupt:
        if not scorer.images:
            raise
        status = "interrupted"
        notes.append("Stopped early; the figures cover the images that had finished.")
    notes += [*launched.plan.notes, *launched.compiled.session.notes, *map(warn, remarks)]
    if not config.precision and got in LOWER_PRECISIONS:
        notes.append(
            f"It was computed in {got}, the device's own precision. Most tools compute in f32, "
            "so give that precision to compare with their figures."
        )
    if launched.checked.fallback:
        notes.append(
            "The accuracy is of that way, and the FPS of the settings that were asked for."
        )
    return scorer.result(model.name, status, notes, unread)


def _better_guesses(
    model: Model, config: Config, dataset: Dataset, result: Evaluation, on_progress: Listener
) -> list[str]:
    """Labels can check a guess at the pixels' scaling. This names others that score better."""
    task = model.require_task()
    if not isinstance(task, BuiltIn) or result._quality.value > 1 - CLEAR_GAIN:
        return []
    # The trial that proved a detector has compared its scalings already.
    rivals = [] if isinstance(task, Detection) and task._strongly else other_scalings(task)
    if "color" in guessed(task):
        rivals.append(task.replace(color="bgr" if task.color == "rgb" else "rgb"))
    if not rivals:
        return []
    some = dataset.some(RIVAL_IMAGES // 4 if dataset.has_boxes else RIVAL_IMAGES)
    config = config.replace(cache=False)

    def score(each: BuiltIn) -> float:
        on_progress(Progress("Trying other scalings"))
        with warnings.catch_warnings(action="ignore", category=PerfkitWarning):
            return accuracy(model.with_task(each), config, some)._quality.value

    try:
        own = result._quality.value if some is dataset else score(task)
        scores = [score(rival) for rival in rivals]
    except ConfigError:  # These few images hold nothing to score.
        return []
    ranked = sorted(zip(scores, rivals, strict=True), key=lambda pair: -pair[0])
    better = [
        f"{_flags(rival)} gives {value:.3f}" for value, rival in ranked if value >= own + CLEAR_GAIN
    ]
    if not better:
        return []
    return [
        f"The guess at how the model takes its pixels is probably wrong. On {len(some.samples)} "
        f"images it gives {result._quality.measure} {own:.3f}, but {'; '.join(better)}."
    ]


def _flags(task: BuiltIn) -> str:
    return " ".join(f"--{task._shown(name)}" for name in ("color", "mean", "scale"))
