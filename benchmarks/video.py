"""Video in, annotated video out: perfkit beside the tutorial's way and a plain loop.

The model-only FPS is measured in the same rounds. No pipeline can beat it, so its ratio to the
tutorial's way is a ceiling for perfkit's.
"""

import tempfile
from pathlib import Path

import harness


def compare(options, clip, folder, label):
    def peer(way):
        words = (harness.HERE / "peers.py", way, options.model, clip, folder / "peer.mp4")
        return float(harness.python(*words))

    def ours():
        words = ("--model", options.model, "--out", folder / "ours.mp4", "--overwrite")
        run = harness.perfkit("video", clip, *words, "--no-model-only")
        assert run["frames"] == options.frames
        return run["fps"]

    def alone():
        words = ("--hint", "throughput", "--seconds", 3, "--inputs", clip)
        return harness.perfkit("bench", options.model, *words)["fps"]

    candidates = {"ours": ours, "alone": alone}
    candidates |= {way: lambda way=way: peer(way) for way in ("tutorial", "loop")}
    fps = harness.interleave(candidates, options.rounds)
    harness.ratio(f"{label}: perfkit / the tutorial's way", fps["ours"], fps["tutorial"], 1.4)
    harness.ratio(f"{label}: perfkit / a plain loop", fps["ours"], fps["loop"])
    harness.ratio(f"{label}: model only / the tutorial's way", fps["alone"], fps["tutorial"])


def main():
    options = harness.arguments(__doc__, rounds=8, frames=600, sizes="768x432,1920x1080")
    with tempfile.TemporaryDirectory() as name:
        for label in options.sizes.split(","):
            size = tuple(map(int, label.split("x")))
            clip = harness.make_clip(options.video, Path(name, "in.mp4"), size, options.frames)
            compare(options, clip, Path(name), label)


if __name__ == "__main__":
    main()
