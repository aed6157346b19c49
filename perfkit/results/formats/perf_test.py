"""ONNX Runtime's onnxruntime_perf_test."""

import re

from perfkit.config import Config
from perfkit.results.formats.log_fields import NO_RESULT, known, number
from perfkit.results.run import Run

START = re.compile(r"Session creation time cost:")
RESULT = re.compile(r"Total inference time cost:")
MARK = re.compile(r"Number of inferences per second:|Total inference run time:")


def read(text: str, name: str) -> Run:
    calls = number(text, r"Total inference requests: ?#")
    seconds = number(text, r"Total inference run time: ?# s")
    fps = number(text, r"Number of inferences per second: ?#") or (
        calls and seconds and calls / seconds
    )
    latencies = {f"p{q}": number(text, rf"P{q} Latency(?::| is) ?# ?s") for q in (50, 90, 99)}
    reported = known(
        fps=fps,
        **{key: value and 1e3 * value for key, value in latencies.items()},
        mean_ms=number(text, r"Average inference time cost(?: total)?: ?# ms"),
        first_inference_ms=number(text, r"First inference time cost: ?# ms"),
        calls=calls,
        seconds=seconds,
    )
    return Run(
        name,
        Config("onnxruntime"),
        compile_s=number(text, r"Session creation time cost: ?# s"),
        status="ok" if fps else "error",
        error=None if fps else NO_RESULT,
        notes=(
            "The log does not tell the batch or the device, so the figure is inferences a second.",
        ),
        origin="onnxruntime_perf_test",
        reported=reported if fps else {},
    )
