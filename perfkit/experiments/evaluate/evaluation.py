"""`Evaluation`, which `evaluate` returns, with the gallery of its worst mistakes."""

import heapq
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.canvas import PALETTE, Canvas
from perfkit.engine.errors import ConfigError
from perfkit.engine.frame import Frame
from perfkit.engine.predictions import Detections
from perfkit.engine.tables import Table, number, plural, shortened
from perfkit.engine.whole_image import Classes
from perfkit.redact import scrub
from perfkit.results.page import Block, Chart, Fold, Plot, Reportable
from perfkit.results.run import Quality, Run
from perfkit.stats import Interval
from perfkit.tasks.agreement import overlaps
from perfkit.video import preview

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

CLASSES_SHOWN, MISTAKES_SHOWN, HEIGHT = 12, 6, 300
RIGHT, MISSED, FALSE = PALETTE[2], PALETTE[1], PALETTE[6]


@dataclass(frozen=True, order=True)
class Mistake:
    """An image that the model got wrong. `badness` ranks it."""

    badness: float
    file: str
    text: str
    jpeg: bytes = field(compare=False, repr=False)


class Gallery:
    """Keeps the worst few `mistakes`, the worst first, and draws only those."""

    def __init__(self) -> None:
        self.mistakes: tuple[Mistake, ...] = ()

    def add_classes(self, frame: Frame, truth: str, found: Classes) -> None:
        """A wrong top class. The surer the model was, the worse."""
        names = shortened(truth, 22), shortened(found.labels[0], 22)
        text = "{}, taken for {} ({:.2f})".format(*names, found.scores[0])
        self._add(float(found.scores[0]), frame, text, lambda _: None)

    def add_boxes(
        self, frame: Frame, truth: Detections, crowds: Detections, found: Detections
    ) -> None:
        """Missed and false boxes. The more of the picture they cover, the worse."""
        pairs = pair_up(overlaps(found, truth))
        right = np.isin(np.arange(len(found)), list(pairs))
        same_class = found.class_ids[:, None] == crowds.class_ids
        in_crowd = ((iou(found.xyxy, crowds.xyxy) > 0) & same_class).any(axis=1)
        missed = truth[~np.isin(np.arange(len(truth)), list(pairs.values()))]
        false = found[~right & ~in_crowd]
        wrong = np.vstack([missed.xyxy, false.xyxy])
        areas = np.abs((wrong[:, 2:] - wrong[:, :2]).prod(axis=1))
        sides = np.sqrt(areas / (frame.width * frame.height))
        text = f"{len(missed)} missed, {len(false)} false, {len(pairs)} right"
        self._add(float(sides.sum()), frame, text, partial(_draw, found[right], missed, false))

    def _add(self, badness: float, frame: Frame, text: str, draw: Callable[[Canvas], None]) -> None:
        if badness <= (self.mistakes[-1].badness if len(self.mistakes) == MISTAKES_SHOWN else 0):
            return
        canvas = Canvas(frame, HEIGHT)
        canvas.show(frame)
        draw(canvas)
        mistake = Mistake(badness, frame.file or "", text, preview.jpeg(canvas.to_frame().to_bgr()))
        self.mistakes = tuple(heapq.nlargest(MISTAKES_SHOWN, [*self.mistakes, mistake]))


def _draw(right: Detections, missed: Detections, false: Detections, canvas: Canvas) -> None:
    for boxes, color in ((right, RIGHT), (missed, MISSED), (false, FALSE)):
        for xyxy, label in zip(boxes.xyxy.tolist(), boxes.labels, strict=True):
            canvas.box(xyxy, "" if boxes is right else label, color)


@dataclass(frozen=True, repr=False)
class Evaluation(Reportable):
    """A model's accuracy, as `evaluate` returns it. Figures run from 0 to 1.

    Attributes:
        map: For a detector, COCO's mean average precision, over IoUs from 0.5 to 0.95.
        map50: The same at an IoU of 0.5.
        top1: For a classifier, the share of images whose top class is right.
        top5: The share whose class is among the top five.
        interval: The 95% interval of `map` or `top1`, over the images.
        fps: The speed of the model alone, under the same settings.
        images: How many were scored.
        folder: Where they are.
        left_out: How many images were not scored. The notes name them, and say why.
        matched: How the data's classes were matched with the model's.
        guessed: The names of the model's settings that perfkit had to guess.
        classes: For each class by name: its two figures, and its number of objects or images.
        unmatched: The data's classes that the model has no name for. They count in no figure.
        mistakes: The worst images, each with its `file` and a `text`.

    Example:
        >>> result = pk.evaluate("model.xml", "data.yaml", labels=["other", "square"])
        >>> result.map50, list(result.classes)
        (1.0, ['square'])
    """

    model: str
    data: str
    images: int
    interval: Interval | None
    classes: Mapping[str, tuple[float, float, int]]
    unmatched: tuple[str, ...]
    mistakes: tuple[Mistake, ...]
    notes: tuple[str, ...]
    map: float | None = None
    map50: float | None = None
    top1: float | None = None
    top5: float | None = None
    run: Run | None = None
    status: str = "ok"
    folder: str = ""
    left_out: int = 0
    matched: str = ""
    guessed: tuple[str, ...] = ()
    _scope: str | None = None

    @property
    def fps(self) -> float | None:
        return self.run.fps if self.run else None

    @property
    def _names(self) -> tuple[str, str]:
        return ("top-1", "top-5") if self.map is None else ("mAP", "mAP50")

    @property
    def _quality(self) -> Quality:
        return Quality(self._names[0], self.map or self.top1 or 0.0, self.interval, self._scope)

    @property
    def _heading(self) -> str:
        return f"The accuracy of {self.model}"

    @property
    def _verdict(self) -> str:
        verdict = f"{self._quality} on {plural(self.images, 'image')} of {self.data}"
        if not self.unmatched:
            return verdict
        scored = len(self.classes)
        return f"{verdict}, over {scored} of its {scored + len(self.unmatched)} classes"

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        keys = ("top1", "top5") if self.map is None else ("map", "map50")
        plain = ["model", "data", "status", *keys, "interval", "fps", "images", "unmatched"]
        plain += ["folder", "left_out", "matched", "guessed"]
        return {
            **{key: getattr(self, key) for key in plain},
            "classes": {
                k: dict(zip((*keys, "count"), v, strict=True)) for k, v in self.classes.items()
            },
            "mistakes": [{"file": each.file, "text": each.text} for each in self.mistakes],
            "notes": self.notes,
        }

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each class."""
        import pandas as pd

        classes = self.summary()["classes"]
        return pd.DataFrame.from_dict(classes, orient="index").rename_axis("class")

    def _tables(self) -> list[Table]:
        span = self.interval and "{:.3f} to {:.3f}".format(*self.interval)
        # A page is shared with others. Once shortened, a home folder could not be told.
        where = Path(*Path(scrub(str(self.folder))).parts[-3:]).as_posix()
        facts = [
            (self._names[0], f"{self._quality.value:.3f}"),
            ("95% interval", span or "too few images for one"),
            (self._names[1], f"{self.map50 or self.top5 or 0:.3f}"),
            ("Model-only FPS", number(self.fps)),
            ("Images", f"{self.images:,} in {where}; {self.left_out:,} left out"),
            ("Classes matched", self.matched),
            ("Guessed, not recorded", ", ".join(self.guessed) or "nothing"),
        ]
        ranked = sorted(self.classes.items(), key=lambda item: -item[1][2])
        rows = [(name, f"{a:.3f}", f"{b:.3f}", count) for name, (a, b, count) in ranked]
        header = ("Class", *self._names, "Images" if self.map is None else "Objects")
        tables = [Table(f"{self.model}: {self._verdict}", facts, notes=self.notes)]
        if len(rows) <= CLASSES_SHOWN:
            tables.append(Table("By class", rows, header))
        else:
            title = f"The {CLASSES_SHOWN} commonest of {len(rows)} classes"
            tables.append(Table(title, rows[:CLASSES_SHOWN], header))
            tables.append(Table("Every class", rows, header, folded=True))
        if worst := [(each.file, each.text) for each in self.mistakes]:
            tables.append(Table("The worst mistakes", worst))
        return tables

    def _plots(self) -> list[Plot]:
        kinds = ["mistakes", "classes"] if self.mistakes else ["classes"]
        return [Plot(partial(self.plot, kind)) for kind in kinds]

    def _measured_by(self) -> list[Run | None]:
        return [self.run]

    def _layout(self, tables: list[Table], plots: list[Plot]) -> list[Block]:
        return [tables[0], *plots, Fold("Details", tables[1:])]

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the result.

        Args:
            kind: `mistakes` (the default, if there are any) or `classes`.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        if kind not in (None, "mistakes", "classes"):
            raise ConfigError(f"There is no plot {kind!r} here; expected mistakes or classes.")
        if kind != "classes" and self.mistakes:
            return _gallery(self, ax)
        common = sorted(self.classes.items(), key=lambda item: -item[1][2])[:CLASSES_SHOWN]
        bars = {name: figures[0] for name, figures in sorted(common, key=lambda item: -item[1][0])}
        return Chart.bars(f"{self._quality}; the commonest classes", self._names[0], bars).plot(ax)


def _gallery(result: Evaluation, ax: "Axes | None") -> "Axes":
    from PIL import Image

    from perfkit.plots import style

    rows = -(-len(result.mistakes) // 3)
    key = "" if result.map is None else ": missed in yellow, false in orange, right in green"
    ax = style.axes(ax, f"The worst mistakes{key}", "", height=0.5 + 2.2 * rows)
    ax.set_axis_off()
    for index, mistake in enumerate(result.mistakes):
        row, column = divmod(index, 3)
        panel = ax.inset_axes((column / 3, 1 - (row + 0.84) / rows, 0.325, 0.82 / rows))
        panel.imshow(Image.open(io.BytesIO(mistake.jpeg)))
        panel.set(xticks=[], yticks=[])
        words = f"{style.plain(mistake.text, 44, 2)}\n{style.plain(shortened(mistake.file, 36))}"
        panel.set_xlabel(words, size=7.5, color=style.INK, labelpad=2)
    return ax
