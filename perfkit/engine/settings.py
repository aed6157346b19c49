"""The settings that the engine itself obeys. Importing this loads no library."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from .errors import ConfigError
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
    track: bool | Callable[[], Any] = False
    classes: Sequence[str | int] | None = None
    region: Any = None  # Its corners, or for several sources a list with a region for each.
    tiles: tuple[int, int] | str | None = None
    then_every: float | None = None

    @property
    def is_uneven(self) -> bool:
        """Whether frames differ in their number of inferences, so that a batch may never fill."""
        return self.step > 1 or self.adaptive or self.tiles == "auto"

    @property
    def has_several_regions(self) -> bool:
        return bool(self.region) and not isinstance(self.region[0], int | float)

    def of_source(self, index: int, count: int) -> "VideoSettings":
        """The settings of one of so many sources."""
        if not self.has_several_regions:
            return self
        if len(self.region) != count:
            raise ConfigError(
                f"region lists {len(self.region)} regions, for {count} source(s). Give one for "
                "each, with None for a whole frame, or one for all."
            )
        return dataclasses.replace(self, region=self.region[index])

    @property
    def step(self) -> int:
        """The usual number of frames from one inference to the next."""
        return self.stride or (ADAPTIVE_STRIDE if self.adaptive else 1)
