"""Exported programs beside `perfkit video`: their boxes, and their FPS.

`--python` is an interpreter that has only the program's requirements. `--more` lists other models.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

import perfkit as pk
from perfkit.engine.predictions import iou, pair_up


def boxes(path):
    lines = map(json.loads, path.read_text().splitlines())
    return [np.reshape([box["xyxy"] for box in line["boxes"]], (-1, 4)) for line in lines]


def measure(options, folder, clip, model, settings):
    app = pk.export(model, folder / "app", video=clip, device="CPU", overwrite=True, **settings)
    out, ours, theirs = folder / "out.mp4", folder / "app.jsonl", folder / "own.jsonl"

    def program():
        out.unlink(missing_ok=True)
        ours.unlink(missing_ok=True)
        command = [options.python, app / "app.py", clip, "--out", out, "--detections", ours]
        return float(subprocess.check_output(command, cwd=folder).split()[-2])

    def own():
        files = {"out": out, "detections": theirs, "overwrite": True}
        return pk.run_video(clip, model, device="CPU", model_only=False, **files, **settings).fps

    fps = harness.interleave({"program": program, "perfkit": own}, options.rounds)
    pairs = list(zip(boxes(ours), boxes(theirs), strict=True))
    share = (
        2 * sum(len(pair_up(iou(*pair))) for pair in pairs) / sum(len(a) + len(b) for a, b in pairs)
    )
    harness.ratio(f"{Path(model).stem} {settings or ''}", fps["program"], fps["perfkit"], 0.8)
    print(f"  {share:.1%} of the boxes match on its last launch: {harness.verdict(share >= 0.97)}")


def main():
    options = harness.arguments(__doc__, rounds=3, frames=200, python=sys.executable, more="")
    yolox = harness.FIXTURES / "models/yolox_nano.onnx"
    cases = [(options.model, {}), (options.model, {"precision": "int8", "batch": 2})]
    cases += [(yolox, {}), (yolox, {"stride": 4})]
    cases += [(model, {}) for model in filter(None, options.more.split(","))]
    with tempfile.TemporaryDirectory() as name:
        clip = harness.make_clip(options.video, Path(name, "in.mp4"), (768, 432), options.frames)
        for model, settings in cases:
            measure(options, Path(name), clip, model, settings)


if __name__ == "__main__":
    main()
