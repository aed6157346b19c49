"""The sample clip, and frames from all over a user's footage."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from perfkit.engine.errors import VideoError, short_message
from perfkit.engine.frame import Frame
from perfkit.engine.sources import Source, SourceLike
from perfkit.paths import bundled

SAMPLE_VIDEO = bundled("data") / "sample.mp4"
MAX_STEP = 30  # Frames from one sample to the next, that are decoded and not sought past.
_SAMPLED_BYTES = 2**20


@functools.cache
def sample_frame() -> Frame:
    """The first frame of the sample clip: a street, with people and cars."""
    with Source(SAMPLE_VIDEO) as source:
        return next(source.frames())


def sample(footage: SourceLike, count: int) -> Iterator[Frame]:
    """Up to `count` frames from all over a video or a set of images, without reading the rest.

    Far apart, they are the key frames that seeking finds. Where it finds no new one, the reading
    goes on for a few frames.
    """
    source = Source(footage, threads=2)
    try:
        step = max(1, (source.expected or count) // count)
        seeks = step > (MAX_STEP if source.decoder else 1)
        frames: Iterator[Frame] = source.frames()
        frame: Frame | None = next(frames)
        for place in range(1, count + 1):
            if frame is None:
                return
            yield frame
            later = _sought(footage, place / count) if seeks and place < count else None
            if later and _time_of(later[0], later[2]) > _time_of(source, frame):
                source.close()
                source, frames, frame = later
                continue
            if later:
                later[0].close()
            if place < count:
                frame = next(itertools.islice(frames, min(step, MAX_STEP) - 1, None), None)
    finally:
        source.close()


def frames_from(footage: SourceLike, count: int) -> list[Frame]:
    """The different pictures among a `sample`, or none if the footage cannot be read."""
    with contextlib.suppress(VideoError):
        return list({frame.planes[0].tobytes(): frame for frame in sample(footage, count)}.values())
    return []


def _sought(footage: SourceLike, share: float) -> tuple[Source, Iterator[Frame], Frame] | None:
    source = Source(footage)
    source.seek(share)
    frames = source.frames()
    try:
        return source, frames, next(frames)
    except VideoError:
        source.close()
        return None


def _time_of(source: Source, frame: Frame) -> float:
    """A frame's place in the whole of its source, wherever the reading began."""
    return (
        float(source.decoder.first_timestamp + frame.start)
        if source.decoder
        else source.skipped + frame.index
    )


def fingerprint(video: Path, recipe: str = "") -> str:
    """A hash of the recipe and parts of the video. Reading it whole would take too long."""
    try:
        size = video.stat().st_size
        digest = hashlib.sha256(f"{recipe} {size}".encode())
        with video.open("rb") as file:
            for start in (0, size // 2, max(0, size - _SAMPLED_BYTES)):
                file.seek(start)
                digest.update(file.read(_SAMPLED_BYTES))
    except OSError as error:
        raise VideoError(f"Cannot read {video.name}: {short_message(error)}.") from error
    return digest.hexdigest()
