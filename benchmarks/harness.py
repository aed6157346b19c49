"""What the benchmarks share: their inputs, interleaved rounds, and ratios with intervals."""

import argparse
import contextlib
import json
import math
import random
import statistics
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import psutil

import perfkit as pk
from perfkit import stats

HERE = Path(__file__).parent
FIXTURES = HERE.parents[1] / "shared" / "fixtures"


def arguments(description, rounds, **extra):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=str(FIXTURES / "models" / "person-detection-0200.xml"))
    parser.add_argument("--video", default=str(FIXTURES / "videos/one-by-one-person-detection.mp4"))
    parser.add_argument("--rounds", type=int, default=rounds)
    for name, default in extra.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    try:
        pk.load_model(options.model)
    except pk.PerfkitError as error:
        parser.error(f"{error} docs/performance.md says where the default model comes from.")
    cpu = pk.devices()["CPU"]
    print(
        f"{cpu.full_name}, {cpu.properties['INFERENCE_PRECISION_HINT']}, {Path(options.model).name}"
    )
    return options


def interleave(candidates, rounds):
    """Each candidate's figure in each round. The order is shuffled, so drift falls on all alike."""
    figures = {name: [] for name in candidates}
    for _ in range(rounds):
        for name in random.sample(list(candidates), len(candidates)):
            figures[name].append(candidates[name]())
    return figures


@contextlib.contextmanager
def busy_at_random(wanted=True):
    """A process that spins and rests by turns, each for 1 to 6 s. Yields the times that it spun."""
    spells, over = [], threading.Event()
    if not wanted:
        yield spells
        return
    hog = psutil.Popen([sys.executable, "-c", "while True: pass"])

    def switch():
        busy = random.random() < 0.5
        while not over.is_set():
            (hog.resume if busy else hog.suspend)()
            start = time.perf_counter()
            over.wait(random.uniform(1, 6))
            spells.extend([(start, time.perf_counter())] * busy)
            busy = not busy

    thread = threading.Thread(target=switch)
    thread.start()
    try:
        yield spells
    finally:
        over.set()
        thread.join()
        hog.kill()
        hog.wait()


def verdict(met):
    return "met" if met else "MISSED"


def ratio(label, ours, theirs, target=None):
    """Print the geometric mean of the ratios within rounds, with its 95% interval."""
    centre, bounds = stats.paired_ratio(ours, theirs)
    low, high = bounds or (math.nan, math.nan)
    goal = f"  target {target}: {verdict(centre >= target)}" if target else ""
    medians = f"{statistics.median(ours):.1f} against {statistics.median(theirs):.1f} FPS"
    print(f"{label:<44} {centre:.2f}x ({low:.2f} to {high:.2f})  {medians}{goal}", flush=True)


def python(*words):
    """Run Python in a fresh process, and return what it prints."""
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def perfkit(*words):
    return json.loads(python("-m", "perfkit", *words, "--device", "CPU", "--json"))


def make_clip(source, path, size, frames):
    """`frames` frames of the source at this size as H.264, starting over if it runs out."""
    with av.open(str(path), "w") as out:
        stream = out.add_stream("libx264", 10, {"preset": "veryfast", "crf": "23"})
        stream.codec_context.width, stream.codec_context.height = size
        count = 0
        while count < frames:
            with av.open(source) as clip:
                for frame, _ in zip(clip.decode(video=0), range(frames - count), strict=False):
                    if not count:
                        stream.codec_context.colorspace = frame.colorspace
                    frame.pts, frame.time_base, frame.pict_type = count, Fraction(1, 10), 0
                    out.mux(stream.encode(frame))
                    count += 1
        out.mux(stream.encode(None))
    return path
