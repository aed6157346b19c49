"""`evaluate`, `tune`, `export`, `diagnose`, `compare` and `versions`."""

import dataclasses
import json
import shlex
from typing import Any

import click

import perfkit as pk
from perfkit.cli.command import (
    Command,
    box_options,
    config_options,
    data_option,
    if_none_measured,
    json_option,
    keywords_from,
    overwrite_option,
    report_option,
    result_options,
    share,
    show,
    stdout_kept_clean,
    task_options,
    video_options,
)
from perfkit.engine.errors import PerfkitError


@click.command()
@click.argument("model")
@click.argument("footage", required=False, metavar="[VIDEO]")
@click.option("--video", help="Footage to calibrate and check on. Default: the sample clip.")
@click.option("--goal", help="latency, throughput (the default) or end-to-end.")
@click.option("--max-latency-ms", type=float, help="A limit on a request's p99.")
@click.option("--budget", type=float, metavar="SECONDS", help="Of measuring. Default: 60.")
@click.option("--min-agreement", type=float, help="With f32. Default: 0.95, or 35 dB for images.")
@click.option("--approximate", is_flag=True, help="Also search size, stride and adaptivity.")
@click.option(
    "--annotate/--no-annotate", default=None, help="End to end, write a video. Default: yes."
)
@box_options
@video_options
@data_option
@click.option("--max-drop", type=float, help="With --data: of mAP or top-1. Default: 0.01.")
@config_options(multiple=True)
@task_options
@click.option("--out", metavar="FILE", help="Save the winner's model, such as fast.xml.")
@click.option("--best", metavar="FILE", help="Save the winner's settings, for --config.")
@click.option("--code", metavar="FILE", help="Write a plain OpenVINO program for the winner.")
@result_options
def tune(model: str, out: str | None, best: str | None, code: str | None, **given: Any) -> int:
    """Search for the fastest configuration that agrees with f32.

    An option given once is held. Repeat it to limit the search to those values.
    """
    command = Command.take_from(given)
    given["video"] = given.pop("footage") or given["video"]
    if out and not out.endswith(".xml"):
        raise PerfkitError(f"Cannot save IR as {out}: expected a name that ends in .xml.")
    files = {"out": out, "weights": out and out[:-3] + "bin", "code": code, "best": best}
    with command.working(given | files, model):
        keywords = keywords_from(given)
        if "runtime" in keywords:
            keywords["runtime"] = keywords["runtime"][-1]
        result = pk.tune(model, **keywords)
        use, failure = "", None
        if result.winner:
            result, use = _write_winner(result, command, out, best, code)
        else:
            failure = f"{result.verdict} No model or config was written."
    return command.finish(result, failure, f"{result}{use}")


def _write_winner(
    result: Any, command: Command, out: str | None, best: str | None, code: str | None
) -> tuple[Any, str]:
    """The result with its model where it was saved, and a line on how to use it."""
    from perfkit.engine import storage
    from perfkit.experiments.tune.evaluator import kept
    from perfkit.results.run_tables import options_of

    if path := command.write(
        lambda at, replace: result.model._alone().save(at, False, replace), out
    ):
        result = dataclasses.replace(result, model=result.model._stored_at(path))
    text = json.dumps(result.best.to_dict(), indent=2) + "\n"
    best = command.write(lambda at, replace: storage.write_text(at, text, replace), best)
    command.write(lambda at, replace: storage.write_text(at, result.code(), replace), code)
    settings = ["--config", str(best)] if best else options_of(result.best)
    if second := result.model.then:
        settings += ["--then", str(kept(second).path)]
    words = shlex.join(["--model", str(result.model.path), *settings])
    return result, f"\n\nTo use it: perfkit video VIDEO {words}"


@click.command()
@click.argument("subject")
@click.argument("video", required=False)
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option("--python", metavar="PATH", help="Run a script in this interpreter or environment.")
@click.option("--cause", "causes", multiple=True, help="Check only this. May be repeated.")
@config_options()
@click.option("--shapes", multiple=True, help="Once for each shape that the model will meet.")
@video_options
@task_options
@click.option(
    "--seconds", type=float, help="The main run's length. Default: 8, or all of a script."
)
@report_option
@overwrite_option
@json_option
def diagnose(subject: str, **given: Any) -> int:
    """Find out why it is slow.

    SUBJECT is a script, script.py:function, a model, a saved run, a log, or a .csv of
    frame,stage,start_s,end_s. A script's own arguments go after --.
    """
    from perfkit.experiments.diagnose.script.launch import script_of

    command = Command.take_from(given)
    if script_of(subject) and given["video"] is not None:
        given["args"] = (given.pop("video"), *given["args"])
    with command.working(given, sources=[subject, *given["args"]]):
        result = pk.diagnose(subject, progress=True, **keywords_from(given))
    if script_of(subject):
        click.echo(err=True)  # The script's last line may have no end.
    failed = result.status in ("error", "crashed")
    return command.finish(result, "The script did not finish." if failed else None)


@click.command()
@click.argument("a")
@click.argument("b")
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option("--python", metavar="PATH", help="Run scripts in this interpreter or environment.")
@click.option(
    "--fail-if-slower",
    metavar="10%",
    help="Exit 1 if B is surely slower, and its measured loss of FPS is this much or more. "
    "That the loss is so large need not be sure.",
)
@click.option("--noise", metavar="25%", help="The drift to allow between runs made apart.")
@data_option
@config_options()
@task_options
@click.option(
    "--seconds", type=float, help="For models, the time in all; for scripts, of a run. Default: 12."
)
@report_option
@overwrite_option
@json_option
def compare(a: str, b: str, fail_if_slower: str | None, **given: Any) -> int:
    """Is B faster than A, and what differs?

    Each is a saved run, a log, or a folder of saved runs of one thing. Or give two models, to
    measure now in interleaved rounds. Or give two scripts, with their arguments after --: each is
    then run 5 to 11 times, with all that it writes or sends.
    """
    command = Command.take_from(given)
    loss = share("--fail-if-slower", fail_if_slower)
    given["noise"] = share("--noise", given["noise"])
    with command.working(given, sources=[a, b, *given["args"]]):
        result = pk.compare(a, b, progress=True, **keywords_from(given))
    if code := command.finish(result):
        return code
    if loss is None or result.ratio > 1 - loss:
        return 0
    if result.verdict != "slower":
        click.echo(
            "warning: B looks slower, but that may be the machine. Give three runs a side.",
            err=True,
        )
    return int(result.verdict == "slower")


@click.command()
@click.argument("subject")
@click.argument("specs", nargs=-1, required=True)
@click.option("--blame", is_flag=True, help="For a good and a bad one: find the package.")
@config_options()
@click.option("--seconds", type=float, help="The measuring for each. Default: 6.")
@click.option("--timeout", type=float, help="Seconds to wait for an answer. Default: 120.")
@report_option
@result_options
def versions(subject: str, specs: tuple[str, ...], **given: Any) -> int:
    """Measure a model, or script.py:function, in several environments.

    Each of SPECS is requirements such as "openvino==2025.4.1 numpy<2", a requirements file, or the
    path of a Python interpreter.
    """
    command = Command.take_from(given)
    with command.working(given, subject):
        result = pk.versions(subject, specs, progress=True, **keywords_from(given))
    failure = if_none_measured(result.runs, "No environment could be measured.")
    return command.finish(result, failure)


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--max-images", type=int, help="Take only this many, from all over the data.")
@click.option("--threshold", type=float, help="For the gallery of mistakes; mAP takes every score.")
@config_options()
@task_options
@report_option
@overwrite_option
@json_option
def evaluate(model: str, data: str, **given: Any) -> int:
    """Measure how much a model gets right: mAP, or top-1 and top-5.

    DATA is COCO JSON, a YOLO data.yaml, or a folder with a folder of images for each class.
    """
    command = Command.take_from(given)
    with command.working(given, model, [data]):
        result = pk.evaluate(model, data, progress=True, **keywords_from(given))
    return command.finish(result)


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--video", help="Typical footage, to calibrate INT8 and check the model on.")
@config_options()
@video_options
@task_options
@box_options
@overwrite_option
@json_option
def export(model: str, out: str, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Write a program that runs the model over video, and needs no perfkit."""
    with stdout_kept_clean():
        folder = pk.export(model, out, overwrite=overwrite, **keywords_from(given))
    app = folder / "app.py"
    text = f"Wrote {folder}\nTo run it: python {shlex.quote(str(app))} VIDEO --out annotated.mp4"
    show(as_json, {"out": str(folder), "app": str(app)}, text)


COMMANDS = (evaluate, tune, export, diagnose, compare, versions)
