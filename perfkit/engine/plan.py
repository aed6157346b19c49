"""`Plan`: the models of a run, and where its results go."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .calls import RunningModel
from .errors import warn
from .steps import Job


@dataclass
class Plan(RunningModel):
    """What every lane of a run does with its frames.

    `memory` is the most bytes of frames in flight, over all the predictor's lanes. `write` is given
    each finished job, on its lane's thread. Unless it `needs_pixels`, a frame may have none.
    """

    memory: int
    write: Callable[[Job], None] = lambda _: None
    needs_pixels: bool = True
    notes: list[str] = field(default_factory=list)
    then: RunningModel | None = None

    def note(self, text: str, warns: bool = False) -> None:
        if text not in self.notes:
            self.notes.append(warn(text) if warns else text)
