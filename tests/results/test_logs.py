import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfkit as pk
from perfkit.results.run_tables import description
from tests import makers
from tests.makers import PROPERTY

TRTEXEC = """\
&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=m.onnx --fp16 {flags}
[I] Batch: {batch}
[I] Selected Device: Some GPU
[I] === Performance summary ===
[I] Throughput: 100.5 qps
[I] Latency: min = 9 ms, max = 30 ms, mean = 12 ms, median = 11 ms, percentile(90%) = 14 ms, \
percentile(95%) = 15 ms, percentile(99%) = 20 ms
[I] Enqueue Time: min = 1 ms, max = 1 ms, mean = 1 ms, median = 1 ms
[I] H2D Latency: min = 3 ms, max = 3 ms, mean = 3 ms, median = 3 ms
[I] GPU Compute Time: min = 8 ms, max = 9 ms, mean = 8.5 ms, median = 8 ms
[I] D2H Latency: min = 0.5 ms, max = 0.5 ms, mean = 0.5 ms, median = 0.5 ms
&&&& PASSED TensorRT.trtexec
"""
EXPLICIT = TRTEXEC.format(flags="--shapes=x:4x3x8x8", batch="Explicit")
BENCHMARK_APP = """\
[Step 1/11] Parsing and validating input arguments
[ INFO ] Compile model took 310.5 ms
[ INFO ] Model batch size: 2
[Step 10/11] Measuring performance (Start inference asynchronously, 4 inference requests)
[ INFO ] Execution Devices:['CPU']
[ INFO ] Count: 100 iterations
[ INFO ] Duration: 1000.00 ms
[ INFO ]    Median: 39.90 ms
[ INFO ] Throughput: 200.00 FPS
"""
SAVED_AS = ["utf-8", "utf-8-sig", "utf-16"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.log").write_bytes(text.encode(encoding))
    return pk.import_log(tmp_path / "a.log")


@pytest.mark.parametrize(
    ("name", "figures", "cause"),
    [
        ("trtexec-7-batch30", {"fps": 209.24, "batch": 30, "p50": 196.625}, "transfer"),
        ("trtexec-8-enqueue-bound", {"fps": 167.87, "batch": None, "p99": 11.8965}, "starved"),
        (
            "benchmark_app-2022.3-gpu-latency",
            {"fps": 211.81, "p50": 4.52, "compile_s": 1.9325},
            None,
        ),
        ("benchmark_app-2022.3-cpu-throughput", {"fps": 420.59, "streams": 5, "p99": None}, None),
    ],
)
def test_logs_that_people_posted(fixtures, name, figures, cause):
    path = fixtures / "logs" / f"{name}.txt"
    summary = json.loads(makers.cli("import", path, "--json").stdout)
    for key, value in figures.items():
        assert (summary | summary["latency_ms"])[key] == (value and pytest.approx(value, rel=1e-4))
    assert [finding.cause for finding in pk.diagnose(path)] == [cause] * bool(cause)


def test_a_posted_failure_is_explained(fixtures):
    result = makers.cli("import", fixtures / "logs/benchmark_app-2022.3-failed.txt")
    assert result.returncode == 2 and "asked for GPU.1, which that machine lacks" in result.stderr


def test_the_installed_benchmark_app_however_its_log_was_saved(spotter, tmp_path):
    def log(*words):
        program = "from openvino.tools.benchmark.main import main; main()"
        command = [sys.executable, "-c", program, "-m", spotter, "-niter", "20", *words]
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout

    text = log("-d", "CPU", "-hint", "throughput", "-b", "2")
    run = read(tmp_path, text)
    assert f"{run.fps:.2f} FPS" in text and run.rounds == () and run.fps_interval is None
    assert (run.execution_devices, run.obtained.hint, run.obtained.batch) == (
        ("CPU",),
        "throughput",
        2,
    )
    assert run.obtained.precision and run.environment["versions"]["openvino"].startswith("20")
    pasted = "PS C:\\> benchmark_app\n" + text.replace("[ INFO ]", "\x1b[32m[ INFO ]\x1b[0m")
    assert read(tmp_path, pasted.replace("\n", "\r\n"), "utf-16") == run
    failed, again, other = read(tmp_path, log("-d", "NOWHERE") + text + EXPLICIT)
    assert again == run and other.fps == 402 and "NOWHERE" in failed.error
    assert "cut short" in read(tmp_path, text[: text.index("[Step 11")]).error


@pytest.mark.parametrize(
    ("flags", "batch", "fps"),
    [("--shapes=x:4x3x8x8", "Explicit", 402), ("--batch=4", 4, 100.5), ("", "Explicit", 100.5)],
)
def test_trtexec_s_batch_is_counted_once(tmp_path, flags, batch, fps):
    run = read(tmp_path, TRTEXEC.format(flags=flags, batch=batch))
    assert (run.fps, run.latency_ms.p50, run.latency_ms.p99) == (fps, 11, 20)
    assert ("queries a second" in repr(run)) == (not flags)


def test_a_log_can_be_saved_plotted_compared_diagnosed_and_reported(tmp_path):
    run = read(tmp_path, EXPLICIT)
    assert pk.load_run(run.save(tmp_path / "a.json")) == run and run.plot().patches
    comparison = pk.compare(makers.run_of([5] * 50), tmp_path / "a.log")
    assert (comparison.ratio, comparison.interval) == (pytest.approx(2.01), None)
    assert [finding.cause for finding in pk.diagnose(run)] == ["transfer"]
    page = pk.report([tmp_path / "a.log", run, comparison, pk.diagnose(run)], tmp_path / "a.html")
    assert "Some GPU" in page.read_text(encoding="utf-8")
    with pytest.raises(pk.PerfkitError, match="no samples"):
        run.plot("distribution")


@pytest.mark.parametrize(("up", "down"), [("H2d", "D2h"), ("In", "Out")])
def test_exported_timings_are_real_samples(tmp_path, up, down):
    rows = [
        {f"start{up}Ms": t, "startComputeMs": t + 1, f"end{down}Ms": t + 8, "computeMs": 6}
        | {f"{up.lower()}Ms": 1, f"{down.lower()}Ms": 1, "latencyMs": 8}
        for t in range(0, 2200, 10)
    ]
    run = read(tmp_path, json.dumps(rows))
    assert (run.frames, run.latency_ms.p99) == (200, 8) and run.fps == pytest.approx(100, rel=0.01)
    with pytest.raises(pk.PerfkitError, match="damaged"):
        read(tmp_path, json.dumps(rows)[:-40])


def test_other_text_and_a_failed_build(tmp_path):
    with pytest.raises(pk.PerfkitError, match="not a log that perfkit reads"):
        read(tmp_path, "It does 30 FPS here. Throughput is fine.")
    failed = read(tmp_path, "&&&& RUNNING TensorRT.trtexec\n[E] Failed to parse onnx file\n")
    assert failed.fps is None and "Failed to parse" in repr(failed)


def test_a_log_whose_copies_dwarf_its_compute_is_diagnosed(tmp_path):
    run = read(tmp_path, EXPLICIT.replace("mean = 3 ms", "mean = 1e300 ms"))
    assert pk.diagnose(run)["transfer"].found


@PROPERTY
@given(
    st.lists(st.floats(0.01, 1e6), min_size=1, max_size=3), st.randoms(), st.sampled_from(SAVED_AS)
)
def test_figures_survive_however_a_log_was_pasted(tmp_path_factory, rates, rng, encoding):
    lines = ["me@box:~$ trtexec --onnx=m.onnx"]
    for rate in rates:
        for line in EXPLICIT.replace("100.5", f"{rate:.2f}").splitlines():
            lines += [rng.choice(["{}", "\x1b[32m{}\x1b[0m", "  {}  ", "{}\n"]).format(line)]
    found = read(tmp_path_factory.mktemp("log"), rng.choice(["\n", "\r\n"]).join(lines), encoding)
    runs = found if isinstance(found, pk.Runs) else [found]
    assert [run.fps for run in runs] == [4 * float(f"{rate:.2f}") for rate in rates]


@PROPERTY
@given(st.sampled_from([EXPLICIT, BENCHMARK_APP]), st.data())
def test_a_spoilt_log_is_read_or_refused_and_nothing_else(tmp_path_factory, text, data):
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(
        st.sampled_from(["0", "1e999", "9" * 400, "-1", "\n", text]) | st.text(max_size=5)
    )
    text = text[:start] + junk + text[start + data.draw(st.integers(0, 40)) :]
    try:
        found = read(tmp_path_factory.mktemp("log"), text)
    except pk.PerfkitError as error:
        assert "a.log" in str(error)
    else:
        assert repr(found) and json.dumps(found.summary(), allow_nan=False)


def test_what_a_log_does_not_tell_is_not_shown_as_a_setting(tmp_path):
    (tmp_path / "run.log").write_text(EXPLICIT)
    run = pk.import_log(tmp_path / "run.log")
    hover = description(pk.Runs([run]), 0)
    assert "Runtime: tensorrt" in hover and "Batch: 4" in hover
    assert "Requests" not in hover and "Cache" not in hover
    assert dict(pk.compare(run, makers.run_of([1] * 9)).differences)["requests"] == (None, 1)
