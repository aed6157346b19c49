"""The public names. `__init__.py` reads this file, and imports each on first use."""

from .bench.benchmark import benchmark as benchmark
from .bench.benchmark import profile as profile
from .config import Config as Config
from .engine.errors import PerfkitError as PerfkitError
from .engine.errors import PerfkitWarning as PerfkitWarning
from .engine.predictions import Detections as Detections
from .experiments.capacity import capacity as capacity
from .experiments.compare import compare as compare
from .experiments.compile_times import compile_times as compile_times
from .experiments.diagnose.dispatch import diagnose as diagnose
from .experiments.evaluate.accuracy import evaluate as evaluate
from .experiments.sweep import sweep as sweep
from .experiments.tune.tuner import tune as tune
from .experiments.versions import versions as versions
from .folder.run_folder import run_folder as run_folder
from .footage import SAMPLE_DATA as SAMPLE_DATA
from .footage import SAMPLE_VIDEO as SAMPLE_VIDEO
from .models.load import load_model as load_model
from .models.model import Model as Model
from .program.export import export as export
from .reporting.html_report import report as report
from .results.formats.logs import import_log as import_log
from .results.formats.run_json import load_run as load_run
from .results.run import Run as Run
from .results.runs import Runs as Runs
from .results.trace import Trace as Trace
from .results.trace import load_trace as load_trace
from .runtimes import devices as devices
from .tasks.base import Task as Task
from .video.preview import preview as preview
from .video.run_video import run_video as run_video
from .video.run_video import stream as stream
from .widgets.chooser import choose as choose
from .widgets.explorer import explore as explore

__version__: str
