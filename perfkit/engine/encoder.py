"""H.264 that browsers play, with the timing and the sound of the source."""

import contextlib
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from . import storage
from .canvas import Canvas
from .decoder import open_container, threads_for
from .errors import FileError, short_message
from .frame import Frame
from .sources import IMAGE_SUFFIXES, STILLS_RATE, Source

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
# A constant quantiser skips the analysis pass that CRF makes of every frame, even at ultrafast.
FAST = {"preset": "ultrafast", "qp": "23"}
# A second at a time reaches the disk, so that the file plays even if the process is killed.
# An MP4's fragments become one ordinary index when it is closed.
_PROMPTLY = {"flush_packets": "1", "max_interleave_delta": "1000000"}
_IN_FRAGMENTS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_IN_CLUSTERS = {"cluster_time_limit": "1000"}
MAX_REWRITTEN_BYTES = 256 * 2**20  # Rewriting a larger file would hold up a stop.


def check_suffix(path: Path, source: Source | None) -> None:
    still = source and source.decoder is None and source.expected == 1
    allowed = [*CONTAINERS, *(IMAGE_SUFFIXES if still else ())]
    if path.suffix.lower() not in allowed:
        raise FileError(
            f"Cannot write {path.name}: expected a name ending in {', '.join(allowed)}. "
            "Videos are written as H.264; .mp4 plays everywhere."
        )


class Encoder:
    """Writes canvases to a file. Raises `OSError` or `av.FFmpegError` when the disk refuses."""

    def __init__(
        self,
        path: Path,
        source: Source,
        threads: int,
        options: Mapping[str, str] = FAST,
        sound: bool = True,
    ) -> None:
        self._path, self._source, self._threads = path, source, threads
        self._options, self._wants_sound = dict(options), sound and not source.endless
        self._container: OutputContainer | None = None
        self._sound: _Sound | None = None
        self._durations: dict[int, int] = {}
        self._last_pts = -1

    def write(self, canvas: Canvas, frame: Frame) -> None:
        """Encode the canvas at the frame's time. The canvas can be reused at once."""
        if self._path.suffix.lower() in IMAGE_SUFFIXES:
            cv2.imencode(self._path.suffix, canvas.to_frame().to_bgr())[1].tofile(self._path)
            return
        if self._container is None:
            self._open(canvas, frame)
        self._last_pts = max(self._last_pts + 1, round(frame.start / self._time_base))
        self._durations[self._last_pts] = max(1, round(frame.duration / self._time_base))
        canvas.picture.pts, canvas.picture.time_base = self._last_pts, self._time_base
        self._mux(canvas.picture)
        if self._sound:
            self._sound.copy_until(frame.start + frame.duration)

    def _open(self, canvas: Canvas, frame: Frame) -> None:
        decoder = self._source.decoder
        kind = CONTAINERS[self._path.suffix.lower()]
        options = {**_PROMPTLY, **(_IN_CLUSTERS if kind == "matroska" else _IN_FRAGMENTS)}
        self._container = av.open(f"file:{self._path}", "w", kind, container_options=options)
        self._time_base = decoder.time_base if decoder else Fraction(1, 90_000)
        rate = decoder.rate if decoder else STILLS_RATE
        if self._source.endless:  # Its frames may come at any moment.
            self._time_base = Fraction(1, 90_000)
        self._stream = self._container.add_stream("libx264", rate, self._options)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = canvas.width, canvas.height, "yuv420p"
        codec.time_base = self._stream.time_base = self._time_base
        codec.colorspace, codec.color_range = canvas.encoding.matrix, ColorRange.MPEG
        codec.sample_aspect_ratio = frame.pixel_aspect
        codec.thread_type = "FRAME"
        codec.thread_count = threads_for(canvas.width, canvas.height, self._threads)
        if self._wants_sound and decoder and decoder.has_audio and self._source.address:
            try:
                self._sound = _Sound(self._source.address, decoder.first_timestamp, self._container)
            except (av.FFmpegError, ValueError) as error:
                self._source.notes.append(f"The sound was left out: {short_message(error)}.")

    def _mux(self, picture: av.VideoFrame | None) -> None:
        assert self._container is not None
        for packet in self._stream.encode(picture):
            # Without this, the last frame of a variable-rate video loses its length.
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)

    def close(self) -> None:
        if self._container is not None:
            with self._container, contextlib.ExitStack() as cleanup:
                if self._sound:
                    cleanup.callback(self._sound.close)
                self._mux(None)
            self._container = None


def drop_torn_index(path: Path) -> None:
    """Cut off the half of an index that a full disk left, since FFmpeg refuses such an MP4."""
    if CONTAINERS.get(path.suffix.lower()) not in ("mp4", "mov"):
        return
    with contextlib.suppress(OSError), path.open("rb+") as file:
        start, end = 0, path.stat().st_size
        while len(header := file.read(8)) == 8 and (size := int.from_bytes(header[:4])) >= 8:
            if header[4:] == b"moof" and start + size > end:
                file.truncate(start)
            start = file.seek(start + size)


def move_index_to_front(path: Path) -> None:
    """Rewrite an MP4 so that a browser can play it while it loads. If that fails, it stays."""
    kind = CONTAINERS.get(path.suffix.lower())
    if kind not in ("mp4", "mov") or path.stat().st_size > MAX_REWRITTEN_BYTES:
        return
    with (
        contextlib.suppress(av.FFmpegError, FileError),
        storage.writing(path) as draft,
        open_container(f"file:{path}") as source,
        av.open(f"file:{draft}", "w", kind, container_options={"movflags": "+faststart"}) as copy,
    ):
        streams: list[Any] = [copy.add_stream_from_template(each) for each in source.streams]  # type: ignore[type-var]
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream.index]
                copy.mux(packet)


class _Sound:
    """The source's first audio track: copied if it is AAC or MP3, else turned into AAC."""

    def __init__(self, address: str, shift: Fraction, output: OutputContainer) -> None:
        self._input, self._shift, self._output = open_container(address), shift, output
        track = self._input.streams.audio[0]
        if track.codec_context is None:
            self._input.close()
            raise ValueError("PyAV cannot decode it")
        self._stream: Any
        codec = track.codec_context
        # AAC without extradata is framed as in a broadcast, which an MP4's fragments cannot hold.
        if codec.name in ("mp3", "mp3float") or (codec.name == "aac" and codec.extradata):
            self._stream = output.add_stream_from_template(track)
            self._packets = self._copied(track)
        else:
            self._stream = output.add_stream("aac", 48_000, layout="stereo")
            self._packets = self._transcoded(track)
        self._at, self._last_dts = Fraction(-1), None

    def _demuxed(self, track: av.AudioStream) -> "Iterator[av.Packet[Any]]":
        with contextlib.suppress(av.FFmpegError):  # The decoder reports a file's damage.
            for packet in self._input.demux(track):
                if packet.size and packet.pts is not None:
                    packet.pts = packet.dts = packet.pts - round(self._shift / packet.time_base)
                    yield packet

    def _copied(self, track: av.AudioStream) -> "Iterator[av.Packet[Any]]":
        for packet in self._demuxed(track):
            packet.stream = self._stream
            yield packet

    def _transcoded(self, track: av.AudioStream) -> "Iterator[av.Packet[Any]]":
        for packet in self._demuxed(track):
            with contextlib.suppress(av.FFmpegError, ValueError):
                for sound in track.decode(packet):
                    yield from self._stream.encode(sound)
        yield from self._stream.encode(None)

    def copy_until(self, time: Fraction) -> None:
        while self._at < time and (packet := next(self._packets, None)) is not None:
            start = (packet.pts or 0) * packet.time_base
            end = start + (packet.duration or 0) * packet.time_base
            if end >= 0 and (self._last_dts is None or start > self._last_dts):
                self._at, self._last_dts = end, start  # type: ignore[assignment]
                self._output.mux(packet)

    def close(self) -> None:
        self._input.close()
