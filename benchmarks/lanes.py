"""The engine itself: a wide device, many sources, and what a skipped frame costs.

The wide device is simulated: its calls only sleep. Its figures are no GPU's.
"""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import av
import harness
import numpy as np

import perfkit as pk
from perfkit.engine.decoder import MAX_THREADS
from perfkit.engine.detectors import SSD
from perfkit.machine import cpu

sys.path.append(str(harness.HERE.parent))
from scripts.sleeping_device import SleepingDevice, constant_detector

STREAMS, LIMIT_FPS = 32, 315
WORK_S = 0.01


def decoding_alone(clip):
    """A bare PyAV loop, with as many threads as perfkit gives its decoder."""
    with av.open(str(clip)) as container:
        codec = container.streams.video[0].codec_context
        codec.thread_type = "AUTO"
        codec.thread_count = min(MAX_THREADS, 2 * cpu.usable_cores())
        start = time.perf_counter()
        return sum(1 for _ in container.decode(video=0)) / (time.perf_counter() - start)


def wide(options, folder):
    model = constant_detector()

    def ours(clip, stride):
        with SleepingDevice(STREAMS, STREAMS / LIMIT_FPS).installed():
            return pk.run_video(clip, model, stride=stride, model_only=False).fps

    for size, frames in (((1920, 1080), 2 * options.frames), ((3840, 2160), options.frames)):
        clip = harness.make_clip(options.video, folder / "in.mp4", size, frames)
        ways = {stride: lambda c=clip, s=stride: ours(c, s) for stride in (1, 2, 8)}
        fps = harness.interleave(ways | {0: lambda c=clip: decoding_alone(c)}, options.rounds)
        for stride in ways:
            limits = [min(each, stride * LIMIT_FPS) for each in fps[0]]
            harness.ratio(f"{size[1]}p, stride {stride} / its limit", fps[stride], limits, 0.9)


class Working(SSD):
    """Its work frees the GIL, as OpenCV's and NumPy's does."""

    def prepare(self, view):
        time.sleep(WORK_S)
        return super().prepare(view)

    def decode(self, outputs, view):
        time.sleep(WORK_S)
        return super().decode(outputs, view)


def sixteen(options, _):
    model, picture = constant_detector().with_task(Working()), np.zeros((96, 128, 3), np.uint8)

    def camera(rate):
        while True:
            time.sleep(1 / rate)
            yield picture

    def fps(count, rate):
        sources = [camera(rate) if rate else [picture] * 300 for _ in range(count)]
        limit = {"live": True, "seconds": 3} if rate else {}
        return pk.run_video(sources, model, device="CPU", model_only=False, **limit).fps

    # The work allows each source 100 FPS, so the faster cameras drop half of their frames.
    for rate in (None, 100, 200):
        ways = {count: partial(fps, count, rate) for count in (1, 16)}
        found = harness.interleave(ways, options.rounds)
        label = f"16 cameras at {rate} FPS" if rate else "16 files"
        harness.ratio(f"{label} / 16 times one", found[16], [16 * each for each in found[1]], 0.8)


def skipping(options, folder):
    model = constant_detector()
    large = harness.make_clip(options.video, folder / "in.mp4", (1920, 1080), 2 * options.frames)
    for label, clip in (("The clip as it is", options.video), ("At 1080p", large)):

        def ours(clip=clip):
            return pk.run_video(clip, model, device="CPU", stride=8, model_only=False).fps

        ways = {"ours": ours, "alone": lambda clip=clip: decoding_alone(clip)}
        fps = harness.interleave(ways, 3 * options.rounds)
        harness.ratio(f"{label}, stride 8 / decoding", fps["ours"], fps["alone"], 0.85)


def main():
    options = harness.arguments(__doc__, rounds=3, frames=600, parts="wide,sixteen,skipping")
    warnings.filterwarnings("ignore", "(?!Memory)", pk.PerfkitWarning)
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts.split(","):
            {"wide": wide, "sixteen": sixteen, "skipping": skipping}[part](options, Path(folder))


if __name__ == "__main__":
    main()
