"""The errors under their public names. They belong to the engine, which exported programs copy."""

import sys
from types import ModuleType

from perfkit.engine.errors import (
    ConfigError,
    DeviceError,
    DownloadError,
    FileError,
    MissingPackage,
    ModelError,
    PerfkitError,
    PerfkitWarning,
    VideoError,
)

__all__ = [
    "ConfigError",
    "DeviceError",
    "DownloadError",
    "FileError",
    "MissingPackage",
    "ModelError",
    "PerfkitError",
    "PerfkitWarning",
    "VideoError",
]


def point_to(module: str, call: str) -> None:
    """Make calling a module, which has a command's name, say which function is meant."""

    class NotAFunction(ModuleType):
        def __call__(self, *_: object, **__: object) -> None:
            raise TypeError(f"{module} is a module, not a function. Use {call}.")

    sys.modules[module].__class__ = NotAFunction
