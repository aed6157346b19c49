"""Does `diagnose` find planted faults, and leave healthy runs alone?

Targets: the right cause first in 90% of the cases that cost 20% or more, a false alarm in at most
5% of 40 healthy runs, and under a minute for ResNet-18. `device` takes two devices, and is not
here. Unless `--busy 0` is given, a busy process starts and stops at random during each diagnosis.
"""

import itertools
import time
import warnings

import harness
import planting

import perfkit as pk

SHARES = (0.22, 0.35, 0.6)
RESNET = "resnet-18"
# The streams that the hint plans when it is not told that only one request will come.
UNTOLD = {"PERFORMANCE_HINT_NUM_REQUESTS": 0}


def cases(detector):
    """The causes that must lead, in order and as cause or cause:stage, and how to plant them."""
    for causes, plant in (
        ("warmup", planting.warmup),
        ("starved:track", planting.starved_loop),
        ("starved:postprocess", planting.starved_video),
        ("idle", planting.idle),
        ("drift:its own work", planting.drift),
        ("drift:its own work", planting.drift_in_steps),
    ):
        yield from ((causes, plant, *p) for p in zip(itertools.cycle((detector, RESNET)), SHARES))
    for causes, plant in (
        (("warmup", "drift:its own work"), planting.warmup_and_drift),
        (("warmup", "idle"), planting.warmup_and_idle),
        (("starved:track", "warmup"), planting.starved_and_warmup),
    ):
        yield ",".join(causes), plant, detector, (0.65, 0.3)
        yield ",".join(reversed(causes)), plant, RESNET, (0.3, 0.65)
    yield from (("contention", planting.contention, RESNET, hogs) for hogs in (1, 2, 4))
    yield from (("cold-compile", planting.cold_compile, m, "") for m in (RESNET, detector))
    for model, settings in (
        (detector, {"hint": "latency"}),
        (RESNET, {"hint": "throughput", "requests": 1, "properties": UNTOLD}),
        (detector, {"hint": "latency", "threads": 1}),
    ):
        yield "serial", planting.misconfigured, model, settings
    for precision in sorted({"bf16"} - set(pk.devices()["CPU"].precisions)):
        settings = {"hint": "throughput", "precision": precision}
        yield from (("fallback", planting.misconfigured, m, settings) for m in (RESNET, detector))
    yield from (("transfer", planting.transfer, detector, side) for side in (720, 1920, 3000))
    yield from (("reshape", planting.reshape, RESNET, side) for side in (64, 160, 448))


def leads(diagnosis, causes):
    """Whether its first findings are these, in this order."""
    wanted = causes.split(",")
    return len(diagnosis.findings) >= len(wanted) and all(
        each in (found.cause, f"{found.cause}:{found.stage}")
        for each, found in zip(wanted, diagnosis.findings, strict=False)
    )


def planted(detector, busy, only):
    hits = []
    for causes, plant, model, strength in cases(detector):
        if only not in causes:
            continue
        cost, diagnose = plant(model, strength)
        with harness.busy_at_random(busy):
            diagnosis = diagnose()
        right = leads(diagnosis, causes)
        if cost >= 0.2:
            hits.append(right)
        found = ", ".join(f"{f.cause} {f.cost or 0:.0%} {f.verdict}" for f in diagnosis.findings)
        name = pk.load_model(model).name[:9]
        outcome = "right" if right else "WRONG"
        print(f"{plant.__name__:<19}{name:<10}{cost:>5.0%}  {outcome}  {found}")
        if cost >= 0.2 and not right:
            for cause in {each.partition(":")[0] for each in causes.split(",")}:
                each = diagnosis[cause]
                print(f"    {cause}, {each.status}, {each.stage}: {each.evidence} {each.result}")
    verdict = harness.verdict(sum(hits) >= 0.9 * len(hits))
    print(f"Right in {sum(hits)} of the {len(hits)} that cost 20% or more  target 90%: {verdict}")


def healthy(detector, count, busy):
    """Every check runs, at its default length, on each kind of subject in turn."""
    kinds = {
        "model": lambda m: pk.diagnose(m, device="CPU"),
        "callable": lambda m: pk.diagnose(planting.call_of(m)[0]),
        "trace": lambda m: pk.diagnose(planting.traced(planting.call_of(m)[0])),
        "run": lambda m: pk.diagnose(
            pk.benchmark(m, device="CPU", hint="throughput", monitor=True)
        ),
    }
    alarms, noticed, slowest = 0, 0, 0.0
    subjects = itertools.cycle(itertools.product((RESNET, detector), kinds))
    for model, kind in itertools.islice(subjects, count):
        start = time.perf_counter()
        with harness.busy_at_random(busy) as spells:
            findings = kinds[kind](model).findings
        # Naming the busy process is no false alarm, if it did run.
        false = [found for found in findings if found.cause != "contention" or not spells]
        noticed += len(false) < len(findings)
        if (model, kind) == (RESNET, "model"):
            slowest = max(slowest, time.perf_counter() - start)
        alarms += bool(false)
        for each in false:
            print(f"Alarm, {kind}: {each.cause}: {each.evidence} {each.result}", flush=True)
    print(f"Alarms in {alarms} of {count} runs  target 5%: {harness.verdict(alarms <= count / 20)}")
    print(f"The busy process was named, rightly, in {noticed}.")
    print(f"The slowest for ResNet-18: {slowest:.0f} s  target 60: {harness.verdict(slowest < 60)}")


def main():
    options = harness.arguments(__doc__, rounds=40, parts="planted,healthy", busy=1, only="")
    warnings.simplefilter("ignore", pk.PerfkitWarning)
    if "planted" in options.parts:
        planted(options.model, options.busy, options.only)
    if "healthy" in options.parts:
        healthy(options.model, options.rounds, options.busy)


if __name__ == "__main__":
    main()
