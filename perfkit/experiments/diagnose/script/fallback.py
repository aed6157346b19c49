"""Whether each of a script's models ran on the device that one of its lines asked for."""

import re
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

from perfkit.experiments.diagnose.checks.system import FALLBACK
from perfkit.experiments.diagnose.finding import Finding
from perfkit.experiments.diagnose.script.attribution import Attribution
from perfkit.experiments.diagnose.script.recording import Place
from perfkit.tables import shortened

STAGE = "a device that did not run"
_ADVICE = {
    "opencv": "OpenCV goes back to the CPU if its build or the machine lacks the target. The "
    "wheels on PyPI have no CUDA. See cv2.getBuildInformation().",
    "onnxruntime": "ONNX Runtime passes over a provider that it lacks or cannot load. See "
    "onnxruntime.get_available_providers(). CUDA needs an NVIDIA GPU, and onnxruntime-gpu in place "
    "of onnxruntime.",
    "openvino": "See openvino.Core().available_devices. A GPU or an NPU needs its driver.",
    "torch": "PyTorch needs a build for that device, and its driver. The model and its inputs also "
    "have to be moved there.",
}
_OTHERWISE = (
    "Check that the machine has that device, and that this build of the runtime can use it."
)


class Fallback(NamedTuple):
    """`how` is as in a `Request`."""

    place: Place
    asked: str
    how: str
    facts: dict[str, Any]

    @property
    def is_a_fault(self) -> bool:
        """A script that uses CUDA where there is one did as it meant to, if there is none."""
        return self.how != "looked" or shutil.which("nvidia-smi") is not None

    def __str__(self) -> str:
        verb = "looks for" if self.how == "looked" else "asks for"
        ran = f"{self.facts['name']} ran on {self.facts['device'].strip('()')}"
        return f"{self.place} {verb} {self.asked}, but {ran}."


def fallbacks(seen: Attribution) -> list[Fallback]:
    """One for each line."""
    found: dict[Place, Fallback] = {}
    for facts in seen.recording.models.values():
        for each in _asked_of(seen, facts):
            kind = re.split(r"[.:]", each.asked)[0]
            if kind != "CPU" and facts.get("device") and kind not in facts["device"]:
                found.setdefault(each.place, each)
                break
    return list(found.values())


def _asked_of(seen: Attribution, facts: dict[str, Any]) -> Iterator[Fallback]:
    if facts.get("asked") and facts.get("asked_at"):
        file, line = facts["asked_at"]
        yield Fallback(Place(file, seen.sources[file].first_line(line)), facts["asked"], "", facts)
    on_the_cpu = facts.get("device", "").strip("()") == "CPU"
    for request in sorted(seen.recording.requests, key=lambda request: request.how == "looked"):
        place = seen.line_of(request.stack)
        if place and request.device and request.runtime == facts["runtime"] and on_the_cpu:
            yield Fallback(place, request.device, request.how, facts)


def finding_of(seen: Attribution, fallback: Fallback) -> Finding:
    code = shortened(seen.statement(fallback.place), 90)
    failed = " That call failed, and the script went on." if fallback.how == "failed" else ""
    return Finding(
        FALLBACK.cause,
        "found",
        f"{fallback}{failed} The line is: {code}",
        _ADVICE.get(fallback.facts["runtime"], _OTHERWISE),
        STAGE,
        file=fallback.place.file,
        line=fallback.place.line,
    )
