"""The command line of an exported program."""

import argparse
import contextlib
import dataclasses
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import openvino as ov

from .calls import RunningModel
from .errors import (
    DeviceError,
    PerfkitError,
    PerfkitWarning,
    VideoError,
    short_message,
    without_passwords,
)
from .frame import without_pixels
from .pipeline import Pipeline, Result
from .plan import Plan
from .predictor import BATCH_WAIT_S, Predictor
from .requests import BatchingRequests, OpenVINORequests, auto_batch_of, ports_of
from .settings import VideoSettings
from .steps import check_settings
from .task import Task, letterbox_size
from .tensors import image_of
from .writers import Writers


@dataclasses.dataclass(frozen=True)
class ExportedModel:
    """A model that takes u8 pixels, and how to compile it.

    `open_size` is set if its input follows the frames' size: to `"frame"`, or to the size and the
    stride of a letterbox. `cache` is a folder, for the version of OpenVINO in `cache_version`.
    """

    path: Path
    device: str
    properties: Mapping[str, Any]
    requests: int | None
    batch: int = 1
    open_size: Any = None
    cache: Path | None = None
    cache_version: str | None = None
    name: str = ""  # For the caption of a video.

    def read(self, pipeline: Pipeline) -> ov.Model:
        graph = ov.Core().read_model(self.path)
        ports = ports_of(graph.inputs, "input")
        batch, height, width, channels = image_of(ports).dims
        if self.open_size == "frame":
            width, height = pipeline.first_parts[0]._size(None)
        elif self.open_size:
            (width, height), stride = self.open_size
            if pipeline.has_one_shape:
                frame_size = pipeline.first_parts[0]._size(None)
                width, height = letterbox_size((width, height), stride, frame_size)
        if self.open_size or batch != self.batch:
            shapes = {
                n: [self.batch, *port.dims[1:]] for n, port in enumerate(ports) if port.dims[1:]
            }
            shapes[ports.index(image_of(ports))] = [self.batch, height, width, channels]
            graph.reshape(shapes)
        return graph

    def compile(self, graph: ov.Model, device: str, live: bool, skips: bool) -> OpenVINORequests:
        """On another device than its own, only the hint is kept."""
        properties, requests = dict(self.properties), self.requests
        hint = properties["PERFORMANCE_HINT"]
        if device != self.device:
            properties, requests = {"PERFORMANCE_HINT": hint}, None
        elif self.cache and ov.get_version() == self.cache_version:
            with contextlib.suppress(OSError):  # The folder may be read-only.
                self.cache.mkdir(parents=True, exist_ok=True)
                properties["CACHE_DIR"] = str(self.cache)
        if "GPU" in device and (live or skips or device.startswith(("AUTO", "MULTI", "HETERO"))):
            properties.setdefault("ALLOW_AUTO_BATCHING", False)  # Nothing would fill its batches.
        if graph.get_variables():
            requests = 1  # Each request would have a state of its own.
        compiled = ov.Core().compile_model(graph, device, properties)
        kind = BatchingRequests if auto_batch_of(compiled) > 1 else OpenVINORequests
        pool = kind(compiled, device, requests)
        if not (live or requests or hint == "LATENCY"):
            pool.add_spares()
        return pool


@contextlib.contextmanager
def results_of(
    model: ExportedModel,
    task: Task,
    settings: VideoSettings,
    memory: int,
    second: tuple[ExportedModel, Task] | None = None,
) -> Iterator[Iterator[Result]]:
    """Read the command line, and give the results. Leaving finishes the files, whatever happens."""
    parser = _parser(model.device)
    if second:
        device = second[0].device
        text = f"of the second model; by default {device}"
        parser.add_argument("--then-device", default=device, type=str.upper, help=text)
    options = parser.parse_args()
    source = options.video if len(options.video) > 1 else options.video[0]
    try:
        with _as_a_command(), contextlib.ExitStack() as stack:
            pipeline = Pipeline(source, options.live, options.max_frames, options.seconds, settings)
            stack.enter_context(pipeline)
            writers = Writers(pipeline, options.out, options.detections, renames=True)
            writers.setup = f"{model.name} | {options.device}".strip(" |")
            first = _started(model, task, options.device, pipeline, settings.is_uneven, stack)
            check_settings(settings, task, first.predictor.stateful, bool(second))
            plan = Plan(first.predictor, task, first.ports, memory)
            if second:
                plan.then = _started(*second, options.then_device, pipeline, True, stack)
            plan.write = partial(writers.write, plan)
            complete = False
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    yield pipeline.results(plan)
                    complete = True
            finally:
                seconds = pipeline.clock() - pipeline.began
                writers.close(complete)
                for key in (*range(len(pipeline.lanes)), "detections"):
                    if writers.written(key):
                        print("Wrote", ascii(writers.written(key)))
        dropped = sum(max(0, lane.reader.received - lane.finished) for lane in pipeline.lanes)
        if dropped:
            print(f"Dropped {dropped} live frames.")
        if not complete:
            print("Stopped early.")
        print(f"{pipeline.frames} frames, {pipeline.frames / seconds:.1f} FPS")
        failures = [reader.failure for reader in pipeline.readers if reader.failure]
        if failures:
            raise VideoError(" ".join(failures))
    except PerfkitError as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:  # Before the first frame.
        parser.exit(130)


def without_picture(result: Result) -> Result:
    """The result with a black frame, which takes no memory to keep."""
    return dataclasses.replace(result, frame=without_pixels(result.frame))


def _started(
    model: ExportedModel,
    task: Task,
    device: str,
    pipeline: Pipeline,
    skips: bool,
    stack: contextlib.ExitStack,
) -> RunningModel:
    """If it `skips`, pictures come at their own pace."""
    try:
        graph = model.read(pipeline)
        pool = model.compile(graph, device, pipeline.live, skips)
    except RuntimeError as error:
        raise DeviceError(
            f"{device} cannot run {model.path.name}: {short_message(error)}."
        ) from error
    stack.callback(pool.close)
    pool.infer()  # The first inference is slow, and would cost a camera frames.
    wait_s = BATCH_WAIT_S if pipeline.live or skips else None
    predictor = Predictor(pool, model.batch, wait_s, stateful=bool(graph.get_variables()))
    stack.enter_context(predictor)
    return RunningModel(predictor, task, ports_of(graph.inputs, "input"))


def _parser(device: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run a model over videos, pictures or cameras.")
    add = parser.add_argument
    add("video", nargs="+", help="a file, a folder of images, an address, or a camera's number")
    add("--out", type=Path, help="the annotated video to write, or for a picture, a picture")
    add("--detections", type=Path, help="a file with a line of JSON for each frame")
    add("--device", default=device, type=str.upper, help=f"such as CPU or GPU; by default {device}")
    add("--live", action="store_true", default=None, help="replay a file as a camera")
    add("--seconds", type=partial(_positive, float), help="take only this much of each source")
    add("--max-frames", type=partial(_positive, int), help="take only this many frames of each")
    return parser


def _positive(kind: type[float], text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < kind(text) < float("inf"):
            return kind(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


@contextlib.contextmanager
def _as_a_command() -> Iterator[None]:
    """Warnings are one line each. Being terminated, or losing the terminal, is like Ctrl-C."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"warning: {without_passwords(str(message))}", file=sys.stderr)

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("default", PerfkitWarning)
        warnings.showwarning = show
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores a hangup.
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
