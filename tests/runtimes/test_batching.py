"""Automatic batching. A group that is not filled must never wait for OpenVINO's time-out."""

import numpy as np
import pytest

import perfkit as pk
from perfkit.bench.workload import Workload
from perfkit.video import launch
from tests import makers

BATCH = {"device": "BATCH:CPU(4)", "precision": "f32"}


@pytest.fixture
def model():
    return pk.load_model(makers.channel_means(), task=makers.Raw())


def test_a_lone_request_is_started_in_a_full_batch(model):
    with Workload.of(model, pk.Config(**BATCH)).compile().session as session:
        done = []
        session.on_done(done.append)
        for request in range(4):
            session.fill(request, [np.full((1, 32, 32, 3), 10 + request, np.uint8)])
        session.submit("mine")
        session.wait()
        assert [session.outputs(request)[0][0, 0] for request in range(4)] == [10, 11, 12, 13]
        assert done == ["mine"] and int(session._read("AUTO_BATCH_TIMEOUT")) < 1000


def test_the_run_reports_the_batch_that_it_got(model):
    run = pk.benchmark(model, hint="throughput", max_frames=10, profile=True, **BATCH)
    assert run.obtained.auto_batch == 4 and run.frames == 10 and run.profile.layers
    assert "automatic batch 4" in " ".join(repr(run).split())
    with pytest.warns(pk.PerfkitWarning, match="takes 4 requests"):
        assert pk.benchmark(model, requests=1, max_frames=2, **BATCH).obtained.requests == 4


def test_a_file_that_ends_inside_a_batch_gives_every_frame_its_own_answer(model):
    frames = [np.full((32, 32, 3), level, np.uint8) for level in range(23)]
    found = [result.value[0] for result in pk.stream(frames, model, **BATCH)]
    assert found == pytest.approx(range(23))


def test_paced_frames_are_not_held_for_a_batch(model):
    with pytest.warns(pk.PerfkitWarning, match="own pace"):
        run = pk.benchmark(model, device="BATCH:CPU(4)", rate=200, max_frames=5)
    assert run.obtained.auto_batch is None


def test_a_device_that_could_not_batch_says_so(spotter):
    with pytest.warns(pk.PerfkitWarning, match="did not batch"):
        pk.benchmark(spotter, device="BATCH:CPU(4)", max_frames=2)


@pytest.mark.parametrize("settings", [{"device": "BATCH:CPU(256)"}, {"requests": 300}])
@pytest.mark.filterwarnings("ignore:A batch of 256")
def test_hundreds_of_requests_hold_few_frames(model, monkeypatch, settings):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 16 * 32 * 32 * 3)
    made = []
    frames = (made.append(0) or np.zeros((32, 32, 3), np.uint8) for _ in range(400))
    ahead = [len(made) - result.index for result in pk.stream(frames, model, **settings)]
    assert len(ahead) == 400 and max(ahead) < 32
