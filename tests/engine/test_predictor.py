"""The predictor's turns and batches, on a pool whose requests finish when the test says."""

import queue

import numpy as np

from perfkit.engine.errors import DeviceError
from perfkit.engine.predictor import Predictor, Turns
from perfkit.engine.tensors import Port
from perfkit.runtimes.threaded import Layout, PooledSession, describe


class Echo(PooledSession):
    def __init__(self, batch=1):
        device = describe("openvino", "ECHO", "Echo", ["f32"], 1)
        super().__init__([Port("x", (batch, 1), "f32")], Layout("latency", 1, None, 1), device)
        self.seen = queue.SimpleQueue()

    def run(self, stream, request, values):
        self.seen.put(values[0].ravel().tolist())
        return [values[0].copy()]

    def layers(self, passes):
        return []


def test_lanes_take_turns_and_an_urgent_picture_goes_first():
    with Echo() as pool:
        predictor = Predictor(pool)
        futures = [predictor.submit(np.float32([n]), lane=n // 10) for n in (0, 1, 2, 10, 11, 20)]
        futures.append(predictor.submit(np.float32([12]), lane=1, first=True))
        with predictor:
            answers = [future.result(30).outputs[0].item() for future in futures]
    assert answers == [0, 1, 2, 10, 11, 20, 12]
    assert [pool.seen.get()[0] for _ in futures] == [0, 12, 20, 1, 10, 2, 11]


def test_a_batch_that_is_not_full_waits_for_the_last_lane_to_leave():
    with Echo(batch=4) as pool, Predictor(pool, batch=4) as predictor:
        first, second = predictor.join(), predictor.join()
        predictor.submit(np.float32([1]), lane=first)
        predictor.leave()
        last = predictor.submit(np.float32([2]), lane=second)
        predictor.leave()
        assert last.result(30).outputs[0].item() == 2
    assert pool.seen.get() == [1, 2, 0, 0]


def test_cameras_get_a_turn_as_a_request_comes_free_or_sooner_if_preparing_is_slow():
    turns = Turns(2)
    line = [turns.take() for _ in range(12)]
    assert [turn.done() for turn in line[:3]] == [True, True, False]
    turns.give_back(prepare_s=0.001, infer_s=0.05)
    assert [turn.done() for turn in line[2:4]] == [True, False]
    turns.give_back(prepare_s=0.2, infer_s=0.05)
    assert sum(turn.done() for turn in line) == 2 + 6


def test_a_picture_that_cannot_be_started_is_refused_and_not_left_waiting(monkeypatch):
    def refuse(_):
        raise DeviceError("gone")

    with Echo() as pool, Predictor(pool) as predictor:
        monkeypatch.setattr(pool, "submit", refuse)
        futures = [predictor.submit(np.float32([n])) for n in range(3)]
        assert [str(future.exception(10)) for future in futures] == ["gone"] * 3
