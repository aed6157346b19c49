"""A camera that is plugged in. OpenCV finds it by number on every system, and FFmpeg does not."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction

import cv2

from perfkit.errors import VideoError
from perfkit.video.frame import Frame
from perfkit.video.urls import webcam_of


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
