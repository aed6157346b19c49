"""A second model against a plain loop, and tiles against supervision's InferenceSlicer.

The plain loops read with OpenCV, and call OpenVINO under its default hint. No side is charged for
compiling, and none writes a video. For a detector that is no SSD, they call `model(frame)`.
"""

import itertools
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import harness
import numpy as np
import openvino as ov
import supervision as sv

import perfkit as pk

MOSAIC_FRAMES, SHIFT = 30, 2
PARTS, PART_SIZE = (5, 4), (768, 540)  # Together they are 3840×2160.


def plain(model):
    """A function from a BGR picture to the first output, with the scaling compiled in."""
    task, graph = model.task, model.to_openvino()
    _, _, height, width = graph.input().shape
    steps = ov.preprocess.PrePostProcessor(graph)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    mean, scale = (np.broadcast_to(each, 3).tolist() for each in (task.mean, task.scale))
    steps.input().preprocess().convert_element_type(ov.Type.f32).mean(mean).scale(scale)
    compiled = ov.Core().compile_model(steps.build(), "CPU")

    def infer(picture):
        small = cv2.resize(picture, (width, height))
        small = cv2.cvtColor(small, cv2.COLOR_BGR2RGB) if task.color == "rgb" else small
        return compiled(small[None])[0]

    return infer


def plain_detector(model):
    if model.task.name != "ssd":
        return lambda picture: model(picture, device="CPU").to_supervision()
    infer = plain(model)

    def detect(picture):
        rows = infer(picture).reshape(-1, 7)
        rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0) & (rows[:, 2] >= 0.5)]
        xyxy = rows[:, 3:].clip(0, 1) * (picture.shape[1::-1] * 2)
        return sv.Detections(xyxy, None, rows[:, 2], rows[:, 1].astype(int))

    return detect


def pictures(video):
    reader = cv2.VideoCapture(str(video))
    while (read := reader.read())[0]:
        yield read[1]


def loop_fps(video, work, frames=None):
    start = time.perf_counter()
    count = sum(1 for _ in map(work, itertools.islice(pictures(video), frames)))
    return count / (time.perf_counter() - start)


def same_share(found, expected):
    """The share of either side's boxes that the other has, with the same second class."""
    same = total = 0
    for ours, theirs in zip(found, expected, strict=True):
        tops = [[second.class_ids[0] for second in side.then] for side in (ours, theirs)]
        pairs = (sv.box_iou_batch(ours.xyxy, theirs.xyxy) >= 0.5) & np.equal.outer(*tops)
        same += pairs.any(axis=0).sum() + pairs.any(axis=1).sum()
        total += len(ours) + len(theirs)
    return same / total


def second_model(options):
    first, video, frames = pk.load_model(options.model), options.video, options.frames
    second = pk.load_model("resnet-18", resize="stretch")
    detect, classify, pair = plain_detector(first), plain(second), pk.load_model(first, then=second)

    def both(picture):
        boxes = detect(picture).xyxy.astype(int)
        return [classify(picture[y0:y1, x0:x1]).argmax() for x0, y0, x1, y1 in boxes]

    def way(model, **settings):
        return lambda: (
            pk.run_video(video, model, max_frames=frames, model_only=False, **settings).fps
        )

    search = {"approximate": True, "annotate": False, "budget": options.budget, "progress": False}
    tuned = pk.tune(pair, video, track=True, device="CPU", **search)
    expected = [each.value for each in pk.stream(video, pair, device="CPU", precision="f32")]
    found = [each.value for each in pk.stream(video, tuned.model, config=tuned.best)]
    share = same_share(found, expected)
    print(f"{Path(video).name}: {tuned.verdict}")
    print(f"  {share:.1%} agreement on the whole clip: {harness.verdict(share >= 0.95)}")
    both(next(pictures(video)))
    ways = {
        "plain": lambda: loop_fps(video, both, frames),
        "every": way(pair, device="CPU"),
        "reused": way(pair, device="CPU", stride=4, track=True, then_every=1),
        "tuned": way(tuned.model, config=tuned.best),
    }
    fps = harness.interleave(ways, options.rounds)
    harness.ratio("  every crop, over the plain loop", fps["every"], fps["plain"], 1.2)
    harness.ratio("  tuned, over the plain loop", fps["tuned"], fps["plain"], 5)
    reused = pk.stream(video, pair, device="CPU", stride=4, track=True, then_every=1)
    share = same_share([each.value for each in reused], expected)
    harness.ratio(f"  stride 4, then_every 1, at {share:.1%}", fps["reused"], fps["plain"])


def mosaic(path, frames):
    """Each part shows the sample clip, cut to its size, at another time."""
    clip = [picture[18 : 18 + PART_SIZE[1]] for picture in pictures(pk.SAMPLE_VIDEO)]
    with av.open(str(path), "w") as out:
        stream = out.add_stream("libx264", 10, {"preset": "veryfast", "crf": "18"})
        stream.width, stream.height = np.multiply(PARTS, PART_SIZE).tolist()
        for index in range(frames):
            parts = [clip[(index + 4 * n) % len(clip)] for n in range(PARTS[0] * PARTS[1])]
            rows = [np.hstack(parts[n : n + PARTS[0]]) for n in range(0, len(parts), PARTS[0])]
            frame = av.VideoFrame.from_ndarray(np.vstack(rows), "bgr24")
            frame.pts, frame.time_base = index, Fraction(1, 10)
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))
    return path


def tiles(options, folder):
    video, model = mosaic(folder / "mosaic.mp4", MOSAIC_FRAMES), pk.load_model(options.model)
    detect, (width, height) = plain_detector(model), PART_SIZE
    corners = [(x * width, y * height) for x, y in np.ndindex(PARTS)]

    def in_parts(picture, shift=0):
        for x, y in corners:
            part = np.roll(picture[y : y + height, x : x + width], shift, axis=1)
            yield detect(part).xyxy + np.tile((x - shift, y), 2)

    expected = [np.vstack(list(in_parts(picture))) for picture in pictures(video)]

    def report(label, found, target=""):
        pairs = [sv.box_iou_batch(a, b) >= 0.5 for a, b in zip(found, expected, strict=True)]
        kept, known = (np.hstack([p.any(axis=axis) for p in pairs]).mean() for axis in (0, 1))
        goal = f"  target 95%: {harness.verdict(kept >= 0.95)}" if target else ""
        print(f"{label:<28} finds {kept:.1%}; {1 - known:.1%} of its boxes are others{goal}")

    print(f"The parts alone have {sum(map(len, expected)):,} boxes.")
    moved = [np.vstack(list(in_parts(picture, SHIFT))) for picture in pictures(video)]
    report(f"The parts, {SHIFT} pixels aside", moved)
    for grid in (None, PARTS, (6, 5), "auto"):
        found = [each.value.xyxy for each in pk.stream(video, model, device="CPU", tiles=grid)]
        report(f"tiles={grid}", found, target=grid == PARTS)
    # The same number of slices, of the size of perfkit's tiles.
    size = np.ceil(np.multiply(PART_SIZE, 1.2)).astype(int)
    overlap = (size * PARTS - np.multiply(PARTS, PART_SIZE)) // np.subtract(PARTS, 1) - 1
    slicer = sv.InferenceSlicer(detect, tuple(size.tolist()), tuple(overlap.tolist()))
    report("InferenceSlicer", [slicer(picture).xyxy for picture in pictures(video)])

    def way(**settings):
        settings |= {"device": "CPU", "tiles": PARTS, "model_only": False}
        return lambda: pk.run_video(video, model, **settings).fps

    ways = {"tiles": way(), "slicer": lambda: loop_fps(video, slicer)}
    fps = harness.interleave(ways, options.rounds)
    harness.ratio("  over InferenceSlicer", fps["tiles"], fps["slicer"], 1.3)


def main():
    options = harness.arguments(__doc__, rounds=4, cases="tiles,then", budget=60, frames=300)
    if "tiles" in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            tiles(options, Path(folder))
    if "then" in options.cases:
        second_model(options)


if __name__ == "__main__":
    main()
