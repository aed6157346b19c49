"""What being diagnosed costs a script, by the script's own clock."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

from perfkit.experiments.diagnose.script.record import Script, record

PROGRAM = """\
import queue, sys, threading, time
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
start, count = time.perf_counter(), 0
while time.perf_counter() < start + 1.5:
    frame()
    count += 1
open("fps", "w").write(str(count / (time.perf_counter() - start)))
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


def measure(name, args, rounds):
    before, body = CASES[name]
    app = Path("app.py").absolute()
    app.write_text(PROGRAM.format(before=before, body=body))

    def fps_of(run):
        Path("fps").unlink(missing_ok=True)
        run()
        return float(Path("fps").read_text())

    ways = {
        "diagnosed": lambda: fps_of(lambda: record(Script(app, None, args), seconds=60)),
        "alone": lambda: fps_of(lambda: subprocess.run([sys.executable, app, *args])),
    }
    fps = harness.interleave(ways, rounds)
    harness.ratio(f"{name}: diagnosed over alone", fps["diagnosed"], fps["alone"], 0.95)


if __name__ == "__main__":
    options = harness.arguments(__doc__, rounds=20)
    inputs = [str(Path(each).absolute()) for each in (options.video, options.model)]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for case in CASES:
            measure(case, inputs, options.rounds)
