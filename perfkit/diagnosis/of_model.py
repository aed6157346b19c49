"""The experiments on a model. They run in a worker, and each remedy changes one thing."""

import contextlib
import dataclasses
import math
import tempfile
import timeit
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from perfkit import hardware, runtimes, stats
from perfkit.bench import probes, turns
from perfkit.bench.probes import Pause, Probe
from perfkit.bench.profiling import profile
from perfkit.bench.single import measure
from perfkit.config import Config
from perfkit.diagnosis import calls, drift, feeding, machine, startup
from perfkit.diagnosis.experiments import Experiments, passed
from perfkit.diagnosis.findings import Finding, unchecked
from perfkit.errors import PerfkitError
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.video.previews import shrink

VIDEO_ROUNDS = 4
LAUNCHES = 3


class OfModel(Experiments):
    """`shapes` holds the model at each shape that it will meet, if those vary."""

    def __init__(
        self,
        model: Model,
        config: Config,
        video: Any,
        shapes: Sequence[Model],
        seconds: float,
        arena: turns.Arena,
    ) -> None:
        super().__init__(seconds)
        self._model, self._config, self._arena = model, config, arena
        self._video, self._shapes = video, shapes
        self._import_s: float | None = None

    def _fresh(self, config: Config, **keywords: Any) -> Run:
        """Measure in a new process, which has loaded no library and no driver."""
        self._arena.worker.close()
        statement = f"import {runtimes.module_of(config.runtime)}"
        import_s = self._arena.call(timeit.timeit, statement, number=1)
        self._import_s = self._import_s or import_s  # That of the main run, which comes first.
        return self._arena.call(measure, self._model, config, self._video, verify=False, **keywords)

    def _race(self, *configs: Config, longer: int = 1) -> list[Run]:
        """The config as it is, and others, in turns."""
        takers = [self._arena.taker(self._model, c, self._video) for c in (self._config, *configs)]
        return turns.alternate(takers, longer * self.seconds / 4 * len(takers), lambda _: None)

    def watch(self, seconds: float) -> Run:
        return self._fresh(self._config, seconds=seconds, monitor=True)

    def probe(self, pauses: Sequence[Pause]) -> list[Probe]:
        return self._with_steps(probes.after_pauses, pauses)

    def _with_steps(self, *arguments: Any) -> Any:
        return self._arena.call(
            probes.with_steps, self._model, self._config, self._video, *arguments
        )

    def before_first_call(self) -> dict[str, float]:
        return startup.steps_of(self.run, self._import_s)

    @cached_property
    def _on_other_devices(self) -> tuple[dict[str, Run], list[str]]:
        """A launch on each other device that can run the model, and why the rest cannot."""
        launches, failures = {}, []
        for device in hardware.devices(self._config.runtime):
            used = any(device.answers_to(name) for name in self.run.execution_devices)
            if not used:
                try:
                    launches[device.name] = self._fresh(
                        self._on(device.name), seconds=self.seconds / 8
                    )
                except PerfkitError as error:
                    failures.append(str(error))
        return launches, failures

    def _on(self, device: str) -> Config:
        return self._config.replace(device=device, streams=None, threads=None, precision=None)

    def warmup(self) -> Finding:
        finding = super().warmup()
        if finding.found:
            launches = [
                self._fresh(self._config, seconds=self.seconds / 8) for _ in range(LAUNCHES)
            ]
            cold, warmed = zip(*map(startup.job_times, launches), strict=True)
            remedy = f"warming up before a job of {startup.JOB_FRAMES} frames"
            finding = finding.tried(remedy, *stats.paired_ratio(cold, warmed))
            again = (startup.warmup(run.rounds[0].durations_ms / 1e3) for run in launches)
            finding = finding if sum(each.found for each in again) > 1 else passed(finding)
        if not (others := self._on_other_devices[0]):
            return finding
        runs = {"+".join(self.run.execution_devices): self.run, **others}
        starts = {name: startup.launch_s(run) for name, run in runs.items()}
        race = startup.break_even(starts, {name: run.fps or 1e-9 for name, run in runs.items()})
        return dataclasses.replace(finding, evidence=f"{finding.evidence} {race}")

    def cold_compile(self) -> Finding:
        steady_s, first = 1 / (self.run.fps or math.inf), self.run
        if first.from_cache is not False:
            return startup.cold_compile([first], steady_s)
        launch = self._fresh(self._config, first_only=True)
        if launch.from_cache:
            evidence = (
                f"The first launch compiled, since {first.obtained.cache_miss}. The next came from "
                "the cache."
            )
            return Finding("cold-compile", "clear", evidence)
        with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
            working, launches = self._config.replace(cache=folder), [launch]
            self._fresh(working, first_only=True)
            cached = [self._fresh(working, first_only=True)]
            while cached[-1].from_cache and len(cached) < LAUNCHES:
                launches.append(self._fresh(self._config, first_only=True))
                cached.append(self._fresh(working, first_only=True))
            self._arena.worker.close()
        return startup.cold_compile(launches, steady_s, cached)

    def starved(self) -> Finding:
        if not self._video:
            return unchecked("starved", "It takes a video, or a Trace of your own loop.")
        frames = max(
            12, 4 * self.run.obtained.requests, round((self.run.fps or 0) * self.seconds / 16)
        )
        alone = self._arena.taker(self._model, self._config, self._video)
        whole, ceilings = [], []
        for _ in range(VIDEO_ROUNDS):
            whole.append(self._through(self._video, frames))
            ceilings.append(alone(self.seconds / 24).run.fps or 0.0)
            frames = min(frames, max(12, round((whole[-1].fps or 0) * self.seconds / 8)))
        share, _ = stats.paired_ratio([run.fps or 0.0 for run in whole], ceilings)
        run = sorted(whole, key=lambda run: run.fps or 0)[VIDEO_ROUNDS // 2]
        finding = feeding.starved(run.trace.flow, run, (run.fps or 0) / share)
        if not finding.found or not run.video:
            return finding
        with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
            source, keywords, height = self._video, {}, max(2, run.video.sources[0].height // 2)
            if finding.stage in ("draw", "encode"):
                remedy, keywords = f"an output of {height} lines", {"out_height": height}
            elif finding.stage == "decode":
                remedy, source = (
                    f"a copy of the source at {height} lines",
                    Path(folder, "small.mp4"),
                )
                self._arena.call(shrink, self._video, source, height, max_frames=frames)
            else:  # The stage is the task's own code.
                return finding
            pairs = [
                (
                    self._through(source, frames, **keywords).fps,
                    self._through(self._video, frames).fps,
                )
                for _ in range(VIDEO_ROUNDS)
            ]
        after, before = ([fps or 0.0 for fps in side] for side in zip(*pairs, strict=True))
        return finding.tried(remedy, *stats.paired_ratio(after, before))

    def _through(self, video: Any, frames: int, **keywords: Any) -> Run:
        return self._arena.end_to_end(self._model, self._config, video, frames, **keywords).run

    def serial(self) -> Finding:
        got = self.run.obtained
        if got.requests > 1 and got.requests >= (got.streams or 1):
            return feeding.serial_of(self.run)
        wide = self._config.replace(hint="throughput", requests=None, streams=None, threads=None)
        remedies = {"async requests under the THROUGHPUT hint": wide}
        remedies |= self._working(
            {f"a batch of {4 * got.batch}": self._config.replace(batch=4 * got.batch)}
        )
        advice = "Use {}. Each frame then waits longer, and more of them finish."
        return self._best_of("serial", remedies, advice)

    def _best_of(self, cause: str, configs: Mapping[str, Config], advice: str) -> Finding:
        for longer in (1, 3):  # A large gain with a wide interval is worth a second, longer race.
            now, *others = self._race(*configs.values(), longer=longer)
            finding = feeding.better_of(cause, now, dict(zip(configs, others, strict=True)), advice)
            if finding.status != "not checked":
                break
        return finding

    def _working(self, configs: Mapping[str, Config]) -> dict[str, Config]:
        working = {}
        for name, config in configs.items():
            with contextlib.suppress(PerfkitError):  # Not every model takes a batch.
                self._arena.call(measure, self._model, config, self._video, first_only=True)
                working[name] = config
        return working

    def device(self) -> Finding:
        launches, failures = self._on_other_devices
        if not launches:
            return unchecked("device", " ".join(failures) or "There is no other device here.")
        here = self.run.obtained.device or "CPU"
        configs = {f"{name} at batch 1": self._on(name) for name in launches}
        configs |= self._working(
            {f"{name} at batch 4": self._on(name).replace(batch=4) for name in (here, *launches)}
        )
        return self._best_of("device", configs, "Use {}.")

    def drift(self) -> Finding:
        run = self.run
        if (finding := drift.of_run(run)).status == "not checked" and run.frames > 2 * drift.BLOCKS:
            finding = drift.of_run(run := self.watch(self.seconds))
        if not finding.found:
            return finding
        again = self.watch(self.seconds)
        before, after = (drift.Blocks.of(drift.steady_times(r), r.readings) for r in (run, again))
        slow, fresh = before.ms[before.late], after.ms[after.early]
        gain = stats.paired_ratio(slow[: len(fresh)].tolist(), fresh[: len(slow)].tolist())
        if drift.of_run(again).found:
            return finding.tried("a new process", *gain)
        if after.ms.min() >= drift.LEAST_RISE * before.first_ms and after.quiet.sum() > 2:
            return drift.on_the_machine(finding).tried("a new process", *gain)
        return passed(finding)

    def transfer(self) -> Finding:
        finding = calls.transfer(self.probes)
        if not finding.found:
            return finding
        runs = self._with_steps(probes.with_and_without_copies, self.seconds / 3)
        return finding.raced("using the request's tensors in place", *runs)

    def fallback(self) -> Finding:
        layers = self._arena.call(profile, self._model, config=self._config, inputs=self._video)
        self.run = dataclasses.replace(self.run, profile=layers)
        finding, got = machine.fallback(self.run, layers), self.run.obtained
        if not finding.found or got.fell_back or got.precision in ("f32", "int8"):
            return finding
        finding = finding.raced("precision f32", *self._race(self._config.replace(precision="f32")))
        confirmed = finding.verdict == "confirmed" and finding.gain
        return dataclasses.replace(finding, cost=1 - 1 / confirmed) if confirmed else finding

    def contention(self) -> Finding:
        finding, threads = super().contention(), machine.free_threads(self.run)
        if not finding.found or threads >= (self.run.obtained.threads or 0):
            return finding
        fewer = self._config.replace(threads=threads, streams=None)
        return finding.raced(f"{threads} thread(s)", *self._race(fewer))

    def reshape(self) -> Finding:
        if len(self._shapes) < 2:
            evidence = "The model runs at one static shape. If yours vary, pass them as shapes."
            return Finding("reshape", "clear", evidence)
        return calls.reshape(self._arena.call(probes.on_new_shapes, self._shapes, self._config))
