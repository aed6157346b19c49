"""What the programs that `Runtime.code` writes have in common."""

from pathlib import Path

from perfkit.models.model import Model
from perfkit.results.run import Run

_POOLED = """\
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
{imports}

# One entry for each input, already scaled as the model expects. Put your own data here.
inputs = [{inputs}]
{setup}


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


def path(model: Model) -> str:
    """An expression for the model's file. Code gets shared; the user's name need not be."""
    if model.path.is_relative_to(Path.home()):
        return f"str(Path.home() / {model.path.relative_to(Path.home()).as_posix()!r})"
    return repr(model.path.as_posix())


def threads(run: Run) -> int:
    """For each stream, or 0 where the runtime chooses."""
    return (run.obtained.threads or 0) // (run.obtained.streams or 1)


def calls(run: Run, lanes: int) -> int:
    """How many calls on each lane take about two seconds."""
    return max(2, round(2 * (run.model_fps or 0) / run.obtained.batch / lanes))


def pooled(model: Model, run: Run, lines: list[str]) -> str:
    """A program for a thread pool. `lines` is an import, then code that defines `make_stream`."""
    streams = run.obtained.streams or 1
    count = calls(run, streams)
    return _POOLED.format(
        imports=lines[0],
        inputs=", ".join(f"np.ones({list(p.dims)}, {p.numpy_type!r})" for p in model.inputs),
        setup="\n".join(lines[1:]).replace("def make_stream", "\n\ndef make_stream"),
        count=count,
        frames=count * run.obtained.batch,
        streams=streams,
    )
