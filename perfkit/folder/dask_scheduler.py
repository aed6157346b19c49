"""Handing a folder's videos to Dask, one for each worker at a time, so that few are in memory."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from perfkit.cluster import agent, file_transfer
from perfkit.cluster.client import COMEBACK_S, Cluster, ClusterError
from perfkit.cluster.file_transfer import FileBundle, FilesMissing
from perfkit.engine.errors import PerfkitError, VideoError, short_message, warn
from perfkit.folder import process_video
from perfkit.folder.checkpoint import Item
from perfkit.folder.process_video import Answer, Answers
from perfkit.models.model import Model

MAX_TRIES = 3


class FolderScheduler:
    """Shares videos out among workers. One that keeps failing gets no more, though it is free."""

    def __init__(
        self,
        items: Sequence[Item],
        model: Model,
        drafts: Path,
        keywords: dict[str, Any],
        cluster: Cluster,
    ) -> None:
        self._cluster, self._drafts, self._keywords = cluster, str(drafts), keywords
        self._bundles: dict[FileBundle, list[Path]] = {}
        self._ref, self._waiting = file_transfer.pack(model, self._bundles), deque(items)
        self._sample = {str(i.video): i.video.stat().st_size for i in items[:1] if i.video.exists()}
        self._flying: dict[Any, tuple[Item, list[str] | None]] = {}  # With who alone may take it.
        self._sees: dict[str, bool] = {}
        self._tries: Counter[Path] = Counter()
        self._failures: dict[Path, dict[str, str]] = defaultdict(dict)  # By video, then worker.
        self._unfit: dict[str, str] = {}
        self._seen = time.monotonic()

    def answers(self) -> Answers:
        try:
            while self._waiting or self._flying:
                fit = self._fit_workers()
                yield from self._collect(fit)
                while self._waiting and len(self._flying) < len(fit):
                    item = self._waiting.popleft()
                    try:
                        self._hand_out(item, fit)
                    except OSError as error:
                        yield (
                            item,
                            VideoError(f"Cannot read {item.video.name}: {short_message(error)}."),
                        )
                yield None
                time.sleep(0.05)
        finally:
            with contextlib.suppress(Exception):  # The scheduler may be what was lost.
                self._cluster.client.cancel(list(self._flying))

    def _fit_workers(self) -> list[str]:
        cluster = self._cluster
        for address in (workers := cluster.workers()).keys() - self._unfit.keys():
            try:
                cluster.prepare(self._bundles, [address])
            except PerfkitError as error:
                cluster.workers()  # A lost scheduler is not this worker's fault.
                self._set_aside(address, str(error))
        fit = [address for address in workers if address not in self._unfit]
        if new := [address for address in fit if address not in self._sees]:
            answers = cluster.on_each(agent.sees, self._drafts, self._sample, workers=new)
            self._sees |= {address: answers.get(address) is True for address in new}
        if fit:
            self._seen = time.monotonic()
        elif workers or time.monotonic() - self._seen > COMEBACK_S:
            why = next((self._unfit[address] for address in workers), "They have all left.")
            raise ClusterError(f"No worker can go on. {why} Run this again when one can.")
        return fit

    def _set_aside(self, address: str, reason: str) -> None:
        if address not in self._unfit:
            self._unfit[address] = reason
            warn(f"The worker {address} gets no more videos: {reason}")

    def _hand_out(self, item: Item, fit: list[str]) -> None:
        others = [address for address in fit if address not in self._failures[item.video]] or fit
        shared = all(self._sees[address] for address in others)
        video = str(item.video) if shared else (item.video.name, item.video.read_bytes())
        only = others if self._unfit or others != fit else None
        task = (self._ref, video, self._drafts, list(item.targets), self._keywords)
        future = self._cluster.submit(
            process_video.in_a_worker, self._cluster.job, *task, where=only
        )
        self._flying[future] = item, only

    def _collect(self, fit: list[str]) -> Iterator[tuple[Item, Answer]]:
        for future, (item, only) in list(self._flying.items()):
            if not future.done():
                if only and not set(only) & set(fit):  # Dask would wait for them for ever.
                    self._waiting.appendleft(self._flying.pop(future)[0])
                    future.release()
                continue
            try:
                address, answer = future.result(timeout=0.5)
            except TimeoutError:
                continue  # It is still on its way, or its worker died and Dask runs it again.
            except (Exception, CancelledError) as error:
                self._cluster.workers()  # A lost scheduler is not this video's fault.
                address, answer = (
                    "",
                    ClusterError(f"Dask could not run it: {short_message(error)}."),
                )
            del self._flying[future]
            if (final := self._judged(item, address, answer, fit)) is None:
                self._waiting.appendleft(item)
            else:
                yield item, final

    def _judged(self, item: Item, address: str, answer: Answer, fit: list[str]) -> Answer | None:
        """The video's final result, or `None` to retry."""
        failures, machine = self._failures[item.video], self._cluster.machine_of(address)
        if isinstance(answer, dict):
            for other, reason in failures.items():  # So it was not the video.
                if other != address:
                    self._set_aside(other, reason)
            return answer | {"machine": machine}
        self._tries[item.video] += 1
        if isinstance(answer, FilesMissing):
            self._cluster.forget_deliveries()
        elif isinstance(answer, VideoError) or not address:
            return answer
        else:
            failures[address] = str(answer)
        if self._tries[item.video] < MAX_TRIES and set(fit) - set(failures):
            return None
        return PerfkitError(f"On {machine}: {answer}")
