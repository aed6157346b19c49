"""Other ways from a video to an annotated video, for an SSD model: `peers.py WAY MODEL IN OUT`.

Each prints its FPS from the first read to the closed output, which is perfkit's measure too.
Compiling is left out of all of them.
"""

import os
import sys
import time

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import cv2
import openvino as ov


def frames_of(path):
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        yield frame


def to_input(frame, compiled):
    _, _, height, width = compiled.input().shape
    return cv2.resize(frame, (width, height)).transpose(2, 0, 1)[None]


def write(pairs, path):
    writer, count = None, 0
    for frame, output in pairs:
        height, width = frame.shape[:2]
        writer = writer or cv2.VideoWriter(
            path, cv2.VideoWriter_fourcc(*"mp4v"), 10, (width, height)
        )
        rows = output[0, 0]
        for _, _, score, *box in rows[rows[:, 2] >= 0.5]:
            x0, y0, x1, y1 = (int(v * s) for v, s in zip(box, (width, height) * 2, strict=True))
            cv2.rectangle(frame, (x0, y0), (x1, y1), (0, 255, 0), 2)
            cv2.putText(frame, f"person {score:.2f}", (x0, y0 - 5), 0, 0.5, (0, 255, 0))
        writer.write(frame)
        count += 1
    writer.release()
    return count


def tutorial(compiled, source, out):
    """Read and resize every frame, infer them all asynchronously, decode again, draw, write."""
    inputs = [to_input(frame, compiled) for frame in frames_of(source)]
    outputs = [None] * len(inputs)
    queue = ov.AsyncInferQueue(compiled)
    queue.set_callback(lambda r, i: outputs.__setitem__(i, r.get_output_tensor().data.copy()))
    for index, pixels in enumerate(inputs):
        queue.start_async(pixels, index)
    queue.wait_all()
    return write(zip(frames_of(source), outputs, strict=True), out)


def loop(compiled, source, out):
    """Read, infer, draw and write, one frame at a time."""
    return write(((f, compiled(to_input(f, compiled))[0]) for f in frames_of(source)), out)


if __name__ == "__main__":
    name, model, source, out = sys.argv[1:]
    way, hint = {"tutorial": (tutorial, "THROUGHPUT"), "loop": (loop, "LATENCY")}[name]
    compiled = ov.Core().compile_model(model, "CPU", {"PERFORMANCE_HINT": hint})
    start = time.perf_counter()
    print(way(compiled, source, out) / (time.perf_counter() - start))
