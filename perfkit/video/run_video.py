"""`stream` and `run_video`."""

from collections.abc import Generator
from typing import Unpack

from perfkit.bench import loops
from perfkit.config import Config, check_count, check_number
from perfkit.engine.calls import THEN
from perfkit.engine.pipeline import Result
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
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.contention import Contention
from perfkit.results.run import Run
from perfkit.settings import Settings, lists_settings
from perfkit.video.launch import entered, launch, pipeline_of, running, settled
from perfkit.video.sink import Sink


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
    wait_ms = check_number("batch_wait_ms", batch_wait_ms, zero=True)
    pipeline = pipeline_of(source, config_of(config, settings), live, max_frames, seconds)
    with running(pipeline, lambda: load_with_config(model, config, settings), wait_ms) as launched:
        yield from pipeline.results(launched.plan)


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
    wait_ms = check_number("batch_wait_ms", batch_wait_ms, zero=True)
    pipeline = pipeline_of(source, config_of(config, settings), live, max_frames, seconds)
    with pipeline, progress_listener(progress) as on_progress:
        writers = Writers(pipeline, out, detections, overwrite, out_height)  # Before any download.
        loaded, asked = load_with_config(model, config, settings)
        writers.spare([*loaded.files, *(loaded.then.files if loaded.then else ())])
        loaded = settled(pipeline, loaded, asked, on_progress)
        on_progress(Progress("Compiling"))
        launched = launch(pipeline, loaded, asked, wait_ms)
        compiled, sessions = launched.compiled, launched.sessions
        with entered(sessions):
            sink = Sink(pipeline, launched, writers, show)
            devices = dict.fromkeys(each for s in sessions for each in s.accelerators())
            watching = Monitor(monitor, list(devices))
            alone, before = [], CpuTimes.now()
            with watching, entered(launched.predictors):
                complete = sink.run(on_progress)
            contention = Contention.since(before)
            try:
                if show and complete:
                    on_progress(sink.progress())
                is_long = pipeline.frames >= sink.plan.predictor.capacity + 10
                if model_only and complete and (is_long or loaded.then):
                    alone = [loops.for_a_moment(s, pipeline.clock, 0.5, turns=3) for s in sessions]
            except KeyboardInterrupt:
                complete = False
            record = sink.record(*alone)
            second = None
            if launched.second:
                crops = record.stages.get(THEN + "infer")
                second = launched.second.compiled.run(rounds=(crops,) if crops else ())
            run = compiled.run(
                [*pipeline.notes, *sink.plan.notes, *(second.notes if second else ())],
                rounds=(record.stages["infer"],),
                video=record,
                contention=contention,
                readings=watching.readings(pipeline.began),
                status="ok" if complete else "interrupted",
                then=second,
            )
        return compiled.with_shares(run)
