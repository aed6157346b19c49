"""Measure vision models, understand the figure, and make it better.

Names are imported on first use, so that `import perfkit` loads no runtime, pandas or matplotlib.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

# Importing OpenVINO sends a usage event unless this is set first.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

if TYPE_CHECKING:
    from perfkit.bench.profiling import profile as profile
    from perfkit.bench.single import benchmark as benchmark
    from perfkit.bench.startup import compile_times as compile_times
    from perfkit.comparison.comparing import compare as compare
    from perfkit.config import Config as Config
    from perfkit.diagnosis.diagnosing import diagnose as diagnose
    from perfkit.environments.measuring import versions as versions
    from perfkit.errors import PerfkitError as PerfkitError
    from perfkit.errors import PerfkitWarning as PerfkitWarning
    from perfkit.fleet.folders import run_folder as run_folder
    from perfkit.grids import sweep as sweep
    from perfkit.hardware import devices as devices
    from perfkit.models.loading import load_model as load_model
    from perfkit.models.model import Model as Model
    from perfkit.pipeline.running import run_video as run_video
    from perfkit.pipeline.running import stream as stream
    from perfkit.reporting.page import report as report
    from perfkit.results.logs import import_log as import_log
    from perfkit.results.predictions import Detections as Detections
    from perfkit.results.run import Run as Run
    from perfkit.results.runs import Runs as Runs
    from perfkit.results.saved import load_run as load_run
    from perfkit.results.trace import Trace as Trace
    from perfkit.results.trace import load_trace as load_trace
    from perfkit.sizing import capacity as capacity
    from perfkit.tasks.task import Task as Task
    from perfkit.tuning.search import tune as tune
    from perfkit.video.previews import preview as preview
    from perfkit.video.sources import SAMPLE_VIDEO as SAMPLE_VIDEO
    from perfkit.widgets.choosing import choose as choose
    from perfkit.widgets.explorer import explore as explore

_HOMES = {
    "Config": "config",
    "Detections": "results.predictions",
    "Model": "models.model",
    "PerfkitError": "errors",
    "PerfkitWarning": "errors",
    "Run": "results.run",
    "Runs": "results.runs",
    "SAMPLE_VIDEO": "video.sources",
    "Task": "tasks.task",
    "Trace": "results.trace",
    "benchmark": "bench.single",
    "capacity": "sizing",
    "choose": "widgets.choosing",
    "compare": "comparison.comparing",
    "compile_times": "bench.startup",
    "devices": "hardware",
    "diagnose": "diagnosis.diagnosing",
    "explore": "widgets.explorer",
    "import_log": "results.logs",
    "load_model": "models.loading",
    "load_run": "results.saved",
    "load_trace": "results.trace",
    "preview": "video.previews",
    "profile": "bench.profiling",
    "report": "reporting.page",
    "run_folder": "fleet.folders",
    "run_video": "pipeline.running",
    "stream": "pipeline.running",
    "sweep": "grids",
    "tune": "tuning.search",
    "versions": "environments.measuring",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'perfkit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"perfkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
