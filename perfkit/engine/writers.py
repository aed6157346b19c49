"""The files that a video run writes. They can be read at any moment, under a name of their own."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from . import encoder, storage
from .canvas import PALETTE, Canvas
from .errors import ConfigError, FileError, short_message, warn
from .frame import Box
from .pipeline import Pipeline
from .plan import Plan
from .steps import Job
from .tables import number
from .task import Task
from .whole_image import Embedding

CAPTION_EVERY_S = 0.5
REGION_COLOR = (170, 170, 170)

Key = int | str  # A source's video, or "detections".


class Writers:
    """An annotated video for each source, and one detections file. Either may be absent."""

    def __init__(
        self,
        pipeline: Pipeline,
        video: storage.PathLike | None,
        detections: storage.PathLike | None,
        overwrite: bool = False,
        height: int | None = None,
        renames: bool = False,
    ) -> None:
        """Checks the paths, and creates nothing yet. If it `renames`, a taken name is numbered."""
        self._pipeline, self._overwrite, self._height = pipeline, overwrite, height
        self.wants_video, self.wants_lines = video is not None, detections is not None
        asked: dict[Key, storage.PathLike] = {}
        if video is not None:
            for index in range(len(pipeline.lanes)):
                asked[index] = numbered(video, index) if pipeline.several else video
        if detections is not None:
            asked["detections"] = detections
        self._paths: dict[Key, Path] = {}
        for key, path in asked.items():
            keep = [*pipeline.files, *self._paths.values()]
            free = storage.unused(storage.absolute(path)) if renames else path
            self._paths[key] = storage.check_output(free, overwrite, keep)
        if self.wants_video:
            encoder.check_suffix(self._paths[0], None if pipeline.several else pipeline.lead.source)
        self._recordings: dict[Key, Recording] = {}
        self._writers: dict[Key, Any] = {}
        self._written: dict[Key, Path] = {}
        self._canvases: dict[int, Canvas] = {}
        self._lines_lock = threading.Lock()
        self.setup = ""  # What the caption says after the FPS.
        self._caption, self._captioned = "", -CAPTION_EVERY_S

    def spare(self, files: Iterable[Path]) -> None:
        """Refuse to write over any of these."""
        for path in self._paths.values():
            storage.check_output(path, self._overwrite, files)

    @contextlib.contextmanager
    def _writing(self, key: Key) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise storage.unwritable(self._paths[key], error) from error

    def _writer(self, key: Key) -> Any:
        if key not in self._writers:
            self._recordings[key] = Recording(self._paths[key], self._overwrite)
            draft, readers = self._recordings[key].path, self._pipeline.readers
            if isinstance(key, int):
                source = readers[key].source
                assert source
                self._writers[key] = encoder.Encoder(draft, source, self._pipeline.codec_threads)
            else:
                self._writers[key] = draft.open("w", buffering=1, encoding="utf-8", newline="\n")
        return self._writers[key]

    def write(self, plan: Plan, job: Job) -> None:
        """Write a finished frame's picture and line. Each source has one thread that calls this."""
        clock = self._pipeline.clock
        if self.wants_video:
            start = clock()
            region = self._pipeline.lanes[job.source].settings.region
            canvas = draw(plan, job, region, self._height, self._canvases.get(job.source))
            canvas.caption(self.caption)
            self._canvases[job.source] = canvas
            drawn = clock()
            with self._writing(job.source):
                self._writer(job.source).write(canvas, job.frame)
            job.spans["draw"] = start, drawn
            job.spans["encode"] = drawn, clock()
        if self.wants_lines:
            start = clock()
            self._write_line(job, as_line(plan, job.value))
            job.spans["write"] = start, clock()

    @property
    def caption(self) -> str:
        pipeline = self._pipeline
        elapsed = pipeline.clock() - pipeline.began
        # Rendering text costs more than stamping it, and nobody can read it any faster.
        if elapsed - self._captioned >= CAPTION_EVERY_S or (elapsed and pipeline.frames < 30):
            scope = "in all" if pipeline.several else "end to end"
            self._caption = f"{number((pipeline.frames + 1) / elapsed)} FPS {scope} | {self.setup}"
            self._captioned = elapsed
        return self._caption

    def _write_line(self, job: Job, found: dict[str, Any]) -> None:
        record: dict[str, Any] = {"frame": job.frame.index, "time": round(job.frame.time, 6)}
        record["inferred"] = job.inferred
        if self._pipeline.several:
            record["source"] = job.source
        if job.frame.file:
            record["file"] = job.frame.file
        line = storage.strict_json(record | found | record, default=_plain)
        with self._lines_lock, self._writing("detections"):
            self._writer("detections").write(line + "\n")

    def close(self, complete: bool) -> None:
        """Stop the lanes, and finish the files. A partial one never replaces an earlier file."""
        pipeline = self._pipeline
        pipeline.threads.close()
        complete = complete or (pipeline.open_ended and not pipeline.threads.error)
        with contextlib.ExitStack() as stack:
            for key in self._writers:
                failed = isinstance(key, int) and self._pipeline.readers[key].error
                stack.callback(self._finish, key, complete and not failed)

    def written(self, key: Key) -> str | None:
        return str(self._written[key]) if key in self._written else None

    def _finish(self, key: Key, complete: bool) -> None:
        recording, closed = self._recordings[key], False
        with self._writing(key):
            try:
                self._writers[key].close()
                closed = True
            finally:  # Even on a full disk, the frames that were written can be played.
                recording.locate()
                if isinstance(key, int) and closed:
                    encoder.move_index_to_front(recording.path)
                elif isinstance(key, int):
                    encoder.drop_torn_index(recording.path)
                if kept := recording.finish(complete and closed):
                    self._written[key] = kept


def draw(
    plan: Plan, job: Job, region: Box | None, height: int | None, canvas: Canvas | None = None
) -> Canvas:
    """A finished frame with its result on it. An earlier frame's `canvas` is used again."""
    picture = plan.task.picture(job.frame, job.value)
    canvas = canvas or Canvas(picture, height)
    canvas.show(picture)
    if region:
        canvas.box(job.frame._area(region), color=REGION_COLOR)
    for track, trail in (job.trails or {}).items():
        canvas.line(trail, PALETTE[track % len(PALETTE)])
    plan.task.draw(canvas, job.value)
    if plan.then and type(plan.then.task).draw not in (Task.draw, Embedding.draw):
        for result in job.value.then:
            plan.then.task.draw(canvas, result)
    return canvas


def as_line(plan: Plan, value: Any) -> dict[str, Any]:
    """A frame's result as plain data. Each box's second result is as its own task writes it."""
    if not plan.then:
        return plan.task.to_dict(value)
    line = plan.task.to_dict(value._with(then=None))
    for box, result in zip(line.get("boxes", ()), value.then, strict=False):
        box["then"] = plan.then.task.to_dict(result)
    return line


def numbered(video: storage.PathLike, source: int) -> Path:
    path = storage.absolute(video)
    return path.parent / f"{path.stem}-{source}{path.suffix}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise ConfigError(
        f"The task's result holds a {type(value).__name__}, which JSON cannot. Give the task a "
        "to_dict(self, result) that returns numbers, text, lists and dicts."
    )


class Recording:
    """Write to `path`, which is `name-partial` in plain sight, and then call `finish`."""

    def __init__(self, target: Path, overwrite: bool) -> None:
        self._target, self._overwrite = target, overwrite
        self._was_lost = False
        target.parent.mkdir(parents=True, exist_ok=True)
        self.path = storage.unused(target.with_stem(f"{target.stem}-partial"))
        self._handle = self.path.open("xb+")  # This follows the file, wherever its folder goes.

    def locate(self) -> None:
        """Once the writer has closed the file: find it, in case its folder has gone."""
        with self._handle as handle:
            if _is_same(self.path, handle.fileno()):
                return
            moved = Path(f"/proc/self/fd/{handle.fileno()}").resolve()  # Only Linux tells.
            if moved.name == self.path.name and _is_same(moved, handle.fileno()):
                self.path, self._target = moved, moved.with_name(self._target.name)
                self._overwrite = False
            else:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path = storage.unused(self.path)
                with self.path.open("xb") as copy:
                    shutil.copyfileobj(handle, copy)
            self._was_lost = True

    def finish(self, complete: bool) -> Path | None:
        """Give the file its name, and return where it is. A partial one replaces nothing."""
        if not self.path.stat().st_size:
            self.path.unlink()
            return None
        if not complete and self._target.exists():
            warn(f"{self._target.name} was kept; the frames so far are in {self.path}.")
            return self.path
        try:
            kept = storage.keep(partial(storage.commit, self.path), self._target, self._overwrite)
        except (OSError, FileError) as error:
            kept = self.path
            warn(
                f"Cannot name it {self._target.name} ({short_message(error)}), so the work is in "
                f"{kept}."
            )
        if self._was_lost:
            warn(f"The output's folder was moved or deleted meanwhile. The work is in {kept}.")
        return kept


def _is_same(path: Path, descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
