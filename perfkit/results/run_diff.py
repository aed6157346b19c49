"""What sets some runs apart, other than their speed."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfkit.config import LEVERS
from perfkit.engine.tables import size
from perfkit.results.run import Run

OUTPUT_TOLERANCE = 0.01

Difference = tuple[str, tuple[Any, ...]]


def differences(runs: Sequence[Run]) -> list[Difference]:
    """Each fact on which the runs differ, with its value in each."""
    known = [_facts(run) for run in runs]
    names = dict.fromkeys(name for facts in known for name in facts)
    rows = [(name, tuple(facts.get(name) for facts in known)) for name in names]
    sizes = [run.output_rms for run in runs]
    same_inputs = len({(run.obtained.inputs, len(run.output_rms)) for run in runs}) == 1
    if same_inputs and not np.allclose(sizes, sizes[0], rtol=OUTPUT_TOLERANCE):
        rows.append(("outputs, root mean square", tuple(sizes)))
    return [(name, values) for name, values in rows if any(v != values[0] for v in values)]


def _facts(run: Run) -> dict[str, Any]:
    machine = dict(run.environment)
    machine.pop("time", None)
    facts = {f"{name} version": v for name, v in dict(machine.pop("versions", {})).items()}
    facts |= {f"{name} driver": v for name, v in dict(machine.pop("drivers", {})).items()}
    if isinstance(memory := machine.pop("memory_bytes", None), int):
        machine["memory"] = size(memory)
    machine["hardware"] = list(dict(machine.pop("devices", {})).values()) or None
    facts |= machine
    facts |= {"model": run.name, "model hash": run.model_hash and run.model_hash[:12]}
    facts["measured by"] = run.origin
    facts |= {
        "runtime": run.summary()["runtime"],
        "properties": dict(run.config.properties) or None,
    }
    obtained = dataclasses.asdict(run.obtained)
    facts |= {name: value for name, value in obtained.items() if "cache" not in name}
    del facts["by_device"]
    facts["measured"] = f"{run.video.name}, end to end" if run.video else "the model alone"
    facts |= {"load": run.load and str(run.load), "live": bool(run.video and run.video.live)}
    facts["saves the video"] = run.video and "encode" in run.video.stages
    facts |= {name: getattr(run.config, name) or None for name in LEVERS}
    facts["compile cache"] = bool(run.config.cache) if run.origin == "perfkit" else None
    facts["machine"] = run.machine
    return {name.replace("_", " "): value for name, value in facts.items()}
