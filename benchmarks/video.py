"""A video through a detector: perfkit beside the tutorial's way, two hand-written loops, FFmpeg,
and the limit that the processor sets. All infer every frame, on the CPU at its own precision.
"""

import json
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

import perfkit as pk
from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.encoder import FAST
from perfkit.machine import cpu

TARGETS = {"the tutorial's way": 1.8, "FFmpeg": 1.15, "the limit": 0.9}


class Ways:
    """Each way returns its FPS, and leaves its boxes in `boxes`."""

    def __init__(self, options, clip, out):
        self.options, self.clip, self.out = options, clip, out
        self.model = pk.load_model(options.model)
        self.boxes, self.costs = {}, []

    def perfkit(self):
        lines = self.clip.with_suffix(".jsonl")
        words = ["--model", self.options.model, "--overwrite", "--no-model-only"]
        words += ["--out", self.out] if self.out else []
        if "perfkit" not in self.boxes:
            harness.perfkit("video", self.clip, *words, "--detections", lines)
            found = [json.loads(line)["boxes"] for line in lines.read_text().splitlines()]
            self.boxes["perfkit"] = [[box["xyxy"] for box in boxes] for boxes in found]
        return harness.perfkit("video", self.clip, *words)["fps"]

    def peer(self, way):
        words = [way, self.model.task.name, self.model.path, self.clip, *filter(None, [self.out])]
        result = json.loads(harness.python(harness.HERE / "peers.py", *words))
        self.boxes[way] = result["boxes"]
        return result["fps"]

    def ffmpeg(self):
        if "ffmpeg" not in self.boxes:
            log = "".join(self._ffmpeg(",showinfo", ["-f", "null", "-"]))
            regions = r"region: \((\d+), (\d+)\) -> \((\d+), (\d+)\)"
            parts = re.split(r"\] n: *\d+ pts", log)[1:]
            self.boxes["ffmpeg"] = [np.array(re.findall(regions, part), float) for part in parts]
        draw, write = "", ["-f", "null", "-"]
        if self.out:
            draw = ",drawbox=box_source=side_data_detection_bboxes"
            x264 = [word for name, value in FAST.items() for word in (f"-{name}", value)]
            write = ["-c:v", "libx264", *x264, "-y", self.out]
        # It announces its output when the first frame is through, so compiling is left out.
        for line in self._ffmpeg(draw, write):
            if line.startswith("Output #0"):
                start = time.perf_counter()
        return self.options.frames / (time.perf_counter() - start)

    def _ffmpeg(self, filters, output):
        ports = f"input={self.model.inputs[0].name}:output={self.model.outputs[0].name}"
        detect = f"dnn_detect=dnn_backend=openvino:model={self.model.path}:{ports}"
        command = [self.options.ffmpeg, "-nostdin", "-nostats", "-i", self.clip]
        command += ["-vf", f"{detect}:layout=nchw:scale=1{filters}", *output]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            yield from process.stderr
        assert process.returncode == 0, "This FFmpeg needs dnn_detect, as conda-forge's has."

    def limit(self):
        cost = json.loads(harness.python(harness.HERE / "limit.py", self.options.model, self.clip))
        self.costs.append(cost)
        total = sum(v for k, v in cost.items() if self.out or k not in ("draw", "encode"))
        return cpu.usable_cores() / total

    def agreement(self, way):
        """The share of all boxes that have a partner on the same frame."""
        pairs = list(zip(self.boxes["perfkit"], self.boxes[way], strict=True))
        assert len(pairs) == self.options.frames
        matched = sum(
            len(pair_up(iou(np.reshape(a, (-1, 4)), np.reshape(b, (-1, 4))))) for a, b in pairs
        )
        return 2 * matched / sum(len(a) + len(b) for a, b in pairs)


def compare(options, clip, out, label):
    ways = Ways(options, clip, out)
    candidates = {
        "perfkit": ways.perfkit,
        "the tutorial's way": lambda: ways.peer("tutorial"),
        "an overlapped loop": lambda: ways.peer("overlapped"),
        "a plain loop": lambda: ways.peer("loop"),
        "FFmpeg": ways.ffmpeg,
        "the limit": ways.limit,
    }
    if ways.model.task.name != "ssd" or not options.ffmpeg:  # dnn_detect reads no YOLOX or DETR.
        del candidates["FFmpeg"]
    fps = harness.interleave(candidates, options.rounds)
    print(f"{label}, {'with' if out else 'without'} an output video")
    for name in list(candidates)[1:]:
        target = TARGETS.get(name) if out and ways.model.task.name == "ssd" else None
        harness.ratio(f"  perfkit / {name}", fps["perfkit"], fps[name], target)
    harness.ratio("  the limit / the tutorial's way", fps["the limit"], fps["the tutorial's way"])
    costs = {k: statistics.median(cost[k] for cost in ways.costs) for k in ways.costs[0]}
    print("  CPU ms a frame:", ", ".join(f"{k} {1e3 * v:.2f}" for k, v in costs.items()))
    shares = (f"{way} {ways.agreement(way):.1%}" for way in ways.boxes if way != "perfkit")
    print("  Boxes that agree with perfkit's:", ", ".join(shares), flush=True)


def main():
    extra = {"frames": 600, "sizes": "768x432,1920x1080", "outputs": "with,without", "ffmpeg": ""}
    options = harness.arguments(__doc__, rounds=6, **extra)
    with tempfile.TemporaryDirectory() as name:
        for label in options.sizes.split(","):
            size = tuple(map(int, label.split("x")))
            clip = harness.make_clip(options.video, Path(name, "in.mp4"), size, options.frames)
            for output in options.outputs.split(","):
                compare(options, clip, Path(name, "out.mp4") if output == "with" else None, label)


if __name__ == "__main__":
    main()
