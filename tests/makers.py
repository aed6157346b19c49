"""Small real models and videos, made on the spot."""

import json
import shutil
import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as ops
from hypothesis import settings

import perfkit as pk
from perfkit.results.run import Obtained
from perfkit.results.samples import Samples

PROPERTY = settings(deadline=None, derandomize=True, database=None)  # The same cases every time.


def named(node, name):
    node.output(0).get_tensor().set_names({name})
    return node


def image(shape=(1, 3, 32, 32), dtype=np.float32):
    return named(ops.parameter(list(shape), dtype), "image")


def channel_means(shape=(1, 3, 32, 32), gain=1.0, axes=(2, 3), dtype=np.float32):
    """Gives the mean of each channel, which shows exactly what a model was fed."""
    x = image(shape, dtype)
    means = ops.reduce_mean(ops.convert(x, np.float32), list(axes))
    return ov.Model([named(ops.multiply(means, np.float32([gain] * 3)), "means")], [x], "means")


def spotter(side=64):
    """An SSD-style detector of the bright pixels in a frame. It takes any batch."""
    x = image((1, 3, side, side))
    bright = ops.convert(ops.greater(ops.reduce_mean(x, [1]), np.float32(128)), np.float32)
    steps = np.arange(1, side + 1, dtype=np.float32) / side

    def edges(axis):
        lit = ops.reduce_max(bright, [axis])
        ramps = (steps, steps[::-1].copy())
        far, near = (ops.reduce_max(ops.multiply(lit, ramp), [1], True) for ramp in ramps)
        return ops.subtract(np.float32(1), near), far

    (x0, x1), (y0, y1) = edges(1), edges(2)
    score = ops.reduce_max(ops.reduce_max(bright, [1]), [1], True)
    one = ops.maximum(score, np.float32(1))
    index = ops.cum_sum(one, np.int64(0), exclusive=True)
    rows = ops.concat([index, one, score, x0, y0, x1, y1], 1)
    graph = ov.Model([named(ops.reshape(rows, [1, 1, -1, 7], False), "boxes")], [x], "spotter")
    return recording(graph, task="ssd", color="bgr", mean=0, scale=1)


def segmenter(side=64):
    """Class 1 where the picture is bright, and otherwise class 0."""
    x = image((1, 3, side, side))
    light = ops.multiply(ops.reduce_mean(x, [1], True), np.float32(4))
    return ov.Model([named(ops.concat([ops.negative(light), light], 1), "scores")], [x], "made")


def brightness(name, side=64):
    """The mean of the channels, as one map."""
    x = image((1, 3, side, side))
    return ov.Model([named(ops.reduce_mean(x, [1], False), name)], [x], "made")


def recording(graph, **settings):
    """The graph with its settings noted in it, so that nothing has to be guessed and tried."""
    graph.set_rt_info(json.dumps(settings), ["perfkit", "task"])
    return graph


def scripted(boxes_of):
    """A task that finds `boxes_of(frame)`, as rows of corners, a score and a class."""

    class Scripted(pk.Task):
        def decode(self, outputs, view):
            rows = np.array(boxes_of(view.frame), float).reshape(-1, 6)
            rows = rows[rows[:, 4] >= self.threshold]
            return pk.Detections(rows[:, :4], rows[:, 4], rows[:, 5])

    return Scripted()


def answering(outputs, shape=(1, 3, 64, 64), dtype=np.float32):
    """A model that always gives these named outputs."""
    x = image(shape, dtype)
    nothing = ops.multiply(ops.reduce_min(ops.convert(x, np.float32), [0, 1, 2, 3]), np.float32(0))
    results = [named(ops.add(nothing, np.float32(value)), name) for name, value in outputs.items()]
    return ov.Model(results, [x], "answering")


class Raw(pk.Task):
    def decode(self, outputs, view):
        return outputs[0][0]


def square(box=(32, 16, 64, 48), size=(128, 96)):
    frame = np.full((size[1], size[0], 3), 30, np.uint8)
    frame[box[1] : box[3], box[0] : box[2]] = 240
    return frame


def moving(count):
    return [square((4 * (i % 20), 16, 4 * (i % 20) + 32, 48)) for i in range(count)]


def write_video(path, frames, codec="libx264", pix_fmt="yuv420p", rate=10, pts=None, **extra):
    """BGR frames as a video. `setup` may change the stream, and `convert` holds colour tags."""
    with av.open(
        f"file:{path}", "w", extra.get("format"), container_options=extra.get("muxer")
    ) as out:
        stream = out.add_stream(codec, rate, extra.get("options", {}))
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        base = Fraction(1, 1000) if pts else 1 / Fraction(rate)
        stream.codec_context.time_base = base
        extra.get("setup", lambda _: None)(stream)
        sound = extra.get("audio") and out.add_stream(extra["audio"], 48_000, layout="mono")
        for index, array in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(array, "bgr24")
            frame = frame.reformat(
                format=pix_fmt, **{"dst_color_range": 1, **extra.get("convert", {})}
            )
            frame.pts, frame.time_base = pts[index] if pts else index, base
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))
        if sound:
            tone = np.sin(np.arange(int(48_000 * len(frames) / rate)) / 20, dtype=np.float32)
            chunk = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            chunk.sample_rate, chunk.pts = 48_000, 0
            out.mux(sound.encode(chunk) + sound.encode(None))
    return path


def read_video(path):
    """The BGR frames of a video, and their times."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    return [frame.to_ndarray(format="bgr24") for frame in frames], [f.time for f in frames]


def run_of(*rounds_ms, name="model", warmup=0, **settings):
    """A run of back-to-back inferences that took these many milliseconds."""
    rounds = []
    for durations in rounds_ms:
        spans = (np.array(durations) * 1e6).astype(int)
        rounds.append(Samples(spans.cumsum() - spans, spans.cumsum(), 0 * spans, warmup))
    obtained = Obtained("CPU", ("CPU",), "latency", "f32")
    return pk.Run(name, pk.Config(**settings), obtained, tuple(rounds), "model.xml", "0" * 64)


def cli(*words, **options):
    command = [sys.executable, "-m", "perfkit", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def failing():
    """Gives the mean of each channel, and fails inside the runtime on a white frame."""
    x = image()
    means = ops.reduce_mean(x, [2, 3])
    white = ops.convert(ops.greater(ops.reduce_min(means, [1]), np.float32(250)), np.int64)
    shape = ops.concat([ops.constant([1]), ops.add(white, np.int64(3))], 0)
    return ov.Model([ops.reshape(ops.reshape(means, shape, False), [1, 3], False)], [x], "failing")


def counter():
    """A stateful model, which gives the number of frames that came before this one."""
    x = image()
    before = ops.read_value(ops.constant(np.zeros((1, 1), np.float32)), "count", np.float32, [1, 1])
    seen = ops.add(before, ops.minimum(ops.reduce_min(ops.abs(x), [0, 1, 2, 3]), np.float32(0)))
    keep = ops.assign(ops.add(seen, np.float32(1)), "count")
    return ov.Model([ops.result(seen)], [keep], [x], "counter")


def convolving():
    """A tiny classifier that NNCF can quantise."""
    random, x = np.random.default_rng(0), image((-1, 3, 32, 32))
    y = x
    for channels in (3, 16):
        weights = np.float32(random.normal(0, 0.2, (16, channels, 3, 3)))
        y = ops.relu(ops.convolution(y, weights, [1, 1], [1, 1], [1, 1], [1, 1]))
    return ov.Model([ops.reduce_mean(y, [2, 3])], [x], "tiny")


def has_nvidia_driver():
    """Without one, PyTorch has no device to list, and importing it takes seconds."""
    return shutil.which("nvidia-smi") is not None


def yolo_data(folder, count=4, name="square"):
    """Labelled frames of a moving square, in Ultralytics' layout. Gives its data.yaml."""
    for kind in ("images", "labels"):
        (folder / kind / "val").mkdir(parents=True)
    for index, frame in enumerate(moving(count)):
        cv2.imwrite(str(folder / f"images/val/{index}.png"), frame)
        box = (4 * (index % 20) + 16) / 128, 32 / 96, 32 / 128, 32 / 96
        (folder / f"labels/val/{index}.txt").write_text("0 {} {} {} {}\n".format(*box))
    (folder / "data.yaml").write_text(f"val: images/val\nnames:\n  0: {name}\n")
    return folder / "data.yaml"
