import dataclasses
import json
import os
import threading

import pytest

import perfkit as pk
from perfkit.experiments import capacity
from perfkit.experiments.capacity import Capacity, Trial
from perfkit.results.contention import Contention
from perfkit.worker import Worker
from tests import makers

RUN = makers.run_of([1])


def answer(passes, most=128, others=0.0):
    trials = []

    def recorded(count):
        trials.append(
            Trial(
                count,
                1,
                0,
                passes(count),
                dataclasses.replace(RUN, contention=Contention(5, others)),
            )
        )
        return trials[-1].passed

    capacity.search(recorded, most)
    return Capacity("m", "v", 10, 200, 0.01, most, tuple(trials))


@pytest.mark.parametrize("limit", [0, 1, 2, 11, 64, 127, 128])
def test_the_search_finds_the_limit_and_tries_it_twice(limit):
    found = answer(lambda count: count <= limit)
    tried = [trial.cameras for trial in found.trials]
    assert found.cameras == limit and len(tried) <= 16 and tried.count(limit) == 2 * bool(limit)
    assert found.verdict.startswith("At least") == (limit == 128)


def test_one_lucky_pass_is_not_the_answer():
    luck = [12]
    found = answer(lambda count: count <= 11 or (count in luck and not luck.clear()))
    assert found.cameras == 11 and [t.cameras for t in found.trials if t.passed].count(11) == 2


def test_a_slow_task_sets_the_limit(clip, tmp_path, monkeypatch):
    def call(self, run_video, replays, model, *, config, live, **_):
        """Three seconds by a made clock, on which a frame takes 50 ms and the rest are dropped."""
        assert live and {replay.fps for replay in replays} == {8}
        run = run_video(replays, model, config=config, live=False, model_only=False)
        in_time = 3000 // 50 // len(replays)
        sources = [
            dataclasses.replace(source, live=True, frames=min(source.frames, in_time))
            for source in run.video.sources
        ]
        age = makers.run_of([50] * 24).rounds[0]
        video = dataclasses.replace(run.video, sources=tuple(sources), wall_s=3, age=age)
        return dataclasses.replace(run, video=video, contention=None)

    monkeypatch.setattr(Worker, "call", call)
    found = pk.capacity(makers.channel_means(), clip, task=makers.Raw(), fps=8, seconds=3)
    # One camera takes 40% of the task's time, and three would take 120%.
    assert found.cameras == 2 and not found.trials[0].run.video.sources[0].error
    assert all(trial.drop_rate > 0.05 for trial in found.trials if trial.cameras > 2)
    for trial in found.trials:  # 24 frames each, from a clip of 20.
        assert [source.received for source in trial.run.sources] == [24] * trial.cameras
        assert trial.passed == (trial.run.dropped == 0)
    assert [ax.get_ylabel() for ax in found.plot().figure.axes] == ["p99 age (ms)", "dropped (%)"]
    assert "data:image/svg" in pk.report(found, tmp_path / "page.html").read_text()


def test_the_command_says_when_not_even_one_will_do(clip, spotter):
    done = makers.cli("capacity", spotter, clip, "--max-age-ms", 0.001, "--seconds", 0.3, "--json")
    figures = json.loads(done.stdout)
    assert (figures["cameras"], figures["fps"], len(figures["trials"])) == (0, 10, 1)


def test_a_trial_that_crashes_is_one_that_failed(clip):
    class Greedy(makers.Raw):
        def decode(self, outputs, view):
            if sum("decode" in thread.name for thread in threading.enumerate()) > 1:
                os._exit(9)

    options = {"max_age_ms": 60_000, "max_drop_rate": 0.99, "seconds": 0.5}
    found = pk.capacity(makers.channel_means(), clip, task=Greedy(), **options)
    assert found.cameras == 1 and "With 2: The worker process crashed" in repr(found)
    assert found.plot() and json.dumps(found.summary())


def test_a_limit_that_other_programs_set_is_inconclusive():
    busy = answer(lambda count: count <= 3, others=0.4)
    assert busy.verdict.startswith("Inconclusive, since the machine was busy: at least 3 cameras")
    assert "other programs took 40%" in repr(busy) and busy.summary()["inconclusive"]
    assert answer(lambda count: count <= 3, others=0.02).verdict == "3 cameras at 10 FPS"


@pytest.mark.parametrize(("with_passes", "is_busy"), [((8, 8, 8, 12), False), ((8, 8, 8, 8), True)])
def test_a_slow_reference_that_a_pass_had_too_explains_nothing(with_passes, is_busy):
    found = answer(lambda count: count <= 3)
    references = iter(with_passes * 2)

    def with_reference(trial):
        contention = Contention(1, 0, next(references) if trial.passed else 12)
        return dataclasses.replace(trial, run=dataclasses.replace(trial.run, contention=contention))

    trials = tuple(map(with_reference, found.trials))
    assert bool(dataclasses.replace(found, trials=trials).busy) == is_busy
