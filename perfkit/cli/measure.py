"""`bench`, `sweep`, `video` and `capacity`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import click

import perfkit as pk
from perfkit.cli.command import (
    Command,
    Decorator,
    box_options,
    config_options,
    data_option,
    if_none_measured,
    keywords_from,
    monitor_option,
    report_option,
    result_options,
    scheduler_option,
    share,
    task_options,
    together,
    video_options,
)
from perfkit.engine.errors import ConfigError, FileError

_NOT_FOR_FOLDERS = ("live", "preview", "batch_wait_ms", "model_only", "monitor")

_inputs_option = click.option(
    "--inputs",
    metavar="FILE",
    help="A video, an image, or .npy or .npz arrays. Default: generated.",
)

_wait_option = click.option(
    "--batch-wait-ms", type=float, help="Then a batch starts unfilled. Default if live: 20."
)


def _load_options(multiple: bool) -> Decorator:
    return together(
        click.option("--rate", type=float, multiple=multiple, help="Frames offered a second."),
        click.option("--arrivals", multiple=multiple, help="paced (the default) or poisson."),
    )


@click.command()
@click.argument("model")
@config_options()
@task_options
@_inputs_option
@click.option("--seconds", type=float, help="Measure for this long. Default: until it settles.")
@click.option("--max-frames", type=int, help="Measure this many frames.")
@_load_options(multiple=False)
@monitor_option
@click.option(
    "--profile/--no-profile", default=None, help="Then time each layer. Default: if saving."
)
@result_options
def bench(model: str, profile: bool | None, **given: Any) -> int:
    """Measure a model alone.

    MODEL is a catalog name, a file, a Hugging Face name, or hf:owner/repo/file.
    """
    command = Command.take_from(given)
    with command.working(given, model):
        layers = bool(command.save) if profile is None else profile
        run = pk.benchmark(model, profile=layers, progress=True, **keywords_from(given))
    return command.finish(run)


@click.command()
@click.argument("model")
@click.argument("more", nargs=-1, metavar="[MODEL]...")
@data_option
@config_options(multiple=True)
@task_options
@_inputs_option
@click.option("--seconds", type=float, help="Each row's total. Default: until all settle.")
@click.option("--rounds", type=int, help="Rounds for each row. Default: three to six.")
@click.option("--timeout", type=float, help="Seconds that a round may overrun. Default: 300.")
@_load_options(multiple=True)
@scheduler_option
@report_option
@result_options
def sweep(model: str, more: tuple[str, ...], **given: Any) -> int:
    """Measure every combination of some settings.

    Repeat an option to vary it: --hint latency --hint throughput. --device all is each device.
    Several models or shapes also get their accuracy, or without --data, their agreement.
    """
    command = Command.take_from(given)
    with command.working(given, model):
        runs = pk.sweep([model, *more], progress=True, **keywords_from(given))
    return command.finish(runs, if_none_measured(runs, "No row could be measured."))


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--model", default="detr-resnet-50", show_default=True, help="As for bench.")
@click.option("--out", metavar="FILE", help="The annotated video, such as out.mp4.")
@click.option("--out-height", type=int, help="Scale the annotated video to this height.")
@click.option("--detections", metavar="FILE", help="One line of JSON for each frame.")
@box_options
@click.option(
    "--live/--no-live", default=None, help="Keep only the newest frame. Default: for cameras."
)
@click.option("--preview", metavar="FILE", help="A .jpg that is kept showing the latest frames.")
@config_options()
@_wait_option
@video_options
@task_options
@click.option("--seconds", type=float, help="Take only this much of each source.")
@click.option("--max-frames", type=int, help="Take only this many frames of each source.")
@click.option("--model-only/--no-model-only", default=None, help="Then time the model alone.")
@monitor_option
@scheduler_option
@result_options
def video(sources: tuple[str, ...], model: str, **given: Any) -> int:
    """Run a model on videos or cameras.

    A SOURCE is a video, an address, a webcam's number, an image or a folder of images. Default: the
    sample clip. Several share one compiled model, and --out F.mp4 gives F-0.mp4, F-1.mp4 and so on.

    For one folder of videos, --out and --detections are folders, finished videos are not done
    again, and --scheduler shares the rest out.
    """
    command = Command.take_from(given)
    listed = list(sources) or [str(pk.SAMPLE_VIDEO)]
    if len(listed) == 1 and _holds_videos(listed[0]):
        return _folder(listed[0], model, command, given)
    return _sources(listed, model, command, given)


def _holds_videos(path: str) -> bool:
    from perfkit.engine import storage
    from perfkit.engine.sources import videos_in

    try:
        return os.path.isdir(path) and bool(videos_in(storage.absolute(path)))
    except OSError:  # `run_folder` says what is wrong with it.
        return True


def _folder(folder: str, model: str, command: Command, given: dict[str, Any]) -> int:
    unfit = {"save": command.save, **{name: given.pop(name) for name in _NOT_FOR_FOLDERS}}
    if names := [name for name, value in unfit.items() if value]:
        raise ConfigError(f"--{names[0].replace('_', '-')} does not apply to a folder of videos.")
    with command.working({}):
        keywords = keywords_from(given)
        result = pk.run_folder(
            folder, model, overwrite=command.overwrite, progress=True, **keywords
        )
    failure = f"{len(result.failed)} video(s) failed. Fix them, and run this again."
    return command.finish(result, failure if result.failed else None)


def _sources(listed: list[str], model: str, command: Command, given: dict[str, Any]) -> int:
    if given.pop("client"):
        raise ConfigError("--scheduler shares out a folder of videos. Name the folder.")
    # Several sources write to numbered names, which run_video checks.
    files = given | ({"out": None} if len(listed) > 1 else {})
    preview = given.pop("preview")
    with command.working(files, model, listed), _showing(preview) as progress:
        run = pk.run_video(
            listed if len(listed) > 1 else listed[0],
            model,
            overwrite=command.overwrite,
            progress=progress,
            show=bool(preview),
            **keywords_from(given),
        )
    code = command.finish(run)
    for path in filter(None, (*run.video.outs, run.video.detections) if run.video else ()):
        click.echo(f"Wrote {path}", err=True)
    return code


@contextlib.contextmanager
def _showing(preview: str | None) -> Iterator[Any]:
    from perfkit.engine import storage
    from perfkit.progress import Progress, progress_listener

    if preview and not preview.lower().endswith((".jpg", ".jpeg")):
        raise ConfigError(f"--preview is {preview}; expected a name that ends in .jpg.")
    with progress_listener(True) as bar:

        def on_progress(update: Progress) -> None:
            bar(update)
            if preview and update.jpeg:
                target = storage.absolute(preview)
                # On Windows, a viewer that has the file open makes one update fail.
                with contextlib.suppress(FileError), storage.writing(target) as draft:
                    draft.write_bytes(update.jpeg)

        yield on_progress


@click.command()
@click.argument("model")
@click.argument("video", required=False)
@click.option("--cameras", type=int, help="Ask only whether this many fit.")
@click.option("--fps", type=float, help="Of each camera. Default: the video's own.")
@click.option("--max-age-ms", type=float, help="A limit on the p99 age. Default: 200.")
@click.option("--max-drop-rate", metavar="1%", help="Of all frames. Default: 1%.")
@click.option("--max-cameras", type=int, help="Try no more than this. Default: 128.")
@click.option("--seconds", type=float, help="Of each trial. Default: 5.")
@config_options()
@_wait_option
@video_options
@task_options
@report_option
@result_options
def capacity(model: str, **given: Any) -> int:
    """Find how many cameras like VIDEO this machine keeps up with."""
    command = Command.take_from(given)
    given["max_drop_rate"] = share("--max-drop-rate", given["max_drop_rate"])
    with command.working(given, model):
        result = pk.capacity(model, progress=True, **keywords_from(given))
    return command.finish(result)


COMMANDS = (bench, sweep, video, capacity)
