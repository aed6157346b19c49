"""The programs of `Runtime.code`, which repeat a run without perfkit.

An adapter gives the lines that set its runtime up. The imports, the inputs and the timing are here.
"""

from collections.abc import Sequence
from pathlib import Path

from perfkit.models.model import Model
from perfkit.results.run import Run

_PROGRAM = """\
import time
{imports}from pathlib import Path

import numpy as np
{setup}


# One entry for each input, {kind}. Put your own data here.
inputs = [{inputs}]
{timing}"""

_THREAD_POOL = """

def work(_):
    infer = make_stream()
    infer()  # Warm-up.
    start = time.perf_counter()
    for _ in range({count}):
        infer()
    return {frames} / (time.perf_counter() - start)


with ThreadPoolExecutor({streams}) as pool:
    print(f"{{sum(pool.map(work, range({streams}))):.1f}} FPS")
"""

_ASYNC_QUEUE = """\
results = {{}}


def keep(request, index):  # Requests finish in any order, and their tensors are reused.
    results[index] = [tensor.data.copy() for tensor in request.output_tensors]


queue = ov.AsyncInferQueue(compiled, {requests})
queue.set_callback(keep)
for count in ({requests}, {count}):  # The first pass is warm-up.
    start = time.perf_counter()
    for index in range(count):
        queue.start_async(inputs, index % {requests})
    queue.wait_all()
print(f"{{{frames} / (time.perf_counter() - start):.1f}} FPS")
"""


def pooled(model: Model, run: Run, setup: Sequence[str]) -> str:
    """A program for a pool of threads. `setup` imports the runtime, and defines `make_stream`."""
    streams = run.obtained.streams or 1
    count = _calls(run, streams)
    return _PROGRAM.format(
        imports="from concurrent.futures import ThreadPoolExecutor\n",
        setup="\n".join(setup).replace("def make_stream", "\n\ndef make_stream"),
        kind="already scaled as the model expects",
        inputs=", ".join(f"np.ones({list(p.dims)}, {p.numpy_type!r})" for p in model.inputs),
        timing=_THREAD_POOL.format(count=count, frames=count * run.obtained.batch, streams=streams),
    )


def queued(run: Run, setup: Sequence[str]) -> str:
    """A program for OpenVINO's queue of requests. `setup` imports `ov`, and defines `compiled`."""
    requests, batch = run.obtained.requests, run.obtained.batch
    count = requests * _calls(run, requests)
    frames = "count" if batch == 1 else f"{batch} * count"
    return _PROGRAM.format(
        imports="",
        setup="\n".join(setup),
        kind="as the compiled model takes it",
        inputs="np.ones(port.shape, port.element_type.to_dtype()) for port in compiled.inputs",
        timing=_ASYNC_QUEUE.format(requests=requests, count=count, frames=frames),
    )


def path(model: Model) -> str:
    """An expression for the model's file. Code gets shared; the user's name need not be."""
    if model.path.is_relative_to(Path.home()):
        return f"str(Path.home() / {model.path.relative_to(Path.home()).as_posix()!r})"
    return repr(model.path.as_posix())


def threads(run: Run) -> int:
    """For each stream, or 0 where the runtime chooses."""
    return (run.obtained.threads or 0) // (run.obtained.streams or 1)


def _calls(run: Run, lanes: int) -> int:
    """How many calls on each lane take about two seconds."""
    return max(2, round(2 * (run.model_fps or 0) / run.obtained.batch / lanes))
