import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import perfkit as pk
from tests import makers

CLEAN = (
    "frame,stage,start_s,end_s\n0,décode,1000,1000.25\n0,infer,1000.5,1001\n1,infer,1001,1002.5\n"
)


def test_stages_belong_to_their_thread_s_frame():
    trace = pk.Trace()

    def work(_):
        for _ in range(500):
            with trace.frame(), trace.stage("a"), trace.stage("b"):
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    counts = trace.to_frame().groupby(["frame", "stage"]).size()
    assert len(counts) == 4000 and set(counts) == {1}


def test_memory_is_bounded_and_the_wait_is_inside_the_stage():
    ticks = itertools.count()
    trace = pk.Trace(wait=lambda: next(ticks), max_spans=10, clock=lambda: next(ticks))
    for _ in range(100):
        with trace.stage("infer"):
            pass
    spans = trace.to_frame()
    assert list(spans.frame) == list(range(90, 100)) and set(spans.end_s - spans.start_s) == {2}
    assert "latest 10" in repr(trace)


def test_rates_and_queues():
    trace = pk.Trace()
    for frame in range(100):  # Two frames always wait for a stage that takes a second.
        trace.add("decode", frame, frame + 0.25, frame)
        trace.add("infer", frame + 2.25, frame + 3.25, frame)
    decode, infer = trace.flow.stages
    assert (decode.rate, infer.rate, infer.queue) == pytest.approx((4, 1, 2), rel=0.03)
    assert "alone: 4.00 FPS" in "".join(text.get_text() for text in trace.plot().texts)


def test_a_video_run_gives_the_same_trace_and_a_timeline_with_no_overlap_on_a_track(
    spotter, clip, tmp_path
):
    trace = pk.run_video(clip, spotter, requests=3).trace
    assert [s.name for s in trace.flow.stages] == ["decode", "preprocess", "infer", "postprocess"]
    assert pk.load_trace(trace.save(tmp_path / "a.csv")).fps == pytest.approx(trace.fps)
    events = json.loads(trace.save(tmp_path / "a.json").read_text())["traceEvents"]
    slices = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    assert len(slices) == 80 and trace.plot("timeline").patches
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] + 1e-6 for a, b in itertools.pairwise(slices))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n") + ",,,\r\n", "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\nframe;stage;start_s;end_s\n0;décode;1.000;1.000,25\n"
         "0;infer;1000,5;1001\n1;infer;1001;1002,5", "cp1252"),
        ('"End (s)", Stage,Start s,FRAME,note\n"1,000.25",décode,1E+03,0.0,\n'
         '"1,001",Infer,1000.5,0,x\n\n1002.5,infer,1001,1,', "utf-8"),
    ],
)  # fmt: skip
def test_a_spreadsheet_s_csv_reads_like_a_clean_one(tmp_path, text, encoding):
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "saved.csv").write_bytes(text.encode(encoding))
    assert (
        pk.load_trace(tmp_path / "saved.csv").flow.spans
        == pk.load_trace(tmp_path / "clean.csv").flow.spans
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no heading row"),
        (CLEAN + "2,infer,5,4\n", "Line 5 .* ends before"),
        (CLEAN + "2,infer,nan,4\n", "'nan' is not a number"),
        (CLEAN + "2,infer,1,5,2,5\n", "6 values"),
    ],
)
def test_a_bad_csv_exits_2_with_the_reason(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    with pytest.raises(pk.PerfkitError, match=message):
        pk.diagnose(tmp_path / "a.csv")
    assert makers.cli("diagnose", tmp_path / "a.csv").returncode == 2


def test_a_stage_s_name_stays_text(tmp_path):
    trace = pk.Trace()
    trace.add("=SUM($x$)<b>", 0, 1)
    assert ",'=SUM" in trace.save(tmp_path / "a.csv").read_text(encoding="utf-8")
    assert pk.load_trace(tmp_path / "a.csv").flow.spans == trace.flow.spans
    assert "<b>" not in pk.report(trace, tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_saved_timeline_opens_again(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    trace = pk.load_trace(tmp_path / "a.csv")
    path = trace.save(tmp_path / "a.json")
    shifted = [(frame, name, a - 1000, b - 1000) for frame, name, a, b in trace.flow.spans]
    assert pk.load_trace(path).flow.spans == shifted and pk.diagnose(path).checks
    path.write_text(path.read_text().replace('"frame"', '"other"'))
    with pytest.raises(pk.PerfkitError, match="not a timeline that trace.save wrote"):  # noqa: RUF043
        pk.load_trace(path)


def test_two_cameras_that_share_frame_numbers(tmp_path):
    heading = "frame,stage,start_s,end_s"
    cameras = [[f"{n},infer,{n + c / 2},{n + c / 2 + 0.5}" for n in range(5)] for c in (0, 1)]
    named = [f"{row},cam{c}" for c, rows in enumerate(cameras) for row in rows]
    for lines in ([f"{heading},Camera", *named], [heading, *cameras[0], heading, *cameras[1]]):
        (tmp_path / "a.csv").write_text("\n".join(lines))
        assert pk.load_trace(tmp_path / "a.csv").fps == 2
    (tmp_path / "a.csv").write_text("\n".join([heading, *cameras[0], *cameras[1]]))
    with pytest.warns(pk.PerfkitWarning, match="different cameras"):
        assert "different cameras" in repr(pk.diagnose(tmp_path / "a.csv"))


def trace_of(ms, frames=40):
    trace, now = pk.Trace(), 0.0
    for frame in range(frames):
        for name, length in ms.items():
            trace.add(name, now, now + length / 1e3, frame)
            now += length / 1e3
    return trace


def test_the_stages_of_several_models_count_together():
    ms = {"decode": 1, "infer faces": 10, "crop": 1, "Age_Inference": 28}
    assert pk.diagnose(trace_of(ms))["starved"].status == "clear"
    starved = pk.diagnose(trace_of(ms | {"crop": 41}))["starved"]
    assert starved.stage == "crop" and starved.cost == pytest.approx(0.53, abs=0.02)


def test_with_no_stage_that_is_called_infer_the_slowest_is_named():
    found = pk.diagnose(trace_of({"read": 2, "detect": 10, "classify": 28}))
    assert found["starved"].stage == "classify"
    assert found["starved"].cost == pytest.approx(0.7)
    assert "infer" in found.notes[0] and found["warmup"].status == "clear"
