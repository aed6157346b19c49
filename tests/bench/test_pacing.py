import itertools

import numpy as np
import pytest

import perfkit as pk
from perfkit.bench import benchmark, loops
from perfkit.results.run import Load


class Time:
    now = 0.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock, schedule = Time(), loops.schedule
    monkeypatch.setattr(benchmark, "schedule", lambda *given: schedule(*given[:3], clock.sleep))
    return clock


def test_under_its_limit_a_paced_call_takes_its_own_time(clock):
    run = pk.benchmark(lambda: clock.sleep(0.01), rate=50, seconds=10, clock=clock)
    assert run.fps == pytest.approx(50, rel=0.01) and run.latency_ms.p99 == pytest.approx(10)
    assert "faster than" not in repr(run) and run.summary()["rate"] == 50


def test_a_short_paced_run_does_not_report_more_than_was_offered(clock):
    run = pk.benchmark(lambda: clock.sleep(0.01), rate=5, seconds=1, clock=clock)
    assert run.fps == pytest.approx(5) and "Paced FPS" in repr(run)


def test_a_stall_counts_against_every_frame_that_waited(clock):
    calls = itertools.count()
    stall = lambda: clock.sleep(1.0 if next(calls) == 300 else 0.01)  # noqa: E731
    run = pk.benchmark(stall, rate=50, seconds=10, clock=clock)
    # Each later call makes up 10 ms of the second that was lost.
    assert (run.to_frame().latency_ms > 10.001).sum() == 99


def test_overload_is_said(clock):
    run = pk.benchmark(lambda: clock.sleep(0.01), rate=200, seconds=10, clock=clock)
    assert run.fps == pytest.approx(100, rel=0.01) and run.latency_ms.p99 > 4900
    assert "came faster than" in repr(run)


def test_poisson_arrivals_wait_as_queueing_theory_says(clock):
    run = pk.benchmark(
        lambda: clock.sleep(0.01), rate=50, arrivals="poisson", max_frames=50_000, clock=clock
    )
    # For fixed service at half load, the mean wait is half a service.
    assert run.to_frame().latency_ms.mean() == pytest.approx(15, rel=0.05)


def test_a_batch_waits_for_its_last_frame_and_is_timed_from_its_first():
    clock = Time()
    begin = loops.schedule(Load(10), 4, clock, clock.sleep)
    np.testing.assert_allclose([(begin(), clock()) for _ in range(2)], [(0, 0.3), (0.4, 0.7)])


def test_a_sweep_of_rates_draws_the_curve(spotter, tmp_path):
    runs = pk.sweep(spotter, rate=[100, 400], hint="throughput", seconds=0.3, rounds=1)
    assert runs.labels == ["100 FPS paced", "400 FPS paced"]
    starts = runs[0].rounds[0].start_ns[runs[0].rounds[0].warmup :]
    np.testing.assert_allclose(np.diff(starts), 1e7, atol=1e4)  # When each was due, however late.
    assert runs.plot().lines[0].get_xdata().tolist() == [100, 400]
    assert pk.load_run(runs.save(tmp_path / "runs.json")) == runs


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate": 0}, "above 0"),
        ({"arrivals": "poisson"}, "needs a rate"),
        ({"arrivals": "x"}, "paced"),
    ],
)
def test_a_bad_load_is_named(given, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.benchmark(lambda: None, **given)
