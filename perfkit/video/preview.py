"""Small pictures and short copies of video, for a notebook or a page."""

import base64
import contextlib
import dataclasses
import glob
import html
import itertools
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from perfkit import ipython
from perfkit.config import check_count, check_seconds
from perfkit.engine import storage
from perfkit.engine.canvas import Canvas
from perfkit.engine.encoder import Encoder, move_index_to_front
from perfkit.engine.errors import ConfigError
from perfkit.engine.sources import Source
from perfkit.engine.tensors import Array
from perfkit.footage import Recording
from perfkit.paths import relative_url
from perfkit.results.page import Video
from perfkit.results.run import Run


@dataclass(frozen=True, repr=False)
class Preview:
    """H.264 for viewers that play video, and one frame as JPEG for those that do not."""

    path: Path
    video: bytes
    poster: bytes
    seconds: float
    start_s: float = 0
    subject: str = ""  # The model and its video, if they are known.

    def _described(self, name: str) -> str:
        start = f", from {self.start_s:.0f} s on" if self.start_s >= 1 else ""
        return f"A {max(1, self.seconds):.0f} s preview of {name}{start}"

    def to_html(self, folder: Path) -> str:
        """A player, with a link to the whole video for a page that lies in `folder`."""
        video, poster = (base64.b64encode(data).decode() for data in (self.video, self.poster))
        name, link = html.escape(self.path.name), relative_url(self.path, folder)
        words = self._described(f'<a href="{link}">{name}</a>')
        words += f": {html.escape(self.subject)}" if self.subject else ""
        # GitHub strips the video tag, which leaves the picture inside it.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f'<video controls muted loop playsinline style="max-width:100%" '
            f'src="data:video/mp4;base64,{video}">'
            f'<img alt="A frame of {name}" src="data:image/jpeg;base64,{poster}"></video>'
            f"<div>{words}</div></div>"
        )

    def _repr_html_(self) -> str:
        return self.to_html(Path.cwd())

    def __repr__(self) -> str:
        return self._described(self.path.name) + (f": {self.subject}" if self.subject else "")


def preview(video: storage.PathLike | Run, seconds: float = 10, height: int = 432) -> Preview:
    """Shrink a part of a video to about 250 kB, to play in a notebook.

    Args:
        video: A run that wrote a video, which then starts where something is first found. Or the
            path of a video. In a notebook, if the latest run to that path was stopped, the part
            that it recorded is shown.
        seconds: How much of it to take.
        height: The greatest height, in pixels.

    Returns:
        A player, which is saved with the notebook.

    Example:
        >>> pk.preview("video.mp4", seconds=1)
        A 1 s preview of video.mp4
    """
    length = check_seconds("seconds", seconds) or 10
    check_count("height", height)
    if isinstance(video, Run):
        if not video._players:
            raise ConfigError("This run wrote no video. Give run_video a name for one, as out=.")
        return preview_of(video._players[0], length, height)
    if ipython.in_notebook() and isinstance(video, str | Path):
        video = _latest_recording(Path(video).expanduser()) or video
    return preview_of(Video(os.fspath(video)), length, height)


def _latest_recording(path: Path) -> Path | None:
    """A run that was stopped leaves the earlier video, and its own frames under another name."""
    partial = path.parent.glob(f"{glob.escape(path.stem)}-partial*{glob.escape(path.suffix)}")
    found = [file for file in (path, *partial) if file.is_file()]
    return max(found, key=lambda file: file.stat().st_mtime, default=None)


def preview_of(video: Video, length: float, height: int) -> Preview:
    kilobits = round(2000 / length)
    options = {
        "preset": "medium",
        "crf": "26",
        "maxrate": f"{kilobits}k",
        "bufsize": f"{2 * kilobits}k",
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "preview.mp4")
        poster, start_s, shown = shrink(
            video.path, file, height, options, length, first=video.first
        )
        data = file.read_bytes(), jpeg(poster)
        return Preview(storage.absolute(video.path), *data, shown, start_s, video.subject)


def jpeg(bgr: Array) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()


def tiled(pictures: Sequence[Array]) -> Array:
    """Pictures of one height, in a grid that is about as many across as down."""
    across = math.ceil(math.sqrt(len(pictures)))
    height, width = len(pictures[0]) + 2, max(picture.shape[1] for picture in pictures) + 2
    grid = np.zeros((math.ceil(len(pictures) / across) * height - 2, across * width - 2, 3), "u1")
    for index, picture in enumerate(pictures):
        top, left = index // across * height, index % across * width
        grid[top : top + len(picture), left : left + picture.shape[1]] = picture
    return grid


def shrink(
    video: storage.PathLike,
    file: Path,
    height: int,
    options: Mapping[str, str] | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    first: int = 0,
) -> tuple[Array, float, float]:
    """Copy a video from frame `first` on, at no more than `height`.

    Returns its picture after a second, the time at which it starts, and its seconds.
    """
    with Source(video) as source:
        frames = source.frames()
        if first:
            whole = Recording.of(video)
            frames = whole.read(range(min(first, whole.length - 1), whole.length))
        encoder = Encoder(file, source, 0, options or {"preset": "veryfast"}, sound=False)
        with contextlib.closing(frames), contextlib.closing(encoder):
            opening = next(frames)
            canvas, poster = Canvas(opening, min(height, opening.height)), None
            for each in itertools.islice(itertools.chain([opening], frames), max_frames):
                frame = dataclasses.replace(each, start=each.start - opening.start)
                if seconds is not None and frame.time >= seconds:
                    break
                canvas.show(frame)
                encoder.write(canvas, frame)
                end = frame.start + frame.duration
                if frame.time <= 1:
                    poster = canvas.to_frame().to_bgr()
    move_index_to_front(file)
    assert poster is not None
    return poster, opening.time, float(end)
