"""The `perfkit` command. Commands import what they need when they run, so `--help` is quick."""

import codecs
import contextlib
import io
import signal
import sys
import warnings
from typing import Any

import click

import perfkit
from perfkit.cli import course, experiments, info, measure
from perfkit.engine.errors import PerfkitError, PerfkitWarning, without_passwords


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(perfkit.__version__, prog_name="perfkit")
def commands() -> None:
    """Measure vision models, understand the figure, and make it better.

    New here? Run `perfkit demo`, then `perfkit lab`.
    """


for module in (course, info, measure, experiments):
    for command in module.COMMANDS:
        commands.add_command(command)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from perfkit.progress import Bar

    with contextlib.suppress(OSError):  # Files are still finished after the terminal is closed.
        Bar.make_way()
        click.echo(f"warning: {message}", err=True)


def _in_ascii(error: Any) -> tuple[str, int]:
    """Stand-ins for the signs that a console's code page lacks, so that 2× never reads 2?."""
    signs = {"×": "x", "–": "-", "−": "-", "“": '"', "”": '"', "±": "+/-", "…": "...", "→": "->"}
    lacking = error.object[error.start : error.end]
    return "".join(signs.get(sign, "?") for sign in lacking), error.end


def main() -> None:
    warnings.simplefilter("default", PerfkitWarning)
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Finish the files, as on Ctrl-C.
    hangup = getattr(signal, "SIGHUP", None)  # The terminal was closed. nohup ignores that.
    if hangup and signal.getsignal(hangup) == signal.SIG_DFL:
        signal.signal(hangup, signal.default_int_handler)
    codecs.register_error("perfkit", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="perfkit")  # type: ignore[union-attr]
    try:
        sys.exit(commands.main(prog_name="perfkit", standalone_mode=False))
    except click.ClickException as error:
        said = io.StringIO()
        error.show(said)
        click.echo(without_passwords(said.getvalue()), err=True, nl=False)
        sys.exit(error.exit_code)
    except PerfkitError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
