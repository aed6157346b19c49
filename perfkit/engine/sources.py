"""Anything that yields frames: a video, an address, a webcam, an image, a folder, or arrays."""

import base64
import contextlib
import dataclasses
import functools
import os
import re
import shutil
import string
import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from fractions import Fraction
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

import cv2
import numpy as np

from . import decoder, storage
from .decoder import Decoder, Webcam
from .errors import VideoError, installed, require, short_message, warn
from .frame import Frame, check_size
from .tables import some_of
from .tensors import Array

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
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
    ".264",
    ".265",
    ".3g2",
    ".3gp",
    ".asf",
    ".avi",
    ".dav",
    ".flv",
    ".h264",
    ".h265",
    ".hevc",
    ".m2ts",
    ".m2v",
    ".m4v",
    ".mjpeg",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".mxf",
    ".ogv",
    ".ts",
    ".vob",
    ".webm",
    ".wmv",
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
        all_threads: bool = False,
    ) -> None:
        refuse_a_model(source)
        self.name = decoder.name_of(source)
        # What opens this source a second time. An iterator can be read only once.
        self.again = source if isinstance(source, str | os.PathLike | Sized) else None
        self.files: list[Path] = []
        self.notes: list[str] = []
        self.address: str | None = None
        self.decoder: Decoder | Webcam | None = None
        self._stills: Iterable[Any] = ()
        self.skipped = 0  # The pictures that `seek` passed over.
        if (webcam := decoder.webcam_of(source)) is not None:
            self.decoder, self.again = Webcam(webcam, self.name), None
        elif decoder.is_address(source):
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
            Decoder,
            name=self.name,
            threads=threads,
            note=self.notes.append,
            live=live,
            hwaccel=hwaccel,
            all_threads=all_threads,
        )
        if self.address:
            self.decoder = self._decoder_of(self.address)
        elif hwaccel:
            self.notes.append(f"hwaccel decodes video files and streams, not {self.name}.")
        self.endless = bool(self.decoder and self.decoder.endless)

    def _find(self, source: storage.PathLike) -> None:
        if decoder.is_mistyped_address(source):
            raise VideoError(f"There is no file {self.name}. An address starts like rtsp://.")
        path = storage.absolute(source)
        try:
            if path.is_dir():
                self.files = _files_in(path, IMAGE_SUFFIXES)
                if self.files and (others := passed_over(path, IMAGE_SUFFIXES)):
                    self.notes.append(f"Passed over, since they are not images: {some_of(others)}.")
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
            self.skipped = int(share * len(self._stills))
            self._stills = list(self._stills)[self.skipped :]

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
        if not count and self._downloaded():
            yield from self.frames(max_frames, seconds)
        elif not count:
            raise VideoError(f"No frame could be read from {self.name}. Check that it plays.")

    def _downloaded(self) -> bool:
        """Download an MP4 whose index comes last, for a server that cannot seek. Says if it did."""
        if not (self.decoder and "mp4" in self.decoder.format and self.address):
            return False
        if not self.address.lower().startswith(("http://", "https://")):
            return False
        folder = tempfile.mkdtemp(prefix="perfkit-")
        weakref.finalize(self, shutil.rmtree, folder, True)  # Its sound is read after `close`.
        path = Path(folder, "video.mp4")
        try:
            _download(self.address, path)
        except (OSError, HTTPException) as error:  # Its text would hold the whole address.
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


def _download(address: str, path: Path) -> None:
    parts = urlsplit(address)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(quote(parts._replace(netloc=host).geturl(), safe=string.punctuation))
    if login:
        secret = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    with urlopen(request, timeout=30) as reply, path.open("wb") as file:
        shutil.copyfileobj(reply, file)


def refuse_a_model(source: object) -> None:
    named = isinstance(source, str | os.PathLike) and not decoder.is_address(source)
    if hasattr(source, "outputs") or (named and Path(source).suffix.lower() in _MODELS):  # type: ignore[arg-type]
        raise VideoError(
            f"{decoder.name_of(source)} is a model, where a video was expected. Check the order "
            "of the arguments. The command `video` takes its model as --model."
        )


def is_several(source: object) -> bool:
    """Whether it is a list of sources, and not a list of the pictures of one."""

    def is_picture(item: object) -> bool:
        if isinstance(item, str | os.PathLike):
            return Path(item).suffix.lower() in IMAGE_SUFFIXES and not decoder.is_address(item)
        return (
            isinstance(item, Frame) or hasattr(item, "getpixel") or 0 < getattr(item, "ndim", 0) < 4
        )

    return isinstance(source, list | tuple) and not all(map(is_picture, source))


def videos_in(folder: Path) -> list[Path]:
    return _files_in(folder, VIDEO_SUFFIXES)


def _files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = (f for f in folder.iterdir() if f.suffix.lower() in suffixes and f.name[0] != ".")
    return sorted((file for file in files if not file.is_dir()), key=_natural)


def passed_over(folder: Path, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the other files, apart from labels and notes."""
    others = (f for f in folder.iterdir() if f.suffix.lower() not in (*suffixes, *_SIDECARS))
    return tuple(sorted(file.name for file in others if file.is_file() and file.name[0] != "."))


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def read_image(path: Path, note: Callable[[str], object] = warn) -> Array:
    if path.suffix.lower() in HEIF_SUFFIXES:
        return _read_heif(path)
    if installed("PIL"):
        _refuse_a_huge_one(path)
    # imdecode honours EXIF orientation and, unlike imread on Windows, takes any file name.
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except (OSError, cv2.error):
        image = None
    if image is None:
        raise VideoError(f"{path.name} is not a readable image. Check that it opens.")
    check_size(image.shape[1], image.shape[0], path.name)
    return image if image.dtype == np.uint8 else _in_8_bits(image, note)


def _refuse_a_huge_one(path: Path) -> None:
    """By its header, so that it is never decoded. A WebP cannot be too large."""
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

    for header in (  # Image.open has a lower limit of its own.
        JpegImagePlugin.JpegImageFile,
        PngImagePlugin.PngImageFile,
        BmpImagePlugin.BmpImageFile,
        TiffImagePlugin.TiffImageFile,
    ):
        with contextlib.suppress(SyntaxError, OSError, ValueError), path.open("rb") as file:
            check_size(*header(file).size, path.name)
            return


def _in_8_bits(image: Array, note: Callable[[str], object]) -> Array:
    """A camera of 10 to 14 bits often saves its values as they are, in a file of 16."""
    brightest = float(np.nanmax(image))
    if image.dtype.kind == "f" and brightest <= 1:
        return cv2.convertScaleAbs(image.clip(0), alpha=255)
    bits = next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)
    if bits < 16 or image.dtype != np.uint16:
        note(
            f"An image of {image.dtype} was taken to hold {bits} bits, by its brightest pixel, and "
            "was brought to 8. If that is not its camera's range, convert it yourself."
        )
    return (image / 2 ** (bits - 8)).clip(0, 255).astype(np.uint8)


def _read_heif(path: Path) -> Array:
    """A phone's photo. FFmpeg would give one of its tiles; libheif joins them, and turns it."""
    require("pillow_heif", "A HEIF photo", "pillow-heif")
    import pillow_heif

    try:
        photo = pillow_heif.open_heif(path, convert_hdr_to_8bit=True, bgr_mode=True)
        check_size(photo.size[0], photo.size[1], path.name)
        return as_bgr(np.asarray(photo))
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
        raise VideoError(f"{path.name} is not a readable image. Check that it opens.") from error


def as_bgr(item: Any) -> Array:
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
