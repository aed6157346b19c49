"""Rules about keeping a device fed, and choosing it: `starved`, `serial` and `device`."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from perfkit import stats
from perfkit.bench.benchmark import measure
from perfkit.config import Config
from perfkit.engine.calls import THEN
from perfkit.engine.errors import PerfkitError
from perfkit.engine.tables import number
from perfkit.experiments.diagnose.diagnosis import (
    MIN_COST,
    SLOWER,
    Finding,
    clear,
    found,
    unchecked,
)
from perfkit.experiments.diagnose.subjects import (
    Checks,
    LogSubject,
    ModelSubject,
    RunSubject,
    TraceSubject,
)
from perfkit.experiments.interleave import VIDEO_ROUNDS, for_rounds, fps_ratio
from perfkit.results.page import Chart
from perfkit.results.run import Run
from perfkit.results.trace_stats import UNTRACED, Flow
from perfkit.video.preview import shrink

# On a CPU the other stages take cores from the model without ever leaving it idle. Some of that
# is the price of any video; this much of it is a finding.
SHARED_CORES_COST = 0.4
UNDERFED_BELOW = 0.75

_ADVICE = {
    "decode": "Decode on a thread of its own or in hardware (hwaccel), or use a smaller stream.",
    "preprocess": "Resize before any other step, and compile the scaling into the model.",
    "postprocess": "Filter by score first, and replace Python loops with array operations.",
    "draw": "Draw on a smaller picture (out_height), or less.",
    "encode": "Write a smaller video (out_height), or none.",
    UNTRACED: "Wrap more of the loop in stages, to see what this is. If it waits for a camera, "
    "the source is the limit and nothing is wrong.",
}


def starved(flow: Flow, run: Run | None = None, model_fps: float | None = None) -> Finding:
    """Check whether the model waits for frames. For a trace, `model_fps` is its rate at work."""
    if not flow.models:
        return _slowest_stage(flow)
    flow = flow.without_start()
    stages = {stage.name: stage for stage in flow.stages if stage.name not in flow.models}
    infer = flow.inference
    fps = (run and run.fps) or flow.fps
    ceiling = model_fps or infer.rate
    if not fps or not ceiling or flow.frames < 3:
        return unchecked("starved", "It takes a few frames that last some time.")
    cost, blame = max(0.0, 1 - fps / ceiling), flow.idle_blame()
    underfed = True
    if run and model_fps:
        in_flight = infer.mean_ms / 1e3 * fps / run.obtained.batch
        underfed = in_flight < UNDERFED_BELOW * run.obtained.requests or infer.busy < 1 - MIN_COST
    if infer.busy > 0.9 and stages:  # The model is slowed or half fed, and never quite idle.
        blame = {s.name: s.mean_ms for s in sorted(stages.values(), key=lambda s: -s.mean_ms)}
    limiter = next(iter(blame))
    evidence = f"The model alone could do {number(ceiling)} FPS, and the whole does {number(fps)}."
    chart = _waterfall(ceiling, min(fps, ceiling), blame)
    if cost < (MIN_COST if underfed else SHARED_CORES_COST):
        evidence += f" An inference is in flight {infer.busy:.0%} of the time."
        return clear("starved", evidence, chart)
    if stage := stages.get(limiter):
        own, others = stage.busy, [s.busy for s in stages.values() if s is not stage]
        evidence += f" {limiter} takes {number(stage.mean_ms, 'ms')} a frame"
    else:
        own, others = blame[limiter] / flow.wall_s, [s.busy for s in stages.values()]
        evidence += f" {own:.0%} of the time passes outside every stage"
    if infer.busy <= 0.9:
        evidence += f", and no inference is in flight {1 - infer.busy:.0%} of the time."
    else:
        evidence += "." if underfed else ", on cores that the model could have used."
    # With that stage free, the rest of the time remains, and no other stage gets any faster.
    most = 1 / max(1 - own, 1 - cost, *others, 1e-6)
    advice = _ADVICE.get(limiter.removeprefix(THEN), f"Make {limiter} cheaper.")
    if not run and stage:
        if sum(s.busy for s in flow.stages) < 1.05:
            overlapped = 1 / max(s.busy for s in flow.stages)
            advice += f" The stages run in series: a thread for each could give {overlapped:.1f}×."
        after_a_model = [b for a, b in itertools.pairwise(flow.times) if a in flow.models]
        if limiter in after_a_model and infer.busy < 0.25:
            advice += (
                f" If the device is asynchronous, {limiter} may only be waiting for it: give the "
                "trace a wait= hook."
            )
    check = clear("starved", evidence, chart)
    return found(check, advice, cost, cost_of="the model's own FPS", stage=limiter, gain=most)


def _slowest_stage(flow: Flow) -> Finding:
    """Whichever stages are models, the others wait for the slowest."""
    if len(flow.stages) < 2 or flow.frames < 3:
        return unchecked("starved", "It takes a few frames that pass through several stages.")
    slowest, *others = sorted(flow.stages, key=lambda stage: -stage.busy)
    evidence = (
        f"The whole does {number(flow.fps)} FPS. The slowest stage is {slowest.name}, which takes "
        f"{number(slowest.mean_ms, 'ms')} a frame and is at work {slowest.busy:.0%} of the time."
    )
    shares = {stage.name: 100 * stage.busy for stage in flow.stages}
    chart = Chart.bars(f"{slowest.name} is the slowest", "% of the time", shares, slowest.name)
    untraced = flow.idle_blame()[UNTRACED] / (flow.wall_s or 1.0)
    name, cost = (UNTRACED, untraced) if untraced > slowest.busy else (slowest.name, slowest.busy)
    if name == UNTRACED:
        evidence += f" {untraced:.0%} of the time passes outside every stage."
    advice = _ADVICE.get(name, f"Make {name} cheaper.")
    most = 1 / max(1 - cost, others[0].busy, 1e-6)
    return found(clear("starved", evidence, chart), advice, cost, stage=name, gain=most)


def _waterfall(ceiling: float, fps: float, blame: Mapping[str, float]) -> Chart:
    """The time lost a frame, shared out by `blame` and added on, the costliest stage first."""
    lost, whole = 1 / fps - 1 / ceiling, sum(blame.values()) or 1.0
    labels, values, frame_s = ["the model alone"], [ceiling], 1 / ceiling
    for name, weight in blame.items():
        frame_s += lost * weight / whole
        if weight >= 0.01 * whole and lost > 0:
            labels.append(name)
            values.append(1 / frame_s)
    title = f"From {number(ceiling)} FPS for the model alone, down to {number(fps)}"
    series = {"": ([*labels, "the application"], [*values, fps])}
    return Chart("waterfall", title, "frames a second", "", series, next(iter(blame)))


def serial_of(run: Run) -> Finding:
    """Check a recorded run for too few requests, which shows only if there was room for more."""
    got = run.obtained
    if not got.device:
        return unchecked("serial", "perfkit cannot know whether this may be called twice at once.")
    if got.requests > 1 or got.batch > 1:
        return clear("serial", f"{got.requests} request(s) of batch {got.batch} ran.")
    family = got.execution_devices[0][:3] if got.execution_devices else "GPU"
    sensor = {"CPU": "cpu_own", "NPU": "npu_busy"}.get(family, "gpu_busy")
    used = run.readings and run.readings.mean(sensor)
    facts = run.environment
    if used is None and sensor == "cpu_own" and got.threads and facts.get("physical_cores"):
        cores = min(facts["physical_cores"], facts.get("cores") or 1, facts.get("cpu_quota") or 1e9)
        used = 100 * got.threads / cores
    if not used:
        return unchecked("serial", "One request ran at a time. Diagnose the model to try more.")
    evidence = f"One request ran at a time, and used about {min(used, 100):.0f}% of the device."
    if used > 75:
        return clear("serial", evidence)
    advice = "Use the THROUGHPUT hint, and keep several requests in flight with AsyncInferQueue."
    chart = Chart.bars(evidence, "% of the device", {"used": used, "idle": 100 - used}, "idle")
    return found(clear("serial", evidence, chart), advice, 1 - used / 100)


def better_of(cause: str, now: Run, others: Mapping[str, Run], advice: str) -> Finding:
    """A finding for `serial` or `device`, whose only proof is that another config is faster."""
    name, best = max(others.items(), key=lambda pair: pair[1].fps or 0)
    ratio = stats.paired_ratio(best.round_rates, now.round_rates)
    gain = ratio.value
    rates = {"as it is": now.fps or 0.0, **{key: run.fps or 0.0 for key, run in others.items()}}
    evidence = "; ".join(f"{key}: {number(fps)} FPS" for key, fps in rates.items()) + "."
    chart = Chart.bars(f"{name}: {gain:.2f}× the FPS", "frames a second, model only", rates, name)
    finding = clear(cause, evidence[0].upper() + evidence[1:], chart).tried(name, ratio)
    if finding.verdict == "confirmed" and gain >= SLOWER:
        return found(finding, advice.format(name), 1 - 1 / gain, gain=gain)
    if finding.verdict == "inconclusive" and gain >= SLOWER:
        return dataclasses.replace(finding, status="not checked")  # Too noisy to call it clear.
    return finding


def enqueue_bound(enqueue_ms: float, compute_ms: float) -> Finding:
    """Check a trtexec log for a host that cannot keep the GPU fed."""
    evidence = (
        f"Enqueueing takes {number(enqueue_ms, 'ms')} on the host, for "
        f"{number(compute_ms, 'ms')} of GPU compute."
    )
    chart = Chart.bars(
        evidence, "ms a query", {"enqueue": enqueue_ms, "compute": compute_ms}, "enqueue"
    )
    if enqueue_ms < 0.8 * compute_ms:
        return clear("starved", evidence, chart)
    advice = "Replay the kernels as one CUDA graph (--useCudaGraph), or use a larger batch."
    evidence += " The host cannot launch kernels as fast as the GPU runs them."
    return found(clear("starved", evidence, chart), advice, stage="enqueue")


def _starved_of_model(subject: ModelSubject) -> Finding:
    workload, pool, seconds = subject.workload, subject.pool, subject.seconds
    if not workload.footage:
        return unchecked("starved", "It takes a video, or a Trace of your own loop.")
    if workload.model.then or workload.config.tiles:  # A frame is then more than one inference.
        return starved(subject.whole.trace.flow, subject.whole, subject.whole.model_fps)
    frames = max(
        12, 4 * subject.run.obtained.requests, round((subject.run.fps or 0) * seconds / 16)
    )

    def end_to_end() -> Run:
        nonlocal frames
        run = pool.end_to_end(workload, frames)
        frames = min(frames, max(12, round((run.fps or 0) * seconds / 8)))
        return run

    whole, alone = for_rounds(
        [end_to_end, partial(pool.model_only(workload), seconds / 24)], VIDEO_ROUNDS
    )
    run = sorted(whole, key=lambda run: run.fps or 0)[VIDEO_ROUNDS // 2]
    finding = starved(run.trace.flow, run, (run.fps or 0) / fps_ratio(whole, alone).value)
    if not finding.found or not run.video:
        return finding
    height = max(2, run.video.sources[0].height // 2)
    with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
        as_it_is = partial(pool.end_to_end, workload, frames)
        if finding.stage in ("draw", "encode"):
            remedy = f"an output of {height} lines"
            changed = partial(as_it_is, out_height=height)
        elif finding.stage == "decode":
            remedy, small = f"a copy of the source at {height} lines", Path(folder, "small.mp4")
            pool.call(shrink, workload.footage, small, height, max_frames=frames)
            changed = partial(pool.end_to_end, dataclasses.replace(workload, footage=small), frames)
        else:  # The stage is the task's own code.
            return finding
        return finding.tried(remedy, fps_ratio(*for_rounds([changed, as_it_is], VIDEO_ROUNDS)))


def _starved_of_run(subject: RunSubject) -> Finding | None:
    run = subject.run
    if run.video and run.video.live:
        why = "A live source sets the pace, so the model is meant to wait. Run it on a file."
        return unchecked("starved", why)
    return starved(run.trace.flow, run, run.model_fps) if run.video else None


def _starved_of_log(subject: LogSubject) -> Finding | None:
    enqueue_ms, compute_ms = map(subject.run.reported.get, ("enqueue_ms", "compute_ms"))
    return enqueue_bound(enqueue_ms, compute_ms) if enqueue_ms and compute_ms else None


def _serial_of_log(subject: LogSubject) -> Finding | None:
    return serial_of(subject.run) if "requests" in subject.run.reported else None


def _serial_of_model(subject: ModelSubject) -> Finding:
    got = subject.run.obtained
    if got.requests > 1 and got.requests >= (got.streams or 1):
        return serial_of(subject.run)
    wide = subject.config.replace(hint="throughput", requests=None, streams=None, threads=None)
    remedies = {"async requests under the THROUGHPUT hint": wide}
    batch = 4 * got.batch
    remedies |= _working(subject, {f"a batch of {batch}": subject.config.replace(batch=batch)})
    advice = "Use {}. Each frame then waits longer, and more of them finish."
    return _best_of(subject, "serial", remedies, advice)


def _device_of_model(subject: ModelSubject) -> Finding:
    launches, failures = subject.on_other_devices
    if not launches:
        return unchecked("device", " ".join(failures) or "There is no other device here.")
    here = subject.run.obtained.device or "CPU"
    configs = {f"{name} at batch 1": subject.config_on(name) for name in launches}
    batched = {f"{n} at batch 4": subject.config_on(n).replace(batch=4) for n in (here, *launches)}
    configs |= _working(subject, batched)
    return _best_of(subject, "device", configs, "Use {}.")


def _best_of(
    subject: ModelSubject, cause: str, configs: Mapping[str, Config], advice: str
) -> Finding:
    for longer in (1, 3):  # A large gain with a wide interval is worth a second, longer race.
        now, *others = subject.race(*configs.values(), longer=longer)
        finding = better_of(cause, now, dict(zip(configs, others, strict=True)), advice)
        if finding.status != "not checked":
            break
    return dataclasses.replace(finding, config=configs[finding.remedy or ""])


def _working(subject: ModelSubject, configs: Mapping[str, Config]) -> dict[str, Config]:
    working = {}
    for name, config in configs.items():
        with contextlib.suppress(PerfkitError):  # Not every model takes a batch.
            subject.pool.call(measure, subject.workload.with_config(config), first_only=True)
            working[name] = config
    return working


CHECKS: Checks = {
    "starved": {
        ModelSubject: _starved_of_model,
        RunSubject: _starved_of_run,
        LogSubject: _starved_of_log,
        TraceSubject: lambda subject: starved(subject.flow),
    },
    "serial": {
        ModelSubject: _serial_of_model,
        RunSubject: lambda subject: serial_of(subject.run),
        LogSubject: _serial_of_log,
    },
    "device": {ModelSubject: _device_of_model},
}
