"""What sets some runs apart, other than their speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from perfkit.results.metrics import conditions
from perfkit.results.run import Run

OUTPUT_TOLERANCE = 0.01

Difference = tuple[str, tuple[Any, ...]]


def differences(runs: Sequence[Run]) -> list[Difference]:
    """Each fact on which the runs differ, with its value in each."""
    known = [conditions(run) for run in runs]
    names = dict.fromkeys(name for facts in known for name in facts)
    rows = [(name, tuple(facts.get(name) for facts in known)) for name in names]
    sizes = [run.output_rms for run in runs]
    same_inputs = len({(run.obtained.inputs, len(run.output_rms)) for run in runs}) == 1
    if same_inputs and not np.allclose(sizes, sizes[0], rtol=OUTPUT_TOLERANCE):
        rows.append(("outputs, root mean square", tuple(sizes)))
    return [(name, values) for name, values in rows if any(v != values[0] for v in values)]
