"""Faults to plant around real models. Each returns its cost, and a call that diagnoses it.

A cost is known by construction, or measured here with none of `diagnose`'s code. Every diagnosis
runs every check.
"""

import contextlib
import functools
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial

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


def slow_at_first(call, usual, cost):
    delays = iter([100 * usual * odds(cost)])

    def planted():
        time.sleep(next(delays, 0))
        call()

    return planted


def growing(call, share):
    """`call`, made longer by what `share` gives for the seconds since it was first made."""
    began = functools.cache(time.perf_counter)
    return slowed(call, lambda _: share(max(0.0, time.perf_counter() - began())))


def after_a_pause(call, cost):
    return slowed(call, lambda gap: odds(cost) if gap > 0.07 else 0)


def warmup(model, cost):
    return cost, partial(pk.diagnose, slow_at_first(*call_of(model), cost))


def starved_loop(model, cost):
    call, usual = call_of(model)
    return cost, lambda: pk.diagnose(traced(call, track=lambda: time.sleep(usual * odds(cost))))


def starved_video(model, cost):
    frame_s = 1 / pk.benchmark(model, device="CPU", hint="throughput", seconds=2).fps

    class Slow(pk.Task):
        def decode(self, outputs, view):
            time.sleep(frame_s / (1 - cost))

    return cost, partial(pk.diagnose, model, pk.SAMPLE_VIDEO, task=Slow(), device="CPU")


def idle(model, cost):
    return cost, partial(pk.diagnose, after_a_pause(call_of(model)[0], cost))


def drift(model, cost):
    """It reaches its cost at the end of the eight seconds that are watched."""
    return cost, partial(pk.diagnose, growing(call_of(model)[0], lambda s: odds(cost) * s / 8))


def drift_in_steps(model, cost):
    """It slows after three seconds and again after six, and then stays as it is."""
    planted = growing(call_of(model)[0], lambda s: odds(cost) * min(2, s // 3) / 2)
    return cost, partial(pk.diagnose, planted)


def warmup_and_drift(model, costs):
    call, usual = call_of(model)
    stepped = growing(call, lambda s: odds(costs[1]) if s > 4 else 0)
    return max(costs), partial(pk.diagnose, slow_at_first(stepped, usual, costs[0]))


def warmup_and_idle(model, costs):
    call, usual = call_of(model)
    planted = slow_at_first(after_a_pause(call, costs[1]), usual, costs[0])
    return max(costs), partial(pk.diagnose, planted)


def starved_and_warmup(model, costs):
    """The first call takes its share of a trace of four seconds."""
    (call, usual), wait = call_of(model), iter([4 * costs[1]])

    def infer():
        time.sleep(next(wait, 0))
        call()

    def diagnose():
        return pk.diagnose(traced(infer, 4, track=lambda: time.sleep(usual * odds(costs[0]))))

    return max(costs), diagnose


def contention(model, hogs):
    """Busy processes that stay, beside a model that wants every core."""
    settings = {"device": "CPU", "hint": "throughput"}

    def crowded(work):
        with contextlib.ExitStack() as stack:
            for _ in range(hogs):
                hog = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(stack.enter_context(hog).kill)
            return work(model, **settings)

    measure = partial(pk.benchmark, seconds=2)
    return 1 - crowded(measure).fps / measure(model, **settings).fps, partial(crowded, pk.diagnose)


def cold_compile(model, _):
    """The cost is the share of a launch, from reading to the first result."""
    launches = pk.compile_times(model, device="CPU", rounds=1).summary()
    cold, cached = (
        s["read_s"] + s["compile_s"] + s["first_inference_ms"] / 1e3 for s in launches.values()
    )
    return 1 - cached / cold, partial(pk.diagnose, model, device="CPU", cache=False)


def misconfigured(model, settings):
    good, bad = (pk.Config(device="CPU", **s) for s in ({"hint": "throughput"}, settings))
    cost = 1 - pk.compare(good, bad, model=model, seconds=4).ratio
    return cost, partial(pk.diagnose, model, config=bad)


def median_s(call, count=15):
    return statistics.median(timeit.repeat(call, number=1, repeat=count))


def transfer(model, side):
    """The model gains an output of side × side × 2."""
    graph = pk.load_model(model).to_openvino()
    value = ops.slice(ops.reshape(graph.results[0].input_value(0), [-1], False), [0], [1], [1])
    graph.add_results([ops.result(ops.broadcast(value, [1, 2, side, side]))])
    request = ov.Core().compile_model(graph, "CPU").create_infer_request()
    shared, copied = (median_s(lambda s=s: request.infer(share_outputs=s)) for s in (True, False))
    return 1 - shared / copied, partial(pk.diagnose, graph, device="CPU")


def reshape(model, side):
    graph = pk.load_model(model).to_openvino()
    graph.reshape([1, 3, -1, -1])
    shapes = [(1, 3, side + 8 * step, side) for step in range(8)]
    compiled, ratios = ov.Core().compile_model(graph, "CPU"), []
    for shape in shapes:
        values = np.ones(shape, np.float32)
        new, later = (median_s(lambda v=values: compiled(v), count) for count in (1, 3))
        ratios.append(later / new)
    cost = 1 - statistics.median(ratios[1:])
    return cost, partial(pk.diagnose, model, device="CPU", shapes=shapes)
