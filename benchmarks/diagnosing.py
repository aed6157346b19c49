"""What being diagnosed costs a script, by the script's own clock.

A round starts the script twice, once under perfkit. The two then take turns, and the other is
suspended meanwhile with all its processes, so that a noisy machine slows both alike.
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import psutil

TURNS, TURN_S, SETTLE_S = 20, 0.2, 0.02
RECORD = """\
import pathlib, sys
from perfkit.experiments.diagnose.script.launch import Script, record
record(Script(pathlib.Path(sys.argv[1]), None, sys.argv[2:]), seconds=600)
"""
PROGRAM = """\
import os, queue, sys, threading, time
import cv2, numpy as np, openvino as ov
video = cv2.VideoCapture(sys.argv[1])
def read():
    ok, frame = video.read()
    return frame if ok else video.open(sys.argv[1]) and read()
def prepared():
    return cv2.resize(read(), (256, 256)).transpose(2, 0, 1)[None].astype(np.float32)
{before}
def frame():
    {body}
frame()
open(sys.argv[3] + ".ready", "w").close()
times = []
while len(times) % 20 or not os.path.exists("stop"):
    frame()
    times.append(time.time())
np.save(sys.argv[3], times)
"""
LATENCY = "model = ov.compile_model(sys.argv[2], 'CPU')\n"
CASES = {
    "Blocking calls": (LATENCY, "model(prepared())"),
    "AsyncInferQueue": (
        "settings = {'PERFORMANCE_HINT': 'THROUGHPUT'}\n"
        "requests = ov.AsyncInferQueue(ov.compile_model(sys.argv[2], 'CPU', settings))",
        "requests.start_async(prepared())",
    ),
    "A thread that reads": (
        LATENCY + "inputs = queue.Queue(4)\n"
        "def feed():\n    while True: inputs.put(prepared())\n"
        "threading.Thread(target=feed, daemon=True).start()",
        "model(inputs.get())",
    ),
    "A Python loop": (
        LATENCY + "rows = np.ones((8400, 85), np.float32)",
        "model(prepared()), [row[5:].argmax() for row in rows]",
    ),
    "A model of about 1 ms": (
        "small = ov.Core().read_model(sys.argv[2])\nsmall.reshape([1, 3, 64, 64])\n"
        "model, x = ov.compile_model(small, 'CPU'), np.zeros((1, 3, 64, 64), np.float32)",
        "model(x)",
    ),
}


def one_round(app, args):
    """The FPS of each way."""
    ways, families, turns = {"diagnosed": ["-c", RECORD], "alone": []}, {}, []
    for way in random.sample(list(ways), 2):
        leader = psutil.Popen([sys.executable, *ways[way], app, *args, way])
        while not Path(f"{way}.ready").exists():
            assert leader.poll() is None
            time.sleep(0.02)
        families[way] = [leader, *leader.children(recursive=True)]
        for process in families[way]:
            process.suspend()
    for way in list(families) * TURNS:
        for process in families[way]:
            process.resume()
        start = time.time()
        time.sleep(TURN_S)
        turns.append((way, start + SETTLE_S, time.time()))
        for process in families[way]:
            process.suspend()
    Path("stop").touch()
    for family in families.values():
        for process in family:
            process.resume()
        family[0].wait()
    fps = {}
    for way in ways:
        times = np.load(f"{way}.npy")
        spans = [times[(start < times) & (times < end)] for w, start, end in turns if w == way]
        gaps = np.concatenate([np.diff(span) for span in spans])
        fps[way] = 1 / gaps.mean()
    return fps


def measure(name, args, rounds):
    before, body = CASES[name]
    rates = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            app = Path("app.py").absolute()
            app.write_text(PROGRAM.format(before=before, body=body))
            rates.append(one_round(app, args))
    diagnosed, alone = ([each[way] for each in rates] for way in ("diagnosed", "alone"))
    harness.ratio(f"{name}: diagnosed over alone", diagnosed, alone, 0.95)


if __name__ == "__main__":
    options = harness.arguments(__doc__, rounds=10)
    inputs = [str(Path(each).absolute()) for each in (options.video, options.model)]
    for case in CASES:
        measure(case, inputs, options.rounds)
