"""probe.py, running in another environment's interpreter."""

import contextlib
import dataclasses
import json
import os
import queue
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from perfkit.errors import PerfkitError, gist
from perfkit.results import saved
from perfkit.results.run import Run
from perfkit.worker import WorkerCrashed, WorkerTimeout, cause_of_death

PROBE = Path(__file__).with_name("probe.py")


class Remote:
    """It stays alive between turns, so that a turn costs no import and no compile."""

    def __init__(self, python: Path, job: dict[str, Any], timeout: float) -> None:
        self._job, self._timeout = job, timeout
        self._described: dict[str, Any] | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        try:
            self._process = subprocess.Popen(
                [python, PROBE, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                stderr=self._log, env=env, text=True, errors="replace", start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            self._log.close()
            raise PerfkitError(f"Its interpreter does not start: {gist(error)}.") from error
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._relay, daemon=True)
        self._reader.start()

    def _relay(self) -> None:
        for line in self._process.stdout or ():
            if line.startswith("{"):  # A sitecustomize may print before the probe starts.
                self._lines.put(line)
        self._lines.put("")

    def ask(self, order: dict[str, Any]) -> dict[str, Any]:
        assert self._process.stdin
        limit = self._timeout + order.get("seconds", 0)
        try:
            print(json.dumps(order), file=self._process.stdin, flush=True)
            line = self._lines.get(timeout=limit)
        except OSError:
            line = ""
        except queue.Empty:
            self._process.kill()
            raise WorkerTimeout(f"No answer within {limit:g} s, so it was stopped.") from None
        if not line:
            raise WorkerCrashed(cause_of_death(self._process.wait(), self._log))
        if "error" in (answer := json.loads(line)):
            raise PerfkitError(f"{gist(Exception(answer['error']))}.")
        return answer

    def turn(self, seconds: float) -> Run:
        warm_s = seconds / 10 if self._described else max(seconds, 0.2)
        self._described = self._described or self.ask(self._job)
        samples = self.ask({"seconds": seconds, "warm_s": warm_s})
        run = saved.run_from({**self._described, "rounds": [samples]})
        return dataclasses.replace(run, model_hash=self._job.get("hash"))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join(1)
        for file in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                file and file.close()  # type: ignore[func-returns-value]
