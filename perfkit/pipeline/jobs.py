"""A frame on its way through the pipeline, and as it comes out."""

from dataclasses import dataclass
from typing import Any

from perfkit.tasks.fitting import View
from perfkit.tensors import Array
from perfkit.video.frames import Frame


@dataclass
class Job:
    """`spans` holds the start and end of each stage that it has passed."""

    source: int
    frame: Frame
    due: float
    spans: dict[str, tuple[float, float]]
    view: View | None = None
    pixels: Array | None = None
    request: int = 0
    value: Any = None


@dataclass(frozen=True)
class Result:
    """One frame, and what the task made of it: `Detections`, `Classes`, an image, or your own.

    `source` is its place in a list of sources. `age_ms` is the time since the frame was due.
    """

    frame: Frame
    value: Any
    source: int
    age_ms: float

    @property
    def index(self) -> int:
        """The frame's number in its source. Those that a live source dropped are skipped."""
        return self.frame.index

    @property
    def time(self) -> float:
        return self.frame.time
