"""Other ways through a video: `peers.py WAY LAYOUT MODEL IN [OUT]`. None of it uses perfkit.

Each prints its boxes, and its FPS from the first read to the closed output, which is perfkit's
measure too. Compiling is left out of all of them.
"""

import json
import os
import sys
import time

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import cv2
import numpy as np
import openvino as ov


class SSD:
    def __init__(self, height, width):
        self.size = (width, height)

    def prepare(self, frame):
        return cv2.resize(frame, self.size).transpose(2, 0, 1)[None]

    def boxes(self, outputs, width, height):
        rows = outputs[0][0, 0]
        return rows[rows[:, 2] >= 0.5, 3:] * (width, height, width, height)


class DETR(SSD):
    def prepare(self, frame):
        rgb = cv2.resize(frame, self.size)[..., ::-1].astype(np.float32)
        normal = (rgb - np.float32([123.675, 116.28, 103.53])) / np.float32([58.395, 57.12, 57.375])
        return normal.transpose(2, 0, 1)[None]

    def boxes(self, outputs, width, height):
        powers = np.exp(outputs[0][0])
        kept = outputs[1][0][powers[:, :-1].max(1) / powers.sum(1) >= 0.8]
        corners = np.hstack([kept[:, :2] - kept[:, 2:] / 2, kept[:, :2] + kept[:, 2:] / 2])
        return corners * (width, height, width, height)


class YOLOX(SSD):
    def __init__(self, height, width):
        self.side = width
        cells = [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(height // s, width // s)]
        self.cells = np.float32(cells)

    def prepare(self, frame):
        zoom = self.side / max(frame.shape)
        small = cv2.resize(frame, None, fx=zoom, fy=zoom)
        padded = np.full((self.side, self.side, 3), 114, np.uint8)
        padded[: small.shape[0], : small.shape[1]] = small
        return padded.transpose(2, 0, 1)[None]

    def boxes(self, outputs, width, height):
        likely = outputs[0][0, :, 4] >= 0.5
        rows, cells = outputs[0][0, likely], self.cells[likely]
        sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
        corners = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2
        scores, ids = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1).astype(np.int32)
        xywh = np.hstack([corners, sizes]).astype(float)
        kept = list(cv2.dnn.NMSBoxesBatched(xywh, scores, ids, 0.5, 0.45)) if len(rows) else []
        return np.hstack([corners, corners + sizes])[kept] * max(width, height) / self.side


def frames_of(path):
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        yield frame


def finish(layout, pairs, size, path):
    """Read the boxes, and draw and write them if there is an output."""
    writer = path and cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"mp4v"), 10, size)
    found = []
    for frame, outputs in pairs:
        found.append(layout.boxes(outputs, *size).clip(0, size * 2).astype(int).tolist())
        if writer:
            for x0, y0, x1, y1 in found[-1]:
                cv2.rectangle(frame, (x0, y0), (x1, y1), (0, 255, 0), 2)
                cv2.putText(frame, "person 0.99", (x0, y0 - 5), 0, 0.5, (0, 255, 0))
            writer.write(frame)
    if writer:
        writer.release()
    return found


def tutorial(compiled, layout, source, size, out):
    """Read and resize every frame, infer them all asynchronously, decode again, draw, write."""
    inputs = [layout.prepare(frame) for frame in frames_of(source)]
    outputs = [None] * len(inputs)

    def keep(request, index):
        outputs[index] = [tensor.data.copy() for tensor in request.output_tensors]

    queue = ov.AsyncInferQueue(compiled)
    queue.set_callback(keep)
    for index, pixels in enumerate(inputs):
        queue.start_async(pixels, index)
    queue.wait_all()
    again = frames_of(source) if out else [None] * len(outputs)
    return finish(layout, zip(again, outputs, strict=True), size, out)


def overlapped(compiled, layout, source, size, out):
    """Read and submit while earlier frames are inferred, and draw and write each in its turn."""

    def pairs():
        done, upcoming = {}, 0

        def keep(request, job):
            done[job[0]] = job[1], [tensor.data.copy() for tensor in request.output_tensors]

        queue = ov.AsyncInferQueue(compiled, 2 * compiled.get_property("NUM_STREAMS"))
        queue.set_callback(keep)
        for job in enumerate(frames_of(source)):
            queue.start_async(layout.prepare(job[1]), job)
            while upcoming in done:
                yield done.pop(upcoming)
                upcoming += 1
        queue.wait_all()
        yield from (done[index] for index in sorted(done))

    return finish(layout, pairs(), size, out)


def loop(compiled, layout, source, size, out):
    """Read, infer, draw and write, one frame at a time."""
    pairs = ((frame, compiled(layout.prepare(frame))) for frame in frames_of(source))
    return finish(layout, pairs, size, out)


def main(name, layout, model, source, out=None):
    way = {"tutorial": tutorial, "overlapped": overlapped, "loop": loop}[name]
    hint = "LATENCY" if way is loop else "THROUGHPUT"
    graph = ov.Core().read_model(model)
    graph.reshape([1, *(size.get_length() for size in list(graph.input().partial_shape)[1:])])
    compiled = ov.Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": hint})
    layout = {"ssd": SSD, "detr": DETR, "yolox": YOLOX}[layout](*list(compiled.input().shape)[2:])
    size = next(frames_of(source)).shape[1::-1]
    start = time.perf_counter()
    boxes = way(compiled, layout, source, size, out)
    print(json.dumps({"fps": len(boxes) / (time.perf_counter() - start), "boxes": boxes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
