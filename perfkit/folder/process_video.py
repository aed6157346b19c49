"""Processing one video of a folder. It may run on any machine, and more than once."""

import contextlib
import secrets
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from perfkit.cluster import agent, file_transfer
from perfkit.cluster.file_transfer import FilesMissing
from perfkit.engine.errors import PerfkitError
from perfkit.folder.checkpoint import SUFFIXES, Item
from perfkit.models.model import Model
from perfkit.video.run_video import run_video
from perfkit.worker import Worker

# The figures, with `files`: each output's bytes, or its place among the drafts. Or the error.
Answer = dict[str, Any] | PerfkitError
Answers = Generator[tuple[Item, Answer] | None, None, None]  # `None` while nothing is finished.


def annotate(
    model: Model, video: str, drafts: str, kinds: list[str], keywords: dict[str, Any]
) -> dict[str, Any]:
    """Process one video. Each attempt has a folder of its own, so that two never mix."""
    attempt = Path(drafts, secrets.token_hex(8))
    attempt.mkdir()
    with contextlib.suppress(OSError):  # The caller, who empties it, may be another user.
        attempt.chmod(0o777)
    files = {kind: f"{attempt.name}/{kind}{SUFFIXES[kind]}" for kind in kinds}
    paths: dict[str, Any] = {kind: Path(drafts, name) for kind, name in files.items()}
    run = run_video(video, model, live=False, model_only=False, **paths, **keywords)
    return {"frames": run.frames, "fps": run.fps, "notes": run.notes, "files": files}


def here(items: Sequence[Item], model: Model, drafts: Path, keywords: dict[str, Any]) -> Answers:
    with Worker() as worker:
        for item in items:
            arguments = (model, str(item.video), str(drafts), list(item.targets), keywords)
            try:
                answer = worker.call(annotate, *arguments)
            except PerfkitError as error:
                answer = error
            yield item, answer


def in_a_worker(
    job: str, ref: Any, video: str | tuple[str, bytes], drafts: str, *rest: Any
) -> tuple[str, Answer]:
    """The worker's address and its answer. `video` is a shared path, or a name and the bytes."""
    from distributed import get_worker

    worker = get_worker()
    # Dask clears this folder even after the worker was killed.
    with tempfile.TemporaryDirectory(dir=worker.local_directory) as folder:
        if isinstance(video, tuple):
            path, drafts = Path(folder, video[0]), folder
            path.write_bytes(video[1])
        elif agent.sees(drafts, {}):
            path = Path(video)
        else:
            return worker.address, FilesMissing("It cannot see the folders that the others can.")
        answer = agent.call(
            job, file_transfer.unpacked, (annotate, ref, str(path), drafts, *rest), {}
        )
        if isinstance(answer, dict) and isinstance(video, tuple):
            answer["files"] = {k: Path(folder, n).read_bytes() for k, n in answer["files"].items()}
        return worker.address, answer
