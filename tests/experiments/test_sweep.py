import os
import signal
import time

import psutil
import pytest

import perfkit as pk
from perfkit.experiments import sweep
from perfkit.worker import Worker
from tests import makers


def test_every_combination_is_measured_in_every_round():
    runs = pk.sweep(
        makers.channel_means(), hint=["latency", "throughput"], batch=[1, 2], shape=[1, 3, 8, 8],
        seconds=0.05, rounds=2,
    )  # fmt: skip
    got = [(run.obtained.hint, run.obtained.batch, len(run.rounds)) for run in runs]
    assert got == [(hint, batch, 2) for hint in ("latency", "throughput") for batch in (1, 2)]
    assert runs.to_frame().label.tolist()[-1] == "throughput, batch 2"


def test_a_crash_a_hang_and_an_absent_device_cost_one_row_each(spotter, monkeypatch):
    real = sweep.measure_row

    def faulty(model, config, *args, **keywords):
        if config.requests == 2:
            os.kill(os.getpid(), signal.SIGSEGV)
        if config.requests == 3:
            time.sleep(600)
        return real(model, config, *args, **keywords)

    monkeypatch.setattr(sweep, "measure_row", faulty)
    configs = [*(pk.Config(requests=n) for n in (1, 2, 3)), pk.Config(device="GPU.7")]
    runs = pk.sweep(spotter, config=configs, seconds=0.05, rounds=2, timeout=10)
    assert [run.status for run in runs] == ["ok", "crashed", "timeout", "error"]
    assert [run.fps is None for run in runs] == [False, True, True, True]
    assert all(word in repr(runs) for word in ("SIGSEGV", "time limit", "no GPU.7"))
    assert not psutil.Process().children()


def test_rows_take_turns_until_they_settle(spotter, monkeypatch):
    order = []

    def call(self, function, model, config, *args, **keywords):
        order.append(config.streams)
        return makers.run_of([10 + jitter * len(order)] * 50, streams=config.streams)

    monkeypatch.setattr(Worker, "call", call)
    for jitter, count in ((0, 3), (5, 6)):  # noqa: B007 - read by `call`
        order.clear()
        pk.sweep(spotter, streams=range(1, 9))
        turns = [tuple(order[i : i + 8]) for i in range(0, len(order), 8)]
        assert [sorted(turn) for turn in turns] == [list(range(1, 9))] * count
        assert len(set(turns)) > 1


def test_ctrl_c_keeps_finished_rows(spotter):
    def interrupt(update):
        if update.done:
            raise KeyboardInterrupt

    runs = pk.sweep(spotter, requests=[1, 2], seconds=0.05, progress=interrupt)
    assert sorted(run.fps is None for run in runs) == [False, True]
    assert {run.status for run in runs} == {"interrupted"}
    assert not psutil.Process().children()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch": range(1, 10**9)}, "limit is 10,000"),
        ({"hint": []}, "empty"),
        ({"hint": ["latency", "quick"]}, "'quick'"),
        ({"hints": ["latency"]}, "Did you mean 'hint'"),
    ],
)
def test_a_bad_grid_is_refused_before_any_row(spotter, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.sweep(spotter, **settings)
