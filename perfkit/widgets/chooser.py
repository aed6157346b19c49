"""`choose`: the cell that each chapter starts with."""

from pathlib import Path
from typing import Any

import ipywidgets as w

from perfkit import runtimes, storage
from perfkit.config import check_seconds
from perfkit.models.catalog import CLASSIFIER
from perfkit.models.load import ModelLike
from perfkit.models.model import Model
from perfkit.tables import Table
from perfkit.video.urls import name_of
from perfkit.widgets import controls


class Choice:
    """The controls of `choose`. Each attribute is what its control shows at that moment.

    Attributes:
        device: A device's name.
        model: A catalog name, a path or a `Model`.
        video: A path.
        seconds: How long each measurement should last.

    Example:
        >>> pk.choose(seconds=2).seconds
        2.0
    """

    def __init__(
        self, model: Any, video: storage.PathLike | None, device: str | None, seconds: float
    ) -> None:
        names = runtimes.devices().names
        device = controls.starting_device(device, names)
        options = list(dict.fromkeys([*names, "AUTO", device]))
        self._device = w.Dropdown(options=options, value=device, **controls.labelled("Device"))
        self._seconds = w.BoundedFloatText(
            seconds, min=0.01, max=3600, **controls.labelled("Seconds")
        )
        self._model, self._video = controls.ModelBox(model), controls.VideoBox(video)
        top = controls.row(self._device, self._seconds)
        self._box = w.VBox([top, self._model.box, self._video.field])

    @property
    def device(self) -> str:
        return self._device.value

    @property
    def model(self) -> Model | str:
        return self._model.value

    @property
    def video(self) -> str:
        return self._video.value

    @property
    def seconds(self) -> float:
        """How long each measurement should last."""
        return self._seconds.value

    def _repr_mimebundle_(self, **keywords: Any) -> dict[str, Any]:
        rows = [("Device", self.device), ("Model", Path(self._model.field.value).name)]
        rows += [("Video", name_of(self.video)), ("Seconds a measurement", f"{self.seconds:g}")]
        table = Table("Choices (controls, once this cell runs)", rows)
        still = {"text/html": table.to_html(), "text/plain": table.to_text()}
        return self._box._repr_mimebundle_(**keywords) | still


def choose(
    model: ModelLike = CLASSIFIER,
    video: storage.PathLike | None = None,
    device: str | None = None,
    seconds: float | None = None,
) -> Choice:
    """Show controls for a notebook's device, model, video and length of measurement.

    Args:
        model: The model to start with.
        video: The video to start with. By default the sample clip.
        device: The device to start with. By default a GPU, or else the CPU.
        seconds: How long each measurement should last.

    Returns:
        A `Choice`, which shows as the controls.

    Example:
        >>> choice = pk.choose("model.xml", device="CPU")
        >>> run = pk.benchmark(choice.model, device=choice.device, max_frames=10)
    """
    return Choice(
        model, video, device, check_seconds("seconds", seconds) or controls.default_seconds()
    )
