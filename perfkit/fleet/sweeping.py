"""One sweep on every machine at once. On each, the rows take turns just as they do here."""

import dataclasses
import threading
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

from perfkit.bench.rounds import Plan, carry_out
from perfkit.errors import PerfkitError, gist
from perfkit.fleet import onsite, travel
from perfkit.fleet.cluster import COMEBACK_S, Cluster, ClusterError, connected
from perfkit.fleet.parcels import NotHere, Parcel
from perfkit.progress import Listener, Progress
from perfkit.results.run import Run
from perfkit.tables import numbered


def on_every_machine(plan: Plan, client: Any, tell: Listener) -> list[Run]:
    parcels: dict[Parcel, list[Path]] = {}
    tickets = {id(thing): travel.pack(thing, parcels) for thing in (plan.model, plan.inputs)}
    stop, shares = threading.Event(), {}

    def sweep_one(host: str, name: str) -> list[Run]:
        def heard(update: Progress) -> None:
            shares[host] = update.done / (update.total or 1)

        runs = carry_out(plan, _Machine(cluster, host, parcels, tickets, stop).call, heard)
        shares[host] = 1.0
        return [dataclasses.replace(run, machine=name) for run in runs]

    with connected(client) as cluster:
        machines = cluster.machines()
        with futures.ThreadPoolExecutor(len(machines), "perfkit-fleet") as pool:
            names = numbered(list(machines.values()))
            sweeps = [pool.submit(sweep_one, *pair) for pair in zip(machines, names, strict=True)]
            try:
                while futures.wait(sweeps, 0.25).not_done:
                    phase = f"Sweeping {len(machines)} machine(s)"
                    tell(Progress(phase, sum(shares.copy().values()), len(machines)))
            except KeyboardInterrupt:
                pass
            finally:
                stop.set()
        return [run for each in sweeps for run in each.result()]


@dataclasses.dataclass
class _Machine:
    """Stands where a `Worker` does. Any worker of the host may take a call."""

    cluster: Cluster
    host: str
    parcels: dict[Parcel, list[Path]]
    tickets: dict[int, Any]
    stop: threading.Event
    gone: bool = False

    def call(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        packed = (function, *(self.tickets.get(id(arg), arg) for arg in args))
        for _ in range(3):  # A worker that has just joined may take a call before its files.
            answer = self._wait(
                onsite.call_alone, self.cluster.job, travel.unpacked, packed, keywords
            )
            if not isinstance(answer, NotHere):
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
                    self.cluster.prepare(self.parcels, here)
                    seen = time.monotonic()
                self.gone = time.monotonic() - seen > COMEBACK_S
                future = future or self.cluster.submit(*task, where=[self.host])
                try:
                    return future.result(timeout=0.5)
                except TimeoutError:
                    continue
                except (Exception, futures.CancelledError) as error:
                    raise ClusterError(f"Dask could not run it: {gist(error)}.") from error
        finally:
            if future:
                future.release()
        raise ClusterError("This machine left the cluster. Start its worker, and sweep again.")
