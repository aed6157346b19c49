"""Which frames are drawn, and whether an interval from them holds, on results made of numbers."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import perfkit as pk
from perfkit import stats
from perfkit.experiments.tune.approximate import _typical_start
from perfkit.experiments.tune.budget import Budget
from perfkit.experiments.tune.clips import Record, Seen
from perfkit.experiments.tune.evidence import Allowance, Evidence
from perfkit.footage import Recording
from perfkit.tasks.agreement import Sampling, estimated
from tests import makers

LENGTH = 24_000
BOX, NOTHING = pk.Detections([[0, 0, 9, 9]], [0.9], [0]), pk.Detections(np.empty((0, 4)), [], [])
CANDIDATE = pk.Config(stride=8)


@pytest.fixture(scope="module")
def model():
    return pk.load_model(makers.spotter())


def surveyed(model, shown, lost, allowance, seed=0):
    """f32 finds a box on the frames that are `shown`, and the candidate has not those `lost`."""

    def call(_, model, config, video, parts, **options):
        found = shown & ~lost if config.stride else shown
        facts = Fraction(0), Fraction(1), (9, 9), None, None
        seen = {n: Seen(n, *facts, BOX if found[n] else NOTHING, True) for p in parts for n in p}
        return Record(seen, makers.run_of([1]))

    video = Recording("", LENGTH, (9, 9), np.arange(LENGTH))
    evidence = Evidence(model, video, pk.Config(), allowance, SimpleNamespace(call=call), None)
    evidence._rng = np.random.default_rng(seed)
    evidence.survey()
    return evidence


def check(model, *arguments):
    return surveyed(model, *arguments).check(model, CANDIDATE).agreement


def spells(rng, count, length):
    """Frames that lie in so many spells of about this length."""
    inside = np.zeros(LENGTH, bool)
    for start in rng.integers(0, LENGTH, count):
        inside[start : start + int(rng.exponential(length)) + 1] = True
    return inside


@pytest.mark.parametrize(("spells_lost", "length"), [(600, 3), (6, 300)])
def test_the_lower_end_holds_where_errors_come_singly_or_in_spells(
    model, spells_lost, length, monkeypatch
):
    monkeypatch.setattr("perfkit.experiments.tune.clips.objects_missed", lambda *_: ([], 0))
    held, widths = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        shown, lost = spells(rng, 40, 300), spells(rng, spells_lost, length)
        found = check(model, shown, lost, Allowance(60, 0, 200, 1500, 0), seed)
        true = 2 * (shown & ~lost).sum() / (2 * shown.sum() - (shown & lost).sum())
        held.append(found.at_least <= true)
        widths.append(true - found.at_least)
    assert sum(held) >= 38 and np.median(widths) < 0.2


def test_the_frames_go_where_the_objects_are_and_still_stand_for_all(model):
    shown, lost = np.zeros(LENGTH, bool), np.zeros(LENGTH, bool)
    shown[20_000:21_200] = lost[20_000:20_300] = True
    found = check(model, shown, lost, Allowance(200, 0, 400, 4800, 0))
    assert found.boxes > 3 * 400 * shown.mean() and found.strict == pytest.approx(6 / 7, abs=0.06)


def test_one_clip_proves_nothing_and_neighbours_count_for_less():
    assert stats.share_interval(np.array([48]), np.array([48]), 48) == (0, 1)
    totals = np.full(20, 50)
    scattered, bunched = totals - 1, np.array([30] + [50] * 19)
    lows = [stats.share_interval(hits, totals, 1000)[0] for hits in (scattered, bunched)]
    assert (
        lows[0] == pytest.approx(0.969, abs=0.001) and lows[1] < 0.9
    )  # Wilson's, for 980 of 1000.


def test_drawn_frames_keep_no_time_with_a_stride():
    places, weights = stats.stratified(np.ones(8000), 1000, np.random.default_rng(0))
    assert weights.sum() == pytest.approx(8000) and np.bincount(places % 8).min() > 90


def test_a_budget_that_cannot_be_kept_says_so_at_the_start(monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 2.0)
    updates = []
    with pytest.warns(pk.PerfkitWarning, match="about 72 s, .* 15: 32 s for the search and 40 s"):
        Budget(15, 0.0, updates.append, warns=True).announce(30, {"INT8": 40})
    Budget(60, 0.0, updates.append, warns=True).announce(30, {})
    assert [update.total for update in updates] == [72, 60]


def test_many_boxes_on_a_few_frames_do_not_stand_for_many_frames():
    crowd = pk.Detections([[x, 0, x + 9, 9] for x in range(0, 200, 10)], [0.9] * 20, [0] * 20)
    sampling = Sampling(np.arange(24), np.full(24, 48.0), unseen=0)
    assert estimated([crowd] * 24, [crowd] * 24, 0.5, sampling).at_least < 0.88


def test_no_budget_is_advised_where_the_whole_video_shows_too_little(model):
    shown = np.arange(LENGTH) % 400 == 0
    advice = {}
    for name, frames in (("few", shown), ("many", np.arange(LENGTH) % 20 == 0)):
        advice[name] = surveyed(model, frames, frames, Allowance(60, 0, 4000, LENGTH, 0))
    assert "more footage" in advice["few"].what_would_settle(1, 0.5, 0.95, 60)
    assert "A budget of" in advice["many"].what_would_settle(1, 0.9, 0.95, 60)
    most = surveyed(model, frames, frames, Allowance(60, 0, 3 * LENGTH // 5, LENGTH, 0))
    assert "A budget of" in most.what_would_settle(1, 0.9, 0.95, 60)


def test_adaptive_is_timed_on_a_start_that_is_like_the_whole_video():
    facts = Fraction(0), Fraction(1), (9, 9), None, None, BOX
    seen = {n: Seen(n, *facts, n < 40 or n % 8 == 0) for n in range(400)}
    frames = _typical_start(SimpleNamespace(record=Record(seen, None), inferred=0.5), 40)
    assert sum(seen[n].inferred for n in range(frames)) / frames == pytest.approx(0.5, abs=0.051)


def test_f32_is_known_to_be_the_reference_even_where_the_survey_saw_nothing(model):
    shown = np.arange(LENGTH) % 400 == 7
    evidence = surveyed(model, shown, shown, Allowance(8, 0, 4000, LENGTH, 0))
    assert not any(len(each.value) for each in evidence.surveyed.values())
    assert evidence.check(model, pk.Config()).agreement.at_least == 1


def test_f32_with_boxes_on_empty_frames_is_not_taken_for_the_reference(model):
    shown, nowhere = np.arange(LENGTH) < LENGTH // 2, np.zeros(LENGTH, bool)
    allowance = Allowance(20, 0, 200, LENGTH, 0)
    evidence = surveyed(model, shown, nowhere, allowance)
    evidence.best_case()  # The reference is now known on all the frames that were drawn.
    evidence._pool = surveyed(model, ~nowhere, nowhere, allowance)._pool
    assert evidence.check(model, pk.Config()).agreement.at_least < 0.95
