"""`capacity`: how many cameras a machine keeps up with, found by trying."""

import contextlib
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Unpack

from perfkit import storage
from perfkit.bench.workload import Workload
from perfkit.child_process import status_of
from perfkit.config import Config, check_count, check_number, check_seconds
from perfkit.errors import ConfigError, PerfkitError
from perfkit.experiments.capacity.result import Capacity, Trial
from perfkit.ipython import stoppable
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, load_with_config
from perfkit.pipeline.reader_group import MAX_SOURCES
from perfkit.pipeline.run import run_video
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.run import Run
from perfkit.settings import Settings, lists_settings
from perfkit.tables import plural
from perfkit.video.decoder import Decoder
from perfkit.video.frame import Frame
from perfkit.video.source import SAMPLE_VIDEO, STILLS_RATE, Source
from perfkit.worker import Worker

if TYPE_CHECKING:
    from perfkit.experiments.tune.result import Tuning

TIMEOUT_S = 600


@stoppable
@lists_settings
def capacity(
    model: "ModelLike | Tuning" = DETECTOR,
    video: storage.PathLike = SAMPLE_VIDEO,
    *,
    cameras: int | None = None,
    fps: float | None = None,
    max_age_ms: float = 200,
    max_drop_rate: float = 0.01,
    max_cameras: int = 128,
    seconds: float = 5,
    batch_wait_ms: float | None = None,
    config: Config | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> Capacity:
    """Find how many cameras this machine keeps up with.

    Each trial replays some copies of the video as cameras, through one compiled model. Ctrl-C
    returns what had finished.

    Args:
        model: Anything that `load_model` takes, or a `Tuning`, which brings its settings.
        video: A recording from such a camera.
        cameras: Ask whether this many fit. The answer is in `fits`.
        fps: Each camera's frame rate. By default the video's own.
        max_age_ms: A trial fails if the p99 age of its results is higher.
        max_drop_rate: A trial fails if it drops a larger share of its frames.
        max_cameras: The most to try.
        seconds: The length of each trial.
        batch_wait_ms: How long a batch waits to be filled.
        config: Settings as one `Config`. Keywords override it.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Capacity`, with the answer in `cameras`.

    Example:
        >>> fits = pk.capacity("model.xml", "video.mp4", max_cameras=2, seconds=0.3)
        >>> fits.trials[0].cameras
        1
    """
    check_number("fps", fps, "of frames a second ")
    check_number("batch_wait_ms", batch_wait_ms, zero=True)
    limit_ms, length = (
        check_number("max_age_ms", max_age_ms) or 200,
        check_seconds("seconds", seconds) or 5,
    )
    wanted = check_count("cameras", cameras, MAX_SOURCES)
    most = wanted or check_count("max_cameras", max_cameras, MAX_SOURCES) or 128
    if hasattr(model, "best"):
        tuned: Any = model
        model, config = tuned.model, config or tuned.best
    if (share := check_number("max_drop_rate", max_drop_rate, zero=True) or 0.0) >= 1:
        raise ConfigError(
            f"max_drop_rate is {max_drop_rate}; expected a share, such as 0.01 for 1%."
        )
    with Source(video) as source:
        if source.endless or not source.files:
            raise ConfigError(
                "capacity replays its video many times. Pass the path of a recording."
            )
        first = next(source.frames())
        rate = float(fps or (source.decoder.rate if source.decoder else STILLS_RATE))
    loaded, asked = load_with_config(model, config, settings)
    x0, y0, x1, y1 = first._area(asked.region)
    size = x1 - x0, y1 - y0
    trials: list[Trial] = []
    with Worker() as worker, progress_listener(progress) as on_progress:
        loaded = Workload.for_video(loaded, asked, video, size, on_progress).model

        def passes(count: int) -> bool:
            on_progress(Progress(f"Trying {plural(count, 'camera')}", len(trials)))
            dice, frames = random.Random(count), max(2, math.ceil(length * rate))
            # How much is inferred then depends on the scene, so each camera shows another part.
            starts = [(place + 0.5) / count * asked.adaptive for place in range(count)]
            replays = [Replay(source.name, video, rate, frames, dice.random(), at) for at in starts]
            try:
                run = worker.call(
                    run_video, replays, loaded, config=asked, live=True, model_only=False,
                    batch_wait_ms=batch_wait_ms, timeout=TIMEOUT_S + length,
                )  # fmt: skip
            except PerfkitError as error:  # Such as running out of memory.
                if not trials:
                    raise
                failed = Run(loaded.name, asked, status=status_of(error), error=str(error))
                trials.append(Trial(count, None, None, False, failed))
            else:
                trials.append(Trial.of(run, limit_ms, share))
            return trials[-1].passed

        status = "interrupted"
        with contextlib.suppress(KeyboardInterrupt):
            search(passes, most, wanted or 1)
            status = "ok"
    return Capacity(
        loaded.name, source.name, rate, limit_ms, share, most, tuple(trials), status, wanted
    )


def search(passes: Callable[[int], bool], most: int, first: int = 1) -> None:
    """Double, then halve the difference. The answer must pass twice, since one pass may be luck."""
    good, bad = 0, most + 1
    while bad - good > 1:
        count = min(most, max(first, 2 * good)) if bad > most else (good + bad) // 2
        good, bad = (count, bad) if passes(count) else (good, count)
    while good and not passes(good):
        good -= 1
        while good and not passes(good):  # The outer test is then this count's second trial.
            good -= 1


@dataclass(frozen=True)
class Replay:
    """A video, over and over, that decodes for itself. Cameras are out of step by their `phase`."""

    name: str
    video: storage.PathLike
    fps: float
    frames: int
    phase: float
    start: float = 0.0  # As a share of the video.

    def __len__(self) -> int:
        return self.frames

    def __iter__(self) -> Iterator[Frame]:
        step = 1 / Fraction(self.fps)
        for index, frame in enumerate(itertools.islice(self._looped(), self.frames)):
            start = (index + Fraction(self.phase)) * step
            yield dataclasses.replace(frame, start=start, duration=step)

    def _looped(self) -> Iterator[Frame]:
        for start in itertools.chain([self.start], itertools.repeat(0.0)):
            with contextlib.closing(Source(self.video, live=True)) as source:
                if start and isinstance(source.decoder, Decoder):
                    source.decoder.seek(start)
                yield from source.frames()
