import dataclasses
import json

import numpy as np
import pytest

import perfkit as pk
from perfkit import stats
from perfkit.results import samples
from tests import makers
from tests.makers import run_of


def test_throughput_is_frames_over_wall_time_not_one_over_latency():
    start = np.arange(100) * 5_000_000
    overlapping = samples.Samples(start, start + 20_000_000, np.arange(100) % 4)
    run = pk.Run("m", pk.Config(), rounds=(overlapping,))
    assert run.latency_ms.p50 == 20
    assert run.fps == pytest.approx(100 / 0.515)


def test_warm_up_is_kept_and_marked_but_not_counted():
    run = run_of([500, 40, *[10] * 99, 300], warmup=2)
    assert (run.first_inference_ms, run.warmup_s, run.frames) == (500, 0.04, 100)
    assert run.fps == pytest.approx(100 / 1.29)  # The slow sample counts.
    assert run.to_frame().warmup.tolist() == [True] * 2 + [False] * 100


@pytest.mark.parametrize(("count", "known"), [(1, 0), (2, 1), (9, 1), (10, 2), (99, 2), (100, 3)])
def test_unsupported_percentiles_are_withheld(count, known):
    values = dataclasses.astuple(run_of([10] * count).latency_ms)
    assert values == (10,) * known + (None,) * (3 - known)


def test_the_interval_is_taken_across_rounds():
    run = run_of([10] * 100, [14] * 100, [10] * 100)
    assert run.fps_interval[0] < 1000 / 14 < 100 < run.fps_interval[1]
    assert not run.stable and "did not settle" in repr(run)
    assert run_of([10] * 100, [10] * 100, [10] * 100).stable


@pytest.mark.parametrize("rounds", [3, 6, 20])
def test_intervals_cover_the_truth_95_times_in_100(rounds):
    trials = np.random.default_rng(0).lognormal(0, 0.1, (2000, rounds))
    bounds = np.array([stats.interval(np.exp(np.log(t).mean()), list(t)) for t in trials])
    assert np.mean((bounds[:, 0] < 1) & (bounds[:, 1] > 1)) == pytest.approx(0.95, abs=0.015)


def test_past_the_raw_limit_histograms_keep_the_figures(monkeypatch, tmp_path):
    monkeypatch.setattr(samples, "MAX_RAW", 100)
    monkeypatch.setattr(samples, "WINDOW", 250)
    durations = np.concatenate([[0.001] * 100, np.linspace(0.01, 0.02, 900)])
    recorder = samples.Recorder(0.0)
    recorder.warmup = 0
    for end, duration in zip(durations.cumsum(), durations, strict=True):
        recorder.add(end - duration, end)
    run = pk.Run("m", pk.Config(), rounds=(recorder.samples(),))
    assert (len(run.to_frame()), len(run.rounds[0].windows), run.frames) == (100, 4, 1000)
    assert run.fps == pytest.approx(1000 / durations.sum())
    assert run.latency_ms.p99 == pytest.approx(np.percentile(durations, 99) * 1e3, rel=0.01)
    assert pk.load_run(run.save(tmp_path / "run.json")) == run


def test_runs_are_immutable():
    run = run_of([1, 2, 3])
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.name = "other"
    with pytest.raises(ValueError, match="read-only"):
        run.rounds[0].end_ns[0] = 0


def test_real_runs_load_back_equal(spotter, clip, tmp_path):
    bench = pk.benchmark(
        spotter, max_frames=50, shape="1,3,64,64", properties={"PERF_COUNT": False}
    )
    video = pk.run_video(clip, spotter, out=tmp_path / "out.mp4")
    failed = pk.Run("é", pk.Config(device="GPU"), status="error", error="absent")
    for index, result in enumerate((bench, video, pk.Runs([bench, video, failed]))):
        loaded = pk.load_run(result.save(tmp_path / f"{index}.json"))
        assert loaded == result and repr(loaded) == repr(result)
    assert pk.load_run(tmp_path / "0.json") != video
    assert loaded.to_frame().status.tolist() == ["ok", "ok", "error"]


def test_saving_does_not_overwrite_unless_asked(tmp_path):
    path = run_of([1]).save(tmp_path / "new" / "run.json")
    with pytest.raises(pk.PerfkitError, match="overwrite"):
        run_of([2]).save(path)
    assert pk.load_run(path) == run_of([1])
    assert pk.load_run(run_of([2]).save(path, overwrite=True)) == run_of([2])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_run_saved_again_by_an_editor_is_the_same(tmp_path, encoding):
    path = run_of([1, 2], name="café").save(tmp_path / "run.json")
    text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert pk.load_run(path) == run_of([1, 2], name="café")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}}\n", "", "cut short"),
        ("perfkit-run", "other", "not a saved run"),
        ('"version":1', '"version":99', "Upgrade perfkit"),
        ('"lane":[0,0]', '"lane":[0]', "damaged"),
        ('"requests":1', '"requests":"one"', "damaged"),
        ('"requests":1', '"requests":0', "damaged"),
        ('"status":"ok"', '"status":"fine"', "damaged"),
        ('"warmup":0', '"warmup":true', "damaged"),
        ('"batch":1', f'"batch":{10**400}', "damaged"),
        ('"environment":{}', '"environment":{"versions":1.5}', "damaged"),
        ('"environment":{}', '"environment":{"cores":[0]}', "damaged"),
        ('"environment":{}', '"environment":{"other":NaN}', "damaged"),
    ],
)
def test_other_files_are_refused_with_the_reason(tmp_path, old, new, message):
    path = run_of([1, 2]).save(tmp_path / "run.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(pk.PerfkitError, match=message):
        pk.load_run(path)


def test_runs_are_labelled_by_what_differs_and_judged_by_their_intervals():
    slow, fast = run_of([20] * 50, streams=1), run_of([10] * 50, streams=2)
    noisy = run_of([5] * 50, [19] * 50, streams=2)
    assert pk.Runs([slow, fast, noisy]).labels == ["streams 1", "streams 2 #1", "streams 2 #2"]
    assert pk.Runs([slow, fast]).verdict == "“streams 2” gave 2.00× the FPS of “streams 1”"
    assert pk.Runs([slow, noisy]).verdict.startswith("Too close to call")
    assert pk.Runs([slow, fast]).best_tradeoffs == [False, True]


def test_a_name_that_is_not_whole_text_can_be_shown_and_drawn(tmp_path):
    run = pk.load_run(run_of([1, 2], name="caf\udce9").save(tmp_path / "run.json"))
    assert "caf\ufffd" in repr(run)
    assert "caf\ufffd" in pk.report([run, run], tmp_path / "a.html").read_text(encoding="utf-8")


def test_an_unusable_cache_folder_is_still_known_from_an_earlier_file(tmp_path):
    saved = json.loads(makers.run_of([1]).save(tmp_path / "run.json").read_text())
    del saved["run"]["obtained"]["cache_unusable"]
    saved["run"]["obtained"]["cache_miss"] = "its folder cannot be used (Permission denied)"
    (tmp_path / "run.json").write_text(json.dumps(saved))
    assert pk.load_run(tmp_path / "run.json").obtained.cache_unusable


@pytest.mark.parametrize(
    ("ratio", "outcome", "verdict"),
    [
        (stats.Ratio(1.3, (1.1, 1.5)), "confirmed", "faster"),
        (stats.Ratio(1.03, (1.01, 1.06)), "inconclusive", "faster"),
        (stats.Ratio(1.02, (1.01, 1.03)), "refuted", "same"),
        (stats.Ratio(0.8, (0.7, 0.9)), "refuted", "slower"),
        (stats.Ratio(1.3, (0.9, 1.9)), "inconclusive", "inconclusive"),
        (stats.Ratio(9.0), "inconclusive", "inconclusive"),
    ],
)
def test_a_gain_counts_only_if_it_is_sure_and_large_enough(ratio, outcome, verdict):
    assert (ratio.outcome(worth=1.05), ratio.verdict) == (outcome, verdict)
