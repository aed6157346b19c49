"""Of a detector and its second model: which one takes the time, and what would spare it."""

import dataclasses
from functools import partial

from perfkit.config import Config
from perfkit.engine.calls import THEN
from perfkit.experiments.diagnose.diagnosis import MODEL, Finding, clear, found, unchecked
from perfkit.experiments.diagnose.subjects import Checks, ModelSubject, RunSubject
from perfkit.experiments.interleave import VIDEO_ROUNDS, for_rounds, fps_ratio
from perfkit.results.page import Chart
from perfkit.results.run import Run

MOST_OF_THE_TIME = 0.5  # Otherwise the two models together are not what holds the run back.
_CHANGES_RESULTS = "That changes the results, and tune(approximate=True) finds how far you can go."


def costlier(run: Run) -> Finding:
    if not run.then:
        return unchecked(MODEL, "It takes a video with a second model (then=).")
    first, second = run.models
    if first.share is None or second.share is None:
        return unchecked(MODEL, "The two models were not timed alone. Run it with model_only.")
    evidence = (
        f"{first.name} on {first.device} takes {first.share:.0%} of the time. {second.name} on "
        f"{second.device} takes {second.share:.0%}, for {second.inferences:,} crops in "
        f"{run.frames:,} frames."
    )
    shares = {first.name: 100 * first.share, THEN + second.name: 100 * second.share}
    stage = max(shares, key=shares.__getitem__)
    check = clear(
        MODEL, evidence, Chart.bars(f"{stage} takes more", "% of the time", shares, stage)
    )
    if first.share + second.share < MOST_OF_THE_TIME:
        return check
    advice = "Infer fewer frames (stride), a smaller input, or INT8."
    if second.share > first.share:
        advice = (
            "Give it fewer crops (track with then_every, or classes), or INT8 (then_precision)."
        )
    cost = max(first.share, second.share)
    return found(check, f"{advice} {_CHANGES_RESULTS}", cost, stage=stage)


def _remedy(config: Config, for_second: bool) -> tuple[str, Config]:
    if for_second:
        seconds = 4 * config.then_every if config.then_every else 1
        changed = config.replace(track=config.track or True, then_every=seconds)
        return f"one crop of each track every {seconds:g} s", changed
    stride = 2 * (config.stride or 1)
    return f"a stride of {stride}", config.replace(stride=stride)


def _of_model(subject: ModelSubject) -> Finding:
    if not subject.workload.model.then:
        return costlier(subject.run)
    run, workload = subject.whole, subject.workload
    finding = costlier(run)
    if not finding.found:
        return finding
    remedy, config = _remedy(workload.config, str(finding.stage).startswith(THEN))
    sides = (dataclasses.replace(workload, config=config), workload)
    after, before = for_rounds(
        [partial(subject.pool.end_to_end, s, run.frames) for s in sides], VIDEO_ROUNDS
    )
    return dataclasses.replace(finding.tried(remedy, fps_ratio(after, before)), config=config)


CHECKS: Checks = {MODEL: {ModelSubject: _of_model, RunSubject: lambda each: costlier(each.run)}}
