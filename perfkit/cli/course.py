"""`lab` and `demo`: where a newcomer starts."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

import perfkit as pk
from perfkit.cli.command import json_option, options_for, overwrite_option, show, stdout_kept_clean
from perfkit.ipython import was_interrupted
from perfkit.paths import PACKAGE, bundled

# Chapters of the first release that have other numbers now. Two courses in one folder would mix.
_RENUMBERED = (
    "07-tune",
    "08-first-run",
    "09-starved",
    "10-loop",
    "11-runtimes",
    "12-upgrade",
    "13-cameras",
    "14-fleet",
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[DIR] [JUPYTER OPTIONS]")
def lab(words: tuple[str, ...]) -> int:
    """Open the course in JupyterLab.

    A checkout opens its own notebooks. With DIR, or in an installed copy, the chapters that DIR
    lacks are first copied there. Other options, such as --no-browser, go to JupyterLab.
    """
    chosen = None
    if words and not words[0].startswith("-"):
        chosen, words = words[0], words[1:]
    folder, first = _course(chosen)
    command = [
        *(sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"),
        f"--LabApp.default_url=/lab/tree/{first}",
        # An uploaded model travels as one message, and the default limit is 10 MiB.
        f"--ServerApp.tornado_settings={ {'websocket_max_message_size': 2**30} }",
        f"--LabApp.extra_labextensions_path={PACKAGE / 'widgets' / 'labextension'}",
        "--TemplateExporter.filters=clean_html=perfkit.reporting.jupyter_server.clean_html",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *words,
    ]
    if os.name != "nt":
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # JupyterLab gets Ctrl-C too, and handles it.
    return subprocess.call(command)


def _course(chosen: str | None) -> tuple[Path, str]:
    """The folder to open, and the path of the first chapter in it."""
    from perfkit.engine import storage

    original = bundled("notebooks")
    chapters = sorted(original.glob("[0-9]*.ipynb"))
    installed = original.parent == PACKAGE
    folder = storage.absolute(chosen or ("perfkit-course" if installed else original))
    target = folder
    if folder != original and any((folder / f"{name}.ipynb").exists() for name in _RENUMBERED):
        target = folder / "new-course"
        click.echo(
            f"{folder} holds an earlier course, which is left as it is. Today's is in "
            f"{target.name}."
        )
    for chapter in chapters:
        if not (target / chapter.name).exists():
            with storage.writing(target / chapter.name) as draft:
                draft.write_bytes(chapter.read_bytes())
    return folder, (target / chapters[0].name).relative_to(folder).as_posix()


@click.command()
@click.option("--out", metavar="DIR", help="Default: a new folder, perfkit-demo.")
@click.option("--video", help="Your own video. Default: the sample clip.")
@click.option("--model", help="Your own model. Default: a small person detector.")
@options_for("device")
@click.option("--seconds", type=float, help="How long to measure each hint.")
@click.option("--max-frames", type=int, help="Take only this many frames.")
@overwrite_option
@json_option
def demo(
    out: str | None,
    video: str | None,
    model: str | None,
    device: str | None,
    seconds: float | None,
    max_frames: int | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Do the main job once: devices, hints, the cache, and detection on video."""
    from perfkit.engine import storage
    from perfkit.engine.sources import Source
    from perfkit.models.catalog import DETECTOR, SMALL_DETECTOR, first_at_hand

    source = pk.SAMPLE_VIDEO if video is None else video
    folder = Path(out or "perfkit-demo")
    if not out and not overwrite:
        folder = storage.unused(folder)
    names = {"video": "annotated.mp4", "detections": "detections.jsonl", "report": "report.html"}
    paths = {k: storage.check_output(folder / v, overwrite, [source]) for k, v in names.items()}
    with Source(source) as opened:
        next(opened.frames())

    def step(heading: str, work: Any) -> Any:
        click.echo(f"\n== {heading}", err=as_json)
        with stdout_kept_clean():
            result = work()
        click.echo(result, err=as_json)
        if was_interrupted(result):
            raise KeyboardInterrupt
        return result

    def load() -> Any:
        name, note = (model, None) if model else first_at_hand(SMALL_DETECTOR, DETECTOR)
        if note:
            click.echo(note, err=True)
        return pk.load_model(name)

    found = step("1 of 5: what can this machine run on?", pk.devices)
    detector = step("2 of 5: the model (downloaded once)", load)
    launches = step(
        "3 of 5: what does the compile cache save?",
        lambda: pk.compile_times(detector, device=device, hint="throughput", rounds=1),
    )
    hints = step(
        "4 of 5: latency or throughput?",
        lambda: pk.sweep(
            detector,
            device=device,
            hint=["latency", "throughput"],
            seconds=seconds or 3,
            progress=True,
        ),
    )
    run = step(
        "5 of 5: detecting objects in the video",
        lambda: pk.run_video(
            source,
            detector,
            device=device,
            out=paths["video"],
            detections=paths["detections"],
            max_frames=max_frames,
            overwrite=overwrite,
            progress=True,
        ),
    )
    pk.report(
        [run, hints, launches, found], paths["report"], title="perfkit demo", overwrite=overwrite
    )
    written = "".join(f"\n{name:<11} {path}" for name, path in paths.items())
    text = f"{written}\n\nOpen the report in a browser. For the course, run `perfkit lab`."
    show(as_json, {name: str(path) for name, path in paths.items()}, text)


COMMANDS = (lab, demo)
