"""OpenVINO's benchmark_app, in Python or C++, from 2022 on."""

import csv
import re

from perfkit.config import HINTS, Config
from perfkit.results.formats.log_fields import count, known, milliseconds, number, word
from perfkit.results.run import Obtained, Run

START = re.compile(r"\[Step 1/1\d\]")
RESULT = re.compile(r"\bCount: ?\d+ iterations")
END = re.compile(r"Throughput: ?[\d.,]+ FPS")
MARK = re.compile(r"\[Step \d+/1\d\] [A-Z]|Throughput: ?[\d.,]+ FPS")

_PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}

_REPORT_AS_LOG = {
    "target device": "Device info:\n{}",
    "-hint": "PERFORMANCE_HINT: {}",
    "batch size": "Model batch size: {}",
    "number of parallel infer requests": "{} inference requests",
    "read model time (ms)": "Read model took {} ms",
    "compile model time (ms)": "Compile model took {} ms",
    "load network time (ms)": "Load network took {} ms",
    "first inference time (ms)": "First inference took {} ms",
    "total execution time (ms)": "Duration: {} ms",
    "total number of iterations": "Count: {} iterations",
    "latency (ms)": "Median: {} ms",
    "latency (90 percentile) (ms)": "90 percentile: {} ms",
    "latency (99 percentile) (ms)": "99 percentile: {} ms",
    "avg latency": "Average: {} ms",
    "throughput": "Throughput: {} FPS",
}


def read(text: str, name: str) -> Run:
    listed = word(
        text, r"Execution Devices: ?\[? ?([\w.,'()\" ]+)", r"EXECUTION_DEVICES: \[? ?([\w.,'() ]+)"
    )
    devices = tuple(re.findall(r"[A-Z][\w.]*", listed or ""))
    asked = word(text, r"Device info:\n(?:\[ INFO \] ?)?([A-Z][\w.]*)$")
    if not devices and asked and asked not in ("AUTO", "MULTI", "HETERO", "BATCH"):
        devices = (asked,)
    hint = (word(text, r"PERFORMANCE_HINT(?::| ,) (?:PerformanceMode\.)?(\w+)") or "").lower()
    precision = word(text, r"INFERENCE_PRECISION_HINT(?::| ,) (?:<Type: ')?(b?f(?:loat)?\d+)")
    batch = count(text, r"(?:Model|Network) batch size: #")
    requests = count(text, r"# inference requests")
    obtained = Obtained(
        device=asked,
        execution_devices=devices,
        hint=hint if hint in HINTS else None,
        precision=_PRECISIONS.get(precision or "", precision),
        streams=count(text, r"NUM_STREAMS(?::| ,) #", r"using # streams"),
        threads=count(text, r"INFERENCE_NUM_THREADS(?::| ,) #"),
        requests=requests or 1,
        batch=batch or 1,
    )
    # Its own throughput already counts every frame of a batch.
    fps = number(text, r"Throughput: ?# FPS")
    reported = known(
        fps=fps,
        p50=milliseconds(text, r"Median: ?#", r"Latency: ?#"),
        **{f"p{q}": milliseconds(text, rf"\b{q} percentile: ?#") for q in (90, 99)},
        mean_ms=milliseconds(text, r"(?:Average|AVG): ?#"),
        first_inference_ms=milliseconds(text, r"First inference took #"),
        calls=number(text, r"Count: ?# iterations"),
        seconds=(number(text, r"Duration: ?# ms") or 0) / 1e3 or None,
        batch=batch,
        requests=requests,
    )
    read_ms = number(text, r"Read (?:model|network) took # ms")
    compile_ms = number(text, r"(?:Compile model|Load network|Import model) took # ms")
    version = word(
        text, r"(?:Build \.+|API version\.+|OpenVINO Runtime version \.+) ?(20\d\d[\w.]*)"
    )
    return Run(
        name,
        Config(hint=obtained.hint),
        obtained,
        read_s=read_ms and read_ms / 1e3,
        compile_s=compile_ms and compile_ms / 1e3,
        environment={"versions": {"openvino": version}} if version else {},
        status="ok" if fps else "error",
        error=None if fps else _failure(text),
        origin="benchmark_app",
        reported=reported if fps else {},
    )


def is_report(text: str) -> bool:
    return bool(re.search(r"(?m)^\W*(Execution results|Configuration setup)\W*$", text))


def from_report(text: str, name: str) -> Run:
    """Its benchmark_report.csv, which holds the log's figures under other names."""
    delimiter = ";" if ";" in text else ","  # A spreadsheet may have saved it again.
    rows = csv.reader(text.splitlines(), delimiter=delimiter)
    fields = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    lines = (form.format(fields[key]) for key, form in _REPORT_AS_LOG.items() if fields.get(key))
    return read("\n".join(lines), name)


def _failure(text: str) -> str:
    steps = re.findall(r"\[Step \d+/\d+\] (.*)", text)
    where = f" at “{steps[-1]}”" if steps else ""
    said = word(text, r"\[ ERROR \] (?!Exception from)(.+)", r"^\w*Error: (?!Exception from)(.+)")
    said = said or word(text, r"Exception from \S+\n(?!Exception from)(.+)")
    if not said:
        return f"The log ends{where}, with no result. It was cut short, or the run was killed."
    absent = re.search(
        r"device with \"?([\w.]+)\"? (ID|name) is not registered", said, re.IGNORECASE
    )
    meaning = ""
    if absent:
        device = f"GPU.{absent[1]}" if absent[2] == "ID" else absent[1]
        meaning = f" It asked for {device}, which that machine lacks; `perfkit devices` lists them."
    return f"benchmark_app failed{where}: {said.rstrip('.')}.{meaning}"
