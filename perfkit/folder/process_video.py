"""Processing a folder's videos in a worker process, which compiles the model once for them all.

A video may be processed on any machine, and more than once.
"""

import contextlib
import copy
import secrets
import statistics
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from perfkit.cluster import agent, file_transfer
from perfkit.cluster.file_transfer import FilesMissing
from perfkit.config import Config
from perfkit.engine.errors import PerfkitError, VideoError
from perfkit.engine.pipeline import Pipeline
from perfkit.engine.predictor import BATCH_WAIT_S
from perfkit.engine.writers import Writers
from perfkit.folder.checkpoint import SUFFIXES, Item
from perfkit.machine import cpu
from perfkit.models.model import Model
from perfkit.progress import ignore_progress
from perfkit.video.launch import Launch, entered, launch, pipeline_of, settled
from perfkit.video.sink import Sink
from perfkit.worker import Worker

# The figures, with `files`: each output's bytes, or its place among the drafts. Or the error.
Answer = dict[str, Any] | PerfkitError
Answers = Generator[tuple[Item, Answer] | None, None, None]  # `None` while nothing is finished.

MAX_AT_ONCE = 32
MAX_SIZES = 4
PACE_S = 0.25

# These live in the worker process.
_lock = threading.Lock()
_launches: dict[tuple[str, object], tuple[Launch, contextlib.ExitStack]] = {}
_users: Counter[object] = Counter()
_threads = futures.ThreadPoolExecutor(MAX_AT_ONCE)
_futures: dict[str, "futures.Future[dict[str, Any]]"] = {}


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
    config = keywords["config"]
    pipeline = pipeline_of(video, config, False, keywords["max_frames"], keywords["seconds"])
    with pipeline, _shared(pipeline, model, config, keywords["job"]) as launched:
        height = keywords["out_height"]
        writers = Writers(pipeline, paths.get("out"), paths.get("detections"), height=height)
        sink = Sink(pipeline, launched, writers, show=False)
        sink.plan.task = copy.deepcopy(sink.plan.task)  # It may keep a state, as of a count.
        sink.run(ignore_progress)
        with _lock:
            run = launched.compiled.run([*pipeline.notes, *sink.plan.notes])
    return {
        "frames": pipeline.frames,
        "fps": sink.progress().fps,
        "notes": run.notes,
        "files": files,
    }


@contextlib.contextmanager
def _shared(pipeline: Pipeline, model: Model, config: Config, job: str) -> Iterator[Launch]:
    """The job's compiled model. One that follows the frames' size is compiled for each."""
    key = job, model._input_size(config, pipeline.firsts[0]._size(config.region))
    with _lock:
        for other, (launched, stack) in list(_launches.items()):
            failed = any(predictor.error for predictor in launched.predictors)
            stale = failed or other[0] != job or len(_launches) > MAX_SIZES
            if stale and not _users[other]:
                del _launches[other]
                stack.close()
        if key not in _launches:
            launched = launch(
                pipeline, settled(pipeline, model, config), config, 1e3 * BATCH_WAIT_S
            )
            stack = contextlib.ExitStack()
            for session in launched.sessions:
                stack.enter_context(session).check_cache()
            stack.enter_context(entered(launched.predictors))
            _launches[key] = launched, stack
        _users[key] += 1
    try:
        yield _launches[key][0]
    finally:
        with _lock:
            _users[key] -= 1


def here(items: Sequence[Item], model: Model, drafts: Path, keywords: dict[str, Any]) -> Answers:
    """On this machine. A video that fails beside others may not be to blame, so is tried alone."""
    waiting, pace = deque(items), _Pace()
    running: dict[str, Item] = {}
    crowded, suspects = set[str](), set[str]()
    with Worker() as worker:
        while waiting or running:
            try:
                while waiting and len(running) < pace.at_once:
                    video = str(waiting[0].video)
                    if running and suspects & {video, *running}:
                        break
                    running[video] = waiting.popleft()
                    crowded.update(running if len(running) > 1 else ())
                    kinds = list(running[video].targets)
                    worker.call(_start, model, video, str(drafts), kinds, keywords)
                finished, has_room, cpu_s = worker.call(_poll, list(running))
                pace.add(has_room, cpu_s)
                answers = {video: worker.call(_answer, video) for video in finished}
            except PerfkitError as error:  # The worker is lost, with all that it was doing.
                worker.close()
                answers = dict.fromkeys(running, error)
            for video, answer in answers.items():
                item = running.pop(video)
                if isinstance(answer, dict | VideoError) or video not in crowded - suspects:
                    yield item, answer
                else:
                    suspects.add(video)
                    waiting.appendleft(item)


class _Pace:
    """One more video runs at a time whenever both the device and the cores have had room."""

    def __init__(self) -> None:
        self.at_once = 1
        self._samples: list[tuple[float, float, bool]] = []

    def add(self, has_room: bool | None, cpu_s: float) -> None:
        if has_room is None:  # It is still compiling.
            return
        self._samples.append((time.monotonic(), cpu_s, has_room))
        times, cpu_times, rooms = zip(*self._samples, strict=True)
        elapsed = times[-1] - times[0]
        if elapsed >= PACE_S:
            busy = (cpu_times[-1] - cpu_times[0]) / elapsed / cpu.usable_cores()
            if statistics.mean(rooms) > 0.25 and busy < 0.8:
                self.at_once = min(MAX_AT_ONCE, self.at_once + 1 + self.at_once // 2)
            self._samples = []


def _start(model: Model, video: str, *rest: Any) -> None:
    _futures[video] = _threads.submit(annotate, model, video, *rest)


def _poll(videos: list[str]) -> tuple[list[str], bool | None, float]:
    """Those that have finished, whether the device has room, and this process's CPU time."""
    if not _futures.keys() >= set(videos):
        raise PerfkitError("The worker process crashed.")
    futures.wait(_futures.values(), 0.02, futures.FIRST_COMPLETED)
    rooms = [p.has_room for launched, _ in list(_launches.values()) for p in launched.predictors]
    finished = [video for video in videos if _futures[video].done()]
    return finished, all(rooms) if rooms else None, time.process_time()


def _answer(video: str) -> Answer:
    try:
        return _futures.pop(video).result()
    except PerfkitError as error:
        return error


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
