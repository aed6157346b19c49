"""Anything that yields frames: a video, an address, a webcam, an image, a folder, or arrays."""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Generator, Iterable, Iterator, Sized
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from perfkit import storage
from perfkit.errors import VideoError, short_message, warn
from perfkit.tables import some_of
from perfkit.tensors import Array
from perfkit.video import urls
from perfkit.video.decoder import Decoder
from perfkit.video.frame import Frame
from perfkit.video.images import HEIF_SUFFIXES, as_bgr, read_image
from perfkit.video.webcam import Webcam

SAMPLE_VIDEO = storage.bundled("data") / "sample.mp4"
IMAGE_SUFFIXES = (
    ".avif",
    ".bmp",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
    *HEIF_SUFFIXES,
)
# What lies beside images, and is never a picture: labels, notes, and the system's own files.
_SIDECARS = (
    ".aae",
    ".cache",
    ".csv",
    ".db",
    ".ini",
    ".json",
    ".jsonl",
    ".md",
    ".txt",
    ".xml",
    ".xmp",
    ".yaml",
)
VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
)
_MODELS = (".onnx", ".pb", ".pt", ".tflite", ".xml")
STILLS_RATE = 25

SourceLike = storage.PathLike | int | Array | Iterable[Any]


class Source:
    """An open source of frames, to be read once. Arrays are BGR, as OpenCV gives them."""

    def __init__(
        self,
        source: SourceLike,
        threads: int = 1,
        live: bool | None = None,
        hwaccel: bool | str = False,
    ) -> None:
        refuse_a_model(source)
        self.name = urls.name_of(source)
        # What opens this source a second time. An iterator can be read only once.
        self.again = source if isinstance(source, str | os.PathLike | Sized) else None
        self.files: list[Path] = []
        self.notes: list[str] = []
        self.address: str | None = None
        self.decoder: Decoder | Webcam | None = None
        self._stills: Iterable[Any] = ()
        if (webcam := urls.webcam_of(source)) is not None:
            self.decoder, self.again = Webcam(webcam, self.name), None
        elif urls.is_address(source):
            self.address = str(source)
        elif isinstance(source, str | os.PathLike):
            self._find(source)
        elif isinstance(source, np.ndarray) and source.ndim <= 3:
            self._stills = [source]
        elif isinstance(source, Iterable):
            self._stills = source
        else:
            raise VideoError(
                f"The source is a {type(source).__name__}; expected a path, an address, or "
                "arrays of pixels."
            )
        self._decoder_of = functools.partial(
            Decoder, name=self.name, threads=threads, note=self.notes.append, live=live,
            hwaccel=hwaccel,
        )  # fmt: skip
        if self.address:
            self.decoder = self._decoder_of(self.address)
        elif hwaccel:
            self.notes.append(f"hwaccel decodes video files and streams, not {self.name}.")
        self.endless = bool(self.decoder and self.decoder.endless)

    def _find(self, source: storage.PathLike) -> None:
        if urls.is_mistyped_address(source):
            raise VideoError(f"There is no file {self.name}. An address starts like rtsp://.")
        path = storage.absolute(source)
        try:
            if path.is_dir():
                self.files = _files_in(path, IMAGE_SUFFIXES)
                self.notes += _passed_over(path) if self.files else []
            elif path.stat().st_size == 0 and path.is_file():
                raise VideoError(f"{source} is empty (0 bytes). Copy or download it again.")
            else:
                self.files = [path]
                self.again = self.again if path.is_file() else None  # A pipe is read only once.
        except OSError as error:
            raise VideoError(
                f"Cannot read {source}: {short_message(error)}. Check the path."
            ) from error
        if not self.files:
            raise VideoError(
                f"The folder {source} holds no images ({' '.join(IMAGE_SUFFIXES)}). "
                "For a video, name the file itself; for a folder of videos, use run_folder."
            )
        if self.files[0].suffix.lower() in IMAGE_SUFFIXES:
            self._stills = self.files
        else:
            self.address = f"file:{path}"  # Without the prefix, a colon would name a protocol.

    @property
    def remote(self) -> bool:
        """Whether it comes over a network or from a camera."""
        return self.decoder is not None and not self.files

    @property
    def expected(self) -> int | None:
        """A guess at the number of frames, good only for a progress bar."""
        if self.decoder:
            return self.decoder.expected
        return len(self._stills) if isinstance(self._stills, Sized) else None

    def seek(self, share: float) -> None:
        """Before reading: start near this share of it, if it can."""
        if isinstance(self.decoder, Decoder):
            self.decoder.seek(share)
        elif isinstance(self._stills, Sized):
            self._stills = list(self._stills)[int(share * len(self._stills)) :]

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
        if not count and self._fetched():
            yield from self.frames(max_frames, seconds)
        elif not count:
            raise VideoError(f"No frame could be read from {self.name}. Check that it plays.")

    def _fetched(self) -> bool:
        """Download an MP4 whose index comes last, for a server that cannot seek. Says if it did."""
        if not (self.decoder and "mp4" in self.decoder.format and self.address):
            return False
        if not self.address.lower().startswith(("http://", "https://")):
            return False
        import pooch

        folder = tempfile.mkdtemp(prefix="perfkit-")
        weakref.finalize(self, shutil.rmtree, folder, True)  # Its sound is read after `close`.
        try:
            pooch.HTTPDownloader(timeout=30)(self.address, path := Path(folder, "video.mp4"), None)
        except OSError as error:  # Its text would hold the whole address.
            raise VideoError(
                f"Cannot download {self.name} ({type(error).__name__}). Check the network and disk."
            ) from None
        self.decoder.close()
        self.address = f"file:{path}"
        self.decoder = self._decoder_of(self.address)
        return True

    def _still_frames(self) -> Iterator[Frame]:
        step, count = Fraction(1, STILLS_RATE), 0
        for item in self._stills:
            if isinstance(item, Frame):
                yield dataclasses.replace(item, index=count)
                count += 1
                continue
            try:
                is_file = isinstance(item, str | Path)
                image = read_image(Path(item), self._note) if is_file else as_bgr(item)
            except VideoError as error:
                if len(self.files) < 2:
                    raise
                self.notes.append(f"Skipped an image: {error}")
                continue
            name = Path(item).name if is_file else None
            yield Frame((image,), index=count, start=count * step, duration=step, file=name)
            count += 1

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def __enter__(self) -> Self:
        return self

    def close(self) -> None:
        if self.decoder:
            self.decoder.close()

    def __exit__(self, *_: object) -> None:
        self.close()
        for note in self.notes:
            warn(note)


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


def refuse_a_model(source: object) -> None:
    named = isinstance(source, str | os.PathLike) and not urls.is_address(source)
    if hasattr(source, "outputs") or (named and Path(source).suffix.lower() in _MODELS):  # type: ignore[arg-type]
        raise VideoError(
            f"{urls.name_of(source)} is a model, where a video was expected. Check the order "
            "of the arguments. The command `video` takes its model as --model."
        )


def is_several(source: object) -> bool:
    """Whether it is a list of sources, and not a list of the pictures of one."""

    def is_picture(item: object) -> bool:
        if isinstance(item, str | os.PathLike):
            return Path(item).suffix.lower() in IMAGE_SUFFIXES and not urls.is_address(item)
        return (
            isinstance(item, Frame) or hasattr(item, "getpixel") or 0 < getattr(item, "ndim", 0) < 4
        )

    return isinstance(source, list | tuple) and not all(map(is_picture, source))


def videos_in(folder: Path) -> list[Path]:
    return _files_in(folder, VIDEO_SUFFIXES)


def _files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = (f for f in folder.iterdir() if f.suffix.lower() in suffixes and f.name[0] != ".")
    return sorted((file for file in files if not file.is_dir()), key=_natural)


def _passed_over(folder: Path) -> list[str]:
    known = (*IMAGE_SUFFIXES, *_SIDECARS)
    others = (f for f in folder.iterdir() if f.suffix.lower() not in known and f.is_file())
    names = sorted(file.name for file in others if file.name[0] != ".")
    return [f"Passed over, since they are not images: {some_of(names)}."] if names else []


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]
