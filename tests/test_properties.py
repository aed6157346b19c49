"""What must hold for any input: order, geometry, statistics and saving."""

import dataclasses
import random
import time
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perfkit as pk
from perfkit import stats
from perfkit.engine.boxes import iou, pair_up
from perfkit.engine.frame import Frame
from perfkit.engine.task import RESIZES, View
from perfkit.results.run import Load
from perfkit.results.samples import Samples
from perfkit.runtimes.openvino.session import OpenVINOSession
from tests import makers
from tests.makers import PROPERTY

rates = st.lists(st.floats(0.01, 1e5), min_size=2, max_size=30)
sides = st.integers(1, 4000)


@settings(PROPERTY, max_examples=25)
@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(1, 4),
    st.integers(1, 5),
    st.sampled_from([None, 0, 2]),
    st.integers(0, 99),
)
def test_every_frame_gets_its_own_result_in_order(lengths, batch, requests, wait_ms, seed):
    dice, on_done = random.Random(seed), OpenVINOSession.on_done

    def late(session, callback):
        on_done(session, lambda token: time.sleep(dice.random() * 0.002) or callback(token))

    sources = [
        [np.full((8, 8, 3), 50 * source + index, np.uint8) for index in range(length)]
        for source, length in enumerate(lengths)
    ]
    options = {"batch": batch, "requests": requests, "batch_wait_ms": wait_ms, "precision": "f32"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenVINOSession, "on_done", late)
        results = list(pk.stream(sources, makers.channel_means(), task=makers.Raw, **options))
    for source, length in enumerate(lengths):
        own = [(r.index, round(r.value[0])) for r in results if r.source == source]
        assert own == [(index, 50 * source + index) for index in range(length)]


@PROPERTY
@given(
    st.tuples(sides, sides, sides, sides),
    st.sampled_from(RESIZES),
    st.sampled_from([Fraction(1), Fraction(4, 3), Fraction(8, 9)]),
    st.lists(st.floats(-9000, 9000), min_size=4, max_size=4),
)
def test_boxes_land_inside_the_frame_and_keep_their_corners(size, resize, aspect, corners):
    width, height, *wanted = size
    picture = np.broadcast_to(np.uint8(0), (height, width, 3))
    view = View.of(Frame((picture,), pixel_aspect=aspect), *wanted, resize)
    x0, y0, x1, y1 = view.to_frame(np.sort(np.reshape(corners, (2, 2)), axis=0))[0]
    assert 0 <= x0 <= x1 <= width and 0 <= y0 <= y1 <= height
    assert view.to_frame(view.place)[0] == pytest.approx(view.crop)
    assert min(view.place) >= 0 and view.place[2] <= wanted[0] and view.place[3] <= wanted[1]
    assert resize == "crop" or view.crop == (0, 0, width, height)


@PROPERTY
@given(st.lists(st.tuples(sides, sides, sides, sides), max_size=8), st.randoms())
def test_boxes_match_themselves_once_each_in_any_order(boxes, dice):
    a = np.array([[x, y, x + w, y + h] for x, y, w, h in boxes], float).reshape(-1, 4)
    b = a[dice.sample(range(len(a)), len(a))]
    assert len(pair_up(iou(a, b))) == len(pair_up(iou(a, np.vstack([b, b])))) == len(a)
    assert len(pair_up(iou(a, b + 10_000))) == 0


@PROPERTY
@given(rates, st.floats(0.1, 10))
def test_a_ratio_follows_its_factor_and_turns_over(theirs, factor):
    ratio, bounds = stats.paired_ratio([factor * rate for rate in theirs], theirs)
    assert (ratio, *bounds) == pytest.approx([factor] * 3)
    ours = sorted(theirs)
    (there, (low, high)), (back, bounds) = (
        stats.paired_ratio(*pair) for pair in ((ours, theirs), (theirs, ours))
    )
    assert low <= there <= high and (back, *bounds) == pytest.approx((1 / there, 1 / high, 1 / low))


@PROPERTY
@given(st.lists(st.integers(1, 5000), min_size=1, max_size=150), st.integers(0, 3))
def test_a_runs_figures_follow_from_its_steady_samples(durations, warmup):
    run = makers.run_of([9999] * warmup + durations, warmup=warmup)
    assert run.fps == pytest.approx(1e3 * len(durations) / sum(durations))
    known = [value for value in dataclasses.astuple(run.latency_ms) if value is not None]
    assert [min(durations), *known, max(durations)] == sorted(
        [min(durations), *known, max(durations)]
    )
    assert (run.fps_interval is None) == (len(durations) < 3)


@pytest.mark.parametrize("rounds", [1, 3, 12])
def test_a_95_percent_interval_holds_the_true_fps_about_that_often(rounds):
    dice, true_fps = np.random.default_rng(0), 1e3 / (10 * np.exp(0.2**2 / 2))
    runs = (makers.run_of(*(10 * dice.lognormal(0, 0.2, (rounds, 80)))) for _ in range(600))
    held = [low <= true_fps <= high for low, high in (run.fps_interval for run in runs)]
    assert 0.92 <= np.mean(held) <= 0.98


@PROPERTY
@given(st.floats(1, 1e12))
def test_a_histogram_bin_is_within_half_a_percent(nanoseconds):
    assert stats.from_bins(np.array(stats.to_bin(nanoseconds))) == pytest.approx(
        nanoseconds, rel=0.0051
    )


@st.composite
def samples(draw):
    spans = draw(st.lists(st.tuples(st.integers(0, 2**60), st.integers(0, 2**60)), max_size=6))
    start, length = np.array(sorted(spans), np.int64).reshape(-1, 2).T
    return Samples(start, start + length, length % 4, draw(st.integers(0, len(spans))))


configs = st.builds(
    pk.Config,
    hint=st.sampled_from([None, "latency"]),
    shape=st.none()
    | st.dictionaries(st.text(max_size=4).map(str.strip), st.tuples(sides, sides), min_size=1),
    batch=st.none() | sides,
    cache=st.booleans() | st.text(min_size=1),
    properties=st.dictionaries(st.text(), st.text() | st.booleans() | st.integers()),
)
runs = st.builds(
    pk.Run,
    name=st.text(),
    config=configs,
    rounds=st.lists(samples(), max_size=3).map(tuple),
    compile_s=st.none() | st.floats(0, 1e9),
    notes=st.lists(st.text(), max_size=2).map(tuple),
    machine=st.none() | st.text(),
    load=st.none() | st.builds(Load, st.floats(0.1, 1e6), st.just("poisson")),
)


@PROPERTY
@given(runs | st.lists(runs, max_size=3).map(pk.Runs))
def test_any_run_loads_back_equal(tmp_path_factory, result):
    assert pk.load_run(result.save(tmp_path_factory.mktemp("run") / "run.json")) == result
