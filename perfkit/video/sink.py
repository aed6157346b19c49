"""The end of `run_video`'s lanes: it keeps each frame's times, and shows the latest frames."""

import dataclasses
import math
import threading
from array import array
from collections import Counter

import numpy as np

from perfkit.engine.calls import STAGES, THEN
from perfkit.engine.canvas import Canvas
from perfkit.engine.errors import VideoError
from perfkit.engine.pipeline import Pipeline
from perfkit.engine.predictions import Detections, Prediction
from perfkit.engine.reader import SourceReader
from perfkit.engine.steps import Job
from perfkit.engine.tables import shortened
from perfkit.engine.writers import Writers, draw
from perfkit.progress import Listener, Progress
from perfkit.results.samples import MAX_RAW, Recorder, Samples
from perfkit.results.video_record import Gap, SourceRecord, VideoRecord
from perfkit.tasks.base import guessed
from perfkit.video import preview
from perfkit.video.launch import Launch

PROGRESS_EVERY_S = 0.25
ORDER = ("decode", *STAGES, *(THEN + name for name in STAGES), "draw", "encode", "write")
MAX_NAME = 24  # Characters of the model's name, in a caption.
PREVIEW_HEIGHT, TILED_HEIGHT = 360, 540


class Sink:
    """Runs an open pipeline into the writers. With `show`, its progress has a picture."""

    def __init__(self, pipeline: Pipeline, launched: Launch, writers: Writers, show: bool) -> None:
        self._pipeline, self._launched, self._writers = pipeline, launched, writers
        self._show, self._end = show, 0.0
        pixels = show or writers.wants_video
        self.plan = dataclasses.replace(
            launched.plan, write=self._write, needs_pixels=pixels, notes=[*launched.plan.notes]
        )
        obtained = launched.compiled.session.obtained()
        hint = (obtained.hint or "").upper()
        name = shortened(launched.compiled.model.name, MAX_NAME)
        writers.setup = f"{name} | {'+'.join(obtained.execution_devices)} | {hint}".strip(" |")
        self._lock = threading.Lock()
        self._latest: dict[int, Job] = {}
        self._kept = 0
        self._times: dict[str | int, Recorder] = {}  # Each stage, "age", and each source's age.
        self._found: Counter[str] = Counter()
        self._then_found: Counter[str] = Counter()
        self._inferred = 0
        self._before_found: Counter[int] = Counter()  # Each source's frames before an object.
        self._have_found: set[int] = set()
        # For each model: each inference's start, its frame and its source.
        self._inferences = {"infer": array("d"), THEN + "infer": array("d")}

    def run(self, on_progress: Listener) -> bool:
        """Run to the end or to Ctrl-C, and close the files. Says whether it came to the end."""
        pipeline, complete = self._pipeline, False
        try:
            pipeline.start(self.plan)
            while not pipeline.wait(PROGRESS_EVERY_S):
                on_progress(self.progress())
            complete = True
        except KeyboardInterrupt:
            if not pipeline.frames:
                raise
        finally:
            end = pipeline.clock()
            pipeline.threads.close()  # The wait for a silent camera's thread is not counted.
            closing = pipeline.clock()
            self._writers.close(complete)
            self._end = end + pipeline.clock() - closing
        if not pipeline.frames:
            raise VideoError(f"No frame came from {pipeline.lead.name} in time. Run for longer.")
        return complete

    def _write(self, job: Job) -> None:
        self._writers.write(self.plan, job)
        with self._lock:
            self._keep(job)

    def _keep(self, job: Job) -> None:
        now = self._pipeline.clock()
        for name, (start, end) in job.spans.items():
            self._recorder(name).add(start, end, job.source)
        for call in job.calls:
            for name, (start, end) in call.spans.items():
                spans = self._inferences.get(name)
                self._recorder(name).add(start, end, job.source if spans is None else call.request)
                if spans is not None and len(spans) < 3 * MAX_RAW:
                    spans.extend((start, self._kept, job.source))
        self._recorder("age").add(min(job.due, now), now)
        if self._pipeline.several:
            self._recorder(job.source).add(min(job.due, now), now)
        self._inferred += job.inferred
        if isinstance(job.value, Prediction):
            for label in job.value._found:
                self._found[label] += 1
        if isinstance(job.value, Detections) and job.source not in self._have_found:
            if len(job.value):
                self._have_found.add(job.source)
            else:
                self._before_found[job.source] += 1
        for result in job.value.then if self.plan.then else ():
            if isinstance(result, Prediction):
                self._then_found.update(result._found)
        self._latest[job.source] = job
        self._kept += 1

    def _recorder(self, key: str | int) -> Recorder:
        if key not in self._times:
            self._times[key] = Recorder(self._pipeline.began)
            # Unless the check warmed it up, each request's first inference is its warm-up.
            cold = 0 if self._launched.checked.first_call else self.plan.predictor.capacity
            sharers = len(self._pipeline.lanes) if isinstance(key, int) else 1
            self._times[key].warmup = math.ceil(cold / sharers)
        return self._times[key]

    def progress(self) -> Progress:
        pipeline, frames = self._pipeline, self._pipeline.frames
        if not frames:
            return Progress("Running", 0, pipeline.expected)
        fps = frames / ((self._end or pipeline.clock()) - pipeline.began)
        jpeg = self._preview() if self._show else None
        return Progress("Running", frames, pipeline.expected, fps, jpeg)

    def _preview(self) -> bytes:
        """Each source's latest frame, annotated, as one small JPEG."""
        readers, tiles = self._pipeline.readers, []
        height = min(PREVIEW_HEIGHT, TILED_HEIGHT // math.ceil(math.sqrt(len(readers))))
        for reader, lane in zip(readers, self._pipeline.lanes, strict=True):
            job = self._latest.get(reader.index)
            canvas = (
                draw(self.plan, job, lane.settings.region, height) if job else Canvas.blank(height)
            )
            own = f"{reader.index}: {'no signal' if reader.away else reader.name}"
            canvas.caption(own if self._pipeline.several or reader.away else self._writers.caption)
            tiles.append(canvas.to_frame().to_bgr())
        return preview.jpeg(preview.tiled(tiles))

    def record(
        self, model_only: Samples | None = None, then_only: Samples | None = None
    ) -> VideoRecord:
        """What happened, once `run` has returned."""
        pipeline, settings = self._pipeline, self._pipeline.lanes[0].settings
        skips = settings.step > 1 or settings.tiles  # Then inferences are not one for each frame.
        times = {key: recorder.samples() for key, recorder in self._times.items()}
        sources = [self._of(reader, times.pop(reader.index, None)) for reader in pipeline.readers]
        (frames, owners), (cropped, _) = map(_in_order, self._inferences.values())
        counts = [lane.finisher.tracker.count for lane in pipeline.lanes if lane.finisher.tracker]
        return VideoRecord(
            inferred=self._inferred if skips else None,
            inferred_at=frames if skips else (),
            inferred_from=owners if pipeline.several else (),
            then_at=cropped,
            then_only=then_only,
            then_task=repr(self.plan.then.task) if self.plan.then else None,
            then_found=dict(self._then_found.most_common(100)),
            shrunk=pipeline.shrunk(self.plan),
            tracks=sum(counts) if counts else None,
            sources=tuple(sources),
            task=repr(self.plan.task),
            guessed=guessed(self.plan.task),
            wall_s=self._end - pipeline.began,
            age=times.pop("age"),
            stages={name: times[name] for name in ORDER if name in times},
            warm_up=self._launched.checked.first_call,
            model_only=model_only,
            found=dict(self._found.most_common(100)),
            detections=self._writers.written("detections"),
            found_nothing=not self._found
            and all(isinstance(job.value, Detections) for job in self._latest.values()),
        )

    def _of(self, reader: SourceReader, age: Samples | None) -> SourceRecord:
        frames = self._pipeline.lanes[reader.index].finished
        declared = reader.source.expected if reader.source and reader.limited else None
        return SourceRecord(
            name=reader.name,
            width=reader.first.width if reader.first else 0,
            height=reader.first.height if reader.first else 0,
            frames=frames,
            received=max(frames, reader.received),
            live=reader.live,
            age=age,
            first_found=self._before_found[reader.index]
            if reader.index in self._have_found
            else None,
            gaps=tuple(Gap(*each) for each in reader.gaps(self._end)),
            error=reader.failure,
            out=self._writers.written(reader.index),
            decoder=reader.source.decoder.ran if reader.source and reader.source.decoder else None,
            declared=declared if (declared or 0) > max(frames, reader.received) else None,
        )


def _in_order(inferences: "array[float]") -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The frame and the source of each inference, in the order of their starts."""
    rows = np.reshape(inferences, (-1, 3))
    _, frames, sources = rows[rows[:, 0].argsort(kind="stable")].astype(int).T.tolist()
    return tuple(frames), tuple(sources)
