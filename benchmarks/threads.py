"""Where the pipeline's CPU time goes, thread by thread.

Each of perfkit's three threads handles every frame, so the busiest one caps the FPS on any number
of cores. Codecs and inference have threads of their own, and those grow with the cores.
"""

import tempfile
import time
from pathlib import Path

import harness

import perfkit as pk
from perfkit.engine.threads import ThreadGroup

spent, marks = {}, []
start_thread = ThreadGroup.start


def start_timed(thread_group, name, work, patience=None):
    def timed():
        marks.append(time.process_time())
        try:
            work()
        finally:
            spent[name] = time.thread_time()

    return start_thread(thread_group, name, timed, patience)


def main():
    options = harness.arguments(__doc__, rounds=1, frames=400)
    ThreadGroup.start = start_timed
    with tempfile.TemporaryDirectory() as folder:
        for size in ((768, 432), (1920, 1080)):
            clip = harness.make_clip(options.video, Path(folder, "in.mp4"), size, options.frames)
            marks.clear()
            out = {"out": Path(folder, "out.mp4"), "overwrite": True, "model_only": False}
            run = pk.run_video(clip, options.model, device="CPU", **out)
            total = time.process_time() - marks[0]
            shares = {**spent, "native threads": total - sum(spent.values())}
            listed = ", ".join(f"{k} {1e3 * v / run.frames:.2f}" for k, v in shares.items())
            print(
                f"{size[0]}x{size[1]}: {run.fps:.0f} FPS on {total / run.seconds:.2f} cores. "
                f"CPU ms a frame: {listed}. Cap: {run.frames / max(spent.values()):.0f} FPS"
            )


if __name__ == "__main__":
    main()
