"""One very long run, and many that are stopped at random: no hang, and nothing left behind."""

import _thread
import collections
import contextlib
import faulthandler
import gc
import random
import signal
import statistics
import tempfile
import threading
import time
import unittest.mock
import warnings
from pathlib import Path

import harness
import psutil

import perfkit as pk
from perfkit.experiments.capacity import Replay
from perfkit.results import samples

BYTES_A_SPAN = 24
SLACK_MIB = 8  # What the allocator holds back varies by about this much.


def usage():
    process = psutil.Process()
    handles = process.num_fds() if hasattr(process, "num_fds") else process.num_handles()
    return process.num_threads(), handles, process.memory_info().rss / 2**20


def report(label, early, late, stored_mib=0.0):
    (threads, handles, memory), after = (
        [statistics.median(column) for column in zip(*rows, strict=True)] for rows in (early, late)
    )
    flat = after[0] <= threads and after[1] <= handles
    flat = flat and after[2] - memory <= stored_mib + SLACK_MIB
    print(
        f"{label}: threads {threads:.0f} to {after[0]:.0f}, descriptors {handles:.0f} to "
        f"{after[1]:.0f}, memory {memory:.0f} to {after[2]:.0f} MiB, with {stored_mib:.0f} MiB of "
        f"samples stored meanwhile: {harness.verdict(flat)}",
        flush=True,
    )


def long_run(options, model, clip, folder):
    """Twice. The second keeps few raw samples, so that they cannot hide a leak."""
    for most_raw in (samples.MAX_RAW, 1000):
        with unittest.mock.patch.object(samples, "MAX_RAW", most_raw):
            one_pipeline(options, model, clip, folder, most_raw >= options.frames)


def one_pipeline(options, model, clip, folder, stores):
    seen = []
    run = pk.run_video(
        Replay("loop", clip, 25, options.frames, 0), model, device="CPU", out=folder / "long.mkv",
        detections=folder / "long.jsonl", model_only=False, overwrite=True,
        progress=lambda update: seen.append((update.done, usage())),
    )  # fmt: skip
    with (folder / "long.jsonl").open() as lines:
        assert run.frames == sum(1 for _ in lines) == options.frames
    early, late = (
        [used for done, used in seen if low < done / run.frames < low + 0.1] for low in (0.1, 0.85)
    )
    stored = stores * 0.75 * run.frames * (len(run.stages) + 1) * BYTES_A_SPAN / 2**20
    report(f"{run.frames:,} frames at {run.fps:.0f} FPS", early, late, stored)


def short_runs(options, model, clip, folder):
    """Ctrl-C comes from a timer, so it can land anywhere: opening, compiling or running."""
    dice, seen, stops, kinds = random.Random(0), [], [], collections.Counter()
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def endless():
        return Replay("loop", clip, 100, 10**6, 0)

    def video(sources, **more):
        files = {"out": folder / "out.mp4", "detections": folder / "out.jsonl"}
        pk.run_video(sources, model, device="CPU", overwrite=True, **files, **more)

    def stream():
        with contextlib.closing(pk.stream(endless(), model, device="CPU")) as results:
            collections.deque(results, 0)

    ways = {
        "file": lambda: video(endless()),
        "batched": lambda: video(endless(), batch=2, monitor=True),
        "three live": lambda: video([endless() for _ in range(3)], live=True),
        "stream": stream,
        "benchmark": lambda: pk.benchmark(model, device="CPU", hint="throughput", seconds=60),
    }
    for _ in range(options.runs):
        kind, delay = dice.choice(list(ways)), dice.uniform(0.001, 0.7)
        timer = threading.Timer(delay, _thread.interrupt_main)
        faulthandler.dump_traceback_later(30, exit=True)
        start = time.perf_counter()
        with contextlib.suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
            timer.start()
            ways[kind]()
        stops.append(time.perf_counter() - start - delay)
        faulthandler.cancel_dump_traceback_later()
        timer.join()
        for partial in folder.glob("out-partial*"):
            partial.unlink()
        gc.collect()
        kinds[kind] += 1
        seen.append(usage())
    quarter = options.runs // 4
    report(f"{options.runs} runs", seen[quarter : 2 * quarter], seen[-quarter:])
    left = [path.name for path in folder.glob(".*")] + threading.enumerate()[1:]
    print(
        f"The slowest stop took {max(stops):.2f} s: {harness.verdict(max(stops) < 2)}. Drafts and "
        f"Python threads left: {left or 'none'}. Runs: {dict(kinds)}"
    )


def main():
    options = harness.arguments(
        __doc__, rounds=1, frames=100_000, runs=200, shape="1,3,96,96", parts="long,short"
    )
    with tempfile.TemporaryDirectory() as name:
        # Small pictures, since a leak goes by the count of frames and not by their size.
        clip = harness.make_clip(options.video, Path(name, "in.mp4"), (256, 144), 1000)
        model = pk.load_model(options.model, shape=options.shape)
        for part in options.parts.split(","):
            {"long": long_run, "short": short_runs}[part](options, model, clip, Path(name))


if __name__ == "__main__":
    main()
