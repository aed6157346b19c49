"""The sample clip, and frames from all over a user's footage."""

import contextlib
import functools

from perfkit.engine.errors import VideoError
from perfkit.engine.frame import Frame
from perfkit.engine.sources import Source, SourceLike
from perfkit.paths import bundled

SAMPLE_VIDEO = bundled("data") / "sample.mp4"


@functools.cache
def sample_frame() -> Frame:
    """The first frame of the sample clip: a street, with people and cars."""
    with Source(SAMPLE_VIDEO) as source:
        return next(source.frames())


def frames_from(footage: SourceLike, count: int) -> list[Frame]:
    """Up to `count` frames from all over a video or a set of images, without reading the rest."""
    frames = []
    for place in range(count):
        with contextlib.suppress(VideoError), contextlib.closing(Source(footage)) as source:
            source.seek(place / count)
            frames.append(next(source.frames()))
    return list({frame.planes[0].tobytes(): frame for frame in frames}.values())
