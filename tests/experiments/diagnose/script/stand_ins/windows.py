"""Gives a headless OpenCV a waitKey, which paints for 30 ms and then polls, as Qt does."""

import sys
import time
import zlib

import cv2
import device


def waitKey(delay=0):
    start = time.perf_counter()
    while time.perf_counter() < start + 0.03:
        zlib.crc32(bytes(2**20))
    while time.perf_counter() < start + delay / 1e3:
        device.wait(time.perf_counter() + 0.0005)


cv2.waitKey = waitKey
recorder = sys.modules["_perfkit_recorder"]
recorder.opencv.hook(recorder.sampler.running[0].hooks, cv2)
