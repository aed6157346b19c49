"""Measure vision models, understand the figure, and make it better.

Names are imported on first use, so that `import perfkit` loads no runtime, pandas or matplotlib.
"""

import importlib
import os

import lazy_loader

from perfkit import ipython
from perfkit._version import __version__ as __version__

# Importing OpenVINO sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
# Without this, OpenCV can take minutes to open a webcam on Windows.
os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in ("bench", "video"):  # The commands' names. Calling either names the function.
        return importlib.import_module(f"perfkit.{name}")
    return _public(name)


def _diagnose(line: str, cell: str) -> object:
    """Run the cell as a script, in a process of its own, and name its slow lines.

    %%diagnose [--seconds N] [--python PATH] [-- ARGS]
    """
    from perfkit.experiments.diagnose.script.diagnose import diagnose_cell

    return diagnose_cell(line, cell)


ipython.install(_diagnose)
