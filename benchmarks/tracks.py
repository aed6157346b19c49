"""The tracker against labelled sequences, and its time for a crowd.

A sequence is `NAME-det.txt` and `NAME-gt.txt` in the format of MOTChallenge, and `NAME.fps` if its
rate is not 25. `--python` is an environment with `motmetrics`, which scores all the trackers, and
with `trackers`, for ByteTrack and OC-SORT at their defaults.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import harness
import numpy as np

import perfkit as pk
from perfkit.engine.frame import Frame
from perfkit.engine.steps import Job, Threshold, through
from perfkit.engine.tracks import Track, Trails

SCORE = """
import sys, motmetrics as mm, numpy as np, supervision as sv, trackers

def load(path):
    return np.loadtxt(path, delimiter=",", usecols=range(7), ndmin=2)

def corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])

found, truth, ours = map(load, sys.argv[1:4])
truth, frames = truth[truth[:, 6] != 0], range(1, int(truth[:, 0].max()) + 1)

def theirs(kind):
    tracker = kind(frame_rate=float(sys.argv[4]))
    for frame in frames:
        rows = found[found[:, 0] == frame]
        classes = np.zeros(len(rows), int)
        boxes = tracker.update(sv.Detections(corners(rows), None, rows[:, 6], classes))
        yield boxes.xyxy, np.asarray(boxes.tracker_id if len(boxes) else [], int)

own = ((corners(ours[ours[:, 0] == n]), ours[ours[:, 0] == n, 1].astype(int)) for n in frames)
ways = {"perfkit": own, "ByteTrack": theirs(trackers.ByteTrackTracker)}
for name, results in (ways | {"OC-SORT": theirs(trackers.OCSORTTracker)}).items():
    matches, given = mm.MOTAccumulator(auto_id=True), set()
    for frame, (xyxy, ids) in zip(frames, results):
        rows = truth[truth[:, 0] == frame]
        distances = 1 - sv.box_iou_batch(corners(rows), xyxy[ids >= 0])
        matches.update(rows[:, 1], ids[ids >= 0], np.where(distances > 0.5, np.nan, distances))
        given.update(ids[ids >= 0])
    idf1 = mm.metrics.create().compute(matches, metrics=["idf1"]).idf1.item()
    print(f"  {name:<10} IDF1 {idf1:.3f}, {len(given)} ids for {len(set(truth[:, 1]))} people")
"""
TARGETS = {"TUD-Campus": "0.68, and 13 ids", "TUD-Stadtmitte": "0.76, and 18 ids"}


def job_of(index, rate, xyxy, scores, classes):
    frame = Frame((np.zeros((2, 2, 3), np.uint8),), index=index, start=Fraction(index, rate))
    return Job(0, frame, 0, {}, value=pk.Detections(xyxy, scores, classes))


def tracked(path, rate, live):
    """The rows of MOTChallenge for the boxes of a file, through the steps that a run takes."""
    found = np.loadtxt(path, delimiter=",", usecols=range(7))
    found[:, 4:6] += found[:, 2:4]
    frames = (found[found[:, 0] == n + 1] for n in range(int(found[:, 0].max())))
    jobs = (job_of(n, rate, r[:, 2:6], r[:, 6], np.zeros(len(r))) for n, r in enumerate(frames))
    for job in through([Threshold(0.5), Track(waits=not live)], jobs, at_the_end=True):
        for track, (x0, y0, x1, y1) in zip(job.value.track_ids, job.value.xyxy, strict=True):
            yield job.frame.index + 1, track, x0, y0, x1 - x0, y1 - y0, 1


def crowd_ms(count=1000):
    """People of two classes, all over a frame of 1920×1080."""
    random, steps, times = np.random.default_rng(0), [Track(), Trails()], []
    places, speeds = random.random((count, 2)) * (1890, 1020), random.normal(0, 2, (count, 2))
    for index in range(60):
        at = places + index * speeds + random.normal(0, 1, (count, 2))
        boxes = np.hstack([at, np.add(at, (30, 60))])
        job = job_of(index, 25, boxes, np.full(count, 0.9), np.arange(count) % 2)
        start = time.perf_counter()
        through(steps, [job])
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times), max(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=[harness.FIXTURES.parent / "field/tracks"])
    parser.add_argument("--python", required=True)
    parser.add_argument("--live", action="store_true", help="as a camera, which cannot wait")
    options = parser.parse_args()
    for path in (path for each in options.folders for path in sorted(Path(each).glob("*-det.txt"))):
        name = path.name.removesuffix("-det.txt")
        noted = path.with_name(f"{name}.fps")
        rate = int(noted.read_text()) if noted.exists() else 25
        print(name, f"  target {TARGETS[name]}" if name in TARGETS else "", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            ours = Path(folder, "ours.txt")
            np.savetxt(ours, list(tracked(path, rate, options.live)), delimiter=",")
            files = path, path.with_name(f"{name}-gt.txt"), ours
            subprocess.run([options.python, "-c", SCORE, *files, str(rate)], check=True)
    median, slowest = crowd_ms()
    print(
        f"1,000 boxes a frame: {median:.1f} ms, and at most {slowest:.1f}  target 20: "
        f"{harness.verdict(median < 20)}"
    )


if __name__ == "__main__":
    main()
