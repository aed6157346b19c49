"""Small pictures and short copies of video, for a notebook or a page."""

import base64
import glob
import html
import math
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
from perfkit.engine.frame import Frame
from perfkit.engine.sources import Source
from perfkit.engine.tensors import Array
from perfkit.paths import relative_url


@dataclass(frozen=True, repr=False)
class Preview:
    """H.264 for viewers that play video, and one frame as JPEG for those that do not."""

    path: Path
    video: bytes
    poster: bytes
    seconds: float

    def to_html(self, folder: Path) -> str:
        """A player, with a link to the whole video for a page that lies in `folder`."""
        video, poster = (base64.b64encode(data).decode() for data in (self.video, self.poster))
        name, link = html.escape(self.path.name), relative_url(self.path, folder)
        # GitHub strips the video tag, which leaves the picture inside it.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f'<video controls muted loop playsinline style="max-width:100%" '
            f'src="data:video/mp4;base64,{video}">'
            f'<img alt="A frame of {name}" src="data:image/jpeg;base64,{poster}"></video>'
            f'<div>A {self.seconds:.0f} s preview of <a href="{link}">{name}</a></div></div>'
        )

    def _repr_html_(self) -> str:
        return self.to_html(Path.cwd())

    def __repr__(self) -> str:
        return f"A {self.seconds:.0f} s preview of {self.path.name}"


def preview(video: storage.PathLike, seconds: float = 10, height: int = 432) -> Preview:
    """Shrink the start of a video to about 250 kB, to play in a notebook.

    Args:
        video: The path of a video. In a notebook, if the latest run to that path was stopped, the
            part that it recorded is shown.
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
    if ipython.in_notebook() and isinstance(video, str | Path):
        video = _latest_recording(Path(video).expanduser()) or video
    return preview_of(video, length, height)


def _latest_recording(path: Path) -> Path | None:
    """A run that was stopped leaves the earlier video, and its own frames under another name."""
    partial = path.parent.glob(f"{glob.escape(path.stem)}-partial*{glob.escape(path.suffix)}")
    found = [file for file in (path, *partial) if file.is_file()]
    return max(found, key=lambda file: file.stat().st_mtime, default=None)


def preview_of(video: storage.PathLike, length: float, height: int) -> Preview:
    kilobits = round(2000 / length)
    options = {
        "preset": "medium",
        "crf": "26",
        "maxrate": f"{kilobits}k",
        "bufsize": f"{2 * kilobits}k",
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "preview.mp4")
        last, shown = shrink(video, file, height, options, seconds=length)
        return Preview(storage.absolute(video), file.read_bytes(), jpeg(last.to_bgr()), shown)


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
) -> tuple[Frame, float]:
    """Copy a video's start at no more than `height`. Returns its last picture and its seconds."""
    with Source(video) as source:
        encoder = Encoder(file, source, 0, options or {"preset": "veryfast"}, sound=False)
        canvas = None
        try:
            for frame in source.frames(max_frames, seconds):
                canvas = canvas or Canvas(frame, min(height, frame.height))
                canvas.show(frame)
                encoder.write(canvas, frame)
        finally:
            encoder.close()
    move_index_to_front(file)
    assert canvas is not None
    return canvas.to_frame(), float(frame.start + frame.duration)
