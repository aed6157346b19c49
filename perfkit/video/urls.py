"""Telling cameras and addresses from files, and naming them without their secrets."""

import os
import re
from pathlib import Path

from perfkit.errors import without_passwords

_CAMERA_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp")


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", source))


def is_camera_address(source: object) -> bool:
    """Whether its protocol is one for streams. Only opening an HTTP address tells."""
    return is_address(source) and str(source).partition(":")[0].lower() in _CAMERA_SCHEMES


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
