"""Whether a model that was loaded from the cache gives the outputs of a fresh compile."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import openvino as ov

from perfkit.models import inputs, ir
from perfkit.results.run import CheckOutcome
from perfkit.tasks import raw_outputs
from perfkit.tensors import Array
from perfkit.video.source import sample_frame

TOLERANCE = 1e-3  # The two run the same kernels, so they are usually equal to the bit.
ACROSS_DEVICES = 0.02  # Two devices that share the requests round differently.

Tensors = Sequence[Array]


def compare_outputs(
    fresh: ov.CompiledModel, load: Callable[[], ov.CompiledModel], own: Tensors
) -> CheckOutcome:
    """Run both on a real picture, on noise, and on the caller's `own` inputs if there are any.

    The check is inconclusive if the fresh model answers all of them alike, as a detector that
    finds nothing does. A broken model would match that.
    """
    probes = _probes(fresh, own)
    expected = _infer(fresh, probes)
    shared = False
    with contextlib.suppress(RuntimeError):
        devices = fresh.get_property("EXECUTION_DEVICES")
        shared = isinstance(devices, list) and len(devices) > 1
    tolerance, gap_of = ACROSS_DEVICES if shared else TOLERANCE, partial(_gap, exact=not shared)
    answered = [each for each in expected if each is not None]
    signal = max((gap_of(each, answered[0]) for each in answered), default=0.0)
    if signal <= tolerance:
        return "inconclusive"
    try:
        gap = max(map(gap_of, _infer(load(), probes), expected))
    except RuntimeError:
        return "failed"
    if gap <= tolerance:
        return "passed"
    # A model with random operations differs from itself too.
    noise = max(map(gap_of, _infer(fresh, probes), expected))
    return "inconclusive" if gap <= 3 * noise else "failed"


def _probes(compiled: ov.CompiledModel, own: Tensors) -> list[Tensors]:
    ports = ir.ports(compiled.inputs, "input")
    noise = inputs.generate([np.empty(port.dims, port.numpy_type) for port in ports], seed=0)
    other = inputs.generate(noise, seed=1)
    if all(map(np.array_equal, noise, other)):  # Ids and masks are generated as all ones.
        for values in other:
            values.reshape(-1)[1::2] = 0
    for port, values in zip(ports, other, strict=True):
        if port.layout == "NHWC" and port.dtype == "u8":
            color = "gray" if port.size_of("C") == 1 else "bgr"
            values[:] = sample_frame().resized(port.size_of("W"), port.size_of("H"), color)
    return [noise, other, own] if own else [noise, other]


def _infer(compiled: ov.CompiledModel, probes: list[Tensors]) -> list[Tensors | None]:
    """The outputs of each request, or `None` where it failed.

    The requests run in whole groups, which reach every device and fill an automatic batch.
    """
    width = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
    requests = [compiled.create_infer_request() for _ in range(width)]
    upcoming = itertools.cycle(probes)
    results: list[Tensors | None] = []
    while len(results) < len(probes):
        for request in requests:
            request.start_async(list(next(upcoming)))
        for request in requests:
            try:
                request.wait()
            except RuntimeError:
                results.append(None)
            else:
                results.append([tensor.data.copy() for tensor in request.output_tensors])
    return results


def _gap(found: Tensors | None, expected: Tensors | None, exact: bool) -> float:
    if found is None or expected is None:
        return 0.0 if found is expected else np.inf
    return max(raw_outputs.difference(found, expected, whole) for whole in {False, exact})
