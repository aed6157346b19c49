"""The one loop of shuffled rounds."""

import pytest

import perfkit as pk
from perfkit.experiments.interleave import Candidate, interleave
from tests import makers


def candidates(order, fail=None):
    """a, b and c. `fail` gives an exception to raise, from the names measured so far."""

    def measure(name):
        order.append(name)
        if fail and (error := fail(order)):
            raise error
        return makers.run_of([1, 1], name=name)

    return [Candidate(lambda name=name: measure(name)) for name in "abc"]


def rounds(count):
    return lambda alive, done: alive if done < count else []


def test_each_round_holds_everyone_once_in_a_new_order():
    runs = interleave(candidates(order := []), rounds(40)).paired()
    each = [tuple(order[at : at + 3]) for at in range(0, 120, 3)]
    assert {tuple(sorted(one)) for one in each} == {("a", "b", "c")} and len(set(each)) > 1
    assert [len(run.rounds) for run in runs] == [40] * 3 and len({run.series for run in runs}) == 1


def test_a_candidate_that_is_not_selected_stays_out():
    entered = candidates([])
    interleave(entered, lambda alive, done: alive[: 3 - done])
    assert [len(each.rounds) for each in entered] == [3, 2, 1]


def test_a_failure_is_raised_or_costs_one_row():
    def fail(order):
        return order[-1] == "b" and order.count("b") == 2 and pk.PerfkitError("gone")

    with pytest.raises(pk.PerfkitError, match="gone"):
        interleave(candidates([], fail), rounds(3))
    outcome = interleave(candidates([], fail), rounds(3), drop_failed=True)
    rows = [(run.status, len(run.rounds)) for run in outcome.rows([makers.run_of()] * 3)]
    assert rows == [("ok", 3), ("error", 1), ("ok", 3)]


def test_ctrl_c_pairs_only_the_whole_rounds():
    entered = candidates([], lambda order: len(order) == 8 and KeyboardInterrupt())
    outcome = interleave(entered, rounds(5))
    assert outcome.interrupted and [len(run.rounds) for run in outcome.paired()] == [2] * 3
