"""`stream` and `run_video`."""

import atexit
import contextlib
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from perfkit.bench import loops
from perfkit.bench.loops import Clock
from perfkit.config import Config, duration, whole
from perfkit.models.catalog import DETECTOR
from perfkit.models.loading import ModelLike, load_with
from perfkit.monitor import Monitor
from perfkit.pipeline.engine import Engine, Result, open_source
from perfkit.pipeline.finishing import Finisher
from perfkit.pipeline.outputs import Outputs
from perfkit.pipeline.threads import Crew
from perfkit.progress import Listener, Progress, listening
from perfkit.results.run import Run, VideoRecord
from perfkit.results.samples import Samples
from perfkit.storage import PathLike
from perfkit.tensors import MAX_SIDE
from perfkit.video.sources import SAMPLE_VIDEO, SourceLike

TELL_EVERY_S = 0.25


def stream(
    source: SourceLike = SAMPLE_VIDEO,
    model: ModelLike = DETECTOR,
    *,
    config: Config | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    **settings: Any,
) -> Generator[Result, None, None]:
    """Yield each frame's result, in order and in constant memory, while later frames are in work.

    The arguments are those of `run_video`. Leaving the loop stops the pipeline.
    """
    limits = whole("max_frames", max_frames), duration("seconds", seconds)
    with contextlib.ExitStack() as stack:
        # A loop left half-way must stop before Python freezes its threads on the way out.
        stack.callback(atexit.unregister, atexit.register(stack.close))
        opened = stack.enter_context(open_source(source))
        loaded, asked = load_with(model, config, settings)
        engine = Engine(opened, opened.frames(*limits), loaded, asked, time.perf_counter)
        stack.enter_context(engine.opened.session)
        for job in engine.jobs(stack.enter_context(Crew())):
            yield Result(job.view.frame, job.value)


def run_video(
    source: SourceLike = SAMPLE_VIDEO,
    model: ModelLike = DETECTOR,
    *,
    out: PathLike | None = None,
    detections: PathLike | None = None,
    out_height: int | None = None,
    overwrite: bool = False,
    config: Config | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    model_only: bool = True,
    monitor: bool = False,
    progress: bool | Listener = False,
    previews: bool = False,
    clock: Clock = time.perf_counter,
    **settings: Any,
) -> Run:
    """Run a model on every frame of a video, an image, a folder of images, or BGR arrays.

    `out` is the annotated video and `detections` a JSON Lines file. `seconds` and `max_frames`
    take only the start of the source. `settings` are the fields of `Config` and the task's
    overrides. With `model_only`, the model is then timed alone for a moment, for comparison.
    With `previews`, a `progress` function also gets pictures. With `monitor`, the machine's sensors
    are read meanwhile. Ctrl-C returns what had finished.
    """
    limits = whole("max_frames", max_frames), duration("seconds", seconds)
    whole("out_height", out_height, MAX_SIDE)
    with open_source(source) as opened, listening(progress) as tell:
        Outputs(opened, opened.files, out, detections, overwrite)  # Refuse before any download.
        loaded, asked = load_with(model, config, settings)
        outputs = Outputs(opened, [*opened.files, *loaded.files], out, detections, overwrite)
        engine = Engine(opened, opened.frames(*limits), loaded, asked, clock, tell)
        total = min(filter(None, (opened.expected, max_frames)), default=None)
        with engine.opened.session:
            finisher = Finisher(engine, outputs, out_height, clock)
            complete, watching = False, Monitor(monitor)
            try:
                outputs.open()
                with watching, Crew() as crew:
                    jobs = engine.jobs(crew)
                    finished = crew.start("finish", lambda: finisher.consume(jobs))
                    while not finished.wait(TELL_EVERY_S):
                        jpeg = finisher.preview() if previews else None
                        tell(Progress("Running", finisher.frames, total, finisher.fps, jpeg))
                complete = True
            except KeyboardInterrupt:
                if not finisher.frames:
                    raise
            finally:
                outputs.close(finisher.frames, complete)
            wall_s = clock() - engine.began
            assert finisher.age is not None
            stages = {name: recorder.samples() for name, recorder in finisher.stages.items()}
            alone = None
            if model_only and complete and stages["infer"].count >= 10:
                try:
                    alone = _model_only(engine, clock)
                except KeyboardInterrupt:
                    complete = False
            record = VideoRecord(
                source=opened.name,
                width=engine.first.width,
                height=engine.first.height,
                task=repr(engine.task),
                frames=finisher.frames,
                wall_s=wall_s,
                stages=stages,
                age=finisher.age.samples(),
                model_only=alone,
                found=dict(finisher.found.most_common(100)),
                out=_text(outputs.paths.get("video")),
                detections=_text(outputs.paths.get("detections")),
            )
            return engine.opened.run(
                [*opened.notes, *engine.notes],
                rounds=(stages["infer"],),
                video=record,
                readings=watching.readings(engine.began),
                status="ok" if complete else "interrupted",
            )


def _model_only(engine: Engine, clock: Clock) -> Samples:
    """Time the warm session on the frames that its requests still hold."""
    loop = loops.loop_for(engine.opened.session, clock)
    loop.recorder.warmup = 0
    deadline = clock() + 0.5
    while clock() < deadline or loop.recorder.count < 3 * loop.width:
        loop.run(deadline)
    loop.drain()
    return loop.recorder.samples()


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
