"""What a search has to say: its `Tuning`, and the verdict in words."""

import dataclasses
import itertools
from collections.abc import Mapping

from perfkit import stats
from perfkit.config import Config
from perfkit.engine.tables import number, plural
from perfkit.experiments.tune.approximate import Findings, Option
from perfkit.experiments.tune.evidence import Evidence
from perfkit.experiments.tune.metric import in_words
from perfkit.experiments.tune.racing import WORTH_IT, Trial
from perfkit.experiments.tune.search import TOO_LITTLE, Search, label_of
from perfkit.experiments.tune.tuning import Approximation, Point, Tuning
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.results.runs import Runs
from perfkit.stats import Ratio
from perfkit.tasks.agreement import Agreement

Row = tuple[Run, tuple[Agreement | None, str], float | None]  # With its outcome and its tail.

UNLIKE = 1.2  # The timed frames are unlike the video, if the shares inferred differ by this factor.


def result_of(search: Search, model: Model, seconds: Mapping[str, float]) -> Tuning:
    """What a finished search has to say."""
    winner, default = search.winner, search.default
    gain = search.final if search.final and winner is not default else Ratio(1.0)
    if default.eligible:
        default.outcome = "the default"
    counts = winner.eligible and search.race.within_limit(winner)
    if counts:
        winner.outcome = "the default, kept" if winner is default else "the winner"
    status = "ok" if counts else "failed"
    reference = Config(winner.config.runtime, "CPU", precision="f32", shape=winner.config.shape)
    measured = [trial for trial in search.trials if trial.run]
    notes = [*search.notes, *model.notes]
    checked = next((t.agreement for t in search.trials if t.agreement), None)
    if checked and search.by_accuracy:
        notes.append(
            f"Candidates were judged by {checked.measure} on {checked.frames} labelled images that "
            f"were not used to calibrate. It could fall {1 - search.threshold:.3g} below f32's."
        )
    elif checked and search.has_final:
        least = f"{search.threshold:.0%}" if search.threshold <= 1 else f"{search.threshold} dB"
        figure = "" if checked.strict is None else " with slack for close calls"
        figure += ", at the lower end of its 95% interval" if checked.interval else ""
        notes.append(
            f"Agreement is by {checked.measure}, against f32, on {checked.frames} inputs; "
            f"{least} was required{figure}. It is not accuracy."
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
        untried=tuple((t.config, _why_untried(t, search)) for t in search.trials if not t.run),
        seconds=seconds,
        status="interrupted" if search.interrupted else status,
        tails_ms=tuple(trial.tail_ms for trial in measured),
        notes=tuple(notes),
        _by_accuracy=bool(search.by_accuracy),
    )


def _why_untried(trial: Trial, search: Search) -> str:
    if not trial.outcome:
        return "stopped first" if search.interrupted else "no time left in the budget"
    return f"{trial.outcome}: {trial.agreement}" if trial.agreement else trial.outcome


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
        found = default.agreement
        is_rounded = found and found.at_least not in (None, 1)
        return _why_the_default(search) + (f" {_promise(found)}." if found and is_rounded else "")
    measured = _final(search) or f"“{label_of(winner.config)}” led, but its speed was not confirmed"
    if winner.agreement and winner.agreement.value is not None:
        found = winner.agreement
        measured += f". Accuracy: {found}" if search.by_accuracy else f". {_promise(found)}"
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
    if not search.has_final and not search.interrupted:
        return "Keep the default for now."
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


def _promise(found: Agreement, reference: str = "f32") -> str:
    if found.at_least is None:
        return f"Agreement with {reference}: {found}, on {found.basis}"
    return (
        f"Agreement with {reference} is at least {found.at_least:.1%} over the whole video. "
        f"That rests on {found.basis}, where it was {found.strict:.1%}"
    )


def _too_little(config: Config, found: Agreement, lowest: float, seen: float) -> str:
    return (
        f"“{label_of(config)}” agreed at {seen:.1%} on {found.basis}, but on footage like this "
        f"it could be as low as {lowest:.1%}."
    )


def with_doubts(tuned: Tuning, search: Search, evidence: Evidence, budget: float) -> Tuning:
    """The tuning of every frame, with its metric, and with what the evidence left open."""
    said, own = [tuned.verdict], tuned.agreement
    if own and own.interval and own.at_least is not None and own.at_least < search.threshold:
        loosely = (
            f"With slack, which is what min_agreement limits, it is at least {own.interval[0]:.1%}"
        )
        is_proved = own.interval[0] >= search.threshold
        said.append(f"{loosely}." if is_proved else f"{loosely}, so the limit is not proved.")
    for trial in search.trials:
        found = trial.agreement
        if found and found.interval and found.value and trial.outcome == TOO_LITTLE:
            precision = trial.config.then_precision or trial.config.precision
            said.append(f"There was too little to judge {precision} by.")
            said.append(_too_little(trial.config, found, found.interval[0], found.value))
            said.append(
                evidence.what_would_settle(found.value, found.interval[0], search.threshold, budget)
            )
            break
    if tuned.winner and tuned.best in evidence.metrics and evidence.wanted is not None:
        tuned = dataclasses.replace(tuned, metric=(evidence.metrics[tuned.best], evidence.wanted))
        said.append(_metric_in_words(tuned))
    return dataclasses.replace(tuned, verdict=" ".join(said))


def _metric_in_words(tuned: Tuning) -> str:
    assert tuned.metric
    ours, theirs = map(in_words, tuned.metric)
    if ours == theirs:
        same = f"Your metric gives {ours} on the whole video, as it does with f32 on every frame."
        return f"{same} {tuned._proves_nothing}".strip()
    return f"Your metric gives {ours} on the whole video, and {theirs} with f32 on every frame."


def not_searched(found: Agreement, evidence: Evidence, least: float, budget: float) -> str | None:
    """Why no skipping could be proved, if even a candidate that agreed throughout would fail."""
    if evidence.metric and found.value is None:
        return None
    if not found.frames:
        return "No skipping was tried, since this task's results have no measure. Give a metric."
    if found.value is None:
        advice = evidence.what_would_settle(1, 0, least, budget)
        return f"There is too little to judge by: f32 finds nothing on {found.basis}. {advice}"
    if found.at_least is None or found.at_least >= least:
        return None
    return (
        f"There is too little to judge skipping by: {found.basis} cannot prove more than "
        f"{found.at_least:.1%} agreement, and {least:.0%} is required. "
        f"{evidence.what_would_settle(1, found.at_least, least, budget)}"
    )


def approximated(
    tuned: Tuning, found: Findings, model: Model, evidence: Evidence, least: float, budget: float
) -> Tuning:
    """The tuning of every frame, with what the search for sizes and strides has added."""
    curve = tuple(
        Point(each.config, found.fps(each), each.agreement, each.inferred, bool(each.check))
        for each in found.options
    )
    best = found.best
    if not best or not best.check:
        why = f"the default {best.outcome}" if best else "it was stopped before any had passed"
        return dataclasses.replace(
            tuned,
            verdict=f"No size or stride is recommended: {why.rstrip('.')}.",
            status=found.status if found.status != "ok" else "failed",
            approximation=Approximation(curve, (), (), 0, 1.0, None) if curve else None,
        )
    check = best.check
    rates = [[run.fps or 0.0 for run in runs] for runs in found.steps.values()]
    ratio = stats.paired_ratio(rates[-1], rates[0]) if rates[1:] else Ratio(1.0)
    gains = (stats.paired_ratio(after, before).value for before, after in itertools.pairwise(rates))
    levers = tuple(zip(list(found.steps)[1:], gains, strict=True))
    rows = _rows(tuned, found, best)
    runs, outcomes, tails_ms = zip(*rows, strict=True)
    tuned = dataclasses.replace(
        tuned,
        best=best.config,
        model=model,
        speedup=ratio.value,
        interval=ratio.interval,
        agreement=check.agreement,
        status=found.status if best.passed or found.status != "ok" else "failed",
        runs=Runs(runs),
        outcomes=outcomes,
        tails_ms=tails_ms,
        notes=tuple(dict.fromkeys([*tuned.notes, *model.notes, *_method(found, best, least)])),
        approximation=Approximation(
            curve, levers, check.missed, check.objects, check.inferred, found.as_a_camera
        ),
    )
    said = [_speed(found, best, ratio), _kept(best)]
    if not best.passed:
        said = [
            f"Nothing counts, not even “{label_of(best.config)}”, which {best.outcome}.",
            said[1],
        ]
    elif not best.config._reuses_results and found.status == "ok":
        said.insert(0, _why_no_skipping(found, evidence, least, budget))
    if check.metric is not None and evidence.wanted is not None:
        tuned = dataclasses.replace(tuned, metric=(check.metric, evidence.wanted))
        said.append(_metric_in_words(tuned))
    return dataclasses.replace(tuned, verdict=" ".join(filter(None, said)))


def _rows(tuned: Tuning, found: Findings, best: Option) -> list[Row]:
    """What was raced on every frame, what was only checked, and the steps that were timed."""
    rows: dict[Config, Row] = {
        run.config: (
            run,
            (agreement, outcome.replace("the winner", "the best on every frame")),
            tail,
        )
        for run, (agreement, outcome), tail in zip(
            tuned.runs, tuned.outcomes, tuned.tails_ms, strict=True
        )
    }
    for name, (*_, last) in found.steps.items():
        rows.pop(last.config, None)
        slowest_ms = float(last.rounds[0].durations_ms.max())
        rows[last.config] = last, (None, f"a step: {name}"), slowest_ms
    for option in found.checked:
        if check := option.check:
            untimed = dataclasses.replace(check.record.run, config=option.config), None, None
            run, _, tail = rows.pop(option.config, untimed)
            outcome = "the winner" if option is best and best.passed else option.outcome
            rows[option.config] = run, (check.agreement, outcome), tail
    return list(rows.values())


def _speed(found: Findings, best: Option, ratio: Ratio) -> str:
    name = f"“{label_of(best.config)}”"
    if not found.steps:
        return f"Stopped early. {name} is the fastest that had passed; its speed was not measured."
    if ratio.value < WORTH_IT and not best.config._reuses_results:
        return f"Keep {name}."
    gain = f"{name} gave {ratio.times('the FPS of the plain hint')}."
    timed = list(found.steps.values())[-1][-1]
    share = timed.inferred / timed.frames
    if not best.config.adaptive or 1 / UNLIKE < share / best.inferred < UNLIKE:
        return gain
    there = "faster" if share > best.inferred else "slower"
    return (
        f"{gain} That is on the first {timed.frames} frames, of which it infers {share:.0%}. Of "
        f"the whole video it infers {best.inferred:.0%}, so it is {there} there."
    )


def _kept(best: Option) -> str:
    assert best.check
    found, missed, objects = best.check.agreement, best.check.missed, best.check.objects
    if found.at_least == 1:
        return "It infers every frame in f32, as the reference does."
    if found.value is None:
        return f"Its agreement is not known: {found}."
    lost = f" Of {plural(objects, 'object')}, it missed {len(missed) or 'none'} altogether."
    lost = lost if objects else ""
    unproved = " That is too little to prove the limit." if best.outcome == TOO_LITTLE else ""
    return f"{_promise(found, 'f32 on every frame')}.{unproved}{lost}"


def _why_no_skipping(found: Findings, evidence: Evidence, least: float, budget: float) -> str:
    tried = [each for each in found.checked if each.config._reuses_results]
    if unsure := [each for each in tried if each.outcome == TOO_LITTLE]:
        closest = max(unsure, key=lambda each: each.agreement)
        assert closest.check
        seen, lowest = closest.agreement, closest.check.agreement.at_least or 0
        doubt = _too_little(closest.config, closest.check.agreement, lowest, seen)
        advice = evidence.what_would_settle(seen, lowest, least, budget)
        return f"There was too little to judge skipping by. {doubt} {advice}"
    if not tried:
        why = "kept your metric or " if evidence.metric else ""
        return f"No stride {why}was expected to gain enough to be checked."
    safest = min(tried, key=lambda each: each.risk)
    figure = f", at {safest.agreement:.1%}" if safest.check and safest.agreement < least else ""
    left = any(
        o.config._reuses_results and not o.outcome and o.risk < safest.risk for o in found.options
    )
    more = " A larger budget would check more careful ones." if left and found.out_of_time else ""
    with_slack = (safest.check.agreement.value or 0) if safest.check else 0
    if evidence.model.then and figure and with_slack >= least:
        more += (
            f" With slack for near-ties between classes and at the threshold, it is "
            f"{with_slack:.1%}. If that will do, lower min_agreement, or give a metric."
        )
    return (
        f"Of {plural(len(tried), 'stride')} checked, none passed. The most careful, "
        f"“{label_of(safest.config)}”, {safest.outcome.rstrip('.')}{figure}.{more}"
    )


def _method(found: Findings, best: Option, least: float) -> list[str]:
    assert best.check
    notes = []
    own = best.check.agreement
    if own.value is not None:
        gate = f"It has no interval, and had to reach {least:.0%}"
        if own.at_least is not None:
            gate = f"The lower end of its 95% interval had to reach {least:.0%}"
            gate += "" if own.at_least >= least else ", and did not, so the limit is not proved"
        notes.append(
            f"Agreement is strict, by {own.measure}, on frames that were drawn at random from the "
            f"whole video. {gate}. It is not accuracy."
        )
    if found.as_a_camera is not None:
        notes.append(
            f"From a camera, which cannot look ahead, it would be about {found.as_a_camera:.0%}."
        )
    return notes
