"""Each runtime through perfkit, beside a bare hand-written loop in that runtime."""

import time

import cv2
import harness
import numpy as np
import onnxruntime
import openvino as ov

import perfkit as pk
from perfkit.bench import loops
from perfkit.bench.workload import Workload
from perfkit.engine import errors
from perfkit.machine import cpu

TURN_S = 0.15
INPUT = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)


def bare_loops(resnet):
    """For each runtime: its model, and one inference as that runtime's own docs would write it."""
    request = ov.Core().compile_model(resnet.to_openvino(), "CPU").create_infer_request()
    yield "openvino", resnet, lambda: request.infer(INPUT)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu.cores()
    session = onnxruntime.InferenceSession(resnet.path, options, ["CPUExecutionProvider"])
    yield "onnxruntime", resnet, lambda: session.run(None, {resnet.inputs[0].name: INPUT})

    net = cv2.dnn.readNetFromONNX(str(resnet.path))
    yield "opencv", resnet, lambda: (net.setInput(INPUT), net.forward())

    if errors.installed("torch"):
        import torch

        widths = (3, 32, 64, 128, 256, 512)
        convs = (torch.nn.Conv2d(a, b, 3, 2) for a, b in zip(widths, widths[1:], strict=False))  # noqa: RUF007
        module = torch.nn.Sequential(*(x for conv in convs for x in (conv, torch.nn.ReLU()))).eval()
        call = torch.inference_mode()(lambda: module(torch.from_numpy(INPUT)))
        yield "torch", pk.load_model(module, shape=INPUT.shape), call


def rate(loop):
    """The other side's threads may still be spinning, so the start of a turn is left out."""
    for seconds in (TURN_S / 2, TURN_S):
        start, before = time.perf_counter(), loop.recorder.count
        loop.run(start + seconds)
    return (loop.recorder.count - before) / (time.perf_counter() - start)


def main():
    options = harness.arguments(__doc__, rounds=40)
    clock = time.perf_counter
    for runtime, model, bare in bare_loops(pk.load_model("resnet-18")):
        config = pk.Config(runtime, "CPU", "latency")
        with Workload.of(model, config, INPUT).compile().session as session:
            both = {"ours": loops.loop_for(session, clock), "bare": loops.BlockingLoop(bare, clock)}
            turns = {name: lambda loop=loop: rate(loop) for name, loop in both.items()}
            fps = harness.interleave(turns, options.rounds)
        harness.ratio(f"{runtime}: perfkit / a bare loop", *fps.values(), target=0.95)


if __name__ == "__main__":
    main()
