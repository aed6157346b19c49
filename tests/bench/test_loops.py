"""The rules of measurement, on a clock that only the measured function moves."""

import itertools

import pytest

import perfkit as pk


def measure(cost, **options):
    """Benchmark a function whose nth call, made at time t, takes `cost(n, t)` seconds."""
    now, calls = [0.0], itertools.count()

    def work():
        now[0] += cost(next(calls), now[0])

    return pk.benchmark(work, clock=lambda: now[0], **options)


def test_first_call_warm_up_and_steady_state_are_apart():
    run = measure(lambda n, t: 10 if n == 0 else max(0.01, 0.05 - (t - 10) * 0.06))
    assert run.first_inference_ms == pytest.approx(10_000)
    assert 0.6 < run.warmup_s < 1.5
    assert run.fps == pytest.approx(100)
    assert run.latency_ms.p99 == pytest.approx(10)


def test_it_stops_once_the_figure_is_stable():
    run = measure(lambda n, t: 0.005)
    assert run.stable and run.seconds < 2.5


def test_it_says_so_if_the_figure_never_settles():
    run = measure(lambda n, t: 0.005 * (1 + t))
    assert not run.stable and 5 <= run.seconds < 5.5
    assert "did not settle" in repr(run)


def test_slow_calls_get_a_few_samples_and_no_invented_tail():
    run = measure(lambda n, t: 30)
    assert (run.frames, run.latency_ms.p50, run.latency_ms.p99) == (2, 30_000, None)


def test_seconds_and_max_frames_are_kept():
    assert measure(lambda n, t: 0.01, seconds=7).seconds == pytest.approx(7, abs=0.011)
    assert measure(lambda n, t: 0.01, max_frames=1234).frames == 1234
    assert measure(lambda n, t: 0.01, max_frames=1234, seconds=1).frames in (100, 101)


def test_ctrl_c_keeps_the_samples_so_far():
    def cost(n, t):
        if n == 100:
            raise KeyboardInterrupt
        return 0.01

    run = measure(cost)
    assert (run.status, len(run.to_frame())) == ("interrupted", 100)


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        pk.benchmark(lambda: 1 / 0)


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda frame: None, {}, "needs arguments"),
        (lambda: None, {"device": "GPU"}, "device cannot apply"),
        (coroutine, {}, "none of its work"),
        (lambda: None, {"seconds": -1}, "above 0"),
    ],
)
def test_what_cannot_be_timed_is_refused(function, options, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.benchmark(function, **options)
