"""Diagnosing what was recorded earlier. Nothing can be run again, so no remedy is tried."""

import dataclasses
from typing import Any

import numpy as np

from perfkit.diagnosis import calls, drift, feeding, machine, startup
from perfkit.diagnosis.findings import Finding, unchecked
from perfkit.errors import ConfigError
from perfkit.results.flow import INFER, Flow
from perfkit.results.readings import Readings
from perfkit.results.run import Run


def of_trace(flow: Flow, readings: Readings | None) -> list[Finding]:
    if INFER not in flow.times:
        raise ConfigError(
            f"The trace has the stages {', '.join(flow.times)}, and none is called infer. Give "
            "that name to the stage that runs the model."
        )
    times = flow.times[INFER]
    lengths = np.diff(times)[:, 0]
    drifts = [_drift_of(flow, name, readings) for name in flow.times]
    return [
        startup.warmup(lengths, wall_s=flow.wall_s, readings=readings),
        feeding.starved(flow),
        calls.idle_in(times),
        max(drifts, key=lambda f: (f.found, f.cost or 0, f.stage == INFER)),
    ]


def _drift_of(flow: Flow, name: str, readings: Readings | None) -> Finding:
    """One stage's drift, at its cost to a whole frame."""
    times = flow.times[name][1:]
    finding = drift.drift(times, readings)
    if not finding.found or not finding.cost:
        return finding if name != INFER else dataclasses.replace(finding, stage=INFER)
    late = drift.Blocks.of(times, readings).last_ms * len(times) / flow.frames
    cost = finding.cost * min(1.0, late * (flow.fps or 0) / 1e3)
    status: Any = "found" if cost >= 0.1 else "clear"
    stage = finding.stage if finding.stage == drift.MACHINE else name
    return dataclasses.replace(
        finding,
        stage=stage,
        cost=cost,
        cost_of="a frame at the end",
        gain=1 / (1 - cost),
        status=status,
    )


def of_run(run: Run) -> list[Finding]:
    if run.origin != "perfkit" and run.fps:
        return _of_log(run)
    if not run.rounds or not len(run.rounds[0].lane):
        raise ConfigError(f"{run.name} holds no samples to diagnose. {run.error or ''}".strip())
    if run.load:
        raise ConfigError("A paced run's samples include waiting. Diagnose one without a rate.")
    samples = run.rounds[0]
    checks = [
        startup.warmup(samples.durations_ms / 1e3, startup.steps_of(run), readings=run.readings),
        startup.cold_compile([run], 1 / run.fps if run.fps else 0),
        feeding.serial_of(run),
        drift.of_run(run),
        machine.fallback(run, run.profile),
        machine.contention(run),
    ]
    if run.video and run.video.live:
        why = "A live source sets the pace, so the model is meant to wait. Run it on a file."
        checks.append(unchecked("starved", why))
    elif run.video:
        checks.append(feeding.starved(run.trace.flow, run, run.model_fps))
    return checks


def _of_log(run: Run) -> list[Finding]:
    told = run.reported
    checks = [drift.of_run(run)] if run.rounds else []
    if run.first_inference_ms and run.latency_ms.p50:
        # A first inference runs alone, and later ones may queue: this can miss, but not invent.
        calls_s = np.array([run.first_inference_ms, *[run.latency_ms.p50] * 2]) / 1e3
        checks.append(startup.warmup(calls_s, startup.steps_of(run)))
    if "requests" in told:
        checks.append(feeding.serial_of(run))
    if compute := told.get("compute_ms"):
        checks.append(calls.transfer_in_log(compute, told))
        if enqueue := told.get("enqueue_ms"):
            checks.append(feeding.enqueue_bound(enqueue, compute))
    return checks
