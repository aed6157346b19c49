"""The errors that a user can mend. Each says what was found, what was expected, and what to try."""

import difflib
import importlib.util
import re
import warnings
from collections.abc import Iterable


class PerfkitError(Exception):
    """Base of every error that perfkit raises on purpose."""


class ConfigError(PerfkitError):
    """A setting is unknown, out of range, or at odds with another."""


class DeviceError(PerfkitError):
    """A device is absent, or cannot compile or run the model."""


class ModelError(PerfkitError):
    """A model cannot be found, read, reshaped or understood."""


class DownloadError(ModelError):
    """A model cannot be fetched, or what came is not the model."""


class VideoError(PerfkitError):
    """A video or image cannot be read."""


class FileError(PerfkitError):
    """An output cannot be written, or a saved file cannot be read back."""


class MissingPackage(PerfkitError):
    """An optional package is not installed."""


class PerfkitWarning(UserWarning):
    """The work goes on, but not quite as asked."""


def warn(message: str) -> str:
    """Warn, and return the message so that the caller can keep it with the result."""
    warnings.warn(message, PerfkitWarning, stacklevel=2)
    return message


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(module: str, purpose: str, package: str | None = None) -> None:
    """Refuse, with the install command, a feature whose optional package is absent."""
    if not installed(module):
        command = f'pip install "{package or module}"'
        raise MissingPackage(f"{purpose} needs {module}, which is not installed. Run: {command}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def gist(error: BaseException) -> str:
    """A native library's message, without the trail of source lines that it passed through."""
    text = getattr(error, "strerror", None) or str(error)
    text = re.sub(r"(Exception from|Check '.*?' failed at) \S+:\d+:", "", text)
    text = " ".join(text.split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 300 else text[:300] + "…"
