"""A real Dask scheduler and workers, as separate processes. Each loopback address is a machine."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


class LoopbackCluster:
    def __init__(self, folder, protocol="tcp", env=None):
        self.folder, self.workers = Path(folder), []
        self._env, self._protocol = {**os.environ, **(env or {})}, protocol
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "127.0.0.1", "--port=0", "--scheduler-file", file)
        while not file.exists() or not file.read_text().endswith("}"):
            assert self.scheduler.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def _start(self, kind, host, *words, env=None):
        command = [sys.executable, "-m", "dask", kind, "--host", host, "--protocol", self._protocol]
        command += ["--no-dashboard", f"--dashboard-address={host}:0", *words]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=self._env | (env or {})
            )

    def add_worker(self, host, *words, env=None):
        env = {"PERFKIT_HOME": str(self.folder / host), **(env or {})}
        options = ["--no-nanny", "--nthreads=1", "--local-directory", self.folder / "scratch"]
        self.workers.append(self._start("worker", host, self.address, *options, *words, env=env))
        return self.workers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()
