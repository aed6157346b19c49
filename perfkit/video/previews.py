"""A short, small copy of a video that plays inside a notebook or a page."""

import base64
import html
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2

from perfkit import storage
from perfkit.config import duration, whole
from perfkit.video.drawing import Canvas
from perfkit.video.encoding import Encoder
from perfkit.video.frames import Frame
from perfkit.video.sources import Source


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
        name, link = html.escape(self.path.name), storage.link(self.path, folder)
        # GitHub strips the video tag, which leaves the picture inside it.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f'<video controls muted loop playsinline style="max-width:100%" '
            f'src="data:video/mp4;base64,{video}">'
            f'<img alt="A frame of {name}" src="data:image/jpeg;base64,{poster}"></video>'
            f'<p>A {self.seconds:.0f} s preview of <a href="{link}">{name}</a></p></div>'
        )

    def _repr_html_(self) -> str:
        return self.to_html(Path.cwd())

    def __repr__(self) -> str:
        return f"A {self.seconds:.0f} s preview of {self.path.name}"


def preview(video: storage.PathLike, seconds: float = 10, height: int = 432) -> Preview:
    """Shrink the start of a video to about 250 kB, to show in a notebook."""
    length = duration("seconds", seconds) or 10
    whole("height", height)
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
        _, poster = cv2.imencode(".jpg", last.to_bgr(), [cv2.IMWRITE_JPEG_QUALITY, 70])
        return Preview(storage.absolute(video), file.read_bytes(), poster.tobytes(), shown)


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
    assert canvas is not None
    return canvas.to_frame(), float(frame.start + frame.duration)
