"""What every command shares: its options, and how it checks files, saves, reports and prints."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import click

import perfkit as pk
from perfkit.config import HINTS, PRECISIONS, RUNTIMES, Config
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.ipython import was_interrupted
from perfkit.paths import read_text

Decorator = Callable[[Any], Any]

_INPUTS = ("video", "inputs", "labels", "config", "data")
_OUTPUTS = ("out", "weights", "code", "best", "detections", "preview", "report", "save")


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def config_options(multiple: bool = False) -> Decorator:
    def option(name: str, kind: type, text: str) -> Decorator:
        return click.option(f"--{name}", type=kind, multiple=multiple, help=text)

    return together(
        option("runtime", str, f"{', '.join(RUNTIMES)}. Default: openvino."),
        option("device", str, "Such as CPU, GPU.1 or AUTO:GPU,CPU. Default: a GPU, else the CPU."),
        option("hint", str, f"{', '.join(HINTS)}."),
        option("precision", str, f"{', '.join(PRECISIONS)}. Default: the device's own."),
        option("batch", int, "Frames in each inference."),
        option("streams", int, "Shares of the device that work side by side; not cameras."),
        option("threads", int, "CPU threads for inference."),
        option("requests", int, "Inferences in flight."),
        shape_option,
        click.option("--cache/--no-cache", default=None, help="Reuse compiles. Default: yes."),
        click.option(
            "--property", "properties", multiple=True, metavar="NAME=VALUE",
            help="A raw property of the runtime.",
        ),
        click.option("--config", metavar="FILE", help="A Config as JSON. Other options win."),
    )  # fmt: skip


shape_option = click.option(
    "--shape", multiple=True, help="Such as 1,3,416,416, or name=1,128 once for each input."
)
task_options = together(
    click.option("--task", help="Such as ssd, yolov8 or classification. Default: guessed."),
    click.option("--color", help="The order that the model expects: rgb, bgr or gray."),
    click.option("--mean", help="Subtracted from 0-255 pixels: one number, or three."),
    click.option("--scale", help="Pixels are then divided by it: 255 gives 0-1."),
    click.option("--resize", help="stretch, letterbox, letterbox-top-left or crop."),
    click.option("--labels", help="A file of class names, or coco-80, coco-91 or imagenet."),
)
video_options = together(
    click.option("--hwaccel", metavar="KIND", help="Decode in hardware: auto, or such as cuda."),
    click.option("--stride", type=int, help="Infer every Nth frame, and fill in the others."),
    click.option(
        "--adaptive/--no-adaptive", default=None, help="Infer more where the scene changes."
    ),
    click.option("--track/--no-track", default=None, help="Give each object an id and a trail."),
    click.option("--classes", multiple=True, help="Keep only these, such as person,car."),
    click.option("--region", metavar="X0,Y0,X1,Y1", help="Look only at this part of the frame."),
)
data_option = click.option("--data", help="Labelled images, for accuracy. As for evaluate.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
monitor_option = click.option("--monitor", is_flag=True, help="Read the machine's sensors.")
report_option = click.option("--report", metavar="FILE", help="Also write a page with pictures.")
scheduler_option = click.option(
    "--scheduler", "client", metavar="ADDRESS", help="Work on this Dask cluster."
)
result_options = together(
    click.option("--save", metavar="FILE", help="Save the raw runs as JSON."),
    overwrite_option,
    json_option,
)


def share(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = -1
    # Without its sign, 0.1 could be a tenth or a thousandth.
    if not 0 <= value < 100 or ("%" not in text and 0 < value < 1):
        raise ConfigError(f"{option} is {text!r}; expected a percentage, such as 10%.")
    return value / 100


def keywords_from(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as keywords for the Python API."""
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if "config" in given:
        given["config"] = _read_config(given["config"])
    if "classes" in given:
        given["classes"] = ",".join(given["classes"])
    if "properties" in given:
        if not all("=" in pair for pair in given["properties"]):
            raise ConfigError("--property expects NAME=VALUE, such as ENABLE_CPU_PINNING=NO.")
        earlier = dict(given["config"].properties) if "config" in given else {}
        given["properties"] = earlier | dict(pair.split("=", 1) for pair in given["properties"])
    return given


def _read_config(path: str) -> Config:

    try:
        settings = json.loads(read_text(path, "config file"))
        if "format" in settings:
            raise ValueError("it holds saved runs; `tune --best FILE` writes a config")
        return Config().replace(**(settings["best"] if "best" in settings else settings))  # noqa: SIM401
    except (ValueError, TypeError, RecursionError) as error:
        raise ConfigError(
            f'{path} is not a config ({error}). Expected JSON such as {{"hint": "throughput"}}.'
        ) from error


@dataclass(frozen=True)
class Command:
    """The options that say what to do with a command's result."""

    as_json: bool
    overwrite: bool
    save: str | None
    report: str | None

    @classmethod
    def take_from(cls, given: dict[str, Any]) -> "Command":
        """Remove those options, which leaves the ones for the Python call."""
        flags = given.pop("as_json"), given.pop("overwrite", False)
        return cls(*flags, given.pop("save", None), given.pop("report", None))

    @contextlib.contextmanager
    def working(
        self, given: dict[str, Any], model: str = "", sources: Sequence[str] = ()
    ) -> Iterator[None]:
        """First refuse an output that exists, or that is another of the command's files."""
        from perfkit.engine import storage

        paths = {**given, "save": self.save, "report": self.report}
        taken = [*sources, *filter(None, map(paths.get, _INPUTS))]
        with stdout_kept_clean():
            if any(map(paths.get, ("save", "code", "weights"))) and os.path.exists(model):
                taken += pk.load_model(model).files
            if self.report:
                from perfkit.reporting.html_report import check_target

                check_target(self.report, self.overwrite)
            for path in filter(None, map(paths.get, _OUTPUTS)):
                storage.check_output(path, self.overwrite, keep=taken)
                taken.append(path)
            yield

    def write(self, save: Callable[[Any, bool], object], path: str | None) -> Any:
        """Write a file that was asked for, under another name if its own was taken meanwhile."""
        from perfkit.engine import storage

        if not path:
            return None
        kept = storage.keep(save, storage.absolute(path), self.overwrite)
        with contextlib.suppress(OSError):  # The terminal may have been closed.
            click.echo(f"Wrote {kept}", err=True)
        return kept

    def finish(
        self, result: Any, failure: str | None = None, text: str = "", data: Any = None
    ) -> int:
        """Save, report and print the result, and give the exit code.

        `failure` is an error to end with. `text` and `data` stand in for the result's own.
        """
        saved = result if hasattr(result, "save") else getattr(result, "runs", None)
        try:
            self.write(lambda *at: cast(Any, saved).save(*at), self.save)
            self.write(lambda at, replace: pk.report(result, at, overwrite=replace), self.report)
        finally:
            show(self.as_json, data or result.summary(), text or result)
        if was_interrupted(result):
            return 130
        if failure:
            raise PerfkitError(failure)
        return 0


def if_none_measured(runs: Sequence[Any], message: str) -> str | None:
    """The failure of a command in which every run failed."""
    return (
        None
        if any(run.fps or (run.profile and not run.error) for run in runs)
        else f"{message} {runs[0].error}"
    )


@contextlib.contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Send to stderr whatever libraries print meanwhile, native ones included."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def show(as_json: bool, data: Any, text: object) -> None:
    from perfkit.engine import storage

    click.echo(storage.strict_json(data, indent=2) if as_json else str(text))
