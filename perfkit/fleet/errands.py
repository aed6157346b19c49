"""One video of a folder, as work that may be done anywhere, and more than once."""

import contextlib
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from perfkit.errors import PerfkitError, VideoError, gist
from perfkit.fleet import onsite, travel
from perfkit.fleet.cluster import COMEBACK_S, Cluster, ClusterError
from perfkit.fleet.ledger import SUFFIXES, Item
from perfkit.fleet.parcels import NotHere, Parcel
from perfkit.models.model import Model
from perfkit.pipeline.running import run_video
from perfkit.worker import Worker

# The figures, with `files`: each output's bytes, or its place among the drafts. Or the error.
Answer = dict[str, Any] | PerfkitError
Answers = Iterator[tuple[Item, Answer] | None]  # `None` now and then, while nothing is finished.


def annotate(
    model: Model, video: str, drafts: str, kinds: list[str], keywords: dict[str, Any]
) -> dict[str, Any]:
    """Each attempt writes into a folder of its own, so that two can never mix their frames."""
    attempt = Path(tempfile.mkdtemp(dir=drafts))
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


def on_a_cluster(
    items: Sequence[Item], model: Model, drafts: Path, keywords: dict[str, Any], cluster: Cluster
) -> Answers:
    """Dask is given a video for each worker at a time, so that a folder need not fit in memory."""
    parcels: dict[Parcel, list[Path]] = {}
    ticket, waiting = travel.pack(model, parcels), deque(items)
    flying: dict[Any, Item] = {}
    sizes = {
        str(item.video): item.video.stat().st_size for item in items[:1] if item.video.exists()
    }
    sharing: dict[str, bool] = {}
    returned: dict[Path, int] = {}
    seen = time.monotonic()
    try:
        while waiting or flying:
            if workers := cluster.workers():
                cluster.prepare(parcels, list(workers))
                seen = time.monotonic()
            elif time.monotonic() - seen > COMEBACK_S:
                raise ClusterError("Every worker has left. Start one, and run this again to go on.")
            if new := [address for address in workers if address not in sharing]:
                answers = cluster.on_each(onsite.sees, str(drafts), sizes, workers=new)
                sharing |= {address: answer is True for address, answer in answers.items()}
            while waiting and len(flying) < len(workers):
                item, shared = waiting.popleft(), all(sharing[address] for address in workers)
                try:
                    video = (
                        str(item.video) if shared else (item.video.name, item.video.read_bytes())
                    )
                except OSError as error:
                    yield item, VideoError(f"Cannot read {item.video.name}: {gist(error)}.")
                    continue
                task = (cluster.job, ticket, video, str(drafts), list(item.targets), keywords)
                flying[cluster.submit(_in_a_worker, *task)] = item
            for future in [future for future in flying if future.done()]:
                try:
                    answer = future.result(timeout=0.5)
                except TimeoutError:
                    continue  # Its worker died just after finishing, and Dask runs it again.
                except (Exception, CancelledError) as error:
                    cluster.workers()  # A lost scheduler is not this video's fault.
                    answer = ClusterError(f"Dask could not run it: {gist(error)}.")
                item = flying.pop(future)
                returned[item.video] = returned.get(item.video, 0) + 1
                if isinstance(answer, NotHere) and returned[item.video] < 4:
                    cluster.forget_deliveries()
                    waiting.appendleft(item)
                    continue
                if isinstance(answer, dict):
                    answer["machine"] = cluster.machines().get(answer["machine"], answer["machine"])
                yield item, answer
            yield None
            time.sleep(0.05)
    finally:
        with contextlib.suppress(Exception):
            cluster.client.cancel(list(flying))


def _in_a_worker(
    job: str, ticket: Any, video: str | tuple[str, bytes], drafts: str, *rest: Any
) -> Answer:
    from distributed import get_worker

    worker = get_worker()
    # Dask clears this folder even after the worker was killed.
    with tempfile.TemporaryDirectory(dir=worker.local_directory) as folder:
        if sent := not isinstance(video, str):
            path, drafts = Path(folder, video[0]), folder
            path.write_bytes(video[1])  # type: ignore[arg-type]
        elif not onsite.sees(drafts, {}):
            return NotHere("This worker cannot see the folders that the others can.")
        arguments = (annotate, ticket, str(path) if sent else video, drafts, *rest)
        answer = onsite.call(job, travel.unpacked, arguments, {})
        if isinstance(answer, dict):
            answer["machine"] = worker.ip
            for kind, name in answer["files"].items() if sent else ():
                answer["files"][kind] = Path(folder, name).read_bytes()
        return answer
