"""How often `diagnose` names a script's slow line first, and what it costs the script.

Each script is a healthy one with a single fault. `--ultralytics` is a Python with that package, and
`--yolo` an export for it. `--other` is a Python with TensorFlow and OpenCV 4's contrib build.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

import perfkit as pk
from perfkit.experiments.diagnose.script import headroom, recording

MODELS = harness.FIXTURES / "models"
HEAD = """\
import queue, sys, threading, time
import cv2, numpy as np
VIDEO, SSD, YOLOX, YOLO, ESPCN = sys.argv[1:]
"""
LOOP = """
cap = cv2.VideoCapture(VIDEO)
start = time.perf_counter()
for i in range(COUNT):
    ok, frame = cap.read()
    BODY
END
print("fps", COUNT / (time.perf_counter() - start))
"""
OPENVINO = """\
import openvino as ov
core = ov.Core()
compiled = core.compile_model(SSD, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
"""
SMALL = "x = cv2.resize(frame, (256, 256)).transpose(2, 0, 1)[None].astype(np.float32)"
BLOB = "x = cv2.dnn.blobFromImage(frame, 1, (416, 416))"
KEEP = "boxes = rows[rows[:, 4] > 0.5]"
WRITER = 'writer = cv2.VideoWriter("out.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (768, 432))\n'


def loop(before, count, *body, end=""):
    text = LOOP.replace("COUNT", str(count)).replace("BODY", "\n    ".join(body))
    return before + text.replace("END", end)


ASYNC = (
    OPENVINO.replace("LATENCY", "THROUGHPUT")
    + """\
found = {}
def done(request, index):
    rows = request.get_output_tensor().data[0, 0]
    found[index] = rows[rows[:, 2] > 0.5]
requests = ov.AsyncInferQueue(compiled)
requests.set_callback(done)
"""
)
THREADED = (
    OPENVINO
    + """\
frames = queue.Queue(4)
def reader():
    cap = cv2.VideoCapture(VIDEO)
    for i in range(90):
        ok, frame = cap.read()
        frames.put(frame)
    frames.put(None)
threading.Thread(target=reader).start()
while (frame := frames.get()) is not None:
    SMALL
    rows = compiled(x)[0]
""".replace("SMALL", SMALL)
)
TORCH = """\
import torch
layers = [torch.nn.Conv2d(a, b, 3, 2) for a, b in ((3, 64), (64, 256), (256, 512), (512, 512))]
net = torch.nn.Sequential(*layers).eval().requires_grad_(False)
"""
HEALTHY = {
    "openvino": loop(OPENVINO, 90, SMALL, "rows = compiled(x)[0]"),
    "request": loop(
        OPENVINO + WRITER + "request = compiled.create_infer_request()", 90, SMALL,
        "request.start_async(x)", "writer.write(frame)", "request.wait()",
    ),
    "async": loop(ASYNC, 120, SMALL, "requests.start_async(x, i)", end="requests.wait_all()"),
    "threads": THREADED,
    "onnxruntime": loop(
        "import onnxruntime as ort\n" + WRITER + "session = ort.InferenceSession(YOLOX)", 50, BLOB,
        "rows = session.run(None, {session.get_inputs()[0].name: x})[0][0]", KEEP,
        "writer.write(frame)",
    ),
    "opencv": loop(
        "net = cv2.dnn.readNet(YOLOX)", 30, BLOB, "net.setInput(x)", "rows = net.forward()[0]", KEEP
    ),
    "torch": loop(TORCH, 40, SMALL, "out = net(torch.from_numpy(x))"),
    "ultralytics": loop(
        "import ultralytics\nmodel = ultralytics.YOLO(YOLO)", 30,
        "boxes = model(frame, verbose=False)[0].boxes",
    ),
    "tensorflow": loop(
        "import tensorflow as tf\nnet = tf.function(tf.keras.applications.MobileNet(weights=None))",
        40, "x = cv2.resize(frame, (224, 224))[None].astype(np.float32)", "out = net(x).numpy()",
    ),
    "dnn_superres": loop(
        "sr = cv2.dnn_superres.DnnSuperResImpl_create()\nsr.readModel(ESPCN)\n"
        "sr.setModel('espcn', 4)", 30, "large = sr.upsample(cv2.resize(frame, (384, 216)))",
    ),
}  # fmt: skip
READ, SEEK = "ok, frame = cap.read()", "cap.set(cv2.CAP_PROP_POS_FRAMES, i)"
ROWS = (
    "for row in rows:  # slow\n\tscore = row[4] * row[5:].max()\n\tif score > "
    "0.5:\n\t\tprint(end='')"
)
PNG = "cv2.imwrite(f'{i}.png', frame)  # slow"
BLUR = "frame = cv2.bilateralFilter(frame, 15, 50, 50)  # slow"
FLOATS = "frame = (frame - np.array([1.0, 2, 3])) / np.array([1.0, 2, 3])  # slow"
# Each is a healthy script, a line in it, and what stands in that line's place.
FAULTS = [
    *((name, READ, f"{SEEK}  # slow\n{READ}") for name in ("openvino", "threads", "tensorflow")),
    *((name, READ, f"{READ}\n{PNG}") for name in ("request", "async", "torch")),
    *((name, READ, f"{READ}\n{BLUR}") for name in ("async", "threads", "opencv")),
    *((name, READ, f"{READ}\n{FLOATS}") for name in ("openvino",)),
    *((name, READ, f"{READ}\ntime.sleep(0.03)  # slow") for name in ("request", "ultralytics")),
    *((name, KEEP, ROWS) for name in ("onnxruntime", "opencv")),
    ("async", "found[index] = rows[rows[:, 2] > 0.5]", "time.sleep(0.03)  # slow"),
    ("openvino", READ, f"{READ}\ncompiled = core.compile_model(SSD, 'CPU')  # slow"),
    ("onnxruntime", READ, f"{READ}\nsession = ort.InferenceSession(YOLOX)  # slow"),
    ("ultralytics", READ, f"cap = cv2.VideoCapture(VIDEO); cap.set(1, 5 * i)  # slow\n{READ}"),
    ("async", "requests.start_async(x, i)", "compiled(x)  # slow"),
]
OTHERS = {
    "a changing shape": (
        "openvino",
        loop(
            "import openvino as ov\ncompiled = ov.Core().compile_model(ESPCN, 'CPU')", 60,
            "x = cv2.resize(frame, (200 + i, 150))[None, :, :, :1].astype(np.float32)",
            "compiled(x)  # slow",
        ),
    ),
    "one upscaled picture": (
        "dnn_superres",
        HEALTHY["dnn_superres"].partition("\ncap")[0] + """
picture = cv2.resize(cv2.VideoCapture(VIDEO).read()[1], (232, 155))
start = time.time()
large = sr.upsample(picture)  # slow
print(time.time() - start)
""",
    ),
}  # fmt: skip


def planted(name, line, instead):
    def indented(match):
        return "\n".join(match[1] + each.replace("\t", "    ") for each in instead.split("\n"))

    text = re.sub(rf"(?m)^( *){re.escape(line)}$", indented, HEALTHY[name])
    return (
        re.sub(r"range\(\d+\)", "range(12)", text)
        if "Session(YOLOX)  #" in text or "'CPU')  #" in text
        else text
    )


def main():
    options = harness.arguments(__doc__, rounds=14, ultralytics="", yolo="", other="")
    pythons = {"ultralytics": options.ultralytics, "tensorflow": options.other}
    pythons["dnn_superres"] = options.other
    args = [options.video, options.model, MODELS / "yolox_nano.onnx", options.yolo or "-"]
    args = [*map(str, args), str(MODELS / "ESPCN_x4.pb")]
    cases = [(name, name, text) for name, text in HEALTHY.items()]
    cases += [(f"{f[0]}: {f[2].replace(READ, '').strip()[:30]}", f[0], planted(*f)) for f in FAULTS]
    cases += [(label, *case) for label, case in OTHERS.items()]
    tally = {True: [], False: []}
    headroom.SECONDS_EACH = 0.05
    for label, name, text in (case for case in cases if pythons.get(case[1], True)):
        lines = (HEAD + text).split("\n")
        slow = next((n for n, line in enumerate(lines, 1) if line.endswith("# slow")), None)
        Path("app.py").write_text("\n".join(line.removesuffix("  # slow") for line in lines))
        found = pk.diagnose("app.py", args=args, python=pythons.get(name))
        first = found.findings[0].line if found.findings else None
        tally[slow is None].append(found.status == "ok" and found.frames > 0 and first == slow)
        print(
            f"{harness.verdict(tally[slow is None][-1]):<7}{label!r}: {found.verdict}", flush=True
        )
    right, quiet = sum(tally[False]), sum(tally[True])
    print(
        f"Named first: {right} of {len(tally[False])}  "
        f"{harness.verdict(right >= 0.9 * len(tally[False]))}"
    )
    print(
        f"Healthy, with no finding: {quiet} of {len(tally[True])}  "
        f"{harness.verdict(all(tally[True]))}"
    )
    for name in ("openvino", "async"):
        overhead(name, args, options.rounds)


def overhead(name, args, rounds):
    """By the script's own clock."""
    report = "open('fps', 'w').write(str(120 / (time.perf_counter() - start)))"
    text = re.sub(r"range\(\d+\)", "range(120)", HEALTHY[name].rpartition("print(")[0])
    (app := Path("app.py").absolute()).write_text(HEAD + text + report)

    def after(run):
        run()
        return float(Path("fps").read_text())

    ways = {
        "watched": lambda: after(lambda: recording.record(recording.Script(app, None, args), None)),
        "alone": lambda: after(lambda: subprocess.run([sys.executable, app, *args], check=True)),
    }
    fps = harness.interleave(ways, rounds)
    harness.ratio(f"{name}: diagnosed over alone", fps["watched"], fps["alone"], 0.95)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
