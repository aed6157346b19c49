"""`run_folder`: every video of a folder, here or shared out among a cluster's workers."""

import contextlib
import json
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from perfkit import artifacts, runtimes
from perfkit.bench import quantize, second_model
from perfkit.bench.workload import check_has_a_second
from perfkit.cluster.client import connected
from perfkit.config import RESULT_FIELDS, Config, check_count, check_seconds
from perfkit.engine import storage
from perfkit.engine.errors import (
    ConfigError,
    FileError,
    PerfkitError,
    VideoError,
    short_message,
    warn,
)
from perfkit.engine.sources import VIDEO_SUFFIXES, passed_over, videos_in
from perfkit.engine.tables import Table, number, some_of
from perfkit.engine.task import NMS_SETTINGS
from perfkit.engine.tensors import MAX_SIDE
from perfkit.folder import checkpoint, process_video
from perfkit.folder.checkpoint import Item
from perfkit.folder.dask_scheduler import FolderScheduler
from perfkit.footage import fingerprint
from perfkit.ipython import stoppable
from perfkit.models.catalog import DETECTOR
from perfkit.models.inputs import frame_size
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.progress import Listener, Progress, progress_listener
from perfkit.results.page import Reportable, UntilCtrlC
from perfkit.settings import Settings, lists_settings
from perfkit.tasks.registry import KINDS

if TYPE_CHECKING:
    import pandas as pd

MAX_SHOWN = 40

MAX_CALIBRATION_VIDEOS = 8


@dataclass(frozen=True)
class FileResult:
    """What became of one video of a folder.

    Attributes:
        name: Its file name.
        status: `done`, `failed` or `waiting`.
        earlier: Whether an earlier call did it.
        frames: The frames processed.
        fps: Their end-to-end speed.
        machine: The machine of a cluster that did it.
        out: The annotated video.
        detections: The JSON Lines file.
        error: Why it failed.
        notes: Warnings about it.

    Example:
        >>> pk.run_folder(".", "model.xml", detections="found", max_frames=5).files[0].frames
        5
    """

    name: str
    status: str
    earlier: bool = False
    frames: int | None = None
    fps: float | None = None
    machine: str | None = None
    out: str | None = None
    detections: str | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class FolderRun(Reportable):
    """A folder of videos, as `run_folder` returns it.

    Attributes:
        files: A `FileResult` for each video.
        failed: The names of those that failed.
        frames: The frames that this call processed.
        seconds: The time of this call, with its compiling and sending.
        fps: Those frames over those seconds.
        status: `ok` or `interrupted`.
        passed_over: The names of the files that were not taken for videos.

    Example:
        >>> pk.run_folder(".", "model.xml", detections="found").failed
        []
    """

    model: str
    files: tuple[FileResult, ...]
    seconds: float
    status: str = "ok"
    passed_over: tuple[str, ...] = ()

    _heading = "A folder of videos"
    _if_stopped = "Stopped early. Run it again to go on."

    @property
    def frames(self) -> int:
        return sum(file.frames or 0 for file in self.files if not file.earlier)

    @property
    def fps(self) -> float | None:
        return self.frames / self.seconds if self.frames else None

    @property
    def failed(self) -> list[str]:
        return [file.name for file in self.files if file.error]

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        figures = {"frames": self.frames, "fps": self.fps, "failed": self.failed}
        return {**vars(self), **figures, "files": [dict(vars(file)) for file in self.files]}

    def to_frame(self) -> "pd.DataFrame":
        """One row for each video."""
        import pandas as pd

        return pd.DataFrame(map(vars, self.files))

    @property
    def _verdict(self) -> str:
        return ", ".join(f"{n} {status}" for status, n in Counter(map(_said, self.files)).items())

    def _facts(self) -> dict[str, str]:
        machines = dict.fromkeys(file.machine or "this one" for file in self.files)
        return {"Model": self.model, "Machine": ", ".join(machines)}

    def _tables(self) -> list[Table]:
        title = f"{self.model}: {self._verdict}"
        rows = [
            (f.name, _said(f), f.frames, f.fps, (f.machine or "here") if f.frames else None)
            for f in self.files
        ]
        notes = [f"{f.name}: {f.error}" for f in self.files if f.error]
        notes += dict.fromkeys(note for file in self.files for note in file.notes)
        if self.passed_over:
            notes.append(_passed_over_note(self.passed_over))
        if self.fps:
            notes.append(
                f"{self.frames:,} frames in {number(self.seconds, 's')}: {number(self.fps)} FPS in "
                "all, with compiling and sending."
            )
        notes += self._stop_notes
        header = ("Video", "Status", "Frames", "FPS", "Machine")
        if len(rows) <= MAX_SHOWN:
            return [Table(title, rows, header, notes)]
        return [Table(title, notes=notes), Table("Every video", rows, header, folded=True)]


def _passed_over_note(names: tuple[str, ...]) -> str:
    return f"Passed over, since their endings are not those of videos: {some_of(names)}."


def _said(file: FileResult) -> str:
    return file.status + (" earlier" if file.earlier else "")


@stoppable
@lists_settings
def run_folder(
    folder: storage.PathLike,
    model: ModelLike = DETECTOR,
    *,
    out: storage.PathLike | None = None,
    detections: storage.PathLike | None = None,
    out_height: int | None = None,
    overwrite: bool = False,
    client: Any = None,
    config: Config | None = None,
    seconds: float | None = None,
    max_frames: int | None = None,
    progress: bool | Listener = False,
    **settings: Unpack[Settings],
) -> FolderRun:
    """Run a model on each video in a folder.

    A video that is finished is not done again, so the same call goes on after a stop. One that
    fails says why, and the rest go on.

    Args:
        folder: The folder of videos.
        model: A `Model`, or anything that `load_model` takes.
        out: A folder for the annotated videos.
        detections: A folder for the JSON Lines files.
        out_height: The height of the annotated videos. By default the source's.
        overwrite: Replace outputs that this call did not make.
        client: A Dask client or a scheduler's address, to share the videos out among its workers.
        config: Settings as one `Config`. Keywords override it.
        seconds: Take only this much of each video.
        max_frames: Take only this many frames of each video.
        progress: `True` for a progress bar, or a function that is given each `Progress`.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        A `FolderRun`, with a result for each of its `files`.

    Example:
        >>> done = pk.run_folder(".", "model.xml", detections="found")
        >>> [(file.name, file.status) for file in done.files]
        [('video.mp4', 'done')]
    """
    limits = {
        "out_height": check_count("out_height", out_height, MAX_SIDE),
        "seconds": check_seconds("seconds", seconds),
        "max_frames": check_count("max_frames", max_frames),
    }
    items = _items(folder, {"out": out, "detections": detections})
    others = passed_over(storage.absolute(folder), VIDEO_SUFFIXES)
    if others:
        warn(_passed_over_note(others))
    loaded, asked = load_with_config(model, config, settings)
    check_has_a_second(loaded, asked)
    recipe = _recipe(loaded, asked, limits)
    results: dict[Path, FileResult] = {}
    keys: dict[Path, str] = {}  # Taken first, so that a video that grows meanwhile is not finished.
    until_stopped, began = UntilCtrlC(), time.perf_counter()
    with contextlib.ExitStack() as stack:
        drafts = stack.enter_context(
            checkpoint.holding(t.parent for t in items[0].targets.values())
        )
        for item in items:
            try:
                keys[item.video] = fingerprint(item.video, recipe)
            except VideoError as error:
                results[item.video] = _failed(item, error)
            else:
                if figures := _done_before(item, keys[item.video], overwrite):
                    results[item.video] = _result(item, "done", earlier=True, **figures)
        left = [item for item in items if item.video not in results]
        on_progress = stack.enter_context(progress_listener(progress))
        if left and asked.precision == "int8" and not loaded.quantized:
            loaded = _int8(loaded, asked, items, drafts.parent, on_progress)
        if left and loaded.then and asked.then_precision == "int8" and not loaded.then.quantized:
            first = loaded.fixed(asked.replace(batch=None), frame_size(items[0].video))
            second = second_model.settled(first, asked, list, items[0].video, on_progress)
            loaded = loaded._followed_by(second)
        work = (left, loaded, drafts, {"config": asked, "job": drafts.name, **limits})
        if client is not None and left:
            answers = FolderScheduler(*work, stack.enter_context(connected(client))).answers()
        else:
            answers = process_video.here(*work)
        stack.callback(answers.close)
        with until_stopped:
            on_progress(Progress("Videos", len(results), len(items)))
            for finished in answers:
                if finished:
                    item, answer = finished
                    results[item.video] = _kept(item, answer, keys[item.video], drafts, overwrite)
                on_progress(Progress("Videos", len(results), len(items)))
    files = tuple(results.get(item.video) or _result(item, "waiting") for item in items)
    return FolderRun(loaded.name, files, time.perf_counter() - began, until_stopped.status, others)


def _items(folder: storage.PathLike, asked: dict[str, storage.PathLike | None]) -> list[Item]:
    folders = {kind: storage.absolute(path) for kind, path in asked.items() if path is not None}
    try:
        videos = videos_in(source := storage.absolute(folder))
    except OSError as error:
        raise VideoError(
            f"Cannot read the folder {folder}: {short_message(error)}. Check the path."
        ) from error
    if not videos:
        raise VideoError(f"The folder {folder} holds no videos ({' '.join(VIDEO_SUFFIXES)}).")
    if not folders:
        raise ConfigError("Nothing would be kept. Name a folder with out, detections, or both.")
    for kind, path in folders.items():
        if path.is_file() or path.suffix.lower() in (".jsonl", *VIDEO_SUFFIXES):
            raise FileError(f"For a folder of videos, {kind} is a folder too; got {path.name}.")
    if "out" in folders and folders["out"].resolve() == source.resolve():
        raise FileError(f"The annotated videos cannot go into {folder} itself. Choose another.")
    items = [Item.of(video, folders) for video in videos]
    names: dict[str, Path] = {}
    for item in items:
        name = next(iter(item.targets.values())).name.casefold()
        if (other := names.setdefault(name, item.video)) != item.video:
            raise FileError(
                f"{other.name} and {item.video.name} would share an output. Rename one."
            )
    return items


def _recipe(model: Model, config: Config, limits: dict[str, Any]) -> str:
    """The settings that change the outputs. Devices, hints and streams only change the speed."""
    task = model.fixed(config, (64, 64)).require_task()
    recipe = {"model": model.hash, "size": model._image.dims[1:], "task": task.name, **limits}
    recipe |= {name: getattr(task, name) for name in ("color", "resize", "labels", "threshold")}
    recipe |= {n: np.atleast_1d(getattr(task, n)).astype(float).tolist() for n in ("mean", "scale")}
    recipe |= {name: value for name, value in model._task_settings.items() if name in NMS_SETTINGS}
    if type(task) not in KINDS.values():  # One of the caller's own. Its code cannot be seen.
        own = {name: getattr(task, name) for name in dir(task) if not name.startswith("_")}
        recipe["own"] = {k: v for k, v in own.items() if isinstance(v, str | int | float)}
    recipe |= {name: getattr(config, name) for name in RESULT_FIELDS if getattr(config, name)}
    if callable(config.track):
        recipe["track"] = getattr(config.track, "__qualname__", "your own")
    if model.then:
        recipe["then"] = _recipe(model.then, config._of_second(), {})
    return json.dumps(
        recipe | {"shape": config.shape, "precision": config.precision}, sort_keys=True
    )


def _int8(
    model: Model, config: Config, items: list[Item], hidden: Path, on_progress: Listener
) -> Model:
    """One INT8 model for every video. It stays beside the outputs, for videos that come later."""
    runtimes.adapter(config.runtime).check(config)
    sizes = {}
    for item in items[:: -(-len(items) // MAX_CALIBRATION_VIDEOS)]:
        with contextlib.suppress(VideoError):  # It is reported when it is processed.
            sizes[item.video] = frame_size(item.video)
    if not sizes:
        raise VideoError("None of the videos that were chosen to calibrate INT8 on can be read.")
    fixed = model.fixed(config.replace(batch=None), next(iter(sizes.values())))
    key = model.hash, model.inputs, config.shape, repr(fixed.task)
    with artifacts.locked(hidden / "int8", key) as folder:
        if not artifacts.is_whole(folder):
            made = quantize.int8(fixed, quantize.Calibration(list(sizes)), on_progress, config)
            artifacts.remove(folder)
            shutil.copytree(made.path.parent, folder)
            (folder / "note.txt").write_text(made.notes[-1], encoding="utf-8")
            artifacts.seal(folder)
    return quantize.stored_at(model, folder / "model.xml", (folder / "note.txt").read_text("utf-8"))


def _done_before(item: Item, key: str, overwrite: bool) -> dict[str, Any] | None:
    """The video's figures if it is finished. Any other output in its place is refused."""
    noted = [checkpoint.figures_of(target, key) for target in item.targets.values()]
    for target, figures in zip(item.targets.values(), noted, strict=True):
        if not figures and target.exists():
            if not overwrite:
                raise FileError(
                    f"{target} exists, and was not made from {item.video.name} as it is now with "
                    "these settings. Choose another folder, or pass --overwrite (overwrite=True)."
                )
            storage.check_output(target, overwrite, [item.video])
    return noted[0] if all(noted) else None


def _failed(item: Item, error: PerfkitError) -> FileResult:
    warn(f"{item.video.name} failed, and the rest go on: {error}")
    return _result(item, "failed", error=str(error))


def _kept(
    item: Item, answer: process_video.Answer, key: str, drafts: Path, overwrite: bool
) -> FileResult:
    if isinstance(answer, PerfkitError):
        return _failed(item, answer)
    figures, kept = {name: answer.get(name) for name in checkpoint.FIGURES}, {}
    for kind, file in answer["files"].items():
        if not isinstance(file, str):
            with storage.writing(drafts / kind) as draft:
                draft.write_bytes(file)
        made, target = drafts / (file if isinstance(file, str) else kind), item.targets[kind]
        ours = overwrite or bool(checkpoint.figures_of(target, key))
        kept[kind] = checkpoint.commit(made, target, key, figures, ours)
    return _result(Item(item.video, kept), "done", **figures)


def _result(item: Item, status: str, **known: Any) -> FileResult:
    paths = {kind: str(path) for kind, path in item.targets.items() if status == "done"}
    return FileResult(item.video.name, status, **paths, **known)  # type: ignore[arg-type]
