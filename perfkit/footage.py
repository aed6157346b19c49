"""The sample clip, and frames from all over a user's footage."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from perfkit.engine.decoder import Decoder
from perfkit.engine.errors import VideoError, short_message, warn
from perfkit.engine.frame import Frame
from perfkit.engine.sources import STILLS_RATE, Source, SourceLike, read_image
from perfkit.engine.storage import PathLike
from perfkit.engine.tensors import Array
from perfkit.paths import bundled

SAMPLE_VIDEO = bundled("data") / "sample.mp4"
SAMPLE_DATA = bundled("data") / "people" / "labels.json"
MAX_STEP = 30  # Frames from one sample to the next, that are decoded and not sought past.
SEEK_FRAMES = 12  # Opening a video again costs about as much as decoding these.
_SAMPLED_BYTES = 2**20


@functools.cache
def sample_frame() -> Frame:
    """The first frame of the sample clip: a street, with people and cars."""
    with Source(SAMPLE_VIDEO) as source:
        return next(source.frames())


def frame_of(picture: Any) -> Frame:
    """An array, a PIL image or a file as a frame. Of a video or a folder, it is the first."""
    is_one = isinstance(picture, Frame) or hasattr(picture, "getpixel")
    with Source([picture] if is_one else picture) as source:
        if len(source.files) > 1:
            warn(f"This is the result for the first image of {source.name}. For all, use stream.")
        return next(source.frames())


def sample(footage: SourceLike, count: int) -> Iterator[Frame]:
    """Up to `count` frames from all over a video or a set of images, without reading the rest.

    Far apart, they are the key frames that seeking finds. Where it finds no new one, the reading
    goes on for a few frames.
    """
    source = Source(footage, threads=2)
    try:
        step = max(1, (source.expected or count) / count)
        seeks = step > MAX_STEP if source.decoder else step >= 2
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
                ahead = min(int(place * step) - int((place - 1) * step), MAX_STEP)
                frame = next(itertools.islice(frames, ahead - 1, None), None)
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


@dataclass(frozen=True, eq=False)
class Recording:
    """A video file, or a folder of images, whose frames are read by their numbers."""

    path: PathLike
    length: int
    size: tuple[int, int]
    keys: Array  # The numbers of the frames that reading can start at.
    times: Array | None = None  # Of every frame of a video that can be sought in.
    images: Sequence[Path] = ()

    @classmethod
    def of(cls, path: PathLike) -> Self:
        """A file's own count of its frames may be false, so its packets are counted."""
        with contextlib.closing(Source(path)) as source:
            first = next(source.frames())
            size, files = (first.width, first.height), source.files
            if not source.decoder:
                return cls(path, len(files), size, np.arange(len(files)), images=files)
        with contextlib.closing(Source(path)) as source:
            assert isinstance(source.decoder, Decoder)
            stamps, is_key = np.array(list(source.decoder.packets()), float).reshape(-1, 2).T
        times, key_times = np.sort(stamps), stamps[is_key > 0]
        # Without times, or with those of joined recordings, it can only be read from its start.
        if not (len(times) and (np.diff(times) > 0).all() and (np.diff(key_times) > 0).all()):
            return cls(path, max(1, len(times)), size, np.zeros(1, int))
        return cls(path, len(times), size, np.union1d([0], times.searchsorted(key_times)), times)

    def decoded_for(self, numbers: Sequence[int]) -> int:
        """How many frames have to be decoded to `read` these."""
        wanted = np.asarray(numbers)
        from_key = wanted - self._key_before(wanted) + 1 + (0 if self.images else SEEK_FRAMES)
        return int(np.minimum(np.diff(wanted, prepend=-1), from_key).sum())

    def read(self, numbers: Iterable[int]) -> Generator[Frame, None, None]:
        """The frames of these rising numbers, as far as they can be decoded."""
        if self.images:
            yield from _images(self.images, numbers)
            return
        frames, frame = self._from(0), None
        try:
            for number in numbers:
                key = int(self._key_before(number))
                if key > (frame.index if frame else 0) + SEEK_FRAMES:
                    frames.close()
                    frames, frame = self._from(key), None
                while not frame or frame.index < number:
                    if not (frame := next(frames, None)):
                        return
                if frame.index == number:
                    yield frame
        finally:
            frames.close()

    def _key_before(self, numbers: Any) -> Any:
        return self.keys[self.keys.searchsorted(numbers, "right") - 1]

    def _from(self, key: int) -> Generator[Frame, None, None]:
        """The frames from this key frame on, or from one before it, with their true numbers."""
        with contextlib.closing(Source(self.path, threads=2)) as source:
            assert isinstance(source.decoder, Decoder)
            if self.times is None:
                yield from source.frames()
                return
            if key:
                source.decoder.seek_time(self.times[key])
            between, found = (self.times[1:] + self.times[:-1]) / 2, not key
            with contextlib.suppress(VideoError):  # It was sought past its last key frame.
                for frame in source.frames():
                    time = source.decoder.first_timestamp + frame.start
                    number = int(between.searchsorted(float(time)))
                    if not found and number > key:
                        break
                    found = found or number == self._key_before(number)
                    if found:
                        start = time - Fraction(self.times[0])
                        yield dataclasses.replace(frame, index=number, start=start)
        if not found:  # Some formats are sought in only roughly.
            yield from self._from(int(self._key_before(key - 1)))


def _images(files: Sequence[Path], numbers: Iterable[int]) -> Iterator[Frame]:
    for number in numbers:
        with contextlib.suppress(VideoError):
            image = read_image(files[number], lambda _: None)
            start = Fraction(number, STILLS_RATE)
            yield Frame((image,), index=number, start=start, file=files[number].name)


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
