"""The last stages of `run_video`: draw, encode, write, and keep each frame's times."""

from collections import Counter
from collections.abc import Iterable

import cv2

from perfkit.bench.loops import Clock
from perfkit.pipeline.engine import Engine, Job
from perfkit.pipeline.outputs import Outputs
from perfkit.results.predictions import Classes, Detections
from perfkit.results.samples import Recorder
from perfkit.tables import number
from perfkit.video.drawing import Canvas

CAPTION_EVERY_S = 0.5
PREVIEW_HEIGHT = 360


class Finisher:
    """Runs on one thread. Others may read `frames`, `fps` and `preview` meanwhile."""

    def __init__(
        self, engine: Engine, outputs: Outputs, out_height: int | None, clock: Clock
    ) -> None:
        self._engine, self._outputs, self._clock = engine, outputs, clock
        self._out_height = out_height
        self._canvas: Canvas | None = None
        obtained = engine.opened.session.obtained()
        hint = (obtained.hint or "").upper()
        self._setup = f"{'+'.join(obtained.execution_devices)} | {hint}".strip(" |")
        self._caption, self._captioned = "", -CAPTION_EVERY_S
        self._latest: Job | None = None
        self.frames = 0
        self.fps: float | None = None
        self.stages: dict[str, Recorder] = {}
        self.age: Recorder | None = None
        self.found: Counter[str] = Counter()

    def consume(self, jobs: Iterable[Job]) -> None:
        clock, outputs, task = self._clock, self._outputs, self._engine.task
        for job in jobs:
            start = clock()
            self._update_caption(start - self._engine.began)
            if "video" in outputs.paths:
                self._canvas = self._draw(job, self._canvas, self._out_height)
                drawn = clock()
                outputs.write_picture(self._canvas, job.view.frame)
                job.spans |= {"draw": (start, drawn), "encode": (drawn, start := clock())}
            if "detections" in outputs.paths:
                outputs.write_line(job.view.frame, task.to_dict(job.value))
                job.spans["write"] = (start, clock())
            self._record(job)

    def _update_caption(self, elapsed: float) -> None:
        self.fps = (self.frames + 1) / elapsed if elapsed > 0 else None
        # Rendering text costs more than stamping it, and nobody can read it any faster.
        if elapsed - self._captioned >= CAPTION_EVERY_S or self.frames < 30:
            self._caption = f"{number(self.fps)} FPS end to end | {self._setup}"
            self._captioned = elapsed

    def _draw(self, job: Job, canvas: Canvas | None, height: int | None) -> Canvas:
        task = self._engine.task
        picture = task.picture(job.view.frame, job.value)
        canvas = canvas or Canvas(picture, height)
        canvas.show(picture)
        task.draw(canvas, job.value)
        canvas.caption(self._caption)
        return canvas

    def _record(self, job: Job) -> None:
        if self.age is None:
            self.stages = {name: Recorder(self._engine.began) for name in job.spans}
            self.age = Recorder(self._engine.began)
            # Each request's first inference is its warm-up.
            opened = self._engine.opened
            for recorder in (*self.stages.values(), self.age):
                recorder.warmup = opened.session.requests * opened.batch
        for name, span in job.spans.items():
            self.stages[name].add(*span, job.request if name == "infer" else 0)
        self.age.add(job.spans["decode"][0], self._clock())
        if isinstance(job.value, Detections | Classes):
            self.found.update(job.value.labels[: None if isinstance(job.value, Detections) else 1])
        self._latest = job
        self.frames += 1

    def preview(self) -> bytes | None:
        """The latest frame, annotated, as a small JPEG."""
        if (job := self._latest) is None:
            return None
        image = self._draw(job, None, PREVIEW_HEIGHT).to_frame().to_bgr()
        return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
