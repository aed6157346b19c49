"""`bench`, `sweep` and `video`."""

from typing import Any

import click

import perfkit as pk
from perfkit.cli import options
from perfkit.errors import PerfkitError

_inputs_option = click.option(
    "--inputs",
    metavar="FILE",
    help="A video, an image, or .npy or .npz arrays. Default: generated.",
)
_monitor_option = click.option("--monitor", is_flag=True, help="Read the machine's sensors.")


@click.command()
@click.argument("model")
@options.config_options()
@options.task_options
@_inputs_option
@click.option("--seconds", type=float, help="Measure for this long. Default: until it settles.")
@click.option("--max-frames", type=int, help="Measure this many frames.")
@_monitor_option
@click.option(
    "--profile/--no-profile", default=None, help="Then time each layer. Default: if saving."
)
@options.result_options
def bench(
    model: str, save: str | None, overwrite: bool, as_json: bool, profile: bool | None, **given: Any
) -> int:
    """Measure a model alone.

    MODEL is a catalog name, a file, or hf:owner/repo/file.
    """
    with options.stdout_kept_clean():
        options.check_files(save, overwrite, model, given)
        layers = bool(save) if profile is None else profile
        run = pk.benchmark(model, profile=layers, progress=True, **options.keywords(given))
    return _finish(run, run.summary(), save, overwrite, as_json)


@click.command()
@click.argument("model")
@options.config_options(multiple=True)
@options.task_options
@_inputs_option
@click.option("--seconds", type=float, help="Each row's total. Default: until all settle.")
@click.option("--rounds", type=int, help="Turns for each row. Default: three to six.")
@click.option("--timeout", type=float, help="Seconds that a turn may overrun. Default: 300.")
@options.result_options
def sweep(model: str, save: str | None, overwrite: bool, as_json: bool, **given: Any) -> int:
    """Measure every combination of some settings.

    Repeat an option to vary it: --hint latency --hint throughput.
    """
    with options.stdout_kept_clean():
        options.check_files(save, overwrite, model, given)
        runs = pk.sweep(model, progress=True, **options.keywords(given))
    code = _finish(runs, {"runs": [run.summary() for run in runs]}, save, overwrite, as_json)
    if not code and not any(run.fps for run in runs):
        raise PerfkitError(f"No row could be measured. {runs[0].error}")
    return code


@click.command()
@click.argument("source", required=False)
@click.option("--model", default="detr-resnet-50", show_default=True, help="As for bench.")
@click.option("--out", metavar="FILE", help="The annotated video, such as out.mp4.")
@click.option("--out-height", type=int, help="Scale the annotated video to this height.")
@click.option("--detections", metavar="FILE", help="One line of JSON for each frame.")
@click.option("--threshold", type=float, help="The lowest score to keep.")
@options.config_options()
@options.task_options
@click.option("--seconds", type=float, help="Take only this much of the source.")
@click.option("--max-frames", type=int, help="Take only this many frames.")
@click.option("--model-only/--no-model-only", default=True, help="Then time the model alone.")
@_monitor_option
@options.result_options
def video(
    source: str | None, model: str, save: str | None, overwrite: bool, as_json: bool, **given: Any
) -> int:
    """Run a model on every frame of a video.

    SOURCE is a video, an address, an image or a folder of images. Default: the sample clip.
    """
    with options.stdout_kept_clean():
        chosen = pk.SAMPLE_VIDEO if source is None else source
        options.check_files(save, overwrite, model, {**given, "source": chosen})
        keywords = options.keywords(given)
        run = pk.run_video(chosen, model, overwrite=overwrite, progress=True, **keywords)
    code = _finish(run, run.summary(), save, overwrite, as_json)
    for path in filter(None, (run.video.out, run.video.detections) if run.video else ()):
        click.echo(f"Wrote {path}", err=True)
    return code


def _finish(result: Any, data: Any, save: str | None, overwrite: bool, as_json: bool) -> int:
    options.show(as_json, data, result)
    if save:
        click.echo(f"Wrote {result.save(save, overwrite)}", err=True)
    runs = result if isinstance(result, pk.Runs) else [result]
    return 130 if any(run.status == "interrupted" for run in runs) else 0


COMMANDS = (bench, sweep, video)
