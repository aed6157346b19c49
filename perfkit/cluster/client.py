"""A Dask cluster, seen as machines, and one job on every machine at once."""

import contextlib
import dataclasses
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from perfkit._version import __version__
from perfkit.cluster import agent, file_transfer
from perfkit.cluster.file_transfer import CHUNK_BYTES, FileBundle, FilesMissing
from perfkit.engine.errors import ConfigError, PerfkitError, require, short_message
from perfkit.engine.tables import numbered
from perfkit.progress import Listener, Progress
from perfkit.results.run import Run
from perfkit.worker import Call

CONNECT_S = 10
COMEBACK_S = 15  # Dask restarts a worker that died, within a few seconds.
_SAME_EVERYWHERE = "Install the same Python, Dask and perfkit on every machine."


class ClusterError(PerfkitError):
    """The scheduler or a machine cannot be reached, or cannot run perfkit."""


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client, self.job = client, secrets.token_hex(8)
        self._checked: set[str] = set()
        self._delivered: set[tuple[FileBundle, str]] = set()
        self._locks: dict[str, threading.Lock] = {}  # One for each host.

    def workers(self) -> dict[str, dict[str, Any]]:
        """Dask's description of each, by address."""
        with self._reaching():
            identity = self.client.sync(self.client.scheduler.identity, n_workers=-1)
        return dict(sorted(identity["workers"].items()))

    def machines(self) -> dict[str, str]:
        """Each host's name: what its first worker was called with --name, or else its address."""
        names: dict[str, str] = {}
        for address, worker in self.workers().items():
            named = isinstance(worker["name"], str) and worker["name"] != address
            names.setdefault(worker["host"], worker["name"] if named else worker["host"])
        return names

    def machine_of(self, address: str) -> str:
        return self.machines().get(_host_of(address), _host_of(address))

    def on_each(self, function: Callable[..., Any], *args: Any, workers: Sequence[str]) -> Any:
        """Each worker's answer or exception, by address. This does not wait in Dask's queue."""
        with self._reaching():
            return self.client.run(function, *args, workers=list(workers), on_error="return")

    def submit(self, function: Callable[..., Any], *args: Any, where: list[str] | None) -> Any:
        """`where` holds the hosts or workers that may run it."""
        with self._reaching(), warnings.catch_warnings():
            # Data that is scattered instead would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *args, pure=False, workers=where)

    def prepare(self, bundles: dict[FileBundle, list[Path]], workers: Sequence[str]) -> None:
        """Check the workers that are new, and send them the files that their machine lacks."""
        for address in workers:
            lock = self._locks.setdefault(_host_of(address), threading.Lock())
            # One that has just left needs nothing. Whoever waits for it finds that out.
            with lock, contextlib.suppress(OSError):
                if address not in self._checked:
                    self._check(address)
                for bundle, paths in bundles.items():
                    if (bundle, address) not in self._delivered:
                        self._deliver(bundle, paths, address)

    def forget_deliveries(self) -> None:
        self._delivered = set()

    def _on(self, address: str, function: Callable[..., Any], *args: Any) -> Any:
        answer = self.on_each(function, *args, workers=[address])[address]
        if isinstance(answer, OSError | PerfkitError):
            raise answer
        if isinstance(answer, Exception):
            raise ClusterError(
                f"The worker {address} cannot run perfkit: {short_message(answer)}. "
                f"{_SAME_EVERYWHERE}"
            ) from answer
        return answer

    def _check(self, address: str) -> None:
        if (theirs := self._on(address, agent.version)) != __version__:
            raise ClusterError(
                f"The worker {address} has perfkit {theirs}; expected {__version__}. "
                f"{_SAME_EVERYWHERE}"
            )
        self._checked.add(address)

    def _deliver(self, bundle: FileBundle, paths: list[Path], address: str) -> None:
        if not self._on(address, bundle.is_here):
            delivery = secrets.token_hex(4)
            for index, path in enumerate(paths):
                with path.open("rb") as file:
                    for _ in range(path.stat().st_size // CHUNK_BYTES + 1):
                        self._on(address, bundle.receive, delivery, index, file.read(CHUNK_BYTES))
            self._on(address, bundle.accept, delivery)
        self._delivered.add((bundle, address))

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        advice = "Check that it is running, and try again."
        if self.client.status != "running":
            raise ClusterError(f"The Dask client has lost its scheduler. {advice}")
        try:
            yield
        except (OSError, RuntimeError, AttributeError) as error:
            raise ClusterError(
                f"The Dask scheduler was lost: {short_message(error)}. {advice}"
            ) from error


def _host_of(address: str) -> str:
    return urlsplit(address).hostname or address


@contextlib.contextmanager
def connected(client: Any) -> Iterator[Cluster]:
    """From a client, which is left open, or from a scheduler's address."""
    require("distributed", "Work on a cluster", "dask[distributed]")
    import distributed

    with contextlib.ExitStack() as stack:
        if isinstance(client, str) and client.lower().startswith("http"):
            raise ClusterError(
                f"{client} looks like Dask's dashboard. Expected the scheduler's own address, such "
                "as tcp://10.0.0.5:8786."
            )
        if isinstance(client, str) or hasattr(client, "scheduler_address"):
            try:
                client = distributed.Client(client, timeout=CONNECT_S, set_as_default=False)
            except Exception as error:  # A bad address, a closed port and bad TLS all differ.
                raise ClusterError(
                    f"Cannot reach a Dask scheduler at {client}: {short_message(error)}. "
                    "Expected the address that `dask scheduler` prints, such as "
                    "tcp://10.0.0.5:8786."
                ) from error
            stack.callback(client.close)
        elif not isinstance(client, distributed.Client):
            raise ConfigError(
                f"client is a {type(client).__name__}; expected a dask.distributed.Client, or a "
                "scheduler's address."
            )
        cluster, patience = Cluster(client), time.monotonic() + CONNECT_S
        while not cluster.workers():
            if time.monotonic() > patience:
                raise ClusterError("The cluster has no workers. Start `dask worker ADDRESS`.")
            time.sleep(0.2)
        try:
            yield cluster
        finally:
            with contextlib.suppress(ClusterError):
                cluster.on_each(agent.finish, cluster.job, workers=list(cluster.workers()))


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
