"""The last stages of `run_video`: draw, encode, write, and keep each frame's times."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable

import numpy as np

from perfkit.bench.loops import Clock
from perfkit.engine.canvas import PALETTE, Canvas
from perfkit.engine.lane import Job
from perfkit.engine.predictions import Detections, Prediction
from perfkit.engine.reader import SourceReader
from perfkit.engine.tables import number
from perfkit.engine.writers import Writers
from perfkit.results.samples import MAX_RAW, Recorder, Samples
from perfkit.results.video_record import SourceRecord, VideoRecord
from perfkit.tasks.base import guessed
from perfkit.video import preview
from perfkit.video.launch import Engine

CAPTION_EVERY_S = 0.5
REGION_COLOR = (170, 170, 170)
PREVIEW_HEIGHT, TILED_HEIGHT = 360, 540


class Sink:
    """Runs on one thread. Others may read `frames`, `fps` and `preview` meanwhile."""

    def __init__(
        self, engine: Engine, outputs: Writers, out_height: int | None, clock: Clock
    ) -> None:
        self._engine, self._readers, self._outputs = engine, engine.readers, outputs
        self._out_height, self._clock = out_height, clock
        self._canvases: dict[int, Canvas] = {}
        obtained = engine.compiled.session.obtained()
        hint = (obtained.hint or "").upper()
        self._setup = f"{'+'.join(obtained.execution_devices)} | {hint}".strip(" |")
        self._caption, self._captioned = "", -CAPTION_EVERY_S
        self._latest: dict[int, Job] = {}
        self._all_live = all(reader.live for reader in self._readers.readers)
        self.frames = 0
        self.fps: float | None = None
        self._times: dict[str | int, Recorder] = {}  # Each stage, "age", and each source's age.
        self._counts: Counter[int] = Counter()
        self._found: Counter[str] = Counter()
        self._config = engine.compiled.config
        self._inferred = array("d")  # If frames are skipped: each inference's start, and its frame.

    def consume(self, jobs: Iterable[Job]) -> None:
        clock, outputs, task = self._clock, self._outputs, self._engine.task
        for job in jobs:
            start = clock()
            self._update_caption(start - self._readers.began)
            if outputs.wants_video:
                canvas = self._draw(job, self._canvases.get(job.source), self._out_height)
                canvas.caption(self._caption)
                self._canvases[job.source], drawn = canvas, clock()
                outputs.write_picture(job, canvas)
                job.spans |= {"draw": (start, drawn), "encode": (drawn, start := clock())}
            if outputs.wants_lines:
                outputs.write_line(job, task.to_dict(job.value))
                job.spans["write"] = (start, clock())
            self._keep(job)

    def _update_caption(self, elapsed: float) -> None:
        self.fps = (self.frames + 1) / elapsed if elapsed > 0 else None
        # Rendering text costs more than stamping it, and nobody can read it any faster.
        if elapsed - self._captioned >= CAPTION_EVERY_S or self.frames < 30:
            scope = "in all" if self._readers.several else "end to end"
            self._caption = f"{number(self.fps)} FPS {scope} | {self._setup}"
            self._captioned = elapsed

    def _draw(self, job: Job, canvas: Canvas | None, height: int | None) -> Canvas:
        task = self._engine.task
        picture = task.picture(job.frame, job.value)
        canvas = canvas or Canvas(picture, height)
        canvas.show(picture)
        if self._config.region:
            canvas.box(job.frame._area(self._config.region), color=REGION_COLOR)
        for track, trail in job.trails.items():
            canvas.line(trail, PALETTE[track % len(PALETTE)])
        task.draw(canvas, job.value)
        return canvas

    def _recorder(self, key: str | int) -> Recorder:
        if (recorder := self._times.get(key)) is None:
            recorder = self._times[key] = Recorder(self._readers.began)
            # Unless the engine warmed up first, each request's first inference is its warm-up.
            compiled = self._engine.compiled
            cold = 0 if self._engine.warm_up else compiled.session.requests * compiled.batch
            sharers = len(self._readers.readers) if isinstance(key, int) else 1
            recorder.warmup = math.ceil(cold / sharers)
        return recorder

    def _keep(self, job: Job) -> None:
        lanes, now = {"infer": job.request, "decode": job.source}, self._clock()
        if not self._all_live:  # A live frame is prepared by the thread that submits it.
            lanes["preprocess"] = job.source
        for name, span in job.spans.items():
            self._recorder(name).add(*span, lanes.get(name, 0))
        self._recorder("age").add(min(job.due, now), now)
        if self._readers.several:
            self._recorder(job.source).add(min(job.due, now), now)
        if self._config._skips_frames and job.inferred and self.frames < MAX_RAW:
            self._inferred.extend((job.spans["infer"][0], self.frames))
        if isinstance(job.value, Prediction):
            self._found.update(job.value._found)
        self._latest[job.source] = job
        self._counts[job.source] += 1
        self.frames += 1

    def preview(self) -> bytes | None:
        """Each source's latest frame, annotated, as one small JPEG."""
        if not self.frames:
            return None
        readers, tiles = self._readers.readers, []
        height = min(PREVIEW_HEIGHT, TILED_HEIGHT // math.ceil(math.sqrt(len(readers))))
        for reader in readers:
            job = self._latest.get(reader.index)
            canvas = self._draw(job, None, height) if job else Canvas.blank(height)
            own = f"{reader.index}: {'no signal' if reader.away else reader.name}"
            canvas.caption(own if self._readers.several or reader.away else self._caption)
            tiles.append(canvas.to_frame().to_bgr())
        return preview.jpeg(preview.tiled(tiles))

    def record(self, end: float, model_only: Samples | None) -> VideoRecord:
        """What happened, once every thread has stopped and the outputs are closed."""
        times = {key: recorder.samples() for key, recorder in self._times.items()}
        sources = [
            self._of(reader, end, times.pop(reader.index, None)) for reader in self._readers.readers
        ]
        starts = np.reshape(self._inferred, (-1, 2))
        return VideoRecord(
            inferred=self._times["infer"].count if self._config._skips_frames else None,
            inferred_at=tuple(starts[starts[:, 0].argsort(kind="stable"), 1].astype(int).tolist()),
            shrunk=self._engine.shrunk,
            tracks=self._engine.levers.tracks,
            sources=tuple(sources),
            task=repr(self._engine.task),
            guessed=guessed(self._engine.task),
            wall_s=end - self._readers.began,
            age=times.pop("age"),
            stages={str(name): samples for name, samples in times.items()},
            warm_up=self._engine.warm_up,
            model_only=model_only,
            found=dict(self._found.most_common(100)),
            detections=self._outputs.written("detections"),
            found_nothing=not self._found
            and all(isinstance(job.value, Detections) for job in self._latest.values()),
        )

    def _of(self, reader: SourceReader, end: float, age: Samples | None) -> SourceRecord:
        frames = self._counts[reader.index]
        declared = reader.source.expected if reader.source and reader.limited else None
        return SourceRecord(
            name=reader.name,
            width=reader.first.width if reader.first else 0,
            height=reader.first.height if reader.first else 0,
            frames=frames,
            received=max(frames, reader.received),
            live=reader.live,
            age=age,
            gaps=reader.gaps(end),
            error=reader.failure,
            out=self._outputs.written(reader.index),
            decoder=reader.source.decoder.ran if reader.source and reader.source.decoder else None,
            declared=declared if (declared or 0) > max(frames, reader.received) else None,
        )
