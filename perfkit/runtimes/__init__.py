"""One small adapter for each runtime. An adapter compiles, submits and waits; it never times."""

import importlib

from perfkit.config import RUNTIMES, Config
from perfkit.engine import errors
from perfkit.machine import metadata
from perfkit.runtimes.base import Runtime
from perfkit.runtimes.device import Devices


def module_of(name: str) -> str:
    """What to import for a runtime."""
    return "cv2" if name == "opencv" else name


def installed() -> list[str]:
    return [name for name in RUNTIMES if errors.installed(module_of(name))]


def adapter(name: str) -> Runtime:
    """The adapter for one of `config.RUNTIMES`."""
    errors.require(module_of(name), f"The runtime {name}")
    return importlib.import_module(f"perfkit.runtimes.{name}").RUNTIME


def devices(runtime: str = "openvino") -> Devices:
    """List the devices of this machine, and the reason if there is no GPU or NPU.

    Args:
        runtime: The runtime to ask, or `all` for every one that is installed.

    Returns:
        `Devices`, which can be indexed by name.

    Example:
        >>> "CPU" in pk.devices().names
        True
    """
    metadata.warn_of_clashes()
    names = installed() if runtime == "all" else [Config(runtime).runtime]
    found = [adapter(name).devices() for name in names]
    return Devices(
        tuple(device for each in found for device in each.present),
        tuple(absence for each in found for absence in each.missing),
    )
