"""The errors that a user can fix. Each says what was found, what was expected, and what to try."""

import difflib
import importlib.util
import re
import warnings
from collections.abc import Iterable

# After a scheme, or where that was left out, before what can only be a host.
_CREDENTIALS = re.compile(
    r"""(?<=:/)(/?)[\w.%-]{0,64}:(?!\d+/)[^\s"<>]{1,200}@(?=[\w\[])"""
    r"""|(?<![\w:/.%-])(?!hf:)[\w.%-]{1,64}:(?!/)[^\s"<>]{1,200}@(?=\d+\.\d+\.|[\w.-]+(/|:\d))"""
)
_SECRET = re.compile(r"(?i)([?&_/;](?:pass[a-z]*|pw[ds]?|token|secret|key|auth)=)[^&]*")


class PerfkitError(Exception):
    """The base of every error that perfkit raises on purpose.

    Args:
        message: What was found, what was expected, and what to try.

    Example:
        >>> try:
        ...     pk.Config(batch=0)
        ... except pk.PerfkitError as error:
        ...     print(error)
        batch is 0; expected a whole number from 1 up.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(without_passwords(str(message)))

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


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
    """A warning that the work goes on, but not quite as asked.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=pk.PerfkitWarning):
        ...     task = pk.Task(scale=1 / 255)
    """


def without_passwords(text: str) -> str:
    """The text without the `user:password@` or `password=…` of any address in it."""
    text = _CREDENTIALS.sub(r"\1", text)
    return re.sub(r'(:/|\?)[^\s"<>\\]+', lambda url: _SECRET.sub(r"\1…", url[0]), text)


def warn(message: str) -> str:
    """Warn, and return the message so that the caller can keep it with the result."""
    message = without_passwords(message)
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


def short_message(error: BaseException | str) -> str:
    """A native library's message, without the trail of source lines that it passed through."""
    text = getattr(error, "strerror", None) or str(error)
    text = re.sub(r"(Exception from|Check '.*?' failed at) \S+:\d+:", "", text)
    text = " ".join(text.split()).rstrip(".") or type(error).__name__
    return text if len(text) <= 300 else text[:300] + "…"
