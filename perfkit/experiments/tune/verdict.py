"""From a finished search to its result, with the verdict in words."""

import dataclasses
from collections.abc import Mapping

from perfkit.config import Config
from perfkit.engine.tables import number
from perfkit.experiments.tune.search import Search
from perfkit.experiments.tune.tuning import Tuning, label_of
from perfkit.models.model import Model
from perfkit.results.runs import Runs
from perfkit.stats import Ratio


def result_of(search: Search, model: Model, seconds: Mapping[str, float]) -> Tuning:
    """What a finished search has to say."""
    winner, default = search.winner, search.default
    gain = search.final if search.final and winner is not default else Ratio(1.0)
    if default.eligible:
        default.outcome = "the default"
    counts = winner.eligible and search.race.within_limit(winner)
    if counts:
        winner.outcome = "the default, kept" if winner is default else "the winner"
    status = "interrupted" if search.interrupted else "ok" if counts else "failed"
    reference = Config(winner.config.runtime, "CPU", precision="f32", shape=winner.config.shape)
    measured = [trial for trial in search.trials if trial.run]
    why = "stopped first" if search.interrupted else "no time left in the budget"
    notes = [*search.notes, *model.notes]
    checked = next((t.agreement for t in search.trials if t.agreement), None)
    if checked and search.by_accuracy:
        notes.append(
            f"Candidates were judged by {checked.measure} on {checked.frames} labelled images that "
            f"were not used to calibrate. It could fall {1 - search.threshold:.3g} below f32's."
        )
    elif checked:
        least = f"{search.threshold:.0%}" if search.threshold <= 1 else f"{search.threshold} dB"
        notes.append(
            f"Agreement is by {checked.measure}, against f32, on {checked.frames} inputs that "
            f"were not used to calibrate; {least} was required"
            f"{'' if checked.strict is None else ' of the figure in brackets'}. "
            "It is not accuracy."
        )
    return Tuning(
        goal=search.goal,
        verdict=_verdict(search),
        best=winner.config if winner.eligible else reference,
        model=model,
        speedup=gain.value,
        interval=gain.interval,
        agreement=winner.agreement if winner.eligible else None,
        runs=Runs(dataclasses.replace(t.run, config=t.config) for t in measured if t.run),
        outcomes=tuple((trial.agreement, trial.outcome) for trial in measured),
        untried=tuple(
            (
                t.config,
                (t.outcome or why) + (f": {t.agreement}" if t.outcome and t.agreement else ""),
            )
            for t in search.trials
            if not t.run
        ),
        seconds=seconds,
        status=status,
        tails_ms=tuple(trial.tail_ms for trial in measured),
        notes=tuple(notes),
    )


def _verdict(search: Search) -> str:
    winner, default, limit = search.winner, search.default, search.limit_ms
    if not winner.eligible:
        return f"No candidate counts, not even the default: it {default.outcome.rstrip('.')}."
    if limit and not search.race.within_limit(winner):
        return (
            f"Nothing stayed under {limit:g} ms. “{label_of(winner.config)}” came to "
            f"{number(winner.tail_ms, 'ms')}; try a smaller model or shape."
        )
    if winner is default:
        return _why_the_default(search)
    measured = _final(search) or f"“{label_of(winner.config)}” led, but its speed was not confirmed"
    if winner.agreement and winner.agreement.value is not None:
        measured += (
            f". {'Accuracy' if search.by_accuracy else 'Agreement with f32'}: {winner.agreement}"
        )
    if not default.eligible:
        return f"The default {default.outcome.rstrip('.')}. {measured}."
    if limit and not search.race.within_limit(default):
        return f"The default is over {limit:g} ms. Under that limit, {measured}."
    return f"{measured}."


def _final(search: Search) -> str:
    if not search.final or not search.leader:
        return ""
    gain = search.final.times(
        "as quick as the plain hint" if search.goal == "latency" else "the FPS of the plain hint"
    )
    return f"“{label_of(search.leader.config)}” gave {gain}"


def _why_the_default(search: Search) -> str:
    leader, default = search.leader, search.default
    if search.interrupted:
        return "Keep the default for now: the search was stopped before anything was confirmed."
    if leader and leader is not default:
        name = f"“{label_of(leader.config)}”"
        if not leader.eligible:
            return f"Keep the default: {name} led, but it {leader.outcome.rstrip('.')}."
        if not search.race.within_limit(leader):
            return f"Keep the default: {name} led, but came to {number(leader.tail_ms, 'ms')}."
        if not search.final:
            ratio = leader.score / default.score
            return (
                f"Keep the default for now: {name} led, at about {ratio:.2f}×, but the budget "
                "ended before that could be confirmed. Raise the budget."
            )
        if search.final.value >= 1.1:
            return (
                f"Keep the default for now: the final was inconclusive. {_final(search)}. Raise "
                "the budget, or close other programs."
            )
    if left := sum(not trial.run and not trial.outcome for trial in search.trials):
        return (
            f"Keep the default for now: the budget ended with {left} of {len(search.trials)} "
            "candidates not measured. Raise the budget."
        )
    return f"Keep the default: nothing was surely better. {_final(search)}".rstrip(". ") + "."
