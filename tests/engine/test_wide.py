"""A wide device is kept full, and many sources work side by side. These count, and time nothing."""

import threading
import time

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.frame import Frame
from perfkit.video import launch
from scripts.sleeping_device import SleepingDevice, constant_detector
from tests import makers

PATIENCE_S = 15


class Gate(SleepingDevice):
    """Its calls sleep until it has had all its streams busy at once, or has given up on that."""

    def __init__(self, streams, patience_s=PATIENCE_S):
        super().__init__(streams, patience_s)
        self._open = threading.Event()

    def sleep(self):
        if self.in_flight < self.streams:
            self._open.wait(self.seconds)
        self._open.set()


def frames_of(width, height, count):
    """They count as whole frames, and take no memory."""
    sizes = [(height, width), (height // 2, width // 2), (height // 2, width // 2)]
    return [Frame(tuple(np.zeros(size, np.uint8) for size in sizes))] * count


@pytest.mark.parametrize("stride", [1, 2, 8])
@pytest.mark.parametrize("size", [(1920, 1080), (3840, 2160)])
def test_every_stream_gets_work(size, stride, monkeypatch):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 4 * 2**30)
    with Gate(32).installed() as device:
        results = list(pk.stream(frames_of(*size, 40 * stride), constant_detector(), stride=stride))
    assert device.most == 32 and [each.index for each in results] == list(range(40 * stride))


def test_the_last_source_gets_the_whole_device():
    sources = [frames_of(64, 64, 1)] * 7 + [frames_of(64, 64, 200)]
    with SleepingDevice(32, 0.2).installed() as device:
        assert pk.run_video(sources, constant_detector(), model_only=False).frames == 207
    assert device.most > 16


def test_a_narrow_device_is_not_read_far_ahead_of_when_strides_are_large(monkeypatch):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 4 * 2**30)
    read, ahead = [], []

    def frames():
        for frame in frames_of(1920, 1080, 200):
            read.append(frame)
            yield frame

    for result in pk.stream(frames(), constant_detector(), device="CPU", streams=2, stride=16):
        time.sleep(0.002)  # The reader gets as far ahead as it may.
        ahead.append(len(read) - result.index)
    assert 16 < max(ahead) <= 4 * 16 + 1  # One for each stream, one that waits, and this one's.


def test_memory_bounds_the_frames_in_flight_and_the_run_says_so(monkeypatch):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 8 * 3_200_000)
    with Gate(32, 1).installed() as device, pytest.warns(pk.PerfkitWarning, match="Memory held"):
        frames = frames_of(1920, 1080, 60)
        run = pk.run_video(frames, constant_detector(), task=makers.Raw, model_only=False)
    assert device.most == 8 and run.frames == 60 and "Memory held the device back" in repr(run)


def test_frames_that_nothing_draws_take_no_memory(monkeypatch):
    monkeypatch.setattr(launch, "memory_for_frames", lambda: 3_200_000)
    with Gate(32).installed() as device:
        run = pk.run_video(
            frames_of(1920, 1080, 320), constant_detector(), stride=8, model_only=False
        )
    assert device.most == 32 and "Memory" not in repr(run)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("stage", ["prepare", "decode", "draw"])
def test_sixteen_sources_are_worked_on_at_once(stage, live, tmp_path):
    met, inside, lock = threading.Event(), [0], threading.Lock()

    def meet(where):
        if where == stage and threading.current_thread() is not threading.main_thread():
            with lock:
                inside[0] += 1
                if inside[0] == 16:
                    met.set()
            met.wait(0.3)
            with lock:
                inside[0] -= 1

    class Meeting(pk.Task):
        def prepare(self, view):
            meet("prepare")
            return super().prepare(view)

        def decode(self, outputs, view):
            meet("decode")

        def draw(self, canvas, result):
            meet("draw")

    def source():
        for _ in range(2000 if live else 20):
            yield makers.square()
            if met.wait(0.005):
                return

    out = tmp_path / "a.mp4" if stage == "draw" else None
    with SleepingDevice(2, 0.001).installed():  # Far fewer requests than sources.
        sources = [source() for _ in range(16)]
        pk.run_video(
            sources, constant_detector(), task=Meeting(), live=live, out=out, model_only=False
        )
    assert met.is_set()
