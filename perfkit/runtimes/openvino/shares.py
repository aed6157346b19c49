"""How many inferences each device did, where several share the work.

OpenVINO tells that only in AUTO's log, at the moment when the compiled model is freed.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import openvino as ov

from perfkit.models import ir
from perfkit.runtimes.base import captured
from perfkit.runtimes.openvino.devices import Target


def is_shared(target: Target, hint: str | None) -> bool:
    cumulative = target.mode == "AUTO" and (hint or "").lower() == "cumulative_throughput"
    return len(target.members) > 1 and (target.mode == "MULTI" or cumulative)


def log_of(target: Target, hint: str | None) -> contextlib.AbstractContextManager[list[str]]:
    """Keeps the log off the screen while a shared model is compiled or freed."""
    if is_shared(target, hint):
        return captured(1, f"][{target.mode}] ")
    return contextlib.nullcontext([])


def compile_model(graph: ov.Model, target: Target, properties: dict[str, Any]) -> ov.CompiledModel:
    hint = properties["PERFORMANCE_HINT"]
    logged = {"LOG_LEVEL": "LOG_INFO"} if is_shared(target, hint) else {}
    with log_of(target, hint):
        return ir.core().compile_model(graph, target.device, logged | properties)


def read(lines: Iterable[str]) -> dict[str, float]:
    found = re.findall(r"\] (\S+):infer:(\d+)", "\n".join(lines))
    total = sum(int(count) for _, count in found)
    return {name: int(count) / total for name, count in found if total}
