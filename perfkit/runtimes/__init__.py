"""One small adapter for each runtime. An adapter compiles, submits and waits; it never times."""

import importlib

from perfkit import errors
from perfkit.config import RUNTIMES
from perfkit.runtimes.session import Runtime


def module_of(name: str) -> str:
    """What to import for a runtime."""
    return "cv2" if name == "opencv" else name


def installed() -> list[str]:
    return [name for name in RUNTIMES if errors.installed(module_of(name))]


def adapter(name: str) -> Runtime:
    """The adapter for one of `config.RUNTIMES`."""
    errors.require(module_of(name), f"The runtime {name}")
    return importlib.import_module(f"perfkit.runtimes.{name}").RUNTIME
