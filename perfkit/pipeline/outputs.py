"""The files that a video run writes. They can be read at any moment, under a name of their own."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from perfkit import processor, storage
from perfkit.errors import ConfigError
from perfkit.pipeline.intake import Intake
from perfkit.pipeline.jobs import Job
from perfkit.pipeline.recording import Recording
from perfkit.video import encoding
from perfkit.video.drawing import Canvas

Key = int | str  # A source's video, or "detections".


class Outputs:
    """An annotated video for each source, and one detections file. Either may be absent."""

    def __init__(
        self,
        intake: Intake,
        video: storage.PathLike | None,
        detections: storage.PathLike | None,
        overwrite: bool,
    ) -> None:
        """Checks the paths, and creates nothing yet."""
        self._intake, self._overwrite = intake, overwrite
        self.wants_video, self.wants_lines = video is not None, detections is not None
        asked: dict[Key, storage.PathLike] = {}
        for feed in intake.feeds if video is not None else ():
            assert video is not None
            asked[feed.index] = numbered(video, feed.index) if intake.several else video
        if detections is not None:
            asked["detections"] = detections
        self._paths: dict[Key, Path] = {}
        for key, path in asked.items():
            keep = [*intake.files, *self._paths.values()]
            self._paths[key] = storage.check_output(path, overwrite, keep)
        if self.wants_video:
            encoding.check_suffix(self._paths[0], None if intake.several else intake.lead.source)
        self._recordings: dict[Key, Recording] = {}
        self._writers: dict[Key, Any] = {}
        self._written: dict[Key, Path] = {}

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
            draft, feeds = self._recordings[key].path, self._intake.feeds
            if isinstance(key, int):
                source, threads = feeds[key].source, processor.codec_threads() // len(feeds)
                assert source
                self._writers[key] = encoding.Encoder(draft, source, max(1, threads))
            else:
                self._writers[key] = draft.open("w", buffering=1, encoding="utf-8", newline="\n")
        return self._writers[key]

    def write_picture(self, job: Job, canvas: Canvas) -> None:
        with self._writing(job.source):
            self._writer(job.source).write(canvas, job.frame)

    def write_line(self, job: Job, found: dict[str, Any]) -> None:
        record = {"frame": job.frame.index, "time": round(job.frame.time, 6)}
        if self._intake.several:
            record["source"] = job.source
        line = storage.strict_json(record | found | record, default=_plain)
        with self._writing("detections"):
            self._writer("detections").write(line + "\n")

    def close(self, complete: bool) -> None:
        """Finish the files. A partial one never replaces an earlier file."""
        with contextlib.ExitStack() as stack:
            for key in self._writers:
                failed = isinstance(key, int) and self._intake.feeds[key].error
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
                if closed and isinstance(key, int):
                    encoding.move_index_to_front(recording.path)
                if kept := recording.finish(complete and closed):
                    self._written[key] = kept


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
