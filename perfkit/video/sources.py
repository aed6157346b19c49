"""Anything that yields frames: a video, an address, an image, a folder, or arrays."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Sized
from fractions import Fraction
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import cv2
import numpy as np

from perfkit import storage
from perfkit.errors import VideoError, gist, warn
from perfkit.tensors import Array
from perfkit.video.decoding import Decoder, check_size
from perfkit.video.frames import Frame

SAMPLE_VIDEO = storage.bundled("data") / "sample.mp4"
IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
STILLS_RATE = 25

SourceLike = storage.PathLike | Array | Iterable[Any]


class Source:
    """An open source of frames, to be read once. Arrays are BGR, as OpenCV gives them."""

    def __init__(self, source: SourceLike, threads: int = 1) -> None:
        self.name = "arrays"
        # What opens this source a second time. An iterator can be read only once.
        self.again = source if isinstance(source, str | os.PathLike | Sized) else None
        self.files: list[Path] = []
        self.notes: list[str] = []
        self.address: str | None = None
        self.decoder: Decoder | None = None
        self._stills: Iterable[Any] = ()
        if isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", source):
            self.name, self.address = _public_name(source), source
        elif isinstance(source, str | os.PathLike):
            self._find(source)
        elif isinstance(source, np.ndarray) and source.ndim <= 3:
            self._stills = [source]
        elif isinstance(source, Iterable):
            self._stills = source
        else:
            raise VideoError(
                f"The source is {source!r:.60}; expected a path, an address, or arrays of pixels."
            )
        if self.address:
            self.decoder = Decoder(self.address, self.name, threads, self._note)

    def _find(self, source: storage.PathLike) -> None:
        path = storage.absolute(source)
        self.name = path.name
        try:
            if path.is_dir():
                images = (f for f in path.iterdir() if f.suffix.lower() in IMAGE_SUFFIXES)
                self.files = sorted((f for f in images if f.name[0] != "."), key=_natural)
            elif path.stat().st_size == 0 and path.is_file():
                raise VideoError(f"{source} is empty (0 bytes). Copy or download it again.")
            else:
                self.files = [path]
        except OSError as error:
            raise VideoError(f"Cannot read {source}: {gist(error)}. Check the path.") from error
        if not self.files:
            raise VideoError(
                f"The folder {source} holds no images ({' '.join(IMAGE_SUFFIXES)}). "
                "For a video, name the file itself."
            )
        if self.files[0].suffix.lower() in IMAGE_SUFFIXES:
            self._stills = self.files
        else:
            self.address = f"file:{path}"  # Without the prefix, a colon would name a protocol.

    def _note(self, message: str) -> None:
        self.notes.append(message)

    @property
    def expected(self) -> int | None:
        """A guess at the number of frames, good only for a progress bar."""
        if self.decoder:
            return self.decoder.expected
        return len(self._stills) if isinstance(self._stills, list | tuple | np.ndarray) else None

    def frames(
        self, max_frames: int | None = None, seconds: float | None = None
    ) -> Generator[Frame, None, None]:
        """The frames in order, at least one."""
        count = 0
        for frame in self.decoder or self._still_frames():
            if seconds is not None and frame.time >= seconds:
                return
            yield frame
            count += 1
            if count == max_frames:
                return
        if not count:
            raise VideoError(f"No frame could be read from {self.name}. Check that it plays.")

    def _still_frames(self) -> Iterator[Frame]:
        step, count = Fraction(1, STILLS_RATE), 0
        for item in self._stills:
            try:
                image = _read_image(Path(item)) if isinstance(item, str | Path) else _bgr(item)
            except VideoError as error:
                if len(self.files) < 2:
                    raise
                self._note(f"Skipped an image: {error}")
                continue
            yield Frame((image,), index=count, start=count * step, duration=step)
            count += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.decoder:
            self.decoder.close()
        for note in self.notes:
            warn(note)


def _public_name(address: str) -> str:
    """The address without its user, password or query, any of which may be a secret."""
    scheme, _, rest = address.partition("://")
    try:
        parts = urlsplit(f"{scheme}://{rest.rpartition('@')[2]}")
    except ValueError:
        return f"{scheme}://…"
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _read_image(path: Path) -> Array:
    # imdecode honours EXIF orientation and, unlike imread on Windows, takes any file name.
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, cv2.error):
        image = None
    if image is None:
        raise VideoError(f"{path.name} is not a readable image. Check that it opens.")
    check_size(image.shape[1], image.shape[0], path.name)
    return image


def _bgr(item: Any) -> Array:
    image = np.asarray(item.convert("RGB"))[..., ::-1] if hasattr(item, "getpixel") else item
    image = np.asarray(image)
    if image.ndim == 2:
        image = image[..., None]
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise VideoError(
            f"A frame is {image.dtype} with shape {image.shape}; expected uint8 "
            "(height, width, 3) in BGR order, or grey, or BGRA."
        )
    check_size(image.shape[1], image.shape[0], "A frame")
    # Always a copy: the caller may refill its array while this frame is still in flight.
    return image.repeat(3, axis=2) if image.shape[2] == 1 else np.array(image[..., :3], order="C")
