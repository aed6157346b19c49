"""A simulated device whose calls only sleep, so that two cores can stand in for a wide one."""

import contextlib
import dataclasses
import threading
import time
from unittest import mock

import numpy as np
import openvino as ov
import openvino.opset13 as ops

import perfkit as pk
from perfkit.runtimes.threaded import Layout, PooledSession, describe, taken_as
from perfkit.video import launch

BOXES = np.float32([[[[0, 1, 0.9, 0.1, 0.1, 0.3, 0.6], [0, 1, 0.8, 0.5, 0.2, 0.7, 0.7]]]])


def constant_detector(side=64):
    """A model that costs next to nothing, and always finds the same two boxes."""
    image = ops.parameter([1, 3, side, side], np.float32)
    corner = ops.reduce_min(ops.slice(image, [0, 0], [1, 1], [1, 1], [2, 3]), [0, 1, 2, 3])
    boxes = ops.add(ops.multiply(corner, np.float32(0)), BOXES)
    return pk.load_model(ov.Model([boxes], [image]), task="ssd", color="bgr", mean=0, scale=1)


class SleepingDevice:
    """It answers as `constant_detector` does. `most` is the most calls that it had at once."""

    def __init__(self, streams, seconds):
        self.streams, self.seconds = streams, seconds
        self.in_flight = self.most = 0
        self._lock = threading.Lock()

    def call(self):
        with self._lock:
            self.in_flight += 1
            self.most = max(self.most, self.in_flight)
        self.sleep()
        with self._lock:
            self.in_flight -= 1
        return [BOXES]

    def sleep(self):
        time.sleep(self.seconds)

    @contextlib.contextmanager
    def installed(self):
        """Have video runs use it. The session's check is left out, so that no count is its."""
        device = self

        class Session(PooledSession):
            def run(self, stream, request, values):
                return device.call()

            def layers(self, passes):
                return []

            def add_spares(self):
                pass  # As on a GPU, whose own number of requests allows for them.

        def open_checked(model, config, frames, open_with, **_):
            compiled = open_with(config)
            compiled.session.close()
            ports = taken_as(model, [model.task._pixel_input(model.inputs[0])])
            layout = Layout("throughput", self.streams, None, self.streams)
            session = Session(ports, layout, describe("openvino", "SLEEP", "Simulated", ["f32"], 1))
            return launch.Checked(dataclasses.replace(compiled, session=session), config)

        with mock.patch.object(launch, "open_checked", open_checked):
            yield self
