"""Peak memory of `perfkit video`: under 400 MiB, and within 10% at ten times the length."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import psutil


def peak_mib(options, clip):
    """The highest resident size of the whole command, sampled every 10 ms."""
    words = ["video", clip, "--model", options.model, "--device", "CPU", "--overwrite"]
    words += ["--out", clip.with_name("out.mp4"), "--detections", clip.with_name("out.jsonl")]
    words += options.more.split()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, peak = psutil.Popen([sys.executable, "-m", "perfkit", *words], **quiet), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 2**20


def main():
    options = harness.arguments(__doc__, rounds=1, frames=300, more="")
    with tempfile.TemporaryDirectory() as folder:
        for size in ((768, 432), (1920, 1080)):
            clips = [
                harness.make_clip(options.video, Path(folder, f"{n}.mp4"), size, n)
                for n in (options.frames, 10 * options.frames)
            ]
            peak_mib(options, clips[0])  # Both are then measured with a filled compile cache.
            candidates = {clip: lambda clip=clip: peak_mib(options, clip) for clip in clips}
            short, long = map(max, harness.interleave(candidates, options.rounds).values())
            verdict = harness.verdict(max(short, long) < 400 and long <= 1.1 * short)
            print(
                f"{size[0]}x{size[1]}: {short:.0f} MiB for {options.frames} frames, "
                f"{long:.0f} MiB for ten times as many ({long / short - 1:+.1%})  {verdict}"
            )


if __name__ == "__main__":
    main()
