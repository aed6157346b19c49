"""Video files, addresses and webcams, decoded once into upright 8-bit frames."""

import contextlib
import os
import re
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.video.reformatter import ColorRange, ColorTrc, VideoReformatter

from .errors import VideoError, short_message, without_passwords
from .frame import DecodedFrame, Encoding, Frame, Ticks, check_size, planes_of
from .tensors import MAX_SIDE, Array

_CAMERA_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp")

_PLANAR_8_BIT = re.compile(r"yuv[aj]?4\d\dp")
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TONE_MAP = "out_transfer=bt709:out_primaries=bt709:out_color_matrix=bt709:intent=perceptual"
_OPEN_S, _READ_S, STALL_S = 10, 20, 5
# UDP loses packets under load. Sound would hide a stall of the picture. A long probe is a backlog.
_CAMERA = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video", "analyzeduration": "500000"}
_JUMP_S = 10
MAX_THREADS = 8  # Of a codec. More would only hold more frames.
_UPRIGHT = (False, 1, 1)
_LONGEST_BACKLOG = 600  # Frames.
# Tags need not be UTF-8. From version 19, PyAV knows that, and has no such option.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
)


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", source))


def is_camera_address(source: object) -> bool:
    """Whether its protocol is one for streams. Only opening an HTTP address tells."""
    return is_address(source) and str(source).partition(":")[0].lower() in _CAMERA_SCHEMES


def is_address_or_webcam(source: object) -> bool:
    return is_address(source) or webcam_of(source) is not None


def is_mistyped_address(source: object) -> bool:
    """Whether it is no file, and has what looks like a password or a query."""
    if not isinstance(source, str | os.PathLike) or os.path.exists(os.path.expanduser(source)):
        return False
    return bool(re.search(r":[^\\]*@|\?.*=", os.fspath(source)))


def webcam_of(source: object) -> int | str | None:
    """What OpenCV calls the webcam, if the source is a number such as 0, or /dev/video0."""
    if isinstance(source, int) and not isinstance(source, bool):
        return source
    if isinstance(source, str) and re.fullmatch("[0-9]{1,3}", source):
        return None if os.path.exists(source) else int(source)
    if isinstance(source, str | os.PathLike) and re.match("/dev/(video|v4l/)", os.fspath(source)):
        return os.fspath(source)
    return None


def name_of(source: object) -> str:
    """What to call a source in a table or a saved run."""
    if (webcam := webcam_of(source)) is not None:
        return f"webcam {webcam}"
    if is_address(source) or is_mistyped_address(source):
        text = os.fspath(source).strip()  # type: ignore[call-overload]
        scheme = found[0] if (found := re.match(r"\w+:/+", text)) else ""
        if re.search(r"[?&_/;]\w+=.*@", text):  # The @ may end a password or lie inside one.
            return f"{scheme}…"
        rest = text.removeprefix(scheme).rpartition("@")[2]
        return without_passwords(scheme + re.split("[?#]", rest)[0])
    if isinstance(source, str | os.PathLike):
        return Path(os.path.abspath(source)).name
    return str(getattr(source, "name", "arrays"))


def threads_for(width: int, height: int, most: int) -> int:
    """A codec's threads. Below 720p, handing frames between them is much of their work."""
    return most if width * height >= 1280 * 720 else -(-most // 2)


def open_container(
    address: str, live: bool = False, hardware: HWAccel | None = None
) -> InputContainer:
    camera = is_camera_address(address)
    return av.open(
        address,
        container_options=_CAMERA if camera else {},
        timeout=(_OPEN_S, STALL_S if camera or live else _READ_S),
        hwaccel=hardware,
        **_ANY_TAGS,
    )


def _tells_no_length(container: InputContainer, address: str) -> bool:
    if address.startswith("file:") or container.duration:
        return False
    unsized = container.format.no_file or container.format.name in ("hls", "mpjpeg")
    return unsized or not container.size


def _comes_like_a_file(container: InputContainer) -> bool:
    """Whether a stream is a file: within a second, it ends or runs well ahead of real time."""
    deadline = time.monotonic() + 1
    with contextlib.suppress(av.FFmpegError, OSError):
        for count, _ in enumerate(container.demux(container.streams.video[:1])):
            if count > _LONGEST_BACKLOG or time.monotonic() > deadline:
                return count > _LONGEST_BACKLOG
    return time.monotonic() <= deadline


def _working_hardware(address: str, wanted: bool | str, note: Callable[[str], None]) -> str | None:
    """The first kind of hardware that really decodes a frame of this video."""
    kinds, reasons = hwdevices_available(), []
    for kind in kinds if wanted in (True, "auto") else [str(wanted)]:
        try:
            if kind not in kinds:
                raise ValueError(f"this PyAV has only {', '.join(kinds) or 'software'}")
            strictly = HWAccel(kind, allow_software_fallback=False)
            with open_container(address, hardware=strictly) as container:
                if next(container.decode(container.streams.video[:1]), None):  # type: ignore[call-overload]
                    return kind
        except (av.FFmpegError, OSError, RuntimeError, ValueError) as error:
            reasons.append(f"{kind}: {short_message(error)}")
    note(f"No hardware decoder works here, so it was decoded in software ({'; '.join(reasons)}).")
    return None


class Decoder:
    """The frames of one video. `note` is told of damage and of conversions that lose detail."""

    def __init__(
        self,
        address: str,
        name: str,
        threads: int,
        note: Callable[[str], None],
        live: bool | None,
        hwaccel: bool | str = False,
        all_threads: bool = False,
    ) -> None:
        self._name, self._note = name, note
        self._hardware = _working_hardware(address, hwaccel, note) if hwaccel else None
        hardware = HWAccel(self._hardware, allow_software_fallback=True) if self._hardware else None
        self.ran = "in software"  # Until a frame shows otherwise.
        try:
            self._container = open_container(address, hardware=hardware)
            self.endless = _tells_no_length(self._container, address)
            self.format = self._container.format.name
            self.bursty = self.format == "hls"  # It comes seconds at a time.
            if self.endless and not self.bursty and not is_camera_address(address):
                with self._container as first:
                    self.endless = (
                        bool(live) or self.format == "mpjpeg" or not _comes_like_a_file(first)
                    )
                self._container = open_container(address, self.endless, hardware)
        except (av.FFmpegError, OSError) as error:
            advice = (
                "Check the address, its password and the network."
                if not address.startswith("file:")
                else f"Expected a video such as MP4, MKV or AVI, of up to {MAX_SIDE:,} pixels a "
                "side. A recording that was cut off before its index was written needs "
                "repairing first."
            )
            raise VideoError(f"Cannot open {name} as a video: {_why(error)}. {advice}") from None
        try:
            self._stream = self._video_stream()
        except VideoError:
            self._container.close()
            raise
        codec = self._stream.codec_context
        # Each frame thread holds a frame back. Up to 1080p, a live source can do without them.
        prompt = self.endless if live is None else live
        small = codec.width * codec.height <= 1920 * 1088
        codec.thread_type = "SLICE" if prompt and small else "AUTO"
        count = threads if all_threads else threads_for(codec.width, codec.height, threads)
        if count > 1 and not prompt:  # With spares, no core idles while Python handles a frame.
            count = min(MAX_THREADS, 2 * count)
        codec.thread_count = count
        self._reformatter = VideoReformatter()
        self._tone_mapper: tuple[Any, av.filter.Graph] | None = None
        self._damaged = 0
        self.failure: str | None = None
        # Entered for each read, so that a caller can tell waiting from decoding.
        self.reading: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        raw = av.format.Flags.no_timestamps in av.format.Flags(self._container.format.flags)
        rates = [self._stream.guessed_rate, self._stream.average_rate]
        self.rate = Fraction(next(filter(None, rates), 25))
        self.time_base = 1 / self.rate if raw else Fraction(self._stream.time_base or 1 / self.rate)
        self.declared: int | None = self._stream.frames or None
        self._began = (self._container.start_time or 0) / av.time_base
        self._seconds = (self._container.duration or 0) / av.time_base
        if "matroska" in self.format and self._seconds > self._began:  # It tells its end instead.
            self._seconds -= self._began
        self.expected = self.declared or round(self._seconds * self.rate) or None
        # In this framing, a packet that was cut short is refused whole. With frame threads, that
        # error comes at the very end, and takes the good frames before it along.
        self._skips_cut_packets = (
            codec.name in ("h264", "hevc") and (codec.extradata or b"")[:1] == b"\x01"
        )
        self.has_audio = bool(self._container.streams.audio)
        self.first_timestamp = Fraction(0)
        # Times are kept in the stream's ticks, since whole numbers are far quicker than fractions.
        self._start: Ticks = 0
        self._duration: Ticks = 0
        self._shift: Ticks | None = None
        self._jump = round(_JUMP_S / self.time_base)
        step = 1 / self.rate / self.time_base
        self._usual_duration = step.numerator if step.denominator == 1 else step
        self._others_end_s = 0.0
        self.timed = not raw
        # AVI times its packets and not its pictures, which B-frames put in another order.
        reordered = self.format == "avi" and codec.has_b_frames
        self._packet_times: deque[int | None] = deque(maxlen=64 if reordered else 0)

    def _video_stream(self) -> av.VideoStream:
        container = self._container
        cover = av.stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if not s.disposition & cover]
        # FFmpeg offers to render any text file as terminal art.
        if not streams or container.format.name == "tty":
            kind = "only audio" if container.streams.audio else "no video"
            raise VideoError(f"{self._name} holds {kind}. Pass a video or an image.")
        best = container.streams.best("video")
        stream = next((s for s in streams if best and s.index == best.index), streams[0])
        if (codec := stream.codec_context) is None:
            raise VideoError(f"{self._name} is in a codec that PyAV lacks. Convert it to H.264.")
        if codec.width:
            check_size(codec.width, codec.height, self._name)
        return stream

    def seek(self, share: float) -> None:
        """Before reading: start at the key frame before this share of the video, if it can."""
        self.seek_time(self._began + share * self._seconds)

    def seek_time(self, seconds: float) -> None:
        """The same, for a time on the file's own clock."""
        with contextlib.suppress(av.FFmpegError):
            self._container.seek(round(av.time_base * seconds))

    def packets(self) -> Iterator[tuple[float | None, bool]]:
        """In place of reading: each frame's time, if it is told, and whether it is a key frame."""
        trusted = self.timed and not self._packet_times.maxlen
        with contextlib.suppress(av.FFmpegError, OSError):
            for packet in self._demuxed():
                stamp = packet.dts if packet.pts is None else packet.pts
                if packet.size and not packet.is_discard:
                    seconds = None if stamp is None else stamp * float(self.time_base)
                    yield seconds if trusted else None, packet.is_keyframe

    def close(self) -> None:
        """Only the thread that reads may close: closing under a blocked read would crash."""
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        count, kind = 0, None
        turn, aspect = _UPRIGHT, Fraction(self._stream.sample_aspect_ratio or 1)
        for picture in self._decoded():
            if count == 0:
                turn = _orientation(picture)
                aspect = 1 / aspect if turn[0] else aspect
                if self._hardware and self._stream.codec_context.is_hwaccel:
                    self.ran = f"in hardware ({self._hardware})"
            own_kind = _kind_of(picture)
            if own_kind != kind:
                kind = own_kind
                check_size(picture.width, picture.height, self._name)
                as_it_is = turn == _UPRIGHT and _is_plain(picture)
                encoding = _encoding_of(picture, picture.format.name)
            frame = object.__new__(DecodedFrame)
            fields = vars(frame)
            if as_it_is:
                fields["_picture"] = picture
            else:
                planes, encoding = self._converted(picture)
                fields["planes"] = tuple(_upright(plane, *turn) for plane in planes)
            self._advance(picture, count)
            ticks = self._start, self._duration, self.time_base
            fields.update(encoding=encoding, index=count, pixel_aspect=aspect, _ticks=ticks)
            yield frame
            count += 1
        if not self.endless:
            self._report(count, float((self._start + self._duration) * self.time_base))

    def _advance(self, picture: av.VideoFrame, count: int) -> None:
        """Move the start and the duration on to this picture's."""
        stamp = picture.best_effort_timestamp if self.timed else None
        if self._packet_times:
            stamp = self._packet_times.popleft()
        start = self._start + self._duration
        if stamp is not None:
            if self._shift is None:
                self._shift = stamp - start
                self.first_timestamp = self._shift * self.time_base
            elif stamp - self._shift < self._start - self._jump:  # Joined recordings restart.
                self._shift = stamp - start
            if count == 0 or stamp - self._shift > self._start:
                start = stamp - self._shift
        self._start = start
        known = self.timed and picture.duration > 0
        self._duration = picture.duration if known else self._usual_duration

    def _decoded(self) -> Iterator[av.VideoFrame]:
        self._packets = 0
        try:
            for packet in self._demuxed():
                if packet.size:
                    self._packets += 1
                    self._packet_times.append(packet.dts)
                    self._damaged += packet.is_corrupt
                    if not (packet.is_corrupt and self._skips_cut_packets):
                        yield from self._decode(packet)
        except (av.FFmpegError, OSError) as error:
            self.failure = _why(error)
        yield from self._decode(None)

    def _demuxed(self) -> "Iterator[av.Packet[Any]]":
        # Sound or subtitles may outlast the picture, so only the end of all tells a whole file.
        wanted = [self._stream] if self.endless or self.declared else list(self._container.streams)
        packets: Iterator[av.Packet[Any]] = self._container.demux(wanted)
        while True:
            with self.reading():
                packet = next(packets, None)
            if packet is None:
                return
            if packet.stream is self._stream:
                yield packet
            elif packet.pts is not None and packet.time_base:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._others_end_s = max(self._others_end_s, end)

    def _decode(self, packet: "av.Packet[Any] | None") -> Iterator[av.VideoFrame]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            self._damaged += 1
            return
        for frame in frames:
            self._damaged += frame.is_corrupt
            yield frame

    def _report(self, count: int, seconds: float) -> None:
        promised = self._seconds
        if self.declared:
            # An edit list hides frames that are present, and AVI counts frames that were
            # never recorded. Neither is damage.
            short = self._packets < self.declared and seconds < promised - 1.5 / self.rate
        else:
            ends = max(float(self.first_timestamp) + seconds, self._others_end_s)
            short = max(seconds, ends - self._began) < promised - 0.5
        # An address that tells no size in bytes ends in a read error, even when it is whole.
        whole = self._packets == self.declared or (promised and seconds > promised - 0.5)
        broken = self.failure and not whole and (promised or self._container.size)
        if count and (self._damaged or short or broken):
            declared = f"{self.declared}" if self.declared else f"about {self.expected or count}"
            self._note(
                f"{self._name} is cut off or damaged: read {count} frames of {declared} declared."
            )

    def _converted(self, frame: av.VideoFrame) -> tuple[tuple[Array, ...], Encoding]:
        if frame.color_trc in _HDR:
            frame = self._tone_mapped(frame)
        name = frame.format.name
        if not name.startswith(("yuv", "nv", "p0", "yuy", "uyv")):
            bgr = self._reformatter.reformat(frame, format="bgr24", threads=1)
            return (bgr.to_ndarray(),), Encoding()
        if not _PLANAR_8_BIT.fullmatch(name):
            planar = "yuv420p" if "420" in name or name[0] in "np" else "yuv444p"
            frame = self._reformatter.reformat(frame, format=planar, threads=1)
        return planes_of(frame), _encoding_of(frame, name)

    def _tone_mapped(self, frame: av.VideoFrame) -> av.VideoFrame:
        kind = (frame.width, frame.height, frame.format.name)
        if self._tone_mapper is None:
            self._note(f"{self._name} is HDR; it was tone-mapped to 8-bit BT.709 for the model.")
        if self._tone_mapper is None or self._tone_mapper[0] != kind:
            graph = av.filter.Graph()
            settings = (
                f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base="
                f"{self.time_base}:colorspace={frame.colorspace}:range={frame.color_range}"
            )
            steps = (("buffer", settings), ("scale", _TONE_MAP), ("format", "yuv420p"))
            graph.link_nodes(*(graph.add(*step) for step in steps), graph.add("buffersink"))
            graph.configure()
            self._tone_mapper = kind, graph
        self._tone_mapper[1].vpush(frame)
        return self._tone_mapper[1].vpull()


def _kind_of(frame: av.VideoFrame) -> tuple[object, ...]:
    colors = frame.colorspace, frame.color_range, frame.color_trc
    return frame.width, frame.height, frame.format.name, colors


def _is_plain(frame: av.VideoFrame) -> bool:
    return frame.color_trc not in _HDR and bool(_PLANAR_8_BIT.fullmatch(frame.format.name))


def _encoding_of(frame: av.VideoFrame, format_name: str) -> Encoding:
    full = frame.color_range == ColorRange.JPEG or format_name.startswith("yuvj")
    return Encoding.of(frame.colorspace, full, frame.width, frame.height)


def _why(error: Exception) -> str:
    return "it did not answer in time" if isinstance(error, av.ExitError) else short_message(error)


def _orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to transpose, then the direction of rows and of columns, by the display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _UPRIGHT
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # type: ignore[call-overload]
    if abs(b) > abs(a):
        return True, 1 if b > 0 else -1, 1 if c > 0 else -1
    return False, 1 if d >= 0 else -1, 1 if a >= 0 else -1


def _upright(plane: Array, transpose: bool, down: int, across: int) -> Array:
    if (transpose, down, across) == _UPRIGHT:
        return plane
    return np.ascontiguousarray((plane.swapaxes(0, 1) if transpose else plane)[::down, ::across])


def ask_permission(source: object) -> None:
    """macOS asks for the camera only on the main thread, and a reader has a thread of its own."""
    if sys.platform == "darwin" and (device := webcam_of(source)) is not None:
        cv2.VideoCapture(device).release()


class Webcam:
    """The frames of a local camera, with the interface of `Decoder`."""

    endless, bursty, timed, has_audio, expected = True, False, False, False, None
    time_base, first_timestamp = Fraction(1, 90_000), Fraction(0)
    ran = "by OpenCV"
    format, failure = "webcam", "it gave no more frames"

    def __init__(self, device: int | str, name: str) -> None:
        self._capture = cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise VideoError(
                f"Cannot open {name}. Check that it is plugged in, that no other program is using "
                "it, and that this one may (on Linux, through the group video; on macOS, under "
                "Privacy & Security)."
            )
        told = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = Fraction(round(told) if 1 <= told <= 1000 else 30)
        self.reading: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def __iter__(self) -> Iterator[Frame]:
        count = 0
        while True:
            with self.reading():
                more, image = self._capture.read()
            if not more:
                return
            yield Frame((image,), index=count, start=count / self.rate, duration=1 / self.rate)
            count += 1

    def close(self) -> None:
        self._capture.release()
