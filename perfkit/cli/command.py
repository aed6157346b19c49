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
from perfkit.config import FIELDS, VIDEO_FIELDS, Config
from perfkit.engine.errors import ConfigError, PerfkitError
from perfkit.ipython import was_interrupted
from perfkit.paths import read_text
from perfkit.settings import KEYWORDS

Decorator = Callable[[Any], Any]

_INPUTS = ("then", "video", "inputs", "labels", "config", "data")
_OUTPUTS = ("out", "weights", "code", "best", "detections", "preview", "report", "save")


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def options_for(*names: str, multiple: bool = False) -> Decorator:
    """The options of these settings. With `multiple`, each that takes a value may be repeated."""
    return together(*(_option_for(name, multiple) for name in names))


def _option_for(name: str, multiple: bool) -> Decorator:
    setting, word = KEYWORDS[name], name.replace("_", "-")
    details: dict[str, Any] = {"help": setting.help.replace("`", ""), **setting.option}
    if setting.kind is bool:
        return click.option(f"--{word}/--no-{word}", default=None, **details)
    flag = details.pop("flag", f"--{word}")
    if setting.kind is list:
        return click.option(flag, name, multiple=True, **details)
    return click.option(flag, name, type=setting.kind, multiple=multiple, **details)


def config_options(multiple: bool = False) -> Decorator:
    return together(
        options_for(*(name for name in FIELDS if name not in VIDEO_FIELDS), multiple=multiple),
        click.option("--config", metavar="FILE", help="A Config as JSON. Other options win."),
    )


video_options = options_for(*VIDEO_FIELDS, "then")
_FOR_BOXES = ("threshold", "nms_iou", "agnostic_nms")  # Only for the commands that keep boxes.
box_options = options_for(*_FOR_BOXES)
task_options = options_for(
    *(name for name in KEYWORDS if name not in (*FIELDS, *_FOR_BOXES, "then"))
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
        if "best" in settings:
            settings = settings["best"]
        return Config().replace(**settings)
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
    if any(run.fps or (run.profile and not run.error) for run in runs):
        return None
    return f"{message} {runs[0].error}"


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
