"""Exported programs beside `perfkit video`: their detections lines, and their FPS.

`--python` is an interpreter that has only the program's requirements. `--more` lists other models.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import harness

import perfkit as pk


def measure(options, folder, clip, label, model, settings):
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
    pairs = list(zip(ours.read_text().splitlines(), theirs.read_text().splitlines(), strict=True))
    same, boxes = sum(a == b for a, b in pairs), ours.read_text().count("xyxy") / len(pairs)
    harness.ratio(f"{label} {settings or ''}", fps["program"], fps["perfkit"], 0.8)
    verdict = harness.verdict(same == len(pairs))
    print(f"  {same} of {len(pairs)} lines are the same, with {boxes:.0f} boxes each: {verdict}")


def main():
    options = harness.arguments(__doc__, rounds=3, frames=200, python=sys.executable, more="")
    yolox = harness.FIXTURES / "models/yolox_nano.onnx"
    cases = [(options.model, {}), (options.model, {"precision": "int8", "batch": 2})]
    cases += [(yolox, {}), (yolox, {"stride": 4, "adaptive": True, "track": True})]
    cases += [(model, {}) for model in filter(None, options.more.split(","))]
    cases = [(Path(model).stem, model, settings) for model, settings in cases]
    cases += [("YOLOX, a crowd of boxes", pk.load_model(yolox, threshold=1e-5), {})]
    with tempfile.TemporaryDirectory() as name:
        clip = harness.make_clip(options.video, Path(name, "in.mp4"), (768, 432), options.frames)
        for case in cases:
            measure(options, Path(name), clip, *case)


if __name__ == "__main__":
    main()
