"""CPU seconds a frame of each piece of the work, alone: `limit.py MODEL IN`.

Cores divided by their sum is the FPS of a pipeline in which everything else is free.
"""

import itertools
import json
import sys
import time

import av
import cv2

import perfkit as pk
from perfkit.bench.compiled import open_session
from perfkit.bench.loops import loop_for
from perfkit.engine.canvas import Canvas
from perfkit.engine.encoder import FAST
from perfkit.models.inputs import frames


def decode(clip):
    with av.open(clip) as container:
        container.streams.video[0].thread_count = 1
        start = time.process_time()
        count = sum(1 for _ in container.decode(video=0))
    return (time.process_time() - start) / count


def encode(clip):
    spent = count = 0
    codec = av.CodecContext.create("libx264", "w")
    with av.open(clip) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = codec.thread_count = 1
        codec.width, codec.height, codec.pix_fmt = (
            stream.codec_context.width,
            stream.codec_context.height,
            "yuv420p",
        )
        codec.time_base, codec.options = stream.time_base, dict(FAST)
        for frame in itertools.islice(container.decode(stream), 300):
            frame.pict_type = 0
            start = time.process_time()
            codec.encode(frame)
            spent, count = spent + time.process_time() - start, count + 1
    return spent / count


def infer(path, clip):
    model = pk.load_model(path)
    config = pk.Config(device="CPU", hint="throughput")
    with open_session(model, config, True, time.perf_counter).session as session:
        for request, pixels in enumerate(frames(model, clip, session.requests)):
            session.fill(request, [pixels])
        loop = loop_for(session, time.perf_counter)
        for seconds in (0.3, 2):  # The first pass is warm-up.
            start, before = time.process_time(), loop.recorder.count
            loop.run(time.perf_counter() + seconds)
            loop.drain()
        return (time.process_time() - start) / (loop.recorder.count - before)


def resize_and_draw(path, clip):
    model, spent = pk.load_model(path), {"resize": 0.0, "draw": 0.0}
    task, port = model.task, model.inputs[0]
    results = list(pk.stream(clip, model, max_frames=60))
    canvas = Canvas(results[0].frame)
    cv2.setNumThreads(1)
    for result in results:
        start = time.process_time()
        task.prepare(task._view(result.frame, port))
        middle = time.process_time()
        canvas.show(result.frame)
        task.draw(canvas, result.value)
        spent["resize"] += (middle - start) / len(results)
        spent["draw"] += (time.process_time() - middle) / len(results)
    return spent


if __name__ == "__main__":
    model, clip = sys.argv[1:]
    costs = {"decode": decode(clip), "infer": infer(model, clip), "encode": encode(clip)}
    print(json.dumps(costs | resize_and_draw(model, clip)))
