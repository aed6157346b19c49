"""What `tune(approximate=True)` gains over inferring every frame.

Each clip is cut in two. The tuner sees the first half, and every figure is from the second.
Only the case `door` tunes on the whole clip, for a count of the people who leave it.
`--yolo` is an Ultralytics export, and `--ultralytics` a Python that has that package.
"""

import itertools
import subprocess
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import harness

import perfkit as pk
from perfkit.tasks.agreement import agreement

YOLOX, VIDEOS = harness.FIXTURES / "models/yolox_nano.onnx", harness.FIXTURES / "videos"
PEOPLE = VIDEOS / "one-by-one-person-detection.mp4"
PREDICT = """
import sys, time
from ultralytics import YOLO
model = YOLO(sys.argv[1])
next(model.predict(sys.argv[2], stream=True, conf=0.5, verbose=False))
start = time.perf_counter()
options = dict(stream=True, save=True, conf=0.5, verbose=False, project=sys.argv[3], exist_ok=True)
print(sum(1 for _ in model.predict(sys.argv[2], **options)) / (time.perf_counter() - start))
"""


def halves(video, folder):
    with av.open(str(video)) as clip:
        source, frames = clip.streams.video[0], clip.decode(video=0)
        for part in ("first", "second"):
            with av.open(str(path := folder / f"{part}.mp4"), "w") as out:
                stream = out.add_stream("libx264", 10, {"preset": "veryfast", "crf": "20"})
                stream.width, stream.height = source.width, source.height
                for count, frame in enumerate(itertools.islice(frames, source.frames // 2)):
                    stream.codec_context.colorspace = frame.colorspace
                    frame.pts, frame.time_base, frame.pict_type = count, Fraction(1, 10), 0
                    out.mux(stream.encode(frame))
                out.mux(stream.encode(None))
            yield path


def measure(name, model, video, targets, options, folder):
    first, second = halves(video, folder)
    model = pk.load_model(model)
    tuned = pk.tune(
        model, first, approximate=True, budget=options.budget, device="CPU", progress=False
    )
    exact = [r.value for r in pk.stream(second, model, device="CPU", precision="f32")]
    found = list(pk.stream(second, tuned.model, config=tuned.best))
    agreed = agreement([r.value for r in found], exact, model.task.threshold).strict
    share = sum(r.inferred for r in found) / len(found)
    print(
        f"{name}: {tuned.verdict}\n  {share:.0%} inferred, {agreed:.1%} strict agreement: "
        f"{harness.verdict(agreed >= 0.95)}"
    )

    def way(model, config, out, frames=None):
        keywords = {"out": out, "overwrite": True, "model_only": False, "max_frames": frames}
        return lambda: pk.run_video(second, model, config=config, **keywords).fps

    # Inferring every frame runs at one speed throughout, so a part of the clip is enough for it.
    frames, out = max(12, len(found) // 4), folder / "out.mp4"
    for label, target in targets.items():
        written = out if label != "without an output" else None
        ways = {
            "tuned": way(tuned.model, tuned.best, written),
            "default": way(model, pk.Config(device="CPU"), written, frames),
        }
        if label == "over Ultralytics":
            short = harness.make_clip(str(second), folder / "short.mp4", (768, 432), frames)
            command = [options.ultralytics, "-c", PREDICT, options.yolo, short, folder]
            ways["theirs"] = lambda c=command: float(subprocess.check_output(c).split()[-1])
        fps = harness.interleave(ways, options.rounds)
        harness.ratio(f"  {label}", fps["tuned"], fps.get("theirs", fps["default"]), target)
        if "theirs" in fps:
            harness.ratio("  every frame, over Ultralytics", fps["default"], fps["theirs"], 1.4)
    if name == "people":
        counts = [pk.capacity(each, second, fps=10, seconds=3).cameras for each in (tuned, model)]
        print(
            f"  cameras: {counts[0]} against {counts[1]}  target 3: "
            f"{harness.verdict(counts[0] >= 3 * counts[1])}"
        )


def exits(results):
    """The tracks that go over the line x = 580, to the right."""
    last, count = {}, 0
    for result in results:
        for track, box in zip(result.value.track_ids, result.value.xyxy, strict=True):
            x = (box[0] + box[2]) / 2
            count += track >= 0 and last.get(track, x) < 580 <= x
            last[track] = x
    return count


def door(options):
    held = {"device": "CPU", "track": True, "classes": "person"}
    search = {"approximate": True, "annotate": False, "budget": options.budget, "progress": False}
    tuned = pk.tune(YOLOX, PEOPLE, metric=exits, **search, **held)
    count = exits(pk.stream(PEOPLE, tuned.model, config=tuned.best))
    print(f"door: {tuned.verdict}\n  {count} exits  target 6: {harness.verdict(count == 6)}")
    ways = {
        "tuned": lambda: pk.run_video(PEOPLE, tuned.model, config=tuned.best, model_only=False).fps,
        "default": lambda: (
            pk.run_video(PEOPLE, YOLOX, max_frames=175, model_only=False, **held).fps
        ),
    }
    fps = harness.interleave(ways, options.rounds)
    harness.ratio("  without an output", fps["tuned"], fps["default"], 8)


def main():
    extra = {
        "cases": "people,door,bottles,cars,detr,yolo",
        "budget": 60,
        "yolo": "",
        "ultralytics": "",
    }
    options = harness.arguments(__doc__, rounds=4, **extra)
    both = {"with an output": 3, "without an output": 5}
    cases = {
        "people": (YOLOX, PEOPLE, {"with an output": 7, "without an output": 15}),
        "bottles": (YOLOX, VIDEOS / "bottle-detection.mp4", both),
        "cars": (YOLOX, VIDEOS / "car-detection.mp4", {"with an output": None}),
        "detr": ("detr-resnet-50", pk.SAMPLE_VIDEO, {"with an output": 6}),
        "yolo": (options.yolo, PEOPLE, {"over Ultralytics": 4}),
    }
    for name in options.cases.split(","):
        if name == "door":
            door(options)
        elif cases[name][0]:
            with tempfile.TemporaryDirectory() as folder:
                measure(name, *cases[name], options, Path(folder))


if __name__ == "__main__":
    main()
