"""The settings that the engine itself obeys. Importing this loads no library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from .storage import PathLike

ADAPTIVE_STRIDE = 8  # If none is given.


class TaskSettings(TypedDict, total=False):
    """How frames go into a model, and results come out: the attributes of `Task`."""

    color: str | None
    mean: float | Sequence[float] | None
    scale: float | Sequence[float] | None
    resize: str | None
    labels: PathLike | Sequence[str] | Mapping[int, str] | None
    threshold: float | None
    nms_iou: float | None
    agnostic_nms: bool | None


@dataclass(frozen=True)
class VideoSettings:
    """How frames are decoded, which are inferred, and what is done with the results."""

    hwaccel: bool | str = False
    stride: int | None = None
    adaptive: bool = False
    track: bool = False
    classes: Sequence[str | int] | None = None
    region: tuple[int, int, int, int] | None = None

    @property
    def step(self) -> int:
        """The usual number of frames from one inference to the next."""
        return self.stride or (ADAPTIVE_STRIDE if self.adaptive else 1)
