"""Runs as tables and data frames."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from perfkit.config import Config, as_text
from perfkit.engine.calls import STAGES, THEN
from perfkit.engine.tables import Table, cell, number, plural, shortened
from perfkit.results import metrics
from perfkit.results.samples import Percentiles, Samples

if TYPE_CHECKING:
    import pandas as pd

    from perfkit.results.run import DevicePart, Run
    from perfkit.results.runs import Runs

STOPPED = "Stopped early; the figures cover what had finished."
_BEHIND = "Frames came faster than they were finished, so the latency grows for as long as it runs."

MUCH_SHRUNK = 4  # Times.


def run_tables(run: "Run") -> list[Table]:
    if not run.rounds and not run.fps:
        layers = run.profile._tables() if run.profile else []
        title = run.name if layers else f"{run.name}: {run.status}"
        return [Table(title, notes=_notes(run)), *layers]
    video, got = run.video, run.obtained
    interval = metrics.METRICS["interval"].read(run)
    fps = number(run.fps) + (f"  (95% interval {interval})" if interval else "")
    rows: list[tuple[str, Any]] = [(f"{_fps_name(run)} FPS", fps)]
    if video and run.model_fps:
        rows.append(("Model-only FPS", f"{number(run.model_fps)}  (rough: timed briefly, after)"))
    unit = "batch" if got.batch > 1 else "request"
    rows.append((f"Latency of a {unit}", _ms(run.latency_ms, run)))
    if video and run.age_ms:
        rows.append(("Age of a result", _ms(run.age_ms, run)))
    measured = f"{plural(run.frames, 'frame')} in {number(run.seconds, 's')}"
    if video and video.start_only:
        measured += f", the start of about {sum(s.declared or 0 for s in video.sources):,}"
    rows.append(("Measured", run.frames and measured))
    if video and run.config._skips_frames:
        share = metrics.METRICS["inferred"].read(run)
        rows.append(("Inferred", f"{run.inferred:,} of those frames ({share})"))
    if video and video.tracks is not None:
        rows.append(("Tracks", f"{video.tracks:,}"))
    if video and video.live:
        received = run.frames + run.dropped
        rows.append(("Dropped", f"{run.dropped:,} of {received:,} frames received"))
    rows.append(("Load", run.load and f"{run.load}; latency counts from when a frame was due"))
    if run.origin != "perfkit":
        parts = ("enqueue", "copy_in", "compute", "copy_out")
        means = {
            p.replace("_", " "): run.reported[f"{p}_ms"] for p in parts if f"{p}_ms" in run.reported
        }
        rows += [("Read from", f"a log of {run.origin}"), ("Mean ms", means)]
    if got.device:
        rows += [("Ran on", _ran_on(run)), ("Settings obtained", _settings(run))]
    rows += [(f"On {part.name}", _part(part)) for part in got.by_device]
    rows.append(("Before steady state", _startup(run)))
    if video:
        decoders = run.config.hwaccel and cell(
            list(dict.fromkeys(s.decoder for s in video.sources))
        )
        rows += [("Input", cell(got.inputs)), ("Task", video.task)]
        rows += [("Guessed, not recorded", cell(video.guessed))]
        rows += [("Decoded", decoders), ("Found, over all frames", _commonest(video.found))]
        rows += [("Second task", video.then_task), ("Then found", _commonest(video.then_found))]
    title = run._heading
    if video and len(video.sources) == 1:
        title += f", {video.sources[0].width}×{video.sources[0].height}"
    tables = [Table(title, [row for row in rows if row[1]], notes=_notes(run))]
    if run.then:
        tables.append(models_table(run))
    if video and (video.live or len(video.sources) > 1):
        tables.append(video.sources_table())
    if video:
        header = ("Stage", "Mean ms a frame", "p50 ms", "p99 ms", "Total s")
        stages = [(name, *figures.values()) for name, figures in run.stages.items()]
        tables.append(Table("Time by stage (stages overlap)", stages, header))
    tables += run.profile._tables() if run.profile else []
    tables += [run.readings.table()] if run.readings else []
    return [*tables, machine_table(run, folded=True)]


def _commonest(counts: Mapping[str, int]) -> str:
    shown = list(counts.items())[:6]
    return ", ".join(f"{name.partition(',')[0]} ({count:,})" for name, count in shown)


def models_table(run: "Run") -> Table:
    rows = [
        (m.name, m.device, m.precision, m.inferences, None if m.share is None else f"{m.share:.0%}")
        for m in run.models
    ]
    header = ("Model", "Device", "Precision", "Inferences", "Share of the time")
    note = "A share is what a model's inferences take at the rate that it has alone, timed briefly."
    return Table("By model", rows, header, [note])


def machine_table(run: "Run", folded: bool = False, settings: bool = True) -> Table:
    """What it takes to repeat a run."""
    facts = {k: "not available" if v is None else v for k, v in metrics.environment(run).items()}
    facts["cpu_quota"] = run.environment.get("cpu_quota") or "none"
    rows: list[tuple[str, Any]] = []
    if settings:
        rows += [("command", command(run)), ("model hash", run.model_hash)]
        rows.append(("inputs", cell(run.obtained.inputs)))
    if settings and run.contention:
        others = run.contention.others
        taken = "not available" if others is None else f"{others:.0%} of the cores"
        rows.append(("other programs", taken))
        rows.append(("reference workload", number(run.contention.reference_ms, "ms")))
    rows += [(key.replace("_", " "), value) for key, value in facts.items()]
    title = "Machine, versions and settings" if settings else "Machine and versions"
    title += f": {run.machine}" if run.machine else ""
    return Table(title, [row for row in rows if row[1]], folded=folded)


def command(run: "Run") -> str | None:
    """The command line with this run's model and config."""
    if not run.model_source:
        return None
    words = ["perfkit", "bench", run.model_source]
    if run.video:
        names = [source.name.removeprefix("webcam ") for source in run.video.sources]
        words = ["perfkit", "video", *names, "--model", run.model_source]
        if run.then and run.then.model_source:
            words += ["--then", run.then.model_source]
        if run.video.outs:
            words += ["--out", "annotated.mp4"]
        if run.video.live:
            words.append("--live")
    if run.load:
        words += ["--rate", f"{run.load.rate:g}", "--arrivals", run.load.arrivals]
    return shlex.join(words + options_of(run.config))


def options_of(config: Config) -> list[str]:
    words: list[str] = []
    for name, value in config.changed().items():
        if name == "shape":
            for port, dims in value.items():
                words += ["--shape", f"{port}={','.join(map(str, dims))}".lstrip("=")]
        elif name == "properties":
            for key, setting in value.items():
                if isinstance(setting, bool):
                    setting = "YES" if setting else "NO"
                words += ["--property", f"{key}={setting}"]
        elif name == "hwaccel":
            words += ["--hwaccel", "auto" if value is True else value]
        elif name in ("adaptive", "track"):
            words.append(f"--{name}")
        elif name != "cache":
            words += [f"--{name.replace('_', '-')}", as_text(name, value)]
        elif not value:
            words.append("--no-cache")
    return words


def runs_table(runs: "Runs") -> Table:
    keys = metrics.side_by_side(runs)
    labelled = list(zip(runs.labels, runs, strict=True))
    rows = [[n + 1, label, *metrics.values(run, keys)] for n, (label, run) in enumerate(labelled)]
    notes = [(note, label) for label, run in labelled for note in _notes(run)]
    merged = [f"{runs.verdict}."] if sum(bool(run.fps) for run in runs) > 1 else []
    for note in dict.fromkeys(note for note, _ in notes):
        labels = [label for other, label in notes if other == note]
        merged.append(note if len(labels) == len(runs) else f"{'; '.join(labels)}: {note}")
    names = ", ".join(dict.fromkeys(run.name for run in metrics.told_apart(runs)))
    kinds = dict.fromkeys(_fps_name(run).lower() for run in runs if run.fps)
    if len(kinds) < 2:
        what = f"{''.join(kinds)} FPS"
    else:
        what = "FPS" if "paced" in kinds else "end-to-end FPS for videos, else model-only"
    title = f"{names}: {what}" if kinds else names
    return Table(title, rows, ["#", "Run", *metrics.headings(keys)], merged)


def description(runs: "Runs", index: int) -> str:
    """A run's number, settings and figures, as hovering over it shows them."""
    run = metrics.told_apart(runs)[index]

    def listed(keys: Sequence[str]) -> list[str]:
        facts = zip(metrics.headings(keys), metrics.values(run, keys), strict=True)
        words = [f"{name}: {shortened(cell(v), 40)}" for name, v in facts if v is not None]
        return [" · ".join(words[start : start + 2]) for start in range(0, len(words), 2)]

    return "\n".join([f"Run {index + 1}", *listed(metrics.HOVER), *listed(metrics.SETTINGS)])


def nothing_found(run: "Run") -> str | None:
    """A note for a detector that found nothing, with how much of the video it saw."""
    if not run.video or not run.video.found_nothing:
        return None
    if (run.video.shrunk or 0) >= MUCH_SHRUNK:
        return (
            f"Nothing was found in {run.frames:,} frames. They were shrunk {run.video.shrunk:.0f} "
            "times to fit the model, which may have made the objects too small. Give it a larger "
            "input with --shape (shape=), the frame in parts with --tiles (tiles=), or one part "
            "with --region (region=)."
        )
    if run.video.start_only:
        total = sum(source.declared or 0 for source in run.video.sources)
        seen = f"the first {run.frames:,} of about {total:,} frames. Try more frames, or"
    else:
        seen = f"{run.frames:,} frames. Try"
    advice = "a lower --threshold (threshold=), and check how the model is read"
    return f"Nothing was found in {seen} {advice}."


def stage_samples(run: "Run") -> Mapping[str, "Samples"]:
    """Each stage's spans. Other than for a video, there is only the first round's `infer`."""
    if run.video:
        return run.video.stages_by_frame()
    return {"infer": run.rounds[0]} if run.rounds else {}


def samples_frame(run: "Run") -> "pd.DataFrame":
    import pandas as pd

    parts = [
        pd.DataFrame(
            {
                "round": index,
                "start_s": samples.start_ns / 1e9,
                "end_s": samples.end_ns / 1e9,
                "latency_ms": samples.durations_ms,
                "request": samples.lane,
                "warmup": np.arange(len(samples.lane)) < samples.warmup,
            }
        )
        for index, samples in enumerate(run.rounds or [Samples(*np.zeros((3, 0), int))])
    ]
    frame = pd.concat(parts, ignore_index=True)
    for name, samples in run.video.stages_by_frame().items() if run.video else ():
        if run.video and not name.startswith(THEN):  # Crops have rows of their own, in `run.then`.
            places = () if name in STAGES else run.video.inferred_at
            frame[f"{name}_ms"] = pd.Series(samples.durations_ms[list(places) or slice(None)])
    return frame


def runs_frame(runs: "Runs") -> "pd.DataFrame":
    import pandas as pd

    rows = []
    for label, run in zip(runs.labels, runs, strict=True):
        row = {"label": label, **run.summary()}
        row["fps_low"], row["fps_high"] = row.pop("fps_interval") or (None, None)
        row |= {f"{name}_ms": value for name, value in row.pop("latency_ms").items()}
        if not run.rounds and not run.fps:  # It is known only by what it asked for.
            row |= {key: value for key, value in run.config.to_dict().items() if key in row}
        flat = {key: value for key, value in row.items() if type(value) not in (dict, list)}
        rows.append({key: cell(v) if isinstance(v, tuple) else v for key, v in flat.items()})
    return pd.DataFrame(rows)


def _fps_name(run: "Run") -> str:
    if run.load:
        return "Paced"
    if run.video:
        return "End-to-end"
    return "Model-only" if run.model_hash or run.origin != "perfkit" else "Callable"


def _ms(spread: "Percentiles", run: "Run") -> str:
    known = [f"{name} {number(value, 'ms')}" for name, value in vars(spread).items() if value]
    withheld = [name for name, value in vars(spread).items() if value is None]
    missing = f"  (too few samples for {cell(withheld)})" if withheld and run.rounds else ""
    return (", ".join(known) + missing).strip()


def _ran_on(run: "Run") -> str:
    names = run.environment.get("devices", {})
    ran = ", ".join(f"{d} ({names[d]})" if d in names else d for d in run.execution_devices)
    device = run.obtained.device
    return ran if run.execution_devices == (device,) else f"{ran}, through {device}"


def _settings(run: "Run") -> str:
    got = metrics.obtained(run)
    counts = {name: got[name] for name in ("streams", "threads", "requests", "batch")}
    counts["automatic batch"] = got["auto_batch"]
    runtime = None if run.config.runtime == "openvino" else run.config.runtime
    words = [runtime, got["hint"] and got["hint"].upper(), got["precision"]]
    words += [f"{name} {count}" for name, count in counts.items() if count]
    return ", ".join(filter(None, words))


def _part(part: "DevicePart") -> str:
    streams = f"streams {part.streams}" if part.streams else None
    share = None if part.share is None else f"{part.share:.0%} of the inferences"
    return ", ".join(filter(None, [part.precision, streams, share]))


def _startup(run: "Run") -> str:
    cached = " (from the cache)" if run.from_cache else ""
    steps = (
        ("read", run.read_s, "s"),
        ("compile", run.compile_s, f"s{cached}"),
        ("first inference", run.first_inference_ms, "ms"),
        ("warm-up", run.warmup_s, "s"),
    )
    return ", ".join(f"{name} {number(v, unit)}" for name, v, unit in steps if v is not None)


def _notes(run: "Run") -> list[str]:
    notes = [*filter(None, [run.error, nothing_found(run)]), *run.notes]
    if run.contention and run.contention.warning:
        notes.append(run.contention.warning)
    if run.status == "interrupted":
        notes.append(STOPPED)
    elif run.load:
        if fell_behind(run):
            notes.append(_BEHIND)
    elif run.fps and run.model_fps and run.model_fps < run.fps and not run.config._reuses_results:
        notes.append(
            "The model alone cannot be slower than the whole pipeline: the machine's speed moved "
            "between the two measurements. Read them as equal, with the model as the limit."
        )
    elif run.fps and run.rounds and not run.stable and not run.video:
        notes.append(
            "The FPS did not settle within ±5%. Close other programs, or measure for more seconds."
        )
    return notes


def is_paced(run: "Run") -> bool:
    """Whether something other than the machine set its FPS."""
    return bool(run.load or (run.video and run.video.live))


def fell_behind(run: "Run") -> bool:
    """Whether the queue of a paced run had grown, by its end, to a twentieth of its length."""
    steady = [(s.durations_ms[s.warmup :] / 1e3, s.wall_s) for s in run.rounds if s.count]
    late = [spans[-1] - 3 * spans.min() > 0.05 * wall_s for spans, wall_s in steady]
    return bool(2 * sum(late) > len(late))
