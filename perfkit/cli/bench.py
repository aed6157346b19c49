"""`bench` and `sweep`."""

from typing import Any

import click

import perfkit as pk
from perfkit.cli import options
from perfkit.cli.command import Command, if_none_measured

_inputs_option = click.option(
    "--inputs",
    metavar="FILE",
    help="A video, an image, or .npy or .npz arrays. Default: generated.",
)


def _load_options(multiple: bool) -> options.Decorator:
    return options.together(
        click.option("--rate", type=float, multiple=multiple, help="Frames offered a second."),
        click.option("--arrivals", multiple=multiple, help="paced (the default) or poisson."),
    )


@click.command()
@click.argument("model")
@options.config_options()
@options.task_options
@_inputs_option
@click.option("--seconds", type=float, help="Measure for this long. Default: until it settles.")
@click.option("--max-frames", type=int, help="Measure this many frames.")
@_load_options(multiple=False)
@options.monitor_option
@click.option(
    "--profile/--no-profile", default=None, help="Then time each layer. Default: if saving."
)
@options.result_options
def bench(model: str, profile: bool | None, **given: Any) -> int:
    """Measure a model alone.

    MODEL is a catalog name, a file, a Hugging Face name, or hf:owner/repo/file.
    """
    command = Command.take_from(given)
    with command.working(given, model):
        layers = bool(command.save) if profile is None else profile
        run = pk.benchmark(model, profile=layers, progress=True, **options.keywords(given))
    return command.finish(run)


@click.command()
@click.argument("model")
@click.argument("more", nargs=-1, metavar="[MODEL]...")
@options.data_option
@options.config_options(multiple=True)
@options.task_options
@_inputs_option
@click.option("--seconds", type=float, help="Each row's total. Default: until all settle.")
@click.option("--rounds", type=int, help="Rounds for each row. Default: three to six.")
@click.option("--timeout", type=float, help="Seconds that a round may overrun. Default: 300.")
@_load_options(multiple=True)
@options.scheduler_option
@options.report_option
@options.result_options
def sweep(model: str, more: tuple[str, ...], **given: Any) -> int:
    """Measure every combination of some settings.

    Repeat an option to vary it: --hint latency --hint throughput. --device all is each device.
    Several models or shapes also get their accuracy, or without --data, their agreement.
    """
    command = Command.take_from(given)
    with command.working(given, model):
        runs = pk.sweep([model, *more], progress=True, **options.keywords(given))
    return command.finish(runs, if_none_measured(runs, "No row could be measured."))


COMMANDS = (bench, sweep)
