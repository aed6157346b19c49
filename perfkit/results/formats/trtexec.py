"""TensorRT's trtexec, versions 7 to 10."""

import json
import re

import numpy as np

from perfkit.config import Config
from perfkit.results.formats.log_fields import count, known, number, word
from perfkit.results.run import Obtained, Run
from perfkit.results.samples import Samples

START = re.compile(r"&&&& RUNNING")
RESULT = re.compile(r"=== Performance summary ===|\] Host latency$", re.MULTILINE | re.IGNORECASE)
MARK = re.compile(r"TensorRT\.trtexec|throughput: [\d.e+]+ qps", re.IGNORECASE)

_NO_BATCH = (
    "The batch is not in the log, so the figure is queries a second. Multiply it by the batch."
)
_SECTIONS = {
    "latency": "(?:Host )?Latency",
    "enqueue": "Enqueue Time",
    "copy_in": "H2D Latency",
    "compute": "GPU Compute(?: Time)?",
    "copy_out": "D2H Latency",
}


def read(text: str, name: str) -> Run:
    sections = {key: _section(text, title) for key, title in _SECTIONS.items()}
    means = {f"{key}_ms": number(part, r"mean ?[:=] #") for key, part in sections.items()}
    latency, compute_ms = sections["latency"], means["compute_ms"]
    # With --batch, a query is a frame. With a batch in the shapes, a query is the whole batch.
    implicit = count(text, r"\] Batch: #$", r"--batch=#")
    explicit = count(
        text,
        r"Input inference shape ?: \S+=#x",
        r"--shapes=\S+?:#x",
        r"input binding for \S+ with dimensions #x",
        r"--optShapes=\S+?:#x",
    )
    batch = explicit if explicit and (implicit or 1) == 1 else implicit
    streams = count(text, r"\] (?:Inference )?Streams: #") or 1
    fps = number(text, r"throughput: # qps")
    notes = [] if batch else [_NO_BATCH]
    if fps and batch != implicit:
        fps *= batch or 1
    elif fps == 0 and compute_ms:
        busy, wall = number(text, r"total compute time: # s"), number(text, r"walltime: # s")
        overlap = busy / wall if streams > 1 and busy and wall else 1
        fps = (batch or 1) * 1e3 / compute_ms * overlap
        notes.append(
            "This trtexec prints 0 qps. The FPS is the batch over the mean GPU compute time."
        )
    flags = (word(text, r"\] Precision: (\S+)") or "") + " ".join(
        re.findall(r"--(fp16|int8|bf16)", text)
    )
    precision = next((p for p in ("int8", "bf16", "fp16", "fp32") if p in flags.lower()), "")
    reported = known(
        fps=fps,
        p50=number(latency, r"median ?[:=] #"),
        **{
            f"p{q}": number(latency, rf"percentile\({q}%\) = #", rf"percentile: # ms at {q}%")
            for q in (90, 99)
        },
        mean_ms=means.pop("latency_ms"),
        seconds=number(text, r"walltime: # s"),
        batch=batch,
        **means,
    )
    version = word(text, r"TensorRT version: ([\d.]+)", r"\[TensorRT v(\d+)\]")
    gpu = word(text, r"Selected Device: (.+)")
    return Run(
        name,
        Config(),
        Obtained(
            "CUDA", ("CUDA",), None, precision.replace("fp", "f") or None, streams, batch=batch or 1
        ),
        environment={
            key: {what: value}
            for key, what, value in (("versions", "tensorrt", version), ("devices", "CUDA", gpu))
            if value
        },
        status="ok" if fps else "error",
        error=None if fps else _failure(text),
        notes=tuple(notes) if fps else (),
        origin="trtexec",
        reported=reported if fps else {},
    )


def _section(text: str, title: str) -> str:
    """From version 8 its figures are on one line. Before, they follow the title, one a line."""
    below = r"(?:\n.*?\b(?:min|max|mean|median|percentile): .*){1,5}"
    return word(text, rf"(?:^|\] ){title}(: min = .*|{below})") or ""


def _failure(text: str) -> str:
    if said := word(text, r"\[E\] (.+)"):
        return f"trtexec failed: {said.rstrip('.')}."
    if "&&&& PASSED" in text:
        return "trtexec built the engine, and timed nothing. Run it without --skipInference."
    return "The log has no result. It was cut short, or the run was killed."


def from_times(text: str, name: str) -> Run:
    rows = json.loads(text)

    def column(*keys: str) -> np.ndarray:
        key = next((key for key in keys if key in rows[0]), keys[0])
        values = np.array([row[key] for row in rows], float)
        if not (np.abs(values) < 1e12).all():
            raise ValueError(f"{key} holds something that is no time")
        return values

    start, end = column("startH2dMs", "startInMs"), column("endD2hMs", "endOutMs")
    order = np.argsort(start, kind="stable")
    spans = ((times[order] - start.min()) * 1e6 for times in (start, end))
    # Older versions export their 200 ms of warm-up too, and newer ones start after it.
    warmup = int((column("startComputeMs") < 200).sum())
    samples = Samples(*(s.round() for s in spans), 0 * order, warmup if warmup < len(rows) else 0)  # type: ignore[call-arg]
    enqueue = column("endEnqMs") - column("startEnqMs") if "endEnqMs" in rows[0] else None
    parts = {
        "copy_in": ("h2dMs", "inMs"),
        "compute": ("computeMs",),
        "copy_out": ("d2hMs", "outMs"),
    }
    steady = order[samples.warmup :]
    reported = known(
        enqueue_ms=None if enqueue is None else float(enqueue[steady].mean()),
        mean_ms=float(column("latencyMs")[steady].mean()),
        **{f"{part}_ms": float(column(*keys)[steady].mean()) for part, keys in parts.items()},
    )
    return Run(
        name,
        Config(),
        Obtained("CUDA", ("CUDA",)),
        (samples,),
        notes=(_NO_BATCH,),
        origin="trtexec",
        reported=reported,
    )
