"""How every command begins and ends: check the files, work, then save, report and print."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import click

import perfkit as pk
from perfkit.errors import PerfkitError
from perfkit.ipython import was_interrupted

_INPUTS = ("video", "inputs", "labels", "config", "data")
_OUTPUTS = ("out", "weights", "code", "best", "detections", "preview", "report", "save")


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
        from perfkit import storage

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
        from perfkit import storage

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
    from perfkit import storage

    click.echo(storage.strict_json(data, indent=2) if as_json else str(text))
