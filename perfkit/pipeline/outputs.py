"""The files that a video run writes. They appear only when whole, or when whole so far."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from perfkit import processor, storage
from perfkit.errors import ConfigError, warn
from perfkit.video import encoding
from perfkit.video.drawing import Canvas
from perfkit.video.frames import Frame
from perfkit.video.sources import Source


class Outputs:
    """The annotated video and the detections file, either of which may be absent."""

    def __init__(
        self,
        source: Source,
        inputs: list[Path],
        video: storage.PathLike | None,
        detections: storage.PathLike | None,
        overwrite: bool,
    ) -> None:
        """Checks the paths, and creates nothing yet."""
        self.paths: dict[str, Path] = {}
        for kind, path in (("video", video), ("detections", detections)):
            if path is not None:
                keep = [*inputs, *self.paths.values()]
                self.paths[kind] = storage.check_output(path, overwrite, keep)
        self._drafts = {kind: storage.beside(path) for kind, path in self.paths.items()}
        self._encoder: encoding.Encoder | None = None
        self._lines: IO[str] | None = None
        self._broken: set[str] = set()
        if "video" in self.paths:
            encoding.check_suffix(self.paths["video"], source)
            threads = processor.codec_threads()
            self._encoder = encoding.Encoder(self._drafts["video"], source, threads)

    @contextlib.contextmanager
    def _writing(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            self._broken.add(kind)
            raise storage.unwritable(self.paths[kind], error) from error

    def open(self) -> None:
        for kind, path in self.paths.items():
            with self._writing(kind):
                path.parent.mkdir(parents=True, exist_ok=True)
                if kind == "detections":
                    self._lines = self._drafts[kind].open("w", encoding="utf-8", newline="\n")

    def write_picture(self, canvas: Canvas, frame: Frame) -> None:
        if self._encoder:
            with self._writing("video"):
                self._encoder.write(canvas, frame)

    def write_line(self, frame: Frame, found: dict[str, Any]) -> None:
        if self._lines:
            record = {"frame": frame.index, "time": round(frame.time, 6)}
            line = json.dumps(record | found | record, default=_plain)
            with self._writing("detections"):
                self._lines.write(line + "\n")

    def close(self, frames: int, complete: bool) -> None:
        """Finish the files. A partial one never replaces an earlier file."""
        with contextlib.ExitStack() as stack:
            for kind, writer in (("video", self._encoder), ("detections", self._lines)):
                if writer:
                    stack.callback(self._finish, kind, writer, frames, complete)

    def _finish(self, kind: str, writer: Any, frames: int, complete: bool) -> None:
        draft, target = self._drafts[kind], self.paths[kind]
        try:
            with self._writing(kind):
                writer.close()
                if not frames or kind in self._broken:
                    del self.paths[kind]
                    return
                if not complete and target.exists():
                    self.paths[kind] = storage.unused(target.with_stem(f"{target.stem}-partial"))
                    warn(f"{target.name} was kept; the frames so far are in {self.paths[kind]}.")
                storage.commit(draft, self.paths[kind])
        finally:
            draft.unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise ConfigError(
        f"The task's result holds a {type(value).__name__}, which JSON cannot. Give the task a "
        "to_dict(self, result) that returns numbers, text, lists and dicts."
    )
