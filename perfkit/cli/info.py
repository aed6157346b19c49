"""`devices`, `models`, `convert`, `import` and `report`."""

from typing import Any

import click

import perfkit as pk
from perfkit.cli.command import (
    Command,
    if_none_measured,
    json_option,
    keywords_from,
    options_for,
    overwrite_option,
    result_options,
    show,
    stdout_kept_clean,
    task_options,
)
from perfkit.engine.errors import PerfkitError
from perfkit.engine.tables import Table


@click.command()
@click.option("--all", "everything", is_flag=True, help="Show every property.")
@click.option("--runtime", default="openvino", help="Another runtime's devices, or all.")
@json_option
def devices(everything: bool, runtime: str, as_json: bool) -> None:
    """List the devices, and say why a GPU or NPU is missing."""
    with stdout_kept_clean():
        found = pk.devices(runtime)
    tables = [*found._tables(), *(table for device in found for table in device._tables())]
    text = "\n\n".join(table.to_text() for table in tables if everything or not table.folded)
    show(as_json, found.summary(), text)


@click.command()
@click.argument("model", required=False)
@options_for("shape", "batch")
@task_options
@json_option
def models(model: str | None, as_json: bool, **given: Any) -> None:
    """List the catalog, or show one model's inputs, outputs, size and task."""
    if model is not None:
        with stdout_kept_clean():
            loaded = pk.load_model(model, **keywords_from(given))
        return show(as_json, loaded.summary(), f"{loaded}{_own_task(loaded)}")
    from perfkit.models.catalog import CATALOG

    rows = [(name, entry.task, entry.credit) for name, entry in CATALOG.items()]
    data = {"models": [dict(zip(("name", "task", "credit"), row, strict=True)) for row in rows]}
    return show(as_json, data, Table("Catalog", rows, ("Name", "Task", "Credit")).to_text())


def _own_task(model: Any) -> str:
    """The example of a task of one's own, if that is what the model needs."""
    try:
        model.require_task()
    except PerfkitError as error:
        return "".join(str(error).partition("\n")[1:])
    return ""


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="FILE", help="Such as model.xml.")
@click.option("--fp16/--no-fp16", default=True, help="Halve the weights. Default: yes.")
@options_for("shape", "batch")
@task_options
@overwrite_option
@json_option
def convert(model: str, out: str, fp16: bool, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Save a model as OpenVINO IR."""
    with stdout_kept_clean():
        path = pk.load_model(model, **keywords_from(given)).save(out, fp16, overwrite)
        saved = pk.load_model(path)
    show(as_json, saved.summary(), saved)


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help="Such as report.html.")
@click.option("--title", help="The page's heading.")
@click.option("--intro", metavar="FILE", help="Your own words for its top, in Markdown.")
@overwrite_option
@json_option
def report(
    files: tuple[str, ...],
    out: str,
    title: str | None,
    intro: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Turn saved runs or notebooks into one page that works offline."""
    from perfkit.paths import read_text
    from perfkit.reporting.html_report import check_target

    check_target(out, overwrite, [intro] if intro else [])
    words = read_text(intro, "intro") if intro else None
    with stdout_kept_clean():
        path = pk.report(files, out, title=title, intro=words, overwrite=overwrite, progress=True)
    show(as_json, {"report": str(path)}, f"Wrote {path}")


@click.command("import")
@click.argument("log")
@result_options
def import_log(log: str, **given: Any) -> int:
    """Read a log of benchmark_app, trtexec or onnxruntime_perf_test as a run."""
    command = Command.take_from(given)
    with command.working(given, sources=[log]):
        found = pk.import_log(log)
    runs = found if isinstance(found, pk.Runs) else pk.Runs([found])
    if failure := if_none_measured(runs, f"{log} holds no result."):
        raise PerfkitError(failure)
    last = next(run for run in reversed(runs) if run.fps or run.profile).summary()
    return command.finish(found, data=last | (runs.summary() if len(runs) > 1 else {}))


COMMANDS = (devices, models, convert, import_log, report)
