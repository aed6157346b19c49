"""Faults to plant around real models. Each returns its cost, and the diagnosis to be judged.

A cost is known by construction, or measured here with none of `diagnose`'s code. The checks do
not depend on one another, so a case runs only the check that ought to find it.
"""

import contextlib
import statistics
import subprocess
import sys
import time

import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as ops

import perfkit as pk


def call_of(model):
    """One blocking inference that has never been called, and the seconds that it usually takes."""
    compiled = ov.Core().compile_model(pk.load_model(model).to_openvino(), "CPU")
    inputs = [np.ones(port.shape, port.element_type.to_dtype()) for port in compiled.inputs]
    usual = 1 / pk.benchmark(model, device="CPU", seconds=0.5).fps
    return lambda: compiled(inputs), usual


def slowed(call, extra):
    """`call`, made longer by the share that `extra` gives for the time since it last ended."""
    ended = time.perf_counter()

    def planted():
        nonlocal ended
        start = time.perf_counter()
        call()
        time.sleep((time.perf_counter() - start) * extra(start - ended))
        ended = time.perf_counter()

    return planted


def traced(call, seconds=3, **others):
    trace, until = pk.Trace(), time.perf_counter() + seconds
    picture = np.zeros((432, 768, 3), np.uint8)
    while time.perf_counter() < until:
        with trace.frame():
            with trace.stage("resize"):
                cv2.resize(picture, (224, 224))
            for name, step in {"infer": call, **others}.items():
                with trace.stage(name):
                    step()
    return trace


def odds(cost):
    return cost / (1 - cost)


def warmup(model, cost):
    (call, usual), calls = call_of(model), iter([True])

    def planted():
        time.sleep(100 * usual * odds(cost) * next(calls, False))
        call()

    return cost, pk.diagnose(planted, causes="warmup")


def starved_loop(model, cost):
    call, usual = call_of(model)
    trace = traced(call, track=lambda: time.sleep(usual * odds(cost)))
    diagnosis = pk.diagnose(trace)
    return cost, diagnosis if diagnosis["starved"].stage == "track" else None


def starved_video(model, cost):
    frame_s = 1 / pk.benchmark(model, device="CPU", hint="throughput", seconds=2).fps

    class Slow(pk.Task):
        def decode(self, outputs, view):
            time.sleep(frame_s / (1 - cost))

    diagnosis = pk.diagnose(model, pk.SAMPLE_VIDEO, task=Slow(), device="CPU", causes="starved")
    return cost, diagnosis if diagnosis["starved"].stage == "postprocess" else None


def idle(model, cost):
    planted = slowed(call_of(model)[0], lambda gap: odds(cost) * (gap > 0.07))
    return cost, pk.diagnose(planted, causes="idle")


def drift(model, cost):
    """It reaches its cost at the end of the eight seconds that are watched."""
    call, began = call_of(model)[0], time.perf_counter()
    planted = slowed(call, lambda _: odds(cost) * (time.perf_counter() - began) / 8)
    return cost, pk.diagnose(planted, causes="drift")


def contention(model, hogs):
    """Busy processes, beside a model that wants every core."""
    settings = {"device": "CPU", "hint": "throughput"}
    free = pk.benchmark(model, seconds=2, **settings).fps
    with contextlib.ExitStack() as stack:
        for _ in range(hogs):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(hog.kill)
        diagnosis = pk.diagnose(model, causes="contention", **settings)
    return 1 - diagnosis.run.fps / free, diagnosis


def cold_compile(model, _):
    """The cost is the share of a launch, from reading to the first result."""
    launches = pk.compile_times(model, device="CPU", rounds=1).summary()
    cold, cached = (
        s["read_s"] + s["compile_s"] + s["first_inference_ms"] / 1e3 for s in launches.values()
    )
    return 1 - cached / cold, pk.diagnose(model, device="CPU", cache=False, causes="cold-compile")


def misconfigured(cause):
    def plant(model, settings):
        good, bad = (pk.Config(device="CPU", **s) for s in ({"hint": "throughput"}, settings))
        cost = 1 - pk.compare(good, bad, model=model, seconds=4).ratio
        return cost, pk.diagnose(model, config=bad, causes=cause)

    return plant


def median_s(call, count=15):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def transfer(model, side):
    """The model gains an output of side × side × 2."""
    graph = pk.load_model(model).to_openvino()
    value = ops.slice(ops.reshape(graph.results[0].input_value(0), [-1], False), [0], [1], [1])
    graph.add_results([ops.result(ops.broadcast(value, [1, 2, side, side]))])
    request = ov.Core().compile_model(graph, "CPU").create_infer_request()
    shared, copied = (median_s(lambda s=s: request.infer(share_outputs=s)) for s in (True, False))
    return 1 - shared / copied, pk.diagnose(graph, device="CPU", causes="transfer")


def reshape(model, side):
    graph = pk.load_model(model).to_openvino()
    graph.reshape([1, 3, -1, -1])
    shapes = [(1, 3, side + 8 * step, side) for step in range(8)]
    compiled, ratios = ov.Core().compile_model(graph, "CPU"), []
    for shape in shapes:
        values = np.ones(shape, np.float32)
        new, later = (median_s(lambda v=values: compiled(v), count) for count in (1, 3))
        ratios.append(later / new)
    diagnosis = pk.diagnose(model, device="CPU", shapes=shapes, causes="reshape")
    return 1 - statistics.median(ratios[1:]), diagnosis
