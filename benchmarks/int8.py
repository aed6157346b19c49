"""What INT8 costs YOLOX-nano in mAP, with and without its repair, and what it gains in FPS.

The store of INT8 models is a new one, so that the time to make each is shown too.
"""

import os
import tempfile
import time
import warnings
from pathlib import Path

import harness
import nncf

import perfkit as pk
from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.quantize import int8
from perfkit.models import inputs

LABELS = next((harness.FIXTURES / "coco-val-50" / "annotations").glob("instances*"))


def plain(model):
    """With NNCF's defaults, on the same frames."""
    frames = [
        pixel_inputs(model)[0].apply(x) for x in inputs.spread(model, pk.SAMPLE_VIDEO)[0][::2]
    ]
    graph = nncf.quantize(model.to_openvino(), nncf.Dataset(frames), subset_size=len(frames))
    return pk.load_model(graph, task=model.task)


def main():
    options = harness.arguments(__doc__, rounds=1, seconds=8)
    warnings.simplefilter("ignore", pk.PerfkitWarning)
    model = pk.load_model(harness.FIXTURES / "models" / "yolox_nano.onnx")
    print(f"f32: mAP {pk.evaluate(model, LABELS, precision='f32').map:.3f}")
    print(f"NNCF's defaults, on the sample clip: mAP {pk.evaluate(plain(model), LABELS).map:.3f}")
    for video in (pk.SAMPLE_VIDEO, Path(options.video)):
        start = time.perf_counter()
        small = int8(model, video, lambda _: None)
        took, found = time.perf_counter() - start, pk.evaluate(small, LABELS).map
        race = pk.compare(model, small, hint="throughput", seconds=options.seconds)
        print(
            f"Repaired on {video.name} in {took:.0f} s: mAP {found:.3f}  target 0.31: "
            f"{harness.verdict(found >= 0.31)}\n  {race.headline}\n  {small.notes[-1]}",
            flush=True,
        )
    labelled = pk.evaluate(model, LABELS, precision="int8")
    print(f"Repaired by a quarter of the labels: mAP {labelled.map:.3f}\n  {labelled.notes[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PERFKIT_HOME"]:
        main()
