"""`stream` and `run_video`."""

import atexit
import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from typing import Unpack

from perfkit.bench import loops
from perfkit.bench.loops import Clock
from perfkit.config import Config, check_count, check_number
from perfkit.engine.errors import VideoError
from perfkit.engine.lane import Result
from perfkit.engine.pipeline import ReaderGroup
from perfkit.engine.sources import SourceLike
from perfkit.engine.storage import PathLike
from perfkit.engine.tensors import MAX_SIDE
from perfkit.engine.writers import Writers
from perfkit.footage import SAMPLE_VIDEO
from perfkit.ipython import stoppable
from perfkit.machine.cpu import CpuTimes
from perfkit.machine.monitor import Monitor
from perfkit.models.catalog import DETECTOR
from perfkit.models.load import ModelLike, config_of, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.results.samples import Samples
from perfkit.settings import Settings, lists_settings
from perfkit.video.launch import Engine
from perfkit.video.sink import Sink

PROGRESS_EVERY_S = 0.25


@lists_settings
def stream(
    source: SourceLike = SAMPLE_VIDEO,
    model: ModelLike = DETECTOR,
    *,
    live: bool | None = None,
    batch_wait_ms: float | None = None,
    config: Config | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    **settings: Unpack[Settings],
) -> Generator[Result, None, None]:
    """Yield each frame's result in order, while later frames are being inferred.

    Memory stays constant, and leaving the loop stops the pipeline.

    Args:
        source: A video, an address, a webcam's number, images, BGR arrays, or a list of sources.
        model: A `Model`, or anything that `load_model` takes.
        live: `True` replays a file as a camera, and `False` drops none of a camera's frames.
        batch_wait_ms: How long a batch waits to be filled. It is 20 for live sources.
        config: Settings as one `Config`. Keywords override it.
        seconds: Take only this much of each source.
        max_frames: Take only this many frames of each source.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        An iterator of `Result`, each with its `frame` and its `value`.

    Example:
        >>> for result in pk.stream("video.mp4", "model.xml", max_frames=2):
        ...     print(result.index, len(result.value))
        0 1
        1 1
    """
    clock, wait_ms = time.perf_counter, check_number("batch_wait_ms", batch_wait_ms, zero=True)
    hwaccel = config_of(config, settings).hwaccel
    readers = ReaderGroup(source, live, max_frames, seconds, clock, hwaccel)
    with running(readers, lambda: load_with_config(model, config, settings), wait_ms) as engine:
        for job in engine.jobs():
            yield Result(job.frame, job.value, job.source, 1e3 * (clock() - job.due), job.inferred)


@contextlib.contextmanager
def running(
    readers: ReaderGroup, load: Callable[[], tuple[Model, Config]], wait_ms: float | None = None
) -> Iterator[Engine]:
    """An engine that is ready for `jobs`. The model is loaded only once the sources have opened."""
    with contextlib.ExitStack() as stack:
        # A loop left half-way must stop before Python freezes its threads on the way out.
        stack.callback(atexit.unregister, atexit.register(stack.close))
        stack.enter_context(readers)
        engine = Engine(readers, *load(), wait_ms, time.perf_counter)
        stack.enter_context(engine.compiled.session)
        stack.enter_context(readers.thread_group)
        yield engine


@stoppable
@lists_settings
def run_video(
    source: SourceLike = SAMPLE_VIDEO,
    model: ModelLike = DETECTOR,
    *,
    out: PathLike | None = None,
    detections: PathLike | None = None,
    out_height: int | None = None,
    overwrite: bool = False,
    live: bool | None = None,
    batch_wait_ms: float | None = None,
    config: Config | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    model_only: bool = True,
    monitor: bool = False,
    progress: bool | Listener = False,
    show: bool = False,
    **settings: Unpack[Settings],
) -> Run:
    """Run a model on video, and measure the whole pipeline.

    Every frame of a file is processed. A camera is live: only its newest frame waits, and the rest
    count as dropped. Ctrl-C returns what had finished.

    Args:
        source: A video, an address, a webcam's number, images, BGR arrays, or a list of sources.
        model: A `Model`, or anything that `load_model` takes.
        out: Where to write the annotated video.
        detections: Where to write each frame's result, as JSON Lines.
        out_height: The height of the annotated video. By default the source's.
        overwrite: Replace existing outputs.
        live: `True` replays a file as a camera, and `False` drops none of a camera's frames.
        batch_wait_ms: How long a batch waits to be filled. It is 20 for live sources.
        config: Settings as one `Config`. Keywords override it.
        seconds: Take only this much of each source.
        max_frames: Take only this many frames of each source.
        model_only: Time the model alone for a moment afterwards, for `model_fps`.
        monitor: Read the machine's sensors meanwhile.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        show: Show the latest frames in the notebook, or give them to `progress` as `jpeg`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `Run`, with the end-to-end `fps` and each of the `stages`.

    Example:
        >>> run = pk.run_video("video.mp4", "model.xml", out="boxes.mp4", max_frames=10)
        >>> run.frames, run.dropped
        (10, 0)
    """
    check_count("out_height", out_height, MAX_SIDE)
    clock, wait_ms = time.perf_counter, check_number("batch_wait_ms", batch_wait_ms, zero=True)
    hwaccel = config_of(config, settings).hwaccel
    with (
        ReaderGroup(source, live, max_frames, seconds, clock, hwaccel) as readers,
        progress_listener(progress) as on_progress,
    ):
        outputs = Writers(readers, out, detections, overwrite)  # Refuse before any download.
        loaded, asked = load_with_config(model, config, settings)
        outputs.spare(loaded.files)
        engine = Engine(readers, loaded, asked, wait_ms, clock, on_progress)
        with engine.compiled.session:
            sink, watching = Sink(engine, outputs, out_height, clock), _monitor(engine, monitor)
            complete, end, alone, before = False, 0.0, None, CpuTimes.now()
            try:
                with watching, readers.thread_group as thread_group:
                    jobs = engine.jobs()
                    finished = thread_group.start("finish", lambda: sink.consume(jobs))
                    try:
                        while not finished.wait(PROGRESS_EVERY_S):
                            on_progress(_progress(sink, readers, show))
                    finally:
                        end = clock()  # The wait for a silent camera's thread is not counted.
                complete = True
            except KeyboardInterrupt:
                if not sink.frames:
                    raise
            finally:
                closing = clock()
                outputs.close(complete or (readers.open_ended and not readers.thread_group.error))
                end += clock() - closing
            contention = Contention.since(before)
            if not sink.frames:
                raise VideoError(f"No frame came from {readers.lead.name} in time. Run for longer.")
            try:
                if show and complete:
                    on_progress(_progress(sink, readers, show))
                cold = engine.compiled.session.requests * engine.compiled.batch
                if model_only and complete and sink.frames >= cold + 10:
                    alone = _model_only(engine, clock)
            except KeyboardInterrupt:
                complete = False
            record = sink.record(end, alone)
            run = engine.compiled.run(
                [*readers.notes, *engine.notes],
                rounds=(record.stages["infer"],),
                video=record,
                contention=contention,
                readings=watching.readings(readers.began),
                status="ok" if complete else "interrupted",
            )
        return engine.compiled.with_shares(run)


def _monitor(engine: Engine, wanted: bool) -> Monitor:
    return Monitor(wanted, engine.compiled.session.accelerators())


def _progress(sink: Sink, readers: ReaderGroup, show: bool) -> Progress:
    jpeg = sink.preview() if show else None
    return Progress("Running", sink.frames, readers.expected, sink.fps, jpeg)


def _model_only(engine: Engine, clock: Clock) -> Samples:
    """Time the warm session on the frames that its requests still hold."""
    loop = loops.loop_for(engine.compiled.session, clock)
    loop.recorder.warmup = 0
    deadline = clock() + 0.5
    while clock() < deadline or loop.recorder.count < 3 * loop.width:
        loop.run(deadline)
    loop.drain()
    return loop.recorder.samples()
