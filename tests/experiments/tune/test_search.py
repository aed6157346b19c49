"""The search's logic, on a machine that is made of numbers."""

import dataclasses
import random

import pytest

import perfkit as pk
from perfkit.engine.errors import DeviceError, ModelError
from perfkit.experiments.interleave import RNG
from perfkit.experiments.tune import search
from perfkit.experiments.tune.racing import Race
from perfkit.experiments.tune.search import Search, Space
from perfkit.experiments.tune.verdicts import result_of
from perfkit.results.contention import Contention
from perfkit.results.run import Obtained
from perfkit.runtimes.device import Device, Devices
from perfkit.tasks.agreement import Agreement
from tests import makers

CHOICES = {"precision": ("f32", "int8"), "streams": tuple(range(1, 9)), "threads": (1, 8)}
CPU = Device("CPU", "openvino", "", "CPU", ("f32", "int8"), {}, (), CHOICES)


class Bench:
    """`fps` gives a config's true speed. Each turn adds noise, and costs a fifth of a second."""

    def __init__(self, fps, agreement=1.0, noise=0.05, seed=0):
        self.fps, self.value, self.noise = fps, agreement, noise
        self.rng, self.turns, self.fresh = random.Random(seed), [], False
        self.broken_when_delivered = ()

    def measure(self, config):
        self.turns.append(config)
        streams = config.streams or (1 if config.hint == "latency" else 4)
        got = Obtained(
            config.device or "CPU", (config.device or "CPU",), config.hint,
            config.precision or "f32", streams, config.threads or 8, config.requests or streams,
        )  # fmt: skip
        fps = self.fps(config) * self.rng.lognormvariate(0, self.noise)
        run = makers.run_of([1000 / fps] * 20)
        # With several requests in flight, each takes that much longer.
        spans = run.rounds[0]
        start = spans.end_ns - (spans.end_ns - spans.start_ns) * got.requests
        start[0] = 0
        rounds = (dataclasses.replace(spans, start_ns=start.clip(0)),)
        got = dataclasses.replace(got, inputs=(str(config.batch),))
        return dataclasses.replace(
            run, config=config, obtained=got, rounds=rounds, contention=Contention(0.2)
        )

    def agreement(self, config, as_delivered):
        if as_delivered and config.precision in self.broken_when_delivered:
            return Agreement(0.0, "matched boxes", 48)
        if isinstance(self.value, Exception) and config.precision == "int8":
            raise self.value
        return Agreement(self.value if config.precision == "int8" else 1.0, "matched boxes", 48)

    def check_shape(self, config):
        pass

    def restart(self):
        self.fresh = True


def tune(bench, goal="throughput", limit=None, budget=60, devices=(CPU,), **allowed):
    RNG.seed(0)  # The order of the turns decides which gets which noise.
    space = Space(pk.Config(), allowed, Devices(devices, ()), goal, 8)
    found = Search(space, bench, goal, limit, budget, 0.95, lambda _: None)
    found.run()
    model = pk.load_model(makers.channel_means())
    return result_of(found, model, {"measuring": found.race.spent_s})


def hilly(config):
    gains = (config.precision == "int8", config.streams == 8, config.batch == 4)
    return (
        100 * 2 ** gains[0] * 1.3 ** gains[1] * 1.2 ** gains[2] / (1 + (config.hint == "latency"))
    )


def test_it_climbs_to_the_best_and_confirms_it_afresh():
    bench = Bench(hilly)
    result = tune(bench)
    assert (result.best.precision, result.best.streams, result.best.batch) == ("int8", 8, 4)
    assert bench.fresh and result.interval[0] < result.speedup < result.interval[1]
    assert result.speedup == pytest.approx(2 * 1.3 * 1.2, rel=0.06)
    assert "not accuracy" in repr(result)
    poor = pk.Config(device="CPU", hint="latency", precision="int8")
    assert bench.turns.count(poor) <= 2 < bench.turns.count(result.best)


def test_noise_alone_seldom_beats_the_default():
    results = [tune(Bench(lambda _: 100, noise=0.15, seed=seed)) for seed in range(40)]
    kept = [result for result in results if result.best == pk.Config(hint="throughput")]
    assert len(kept) >= 35
    assert all(r.verdict.startswith("Keep the default") and r.speedup == 1 for r in kept)


def test_a_leader_that_does_not_hold_up_is_not_reported():
    bench = Bench(lambda config: 100 if bench.fresh else hilly(config), noise=0)
    assert tune(bench).verdict.startswith("Keep the default")


@pytest.mark.parametrize(
    ("agreement", "reason"),
    [(0.9, "not agree"), (None, "finds nothing"), (ModelError("Its outputs hold NaN."), "NaN")],
)
def test_what_does_not_agree_never_wins(agreement, reason):
    result = tune(Bench(hilly, agreement))
    assert result.best.precision != "int8" and result.best.streams == 8
    assert (
        reason in dict(result.untried)[pk.Config(device="CPU", hint="throughput", precision="int8")]
    )


@pytest.mark.parametrize("budget", [0.5, 3, 6, 12])
def test_it_keeps_to_its_budget_and_lists_the_rest(budget):
    result = tune(Bench(hilly), budget=budget)
    assert result.seconds["measuring"] <= budget + 1e-9
    assert budget > 3 or any("no time" in reason for _, reason in result.untried)


def test_a_latency_limit_wins_over_fps():
    result = tune(Bench(hilly, noise=0), limit=15)
    winner = next(run for run in result.runs if run.config == result.best)
    assert winner.latency_ms.p99 <= 15 and "default is over 15 ms" in result.verdict
    assert "Nothing stayed under" in tune(Bench(hilly), limit=0.1).verdict


def test_the_latency_goal_tries_threads_and_no_batches():
    bench = Bench(lambda config: 150 if config.threads == 4 else 100)
    assert tune(bench, goal="latency").best.threads == 4
    assert not any(config.batch or config.hint != "latency" for config in bench.turns)


def test_a_setting_that_is_given_is_held():
    bench = Bench(hilly)
    tune(bench, precision=["f32"], batch=[1, 2])
    assert {(c.precision, c.batch) for c in bench.turns} == {("f32", None), ("f32", 1), ("f32", 2)}


def test_a_broken_device_costs_its_rows_and_a_fast_one_wins():
    def fps(config):
        if config.device == "GPU.0":
            raise DeviceError("GPU.0 could not compile")
        return 500 if config.device == "GPU.1" else 100

    gpus = [
        dataclasses.replace(CPU, name=f"GPU.{n}", choices={"precision": ("f16",)}) for n in (0, 1)
    ]
    result = tune(Bench(fps), devices=(CPU, *gpus))
    assert result.best.device == "GPU.1" and "could not compile" in repr(result)


def test_ctrl_c_keeps_what_was_measured():
    def fps(config):
        if len(bench.turns) > 12:
            raise KeyboardInterrupt
        return hilly(config)

    bench = Bench(fps)
    result = tune(bench)
    assert result.status == "interrupted" and len(result.runs) > 2 and result.speedup == 1
    assert "Stopped early" in repr(result)


def test_a_winner_that_is_wrong_in_a_new_process_is_not_recommended():
    bench = Bench(hilly)
    bench.broken_when_delivered = ("int8",)
    result = tune(bench)
    assert result.best == pk.Config(hint="throughput") and result.speedup == 1
    assert "led, but it does not agree closely enough in a new process" in result.verdict


@pytest.mark.parametrize("budget", [1, 1.5, 2, 2.5, 3, 4, 5, 8])
def test_a_short_budget_confirms_a_large_gain_or_says_that_it_ran_out(budget):
    result = tune(Bench(hilly), budget=budget)
    assert result.speedup > 1.7 or (budget < 3 and "Raise the budget" in result.verdict)


@pytest.mark.parametrize("where", ["all warm-up", "an earlier turn"])
def test_the_latency_limit_sees_every_turn_of_a_video(where, spotter, clip):
    video = pk.run_video(clip, spotter, model_only=False).video
    slow = makers.run_of([900] * 8, warmup=8 * (where == "all warm-up"))
    runs = iter([slow] if where == "all warm-up" else [slow, makers.run_of([5] * 8)])
    race = Race(lambda _: dataclasses.replace(next(runs), video=video), "end-to-end", 50)
    trial = race.enter(pk.Config())
    for _ in range(1 if where == "all warm-up" else 2):
        trial.measure_round()
    assert trial.tail_ms == 900 and not race.within_limit(trial)


def test_f32_is_tried_whatever_the_budget_if_the_devices_own_precision_disagrees():
    class Bf16(Bench):
        def measure(self, config):
            run = super().measure(config)
            got = dataclasses.replace(run.obtained, precision=config.precision or "bf16")
            return dataclasses.replace(run, obtained=got)

        def agreement(self, config, as_delivered):
            return Agreement(1.0 if config.precision == "f32" else 0.7, "matched boxes", 48)

    result = tune(Bf16(lambda _: 100), budget=0.3)
    assert (result.status, result.best.precision) == ("ok", "f32")


def test_an_axis_that_the_runtime_does_not_report_is_still_raced(monkeypatch):
    monkeypatch.setattr(search, "LAYOUT", (*search.LAYOUT, "hwaccel"))
    result = tune(Bench(lambda config: 200 if config.hwaccel else 100), hwaccel=[False, True])
    assert result.best.hwaccel


def test_a_lower_precision_passes_on_the_lower_end_of_its_interval():
    class Thin(Bench):
        def agreement(self, config, as_delivered):
            return Agreement(
                1.0, "matched boxes", 48, 1.0, interval=(0.9, 1), strict_interval=(0.9, 1)
            )

    result = tune(Thin(hilly))
    assert result.status == "ok" and result.best.precision != "int8"
    assert "too little" in {c.precision: why for c, why in result.untried}["int8"]
    held = tune(Thin(hilly), precision=["int8"])
    assert held.best.precision == "int8" and "at least 90.0%" in held.verdict


def test_without_a_final_the_leader_wins_if_the_default_is_over_the_limit():
    space = Space(pk.Config(), {"precision": ["f32"]}, Devices((CPU,), ()), "throughput", 8)
    found = Search(space, Bench(lambda _: 100, noise=0), "throughput", 15, 60, 0.95, lambda _: None)
    found.has_final = False
    found.run()
    assert found.race.within_limit(found.winner) and not found.race.within_limit(found.default)
