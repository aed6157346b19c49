"""Other tools' result files, and summaries that were pasted in part."""

import pytest

import perfkit as pk

COMPUTE = "GPU Compute Time: min = 1 ms, max = 3 ms, mean = 2 ms, median = 2 ms\n"


@pytest.fixture
def read(tmp_path):
    def imported(text, name="a.log"):
        (tmp_path / name).write_text(text, "utf-8")
        return pk.import_log(tmp_path / name)

    return imported


def test_onnxruntime_perf_test(read):
    run = read(
        "Session creation time cost: 0.5 s\nNumber of inferences per second: 40\nP50 "
        "Latency: 0.025 s"
    )
    assert (run.fps, run.latency_ms.p50, run.compile_s, run.config.runtime) == (
        40,
        25,
        0.5,
        "onnxruntime",
    )


def test_benchmark_apps_report_and_microseconds(read):
    run = read(
        "Configuration setup\ntarget device;GPU\n\nExecution results\nlatency "
        "(ms);4,5\nthroughput;200",
        "a.csv",
    )
    assert (run.fps, run.latency_ms.p50, run.execution_devices) == (200, 4.5, ("GPU",))
    runs = read(
        "Latency:\n Median: 250 us\nThroughput: 4000 FPS\nLatency:\n Median: 2 "
        "ms\nThroughput: 500 FPS"
    )
    assert [(run.fps, run.latency_ms.p50) for run in runs] == [(4000, 0.25), (500, 2)]


def test_trtexec_summaries_without_their_heading(read):
    assert [
        run.fps for run in read(f"Throughput: 480 qps\n{COMPUTE}Throughput: 90 qps\n{COMPUTE}")
    ] == [480, 90]
    assert read(COMPUTE).fps == 500


def test_what_trtexec_did_not_measure_is_not_claimed(read):
    loaded = "&&&& RUNNING TensorRT.trtexec # trtexec --loadEngine=a\n[I] Precision: FP32\n"
    run = read(f"{loaded}[I] Data transfers: Disabled\nThroughput: 480 qps\n{COMPUTE}")
    assert run.obtained.precision is None and pk.diagnose(run)["transfer"].status == "not checked"
    void = read(f"[E] [TRT] Parameter check failed at: enqueue\nThroughput: 48000 qps\n{COMPUTE}")
    assert void.fps is None and "void" in void.error


@pytest.mark.parametrize(
    "text",
    [
        '[{"count": 9}, {"name": "a + b", "timeMs": 9, "averageMs": 1, "medianMs": 0.5}]',
        "[I] === Profile (9 iterations ) ===\n[I] Time(ms) Avg.(ms) Median(ms) Time(%) Layer\n"
        "[I] 9 1 0.5 100 a + b\n[I] 9 1 0.5 100 Total",
        "[I] === Profile (9 iterations ) ===\n[I] Layer Time (ms) Avg. Time (ms) Time %\n"
        "[I] a + b 9 0.5 100\n[I] Total 9 0.5 100",
    ],
)
def test_trtexecs_layers(read, text):
    run = read(text)
    assert [(layer.name, layer.ms) for layer in run.profile.layers] == [("a + b", 0.5)]
    assert run.status == "ok" and "a + b" in repr(run)
