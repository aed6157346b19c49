"""The rules, on made-up samples. No clock is read."""

import dataclasses

import numpy as np
import pytest

import perfkit as pk
from perfkit.experiments.diagnose import microbench
from perfkit.experiments.diagnose.checks import drift, latency, startup, system, utilization
from perfkit.experiments.diagnose.diagnosis import Finding
from perfkit.experiments.diagnose.microbench import Pause, after_pauses
from perfkit.machine.readings import Readings
from perfkit.results.profile import Layer, Profile
from perfkit.stats import Ratio
from tests import makers


def noise(count, seed=0, spread=0.05):
    return np.random.default_rng(seed).lognormal(0, spread, count)


def loop(frames=60, pause=0.0, **stages_ms):
    """A serial loop. A stage's cost is a number, or a function of the frame."""
    trace, now, jitter = pk.Trace(), 0.0, iter(noise(frames * len(stages_ms)))
    for frame in range(frames):
        now += pause(frame) if callable(pause) else pause
        for name, ms in stages_ms.items():
            length = (ms(frame) if callable(ms) else ms) * next(jitter) / 1e3
            trace.add(name, now, now + length, frame)
            now += length
    return trace


def causes(subject):
    return [finding.cause for finding in pk.diagnose(subject).findings]


def changed(run, obtained=(), sensors=(), cores=4, quota=None, **fields):
    readings = Readings(
        tuple(range(8)), {k: tuple(np.resize(v, 8).tolist()) for k, v in dict(sensors).items()}
    )
    return dataclasses.replace(
        run,
        obtained=dataclasses.replace(run.obtained, **{"threads": cores, **dict(obtained)}),
        environment={"cores": cores, "physical_cores": cores, "cpu_quota": quota},
        readings=readings if sensors else None,
        **fields,
    )


HEALTHY = makers.run_of(10 * noise(300), warmup=5)


def test_a_healthy_run_lists_what_was_checked():
    diagnosis = pk.diagnose(changed(HEALTHY, sensors={"cpu_own": 98, "cpu_others": 1}))
    assert diagnosis.findings == [] and "Nothing found" in repr(diagnosis)
    assert diagnosis["contention"].status == "clear" and diagnosis["idle"].status == "not checked"
    assert len(diagnosis.summary()["checked"]) == 11
    assert causes(loop(decode=1, infer=20)) == []


def test_the_starving_stage_is_named_with_a_waterfall_and_a_bound():
    (finding,) = pk.diagnose(loop(decode=20, resize=275, infer=5)).findings
    assert (finding.cause, finding.stage, finding.verdict) == ("starved", "resize", "untested")
    assert (finding.cost, finding.gain) == pytest.approx((295 / 300, 12), rel=0.03)
    labels, fps = finding.picture.series[""]
    assert labels == ["the model alone", "resize", "decode", "the application"]
    assert fps == pytest.approx([200, 3.57, 3.33, 3.33], rel=0.03)


def test_overlapping_stages_blame_the_one_that_sets_the_pace():
    trace = pk.Trace()
    for frame in range(50):
        for name, offset, length in (
            ("decode", 0, 0.04),
            ("infer", 0.04, 0.01),
            ("draw", 0.05, 0.03),
        ):
            trace.add(name, 0.04 * frame + offset, 0.04 * frame + offset + length, frame)
    (finding,) = pk.diagnose(trace).findings
    assert finding.stage == "decode" and finding.gain == pytest.approx(4 / 3, rel=0.06)


def test_time_outside_every_stage_and_a_nested_stage_are_blamed_rightly():
    assert pk.diagnose(loop(pause=0.05, infer=10)).findings[0].stage == "between stages"
    trace = loop(prepare=50, infer=10)
    for frame, name, start, end in trace.flow.spans:
        if name == "prepare":
            trace.add("resize", start + 0.001, end - 0.001, frame)
    assert pk.diagnose(trace).findings[0].stage == "resize"


def test_a_slow_first_call_is_warmup_and_nothing_else():
    diagnosis = pk.diagnose(loop(decode=0.1, infer=lambda frame: 10 if frame else 10_000))
    assert [f.cause for f in diagnosis] == ["warmup"] and diagnosis["warmup"].cost > 0.9
    said = startup.break_even({"CPU": 0.2, "GPU": 10.01}, {"CPU": 25, "GPU": 200})
    assert said == "GPU starts 9.81 s later than CPU, and wins after 281 frames."


def test_findings_are_ordered_by_cost():
    def first(ms):
        return lambda frame: 10 if frame else ms

    assert causes(loop(decode=5, infer=first(9000))) == ["warmup", "starved"]
    assert causes(loop(decode=90, infer=first(300))) == ["starved", "warmup"]


def test_a_cache_that_cannot_work_is_found_and_a_first_miss_is_not():
    miss = {"from_cache": False, "cache_miss": "the weights changed"}
    first = changed(HEALTHY, miss, compile_s=5.0)
    assert causes(first) == [] and "weights changed" in pk.diagnose(first)["cold-compile"].evidence
    off = dataclasses.replace(first, config=pk.Config(cache=False))
    assert causes(off) == ["cold-compile"]
    for cached_s, verdict in ((0.5, "confirmed"), (4.99, "refuted")):
        cached = changed(HEALTHY, {"from_cache": True}, compile_s=cached_s)
        finding = startup.cold_compile([off] * 3, 0.01, [cached] * 3)
        assert (finding.verdict, finding.found) == (verdict, verdict == "confirmed")


def test_serial_and_device_need_a_sure_gain():
    assert causes(changed(HEALTHY, {"threads": 1})) == ["serial"]

    def rounds(ms, seed):
        return makers.run_of(*([ms * jitter] * 5 for jitter in noise(10, seed)))

    gpu, cpu = rounds(1000 / 326, 1), rounds(1000 / 421, 2)
    finding = utilization.better_of("device", gpu, {"CPU at batch 1": cpu}, "Use {}.")
    assert (finding.found, finding.verdict, finding.advice) == (
        True,
        "confirmed",
        "Use CPU at batch 1.",
    )
    finding = utilization.better_of("device", cpu, {"GPU at batch 1": gpu}, "Use {}.")
    assert (finding.found, finding.verdict) == (False, "refuted")


def watched(run, **sensors):
    """With readings that are spread evenly over the run."""
    time_s = tuple(np.linspace(0, run.seconds, 25)[1:])
    values = {name: tuple(np.repeat(v, 24 // len(v)).tolist()) for name, v in sensors.items()}
    return dataclasses.replace(run, readings=Readings(time_s, values))


STEPS = makers.run_of(np.concatenate([[ms] * (2400 // ms) for ms in (16, 31, 47)]))


@pytest.mark.parametrize(
    ("sensors", "blamed", "advice"),
    [
        ({}, None, "To tell which"),
        ({"reference_ms": [0.1]}, "its own work", "work that grows"),
        ({"reference_ms": [0.1, 0.2, 0.29]}, "the machine", "heat"),
        ({"cpu_mhz": [3000, 2000]}, "the machine", "clock fell"),
    ],
)
def test_slowing_in_steps_is_drift_and_the_reference_workload_says_whose(sensors, blamed, advice):
    finding = pk.diagnose(watched(STEPS, **sensors))["drift"]
    assert (finding.found, finding.stage) == (True, blamed) and advice in finding.advice
    assert "66% of a call at the end" in repr(finding)


def test_another_program_neither_makes_a_drift_nor_hides_one():
    came = makers.run_of([10] * 400 + [20] * 100)
    assert pk.diagnose(watched(came, cpu_others=[0, 0, 50]))["drift"].status == "clear"
    assert pk.diagnose(watched(STEPS, cpu_others=[0, 50, 50]))["drift"].status == "not checked"
    assert pk.diagnose(watched(STEPS, cpu_others=[50, 0] * 3))["drift"].found
    left = makers.run_of([20] * 100 + [10] * 400)
    assert pk.diagnose(left)["warmup"].found
    assert not pk.diagnose(watched(left, cpu_others=[50, 0, 0]))["warmup"].found


def test_programs_that_came_and_went_are_found_and_listed_last():
    sensors = {"cpu_own": [50, 98], "cpu_others": [50, 0]}
    run = makers.run_of([200] + [10] * 300, warmup=1)
    first, second = pk.diagnose(changed(run, sensors=sensors), causes=["contention", "warmup"])
    assert (first.cause, second.cause) == ("warmup", "contention") and first.cost < second.cost
    assert "came and went" in second.evidence and "of a job of 100 frames" in repr(first)


def test_a_remedy_has_three_verdicts_and_an_unmade_check_is_not_nothing_found():
    finding = Finding("serial", "found", "")
    trials = ((1.8, (1.5, 2.1)), (1.8, (0.95, 3.4)), (1.8, None), (1.0, (0.97, 1.03)))
    verdicts = [finding.tried("more requests", Ratio(*trial)).verdict for trial in trials]
    assert verdicts == ["confirmed", "inconclusive", "inconclusive", "refuted"]
    assert pk.diagnose(HEALTHY, causes="idle").verdict == "Nothing could be checked."
    assert pk.diagnose(HEALTHY, causes=["idle", "drift"]).verdict.endswith("1 could not be made.")


def test_drift_is_a_trend_and_not_a_wander():
    rising = 10 * np.linspace(1, 1.5, 300) * noise(300)
    assert causes(makers.run_of(rising)) == ["drift"]
    assert "clock" not in pk.diagnose(makers.run_of(rising))["drift"].advice
    waves = (10 + 3 * np.sin(np.arange(300) / 15 + phase) for phase in range(12))
    assert not any(drift.of_run(makers.run_of(wave)).found for wave in waves)
    slowing = pk.diagnose(loop(200, track=lambda frame: 1 + frame / 10, infer=100))["drift"]
    assert (slowing.found, slowing.stage) == (True, "track")


@pytest.mark.parametrize(
    ("facts", "evidence"),
    [
        ({"sensors": {"cpu_own": 50, "cpu_others": 49}}, "others 49%"),
        ({"quota": 1.0}, "quota allows 1 cores"),
        ({"sensors": {"cpu_own": 99, "threads_ready": 16}}, "16 threads"),
        ({"sensors": {"cpu_own": 25, "cpu_others": 70}, "obtained": {"threads": 1}}, None),
        ({"sensors": {"cpu_own": 50, "cpu_others": 20}}, None),
    ],
)
def test_contention(facts, evidence):
    finding = system.contention(changed(HEALTHY, **facts))
    assert finding.found == bool(evidence) and (evidence or "") in finding.evidence


def test_fallback():
    def layers(kernel, precision="f32"):
        return Profile(
            (
                Layer("a", "Convolution", 8, "CPU", precision, kernel),
                Layer("b", "NMS", 2, kernel="ref"),
            )
        )

    assert causes(changed(HEALTHY, profile=layers("jit_avx2_f32"))) == []
    for run in (
        changed(HEALTHY, {"fell_back": True}),
        changed(HEALTHY, {"emulated": True}),
        changed(HEALTHY, config=pk.Config(precision="f16")),
        changed(HEALTHY, profile=layers("ref_any_f32")),
        changed(HEALTHY, {"precision": "int8"}, profile=layers("jit_avx2_f32")),
    ):
        assert causes(run) == ["fallback"]


class Sleepy:
    """A device, and its clock. It takes `penalty` times as long once it has idled for 0.3 s."""

    def __init__(self, penalty, copy_s=0.0):
        self.now = self.busy = 0.0
        self.penalty, self.copy_s = penalty, copy_s

    def sleep(self, seconds):
        self.now += seconds

    def compute(self):
        self.now += 0.01 * (self.penalty if self.now - self.busy > 0.3 else 1)
        self.busy = self.now

    def probe(self, pauses, busy=lambda: False):
        steps = (lambda: None, self.compute, lambda: self.sleep(self.copy_s))
        return after_pauses(steps, pauses, lambda: self.now, self.sleep, busy)


def test_an_idle_penalty_is_found_with_what_keeping_warm_gains_and_costs():
    device = Sleepy(1.5)
    probes = device.probe(microbench.pauses_to_try(4))
    assert [p.pause for p in probes] != microbench.pauses_to_try(4)
    pause = latency.suspect(probes)
    assert pause == Pause(0.5, 0.1)
    finding = latency.idle(probes, device.probe([Pause(0.5), pause] * 4))
    assert (finding.verdict, finding.gain) == ("confirmed", pytest.approx(1.5))
    assert "busy 9%" in finding.result and not latency.transfer(probes).found
    passed = latency.idle(probes, Sleepy(1).probe([Pause(0.5), pause] * 4))
    medians = dict(zip(*passed.picture.series["median"], strict=True))
    assert not passed.found and f"{medians['0.5']:.2f}×" in passed.picture.title
    assert latency.suspect(Sleepy(1.05).probe(microbench.pauses_to_try(4))) is None


def test_a_busy_program_is_waited_out_and_never_taken_for_an_idle_penalty():
    pauses, device = [Pause(0.5), Pause(0.5, 0.1)] * 4, Sleepy(3)
    crowded = device.probe(pauses, lambda: True)
    assert latency.idle(device.probe(microbench.pauses_to_try(1)), crowded).status == "not checked"
    start = device.now
    probes = device.probe(pauses, lambda: 1 < device.now - start < 4)
    assert len(probes) == len(pauses) and not any(probe.busy for probe in probes)


def test_an_idle_penalty_shows_in_a_trace_that_pauses():
    def pause(frame):
        return 0.5 * (frame % 4 == 0)

    assert "idle" in causes(loop(pause=pause, infer=lambda frame: 20 if pause(frame) else 10))
    assert pk.diagnose(loop(pause=pause, infer=10))["idle"].status == "clear"


def test_transfer_and_reshape():
    finding = latency.transfer(Sleepy(1, copy_s=0.03).probe(microbench.pauses_to_try(1)))
    assert (finding.found, finding.stage, finding.cost) == (True, "copy out", pytest.approx(0.75))
    assert not latency.reshape([(0.0105, 0.01, 0.01)] * 5).found
    for static, verdict in ((0.012, "confirmed"), (0.08, "refuted")):
        finding = latency.reshape([(0.05, 0.01, static)] * 5)
        assert (finding.found, finding.verdict) == (True, verdict)
