"""One job on every machine of a cluster at once."""

import dataclasses
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from pathlib import Path
from typing import Any

from perfkit.cluster import agent, file_transfer
from perfkit.cluster.client import COMEBACK_S, Cluster, ClusterError, connected
from perfkit.cluster.file_transfer import FileBundle, FilesMissing
from perfkit.errors import PerfkitError, short_message
from perfkit.progress import Listener, Progress
from perfkit.results.run import Run
from perfkit.tables import numbered
from perfkit.worker import Call


def on_every_machine(
    job: Callable[[Call, Listener], list[Run]],
    to_send: Iterable[object],
    client: Any,
    on_progress: Listener,
) -> list[Run]:
    """Do `job` once for each machine, with a `Call` that runs there.

    The models and files in `to_send` are sent to the machines, and can be arguments of a call.
    """
    bundles: dict[FileBundle, list[Path]] = {}
    refs = {id(thing): file_transfer.pack(thing, bundles) for thing in to_send}
    stop, shares = threading.Event(), {}

    def on_one(host: str, name: str) -> list[Run]:
        def heard(update: Progress) -> None:
            shares[host] = update.done / (update.total or 1)

        runs = job(_Machine(cluster, host, bundles, refs, stop).call, heard)
        shares[host] = 1.0
        return [dataclasses.replace(run, machine=name) for run in runs]

    with connected(client) as cluster:
        machines = cluster.machines()
        with futures.ThreadPoolExecutor(len(machines), "perfkit-cluster") as pool:
            names = numbered(list(machines.values()))
            sweeps = [pool.submit(on_one, *pair) for pair in zip(machines, names, strict=True)]
            try:
                while futures.wait(sweeps, 0.25).not_done:
                    phase = f"Sweeping {len(machines)} machine(s)"
                    on_progress(Progress(phase, sum(shares.copy().values()), len(machines)))
            except KeyboardInterrupt:
                pass
            finally:
                stop.set()
        return [run for each in sweeps for run in each.result()]


@dataclasses.dataclass
class _Machine:
    """One host of a cluster, with the interface of `Worker`. Any of its workers takes a call."""

    cluster: Cluster
    host: str
    bundles: dict[FileBundle, list[Path]]
    refs: dict[int, Any]
    stop: threading.Event
    gone: bool = False

    def call(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        packed = (function, *(self.refs.get(id(arg), arg) for arg in args))
        for _ in range(3):  # A worker that has just joined may take a call before its files.
            answer = self._wait(
                agent.call_alone, self.cluster.job, file_transfer.unpacked, packed, keywords
            )
            if not isinstance(answer, FilesMissing):
                break
            self.cluster.forget_deliveries()
        if isinstance(answer, PerfkitError):
            raise answer
        return answer

    def _wait(self, *task: Any) -> Any:
        future, seen = None, time.monotonic()
        try:
            while not self.gone:
                if self.stop.is_set():
                    raise KeyboardInterrupt
                here = [a for a, w in self.cluster.workers().items() if w["host"] == self.host]
                if here:
                    self.cluster.prepare(self.bundles, here)
                    seen = time.monotonic()
                self.gone = time.monotonic() - seen > COMEBACK_S
                future = future or self.cluster.submit(*task, where=[self.host])
                try:
                    return future.result(timeout=0.5)
                except TimeoutError:
                    continue
                except (Exception, futures.CancelledError) as error:
                    raise ClusterError(f"Dask could not run it: {short_message(error)}.") from error
        finally:
            if future:
                future.release()
        raise ClusterError("This machine left the cluster. Start its worker, and sweep again.")
