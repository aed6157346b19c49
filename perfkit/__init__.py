"""Measure vision models, understand the figure, and make it better.

Names are imported on first use, so that `import perfkit` loads no runtime, pandas or matplotlib.
"""

import importlib
import os

import lazy_loader

from perfkit import ipython

__version__ = "1.0.0"

# Importing OpenVINO sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
# Without this, OpenCV can take minutes to open a webcam on Windows.
os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
ipython.install()

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in ("bench", "video"):  # The commands' names. Calling either names the function.
        return importlib.import_module(f"perfkit.{name}")
    return _public(name)
