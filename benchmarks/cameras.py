"""Live sources under overload: the age of results, memory, and eight sources against one."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import psutil

import perfkit as pk
from perfkit.experiments.capacity import Replay

sys.path.append(str(harness.HERE.parent))
from scripts.rtsp_camera import Camera


def overloaded(label, source, model, seconds, **options):
    memory = []

    def watch(update):
        if update.done:
            memory.append(psutil.Process().memory_info().rss / 2**20)

    run = pk.run_video(
        source, model, live=True, seconds=seconds, device="CPU", model_only=False, progress=watch,
        **options,
    )  # fmt: skip
    latencies, quarter = run.age_ms.p99 / run.latency_ms.p50, len(memory) // 4
    early, late = map(statistics.median, (memory[quarter : 2 * quarter], memory[-quarter:]))
    print(
        f"{label:<46} {run.dropped / (run.dropped + run.frames):.0%} dropped; p99 age "
        f"{run.age_ms.p99:.1f} ms, {latencies:.2f} latencies: {harness.verdict(latencies < 3)}; "
        f"memory {early:.0f} then {late:.0f} MiB",
        flush=True,
    )


def ages(options, folder):
    twice = 2 * pk.benchmark(options.model, device="CPU", hint="throughput", seconds=2).fps
    fast = Replay("replay", options.video, twice, 10**6, 0)
    overloaded(f"The model, a replay at {twice:.0f} FPS", fast, options.model, options.seconds)
    many = [Replay("", options.video, twice / 8, 10**6, n / 8) for n in range(8)]
    overloaded(
        f"The model, eight at {twice / 8:.0f} FPS each", many, options.model, options.seconds
    )
    slow = "detr-resnet-50"
    overloaded("DETR, a replay at 25 FPS", Replay("replay", options.video, 25, 10**6, 0), slow, 30)
    if shutil.which("mediamtx"):
        with Camera(pk.SAMPLE_VIDEO, folder) as camera:
            overloaded("DETR, RTSP, recording", camera.address, slow, 30, out=folder / "out.mp4")


def decoder(options, _):
    """A camera so fast that its decoder has to compete with inference for a core."""
    start = time.perf_counter()
    rate = 0.4 * sum(1 for _ in Replay("", options.video, 1, 2000, 0))
    rate /= time.perf_counter() - start
    fast = Replay("replay", options.video, rate, 10**6, 0)
    overloaded(f"The model, decoding {rate:.0f} FPS", fast, options.model, options.seconds)


def eight(options, _):
    spreads = []

    def fps(sources, **more):
        run = pk.run_video(sources, options.model, device="CPU", model_only=False, **more)
        if run.video.live:
            counts = [source.frames for source in run.sources]
            spreads.append(min(counts) / max(counts))
        return run.fps

    twice = 2 * fps([options.video], max_frames=400)

    def cameras(count):
        rate = twice / count
        return [Replay("", options.video, rate, round(3 * rate), n / count) for n in range(count)]

    ways = {
        "one file": lambda: fps([options.video], max_frames=480),
        "eight files": lambda: fps([options.video] * 8, max_frames=60),
        "one camera": lambda: fps(cameras(1), live=True),
        "eight cameras": lambda: fps(cameras(8), live=True),
    }
    found = harness.interleave(ways, options.rounds)
    harness.ratio("Eight files / one", found["eight files"], found["one file"], 0.9)
    harness.ratio(
        "Eight cameras / one, as many frames", found["eight cameras"], found["one camera"], 0.9
    )
    harness.ratio("Eight cameras / one file", found["eight cameras"], found["one file"])
    print(
        f"The least served camera got {min(spreads):.0%} of the most served one's frames, or more"
    )


def main():
    options = harness.arguments(__doc__, rounds=8, seconds=20.0, parts="ages,decoder,eight")
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts.split(","):
            {"ages": ages, "decoder": decoder, "eight": eight}[part](options, Path(folder))


if __name__ == "__main__":
    main()
