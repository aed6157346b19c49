"""TensorRT's trtexec, versions 7 to 11."""

import json
import re

import numpy as np

from perfkit.config import Config
from perfkit.results.formats.log_fields import NO_RESULT, count, known, number, word
from perfkit.results.profile import Layer, Profile
from perfkit.results.run import Obtained, Run
from perfkit.results.samples import Samples

START = re.compile(r"&&&& RUNNING")
RESULT = re.compile(r"Throughput: [\d.e+]+ qps|(?:^|\] )Host [lL]atency$", re.MULTILINE)
MARK = re.compile(
    r"TensorRT\.trtexec|throughput: [\d.e+]+ qps|GPU Compute Time: min|=== Profile \(",
    re.IGNORECASE,
)

_NO_BATCH = (
    "The batch is not in the log, so the figure is queries a second. Multiply it by the batch."
)
_NO_COPIES = (
    "Copies to and from the GPU were turned off, as TensorRT 11 does by default. A program that "
    "makes them is slower; --includeDataTransfers times them too."
)
_LAYERS_ONLY = (
    "trtexec gives no end-to-end timing while it profiles layers. Add --separateProfileRun to get "
    "both."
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
    if fps is None and compute_ms:  # Only the lines below the throughput were pasted.
        fps = (batch or 1) * 1e3 / compute_ms
        notes.append("The log lacks its throughput, so the FPS is from the mean GPU compute time.")
    elif fps and batch != implicit:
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
    # With an engine that was loaded, it prints its default precision and not the engine's.
    if re.search(r"--loadEngine|Load engine: [^\s\[]", text):
        precision = ""
        notes.append(
            "The engine was loaded, so its precision is not known. The build's log has it."
        )
    if re.search(r"Data transfers: Disabled|--noDataTransfers", text):
        means |= {"copy_in_ms": None, "copy_out_ms": None, "copies": 0}
        notes.append(_NO_COPIES)
    profile, error = _profile(text), None if fps else _failure(text)
    if refused := word(text, r"\[E\] (.*(?:enqueue|execut|Cuda Runtime).*)"):
        fps = None
        error = f"Its inferences failed, so any figure that it printed is void: {refused}"
    elif profile and not fps:
        error, notes = None, [_LAYERS_ONLY]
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
        status="error" if error else "ok",
        error=error,
        notes=() if error else tuple(notes),
        profile=None if error else profile,
        origin="trtexec",
        reported=reported if fps else {},
    )


def _section(text: str, title: str) -> str:
    """From version 8 its figures are on one line. Before, they follow the title, one a line."""
    below = r"(?:\n.*?\b(?:min|max|mean|median|percentile): .*){1,5}"
    return word(text, rf"(?:^|\] ){title}(: min = .*|{below})") or ""


def _profile(text: str) -> Profile | None:
    """The table of --dumpProfile. Before version 8.6, a layer's name comes ahead of its times."""
    rows = re.findall(r"(?m)^(?:.*?\[I\] )?(.*)$", text.partition("=== Profile (")[2])[1:]
    name_last, layers = bool(rows) and rows[0].endswith("Layer"), []
    has_median = bool(rows) and "Median" in rows[0]
    for row in rows[1:]:
        count = 4 if has_median else 3
        words = row.split(" ", count) if name_last else row.rsplit(" ", count)
        layer = words.pop(-1 if name_last else 0)
        if layer == "Total" or len(words) != count or not re.fullmatch(r"[\d.]+", words[-2]):
            break
        layers.append(Layer(layer, "", float(words[-2]), "CUDA"))
    return Profile(tuple(layers)) if layers else None


def from_profile(text: str, name: str) -> Run:
    """The file of --exportProfile."""
    rows = (row for row in json.loads(text) if "name" in row)
    layers = (
        Layer(str(r["name"]), "", float(r.get("medianMs", r["averageMs"])), "CUDA") for r in rows
    )
    note = "This file holds the layers' times, and no FPS. trtexec's own log has that."
    return Run(name, Config(), profile=Profile(tuple(layers)), notes=(note,), origin="trtexec")


def _failure(text: str) -> str:
    if said := word(text, r"\[E\] (.+)"):
        return f"trtexec failed: {said.rstrip('.')}."
    if "&&&& PASSED" in text:
        return "trtexec built the engine, and timed nothing. Run it without --skipInference."
    return NO_RESULT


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
    start_ns, end_ns = (((times[order] - start.min()) * 1e6).round() for times in (start, end))
    # Older versions export their 200 ms of warm-up too, and newer ones start after it.
    warmup = int((column("startComputeMs") < 200).sum())
    samples = Samples(start_ns, end_ns, np.zeros_like(order), warmup if warmup < len(rows) else 0)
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
